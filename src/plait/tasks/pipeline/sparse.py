"""Tags and tree from sparse features. An arc's features are the parser's, with a candidate's tags at each end."""

from collections.abc import Callable
from typing import Self

import numpy as np

from plait.features.parts import PartTemplates
from plait.features.resources import Resources
from plait.features.words import Words
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats, Ints
from plait.learning.held_out import HeldOut
from plait.learning.likelihood import Derived, Inference, Lesson, TracedScores, scattered
from plait.learning.settings import Training
from plait.learning.training import learn
from plait.store.model_file import ModelState
from plait.tasks.model import OnProgress, in_stage
from plait.tasks.parser import decoding
from plait.tasks.parser.arc_scorer import ArcGraph
from plait.tasks.parser.sentences import ROOT, Encoded, common_features
from plait.tasks.parser.sparse import SparseModels
from plait.tasks.parser.training import GoldTrees
from plait.tasks.pipeline.first_pass import FirstPass
from plait.tasks.pipeline.joint import Builder, Gold, JointGraph, TaggedArcs
from plait.tasks.pipeline.lattice import STANDING, Lattice
from plait.tasks.pipeline.proposer import Proposer
from plait.tasks.pipeline.tagged_words import TagAttributes
from plait.tasks.pipeline.tags import Tags

# After the first pass, a word keeps so many candidates at most, within this factor of the best.
_CANDIDATES, _RATIO = 3, 50.0
# They let training weigh the first pass against the tree.
_STANDING_TEMPLATES = ["x.rank x.odds", "x.odds", "x.rank", "x.rank d.tag"]


class SparseSyntax:
    projective: bool

    def __init__(self, proposer: Proposer, first_pass: FirstPass, parser: SparseModels, inference: str) -> None:
        self.proposer, self.first_pass, self.parser, self.tags = proposer, first_pass, parser, proposer.tags
        self.labeller, self.resources = parser.labeller, proposer.reader.resources
        self.attributes = TagAttributes(self.tags, parser.attributes)
        self.of_standing = PartTemplates(_STANDING_TEMPLATES, "d", parser.attributes, {"x": STANDING})
        self.candidates = 1 if inference == "independent" else _CANDIDATES
        # Mean field takes no factor that touches the tree twice.
        parser.scorer.is_second_order = inference != "mean-field"

    @classmethod
    def prepare(
        cls,
        tags: Tags,
        labels: list[str],
        words: Words,
        gold: Gold,
        inference: str,
        resources: Resources,
        seed: int,
        progress: OnProgress,
    ) -> tuple[Self, Encoded, Lattice]:
        """Train the tagger. Returns the training data too, with tags that the tagger found without its help."""
        rooted, is_root = with_roots(words, resources)
        proposer, proposed, logs = Proposer.fit(tags, words, gold.tags[~is_root], resources, seed, progress)
        lattice = Lattice.of(is_root, proposed, logs, len(tags))
        morphology = common_features(tags.triples[each][2] for each in gold.tags[~is_root].tolist())
        first_pass = FirstPass.fit(tags, morphology, rooted, lattice, gold.tags, seed, in_stage("tags", progress))
        filled = [name for at, name in [(1, "XPOS"), (2, "FEATS")] if any(each[at] != "_" for each in tags.triples)]
        parser = SparseModels.untrained(len(is_root), ["FORM", "UPOS", *filled], morphology, 2, labels, resources)
        model = cls(proposer, first_pass, parser, inference)
        return model, *model._after_first_pass(rooted, lattice)

    def fit(
        self,
        corpus: Encoded,
        lattice: Lattice,
        gold: Gold,
        inference: Inference,
        training: Training,
        dev_score: Callable[[], float] | None,
        progress: OnProgress,
        held_out: HeldOut | None,
    ) -> None:
        trees, scorer = GoldTrees.reachable(corpus, gold.heads, None), self.parser.scorer
        self.projective, right = trees.projective, self.tags.nearest(lattice.tags, gold.tags)
        kept = self.parser.fit_helpers(trees, gold.heads, gold.relations, training.seed, progress, len(corpus.lengths))

        def lesson(chosen: Ints) -> Lesson:
            batch, arcs, heads = trees.build(scorer, kept, chosen)
            model = self._join(batch, arcs, lattice.at(corpus.places(chosen)))
            return Lesson(model.graph, {model.tree: heads, model.chain: corpus.pad(right, chosen)}, model.sources)

        stage = in_stage("arcs", progress)
        learn([scorer.weights], lesson, corpus.lengths**2, inference, training, dev_score, stage, held_out)

    def read(self, words: Words, given: Ints) -> Builder:
        rooted, is_root = with_roots(words, self.resources)
        proposed = Lattice.of(is_root, *self.proposer.propose(words, given), len(self.tags))
        return self.builder(*self._after_first_pass(rooted, proposed))

    def builder(self, corpus: Encoded, lattice: Lattice) -> Builder:
        def build(chosen: Ints, heads: Ints, projective: bool) -> JointGraph:
            arcs = decoding.build(
                self.parser.scorer, self.parser.pruner, batch := corpus.select(chosen), projective, heads
            )
            return self._join(batch, arcs, lattice.at(corpus.places(chosen)))

        return build

    def _after_first_pass(self, rooted: Words, proposed: Lattice) -> tuple[Encoded, Lattice]:
        lattice = self.first_pass.rescore(rooted, proposed, self.candidates, _RATIO)
        return self.attributes.encode(rooted, lattice.tags[:, 0]), lattice

    def _join(self, batch: Encoded, model: ArcGraph, lattice: Lattice) -> JointGraph:
        attributes, rows = self.attributes.of_candidates(batch, lattice)
        scorer, arcs, tagged = self.parser.scorer, model.arcs, TaggedArcs.of(lattice, model.arcs.positions, False)

        def label(heads: Ints, chosen: Ints) -> np.ndarray:
            settled = np.take_along_axis(rows, chosen[..., None], axis=2)[..., 0][lattice.tags[..., 0] >= 0]
            return self.labeller.predict(batch._replace(attributes=attributes[settled]), heads)

        if not len(tagged.arcs):
            chain = lattice.chain(batch.lengths)
            return JointGraph(FactorGraph(model.graph, chain), model.tree, chain, lattice, model.sources, label)
        places = np.nonzero((lattice.tags >= 0) & lattice.is_ambiguous[..., None])
        roles = np.stack([rows[places], lattice.standing[places]], axis=1)
        standing = scorer.weights.select(self.of_standing.rows(attributes, roles, len(scorer.weights.values)))
        of_words, chain = scattered(standing, places, lattice.scores), lattice.chain(batch.lengths)
        own = tagged.arcs[tagged.pairs[0]]
        roles = np.column_stack([*tagged.ends(rows), arcs.roles[own, 2:]])
        others = scorer.score("arcs", batch._replace(attributes=attributes), tagged.positions, roles)

        def pull_back(gradient: Floats) -> list[tuple[TracedScores, Floats]]:
            return [(others, gradient), (arcs.scorer, -1.0 * np.bincount(own, gradient, len(arcs.scores)))]

        table, source = tagged.factor(Derived(others.scores - arcs.scores[own], pull_back), model.tree, chain)
        sources = [*model.sources, (of_words, chain), source]
        return JointGraph(FactorGraph(model.graph, chain, table), model.tree, chain, lattice, sources, label)

    def to_saved(self) -> ModelState:
        saved = ModelState("", {}, {}).holding("proposer", self.proposer.to_saved())
        return saved.holding("first_pass", self.first_pass.to_saved()).holding("parser", self.parser.to_saved())

    @classmethod
    def from_saved(cls, saved: ModelState, tags: Tags, labels: list[str], inference: str, resources: Resources) -> Self:
        proposer = Proposer.from_saved(saved.part("proposer"), tags, resources)
        parser = SparseModels.from_saved(saved.part("parser"), 2, labels)
        return cls(proposer, FirstPass.from_saved(saved.part("first_pass"), tags), parser, inference)


def with_roots(words: Words, resources: Resources) -> tuple[Words, np.ndarray]:
    """The words with a root before each sentence, and where those are."""
    forms = np.insert(np.array(words.inputs[0], dtype=object), words.starts, ROOT).tolist()
    is_root = np.insert(np.zeros(len(words.inputs[0]), dtype=bool), words.starts, True)
    return resources.look_up(Words([forms], words.lengths + 1)), is_root
