"""Tags and tree from one encoder, trained together. Two tables over UPOS score neighbours, and the ends of an arc."""

from collections.abc import Callable
from typing import Self, cast

import numpy as np

from plait.features.encoding import Encoding
from plait.features.weights import saved_weights, to_arrays, zeros
from plait.features.words import Words
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.kernels import Floats, Ints
from plait.learning.held_out import HeldOut
from plait.learning.likelihood import Derived, Inference, Lesson, Source, TracedScores
from plait.learning.settings import Training
from plait.learning.weights import Weights
from plait.nn.training import learn_with
from plait.store.model_file import ModelState
from plait.tasks.model import OnProgress
from plait.tasks.parser import decoding
from plait.tasks.parser.arc_scorer import ArcGraph
from plait.tasks.parser.neural import NeuralModel
from plait.tasks.parser.sentences import Encoded, EncoderInput
from plait.tasks.parser.training import GoldTrees
from plait.tasks.pipeline.joint import Builder, Gold, JointGraph, TaggedArcs
from plait.tasks.pipeline.lattice import Lattice, likeliest
from plait.tasks.pipeline.proposer import by_whole_tag
from plait.tasks.pipeline.tags import Tags

_CANDIDATES, _LOG_RATIO = 3, 4.0
# An arc has a factor with the tags if the tree alone gives it this probability.
_PLAUSIBLE = 0.01


class NeuralSyntax:
    projective: bool

    def __init__(self, tags: Tags, parser: NeuralModel, inference: str) -> None:
        self.tags, self.parser, self.labeller, self.is_joint = tags, parser, parser, inference != "independent"
        size = len(tags.upos_names) + 1
        self.tables = {"steps": zeros(size, size), "ends": zeros(2 * size, size)}

    @classmethod
    def untrained(
        cls, tags: Tags, labels: list[str], words: Words, inference: str, encoding: Encoding, training: Training
    ) -> Self:
        parser = NeuralModel.untrained(
            encoding, [words.inputs[0]], _order(inference), labels, training, len(tags.atoms)
        )
        return cls(tags, parser, inference)

    def fit(
        self,
        words: Words,
        gold: Gold,
        inference: Inference,
        training: Training,
        dev_score: Callable[[], float] | None,
        progress: OnProgress,
        held_out: HeldOut | None,
    ) -> None:
        corpus = _encode(words)
        trees = GoldTrees.reachable(corpus, gold.heads, None)
        self.projective = trees.projective
        self.parser._note_usage(gold.heads, gold.relations)

        def lesson(chosen: Ints) -> Lesson:
            (graph, answers, sources), batch, arcs = self.parser.lesson(trees, gold.heads, gold.relations, chosen)
            (places, scorer), right = self._tag_scores(batch), corpus.pad(gold.tags, chosen)
            scores = np.zeros((*right.shape, len(self.tags)))
            scores[places] = scorer.scores
            right[:, 0] = -1
            whole, model = Variables(scores, right >= 0), self._join(batch, arcs, places, scorer.scores)
            right[:, 0] = len(self.tags)
            nearest = self.tags.nearest(model.lattice.tags.reshape(right.size, -1), right.ravel()).reshape(right.shape)
            assert isinstance(graph, FactorGraph) and isinstance(answers, dict)
            answers |= {whole: right, model.chain: nearest}
            sources = [*sources, *model.sources, (scorer, whole[places])]
            return Lesson(FactorGraph(graph, model.graph, whole), answers, sources)

        tables = [self.tables["steps"], *[self.tables["ends"]] * self.is_joint]
        sizes = corpus.lengths**2
        learn_with(self.parser.network, None, tables, lesson, sizes, inference, training, dev_score, progress, held_out)

    def read(self, words: Words, given: Ints) -> Builder:
        corpus = _encode(words)

        def build(chosen: Ints, heads: Ints, projective: bool) -> JointGraph:
            arcs = decoding.build(self.parser, None, batch := corpus.select(chosen), projective, heads)
            (item, word), scorer = self._tag_scores(batch)
            evidence = self.tags.evidence(given[words.starts[chosen][item] + word - 1])
            return self._join(batch, arcs, (item, word), scorer.scores + evidence)

        return build

    def _tag_scores(self, batch: Encoded) -> tuple[tuple[Ints, ...], Derived]:
        steps = np.arange(batch.lengths.max() + 1)
        places = np.nonzero((steps > 0) & (steps <= batch.lengths[:, None]))
        return places, by_whole_tag(self.parser.score("tags", batch, np.stack(places)), self.tags)

    def _join(self, batch: Encoded, model: ArcGraph, places: tuple[Ints, ...], scores: Floats) -> JointGraph:
        is_no_word = np.ones(model.tree.variables.shape[:2], dtype=bool)
        is_no_word[places] = False
        lattice = Lattice.of(is_no_word, *likeliest(scores, _CANDIDATES, _LOG_RATIO), len(self.tags))
        upos = self.tags.upos[lattice.tags]
        steps = _entries(self.tables["steps"], upos[:, :-1, :, None], upos[:, 1:, None])
        lattice.steps[:, 1:] = steps.scores
        chain = lattice.chain(batch.lengths)
        factors, sources = [model.graph, chain], list[Source]([(steps, chain, "transition")])
        if self.is_joint:
            tagged = TaggedArcs.of(lattice, np.stack(np.nonzero(model.tree.marginals > _PLAUSIBLE)), True)
            (of_head, of_word), (_, h, d) = tagged.ends(upos), tagged.positions[:, tagged.pairs[0]]
            table, source = tagged.factor(
                _entries(self.tables["ends"], 2 * of_head + (h < d), of_word), model.tree, chain
            )
            factors.append(table)
            sources.append(source)
        graph = FactorGraph(*cast(list[Factor], factors))
        return JointGraph(
            graph, model.tree, chain, lattice, sources, lambda heads, _: self.parser.predict(batch, heads)
        )

    def to_saved(self) -> ModelState:
        return ModelState("", {}, to_arrays(self.tables)).holding("network", self.parser.to_saved())

    @classmethod
    def from_saved(cls, saved: ModelState, tags: Tags, labels: list[str], inference: str) -> Self:
        parser = NeuralModel.from_saved(saved.part("network"), _order(inference), labels, len(tags.atoms))
        model = cls(tags, parser, inference)
        model.tables = {name: saved_weights(saved, name, *each.values.shape) for name, each in model.tables.items()}
        return model


def _order(inference: str) -> int:
    return 1 if inference == "mean-field" else 2


def _encode(words: Words) -> Encoded:
    size, text = (
        words.lengths.sum() + len(words.lengths),
        EncoderInput(list(map(words.sentence, range(len(words.lengths))))),
    )
    nothing = np.zeros((size, 0), np.uint64), np.zeros(size, np.uint64), np.zeros((size, 0), np.int32)
    return Encoded(words.lengths, words.starts + np.arange(len(words.lengths)), *nothing, text)


def _entries(table: Weights, rows: Ints, columns: Ints) -> Derived:
    places = rows * table.values.shape[1] + columns

    def pull_back(gradient: Floats) -> list[tuple[TracedScores, Floats]]:
        return [(table.whole(), np.bincount(places.ravel(), gradient.ravel(), table.values.size).astype(np.float64))]

    return Derived(table.values.reshape(-1)[places], pull_back)
