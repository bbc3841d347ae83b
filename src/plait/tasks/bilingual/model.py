"""A strong parser teaches a weak one through the links between a sentence and its translation."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import IO, Any, NamedTuple, Self

import numpy as np

from plait.data.files import PathLike, source_name, writing
from plait.data.parallel.bitext import Bitext
from plait.data.parallel.links import Gold
from plait.data.parallel.parallel_treebank import SentencePair, read_pair_links, read_sentence_pairs
from plait.data.streaming import chunks
from plait.data.treebanks.conll import Sentence
from plait.data.treebanks.dependencies import FORM, UPOS, AttachmentScorer, Treebank, read_heads
from plait.errors import InputError
from plait.factors.dependency_tree import DependencyTree
from plait.features.weights import saved_weights, zeros
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Inference, Lesson
from plait.learning.settings import Training
from plait.learning.training import learn
from plait.metrics.report import Report
from plait.store.model_file import ModelState
from plait.tasks.aligner import Aligner
from plait.tasks.aligner.alignment import Alignment, as_line, score_alignments
from plait.tasks.aligner.decoding import choose_links, gold_states
from plait.tasks.aligner.jackknife import fit_aligner, link_probabilities
from plait.tasks.aligner.pairs import read_pairs
from plait.tasks.aligner.probabilities import WITHOUT_GOLD, add_links, calibrated
from plait.tasks.bilingual.beliefs import Beliefs, TreeBeliefs
from plait.tasks.bilingual.configurations import BITS
from plait.tasks.bilingual.graph import BilingualGraph, Design
from plait.tasks.bilingual.parsers import (
    Side,
    beliefs_of,
    calibration_of,
    delexicalised,
    fit_parser,
    fit_to_guesses,
    mirrored,
    with_tree,
)
from plait.tasks.calibration import Calibration, Outcomes, Platt
from plait.tasks.model import OnProgress, TaskModel, check_choice, check_words, engine, in_stage
from plait.tasks.parser import Parser
from plait.tasks.parser.decoding import add_arcs, arc_marginals, nearest_trees
from plait.tasks.parser.parse import Parse
from plait.tasks.stacking import NEVER, dealt, loaded, padded

_FOLDS, _ITERATIONS, _BATCH_CELLS = 3, 3, 20_000
_LINK_THRESHOLD = 0.4
# Beside real trees, the target parser learns from the heads that have this probability, and sums over the others.
_CONFIDENT = 0.7
# Of self-training: with some target trees, and with none.
_ROUNDS, _ROUNDS_WITHOUT_TREES = 1, 4
_CALIBRATION_PAIRS = 200
# With no target trees there is nothing to hold out. This map of arcs is fitted to the dev trees of three languages.
_WITHOUT_TREES = Platt(slope=0.3, bias=-0.5)


class BilingualParse(NamedTuple):
    target: Parse
    alignment: Alignment
    source_heads: list[int]


class _Decoded(NamedTuple):
    source_heads: list[int]
    heads: list[int]
    marginals: list[float]
    links: Floats


class _Examples(NamedTuple):
    """The training pairs, with what models that have not seen their answers believe of them."""

    source: Side
    target: Side
    golds: list[Gold]
    beliefs: list[Beliefs]


class BilingualParser(TaskModel):
    """One model over a source tree, the links, and a target tree.

    Args:
        inference: "bp", "mean-field", or "independent" for the same model without the factors across its parts.
        encoder: for the aligner, as for `Aligner`.

    Attributes:
        target_parser: a plain `Parser`, which needs no translation. It has also learnt from the joint model's trees.
    """

    task = "bilingual"
    source_parser: Parser
    target_parser: Parser
    _can_continue = False

    def __init__(self, inference: str = "bp", encoder: PathLike | None = None, **training: Any) -> None:
        super().__init__(**training)
        self.inference = check_choice("inference", inference, ("bp", "mean-field", "independent"))
        self.aligner = Aligner(encoder=encoder, seed=self.training.seed)

    def fit(
        self,
        train: Treebank,
        dev: Treebank | None = None,
        progress: OnProgress = None,
        target_text: Treebank | None = None,
        links: Any = None,
        link_base: int | None = None,
        source_parser: Parser | PathLike | None = None,
        text: Bitext = (),
        dev_target_text: Treebank | None = None,
    ) -> Self:
        """`train` and `dev` are the source sentences. On either side, trees may be partial or absent.

        Args:
            links: a file, or each pair's links. A pair with none counts as not yet aligned.
            source_parser: by default one is trained on the trees of `train`.
            text: more bitext, for the aligner.
        """
        if (dev is None) != (dev_target_text is None):
            raise InputError("dev data needs both sides: give --dev with --dev-target-text")
        held_out = [] if dev is None else _with_target_trees(dev, dev_target_text)
        examples = self._fit_parts(train, target_text, links, link_base, loaded(source_parser, Parser), text, progress)
        return self._fit_together(examples, held_out, source_name(dev_target_text), progress)

    def _fit_parts(
        self,
        train: Treebank,
        target_text: Treebank | None,
        links: Any,
        link_base: int | None,
        source_parser: Parser | None,
        text: Bitext,
        progress: OnProgress,
    ) -> _Examples:
        if not (pairs := list(filter(len, read_sentence_pairs(train, target_text)))):
            raise InputError("there are no sentences to train on", source_name(train))
        source, target = (
            _side([each.source for each in pairs], train),
            _side([each.target for each in pairs], target_text),
        )
        if source_parser is None and not source.has_heads.any():
            raise InputError(
                "there are no trees to train the source parser on; give them, or --source-parser", source.name
            )
        golds, seed = read_pair_links(links, pairs, link_base, source.name), self.training.seed
        folds = dealt(target.has_heads | [bool(each.possible) for each in golds], _FOLDS)
        words, tags = [each.words for each in pairs], [each.tags for each in pairs]
        self.aligner, grids = fit_aligner(self.aligner, words, tags, golds, folds, read_pairs(text), progress)
        if source_parser is None:
            self.source_parser, of_source = fit_parser(source, folds, seed, "source parser", progress)
        else:
            source_parser._warn_of_empty_fields(source.sentences, source.name)
            self.source_parser, of_source = source_parser, beliefs_of(source_parser, source.sentences)
        if target.has_heads.any():
            self.target_parser, of_target = fit_parser(target, folds, seed, "target parser", progress)
        else:
            of_target = self._transfer(source, target, progress)
        return _Examples(source, target, golds, list(map(Beliefs.of, of_source, of_target, grids)))

    def _transfer(self, source: Side, target: Side, progress: OnProgress) -> list[TreeBeliefs]:
        """With no target trees, a parser of the source's tags alone makes the first guess."""
        has_tags = any(row[UPOS] != "_" for sentence in target.sentences for row in sentence.rows)
        parses = self.source_parser._parse(source.sentences, "min-risk")
        trees = [
            with_tree(delexicalised(each, has_tags), own.heads, own.labels)
            for each, own in zip(source.sentences, parses)
        ]
        # The target's word order is unknown, so the first guess must not be sure of the source's.
        trees[::3] = map(mirrored, trees[::3])
        how = self.source_parser.projective, self.training.seed, "delexicalised parser", progress
        self.target_parser = fit_to_guesses(trees, np.full(len(trees), NEVER), *how)[0]
        return beliefs_of(self.target_parser, list(map(delexicalised, target.sentences)))

    def _fit_together(self, examples: _Examples, dev: list[SentencePair], dev_name: str, progress: OnProgress) -> Self:
        self._fit_weights(examples, dev, dev_name, in_stage("joint", progress))
        if any((heads[1:] < 0).any() for heads in examples.target.heads):
            for _ in range(_ROUNDS if examples.target.has_heads.any() else _ROUNDS_WITHOUT_TREES):
                examples = self._self_train(examples, progress)
                self._fit_weights(examples, dev, dev_name, in_stage("joint, again", progress))
        self._calibrate(examples, dev, dev_name)
        self.is_trained = True
        return self

    def _calibrate(self, examples: _Examples, dev: list[SentencePair], dev_name: str) -> None:
        """The parts have not seen these answers, and the joint weights are too few to learn them by heart."""
        (_, target, golds, beliefs), outcomes = examples, Outcomes()
        with_trees, with_links = (
            np.flatnonzero(target.has_heads),
            np.flatnonzero([bool(gold.possible) for gold in golds]),
        )
        chosen = np.union1d(with_trees[:_CALIBRATION_PAIRS], with_links[:_CALIBRATION_PAIRS])
        for at, found in zip(chosen, self._decode([beliefs[at] for at in chosen]) if len(chosen) else ()):
            add_arcs(outcomes, found.marginals, found.heads, target.heads[at][1:].tolist())
            add_links(outcomes, found.links, choose_links(found.links, _LINK_THRESHOLD), golds[at])
        self.calibrations = Calibration({"arcs": _WITHOUT_TREES, "links": WITHOUT_GOLD} | Calibration.fit(outcomes))
        self.target_parser.calibrations = calibration_of(target, [pair.target for pair in beliefs]) or Calibration(
            arcs=_WITHOUT_TREES
        )
        if dev:
            outcomes = Outcomes()
            for pair, found in zip(dev, self._decode(self._beliefs(dev))):
                add_arcs(outcomes, found.marginals, found.heads, read_heads(pair.target, dev_name)[1:])
            is_fitted = target.has_heads.any()
            self.calibrations.update(self.calibrations.with_dev(outcomes) if is_fitted else Calibration.fit(outcomes))

    def _fit_weights(self, examples: _Examples, dev: list[SentencePair], dev_name: str, progress: OnProgress) -> None:
        (source, target, golds, beliefs), self.weights = examples, zeros(2**BITS)
        taught = np.flatnonzero(target.has_heads)
        epochs = min(max(500 // max(len(taught), 1), 2), 5)
        training = self._settle_training(Training(epochs=epochs, batch_size=4, learning_rate=0.1, l2=1.0))

        def lesson(chosen: Ints) -> Lesson:
            model = self._graph([beliefs[each] for each in taught[chosen]])
            links = np.ones(model.links.shape, dtype=np.int64)
            for grid, gold in zip(links, (golds[each] for each in taught[chosen])):
                grid[1:, 1:] = gold_states(gold, grid[1:, 1:].shape) if gold.possible else -1
            answers: dict[Any, Ints] = {model.links: links}
            for tree, side in [(model.source, source), (model.target, target)]:
                answers[tree] = _nearest(tree, [side.heads[each] for each in taught[chosen]])
            return Lesson(model.graph, answers, model.sources)

        def dev_score() -> float:
            return _attachment(dev, self._finish(dev, self._decode(of_dev)), dev_name)["uas"]

        if len(taught):
            of_dev, sizes = self._beliefs(dev) if dev else [], _cells(beliefs)[taught]
            learn([self.weights], lesson, sizes, self._infer(), training, dev_score if dev else None, progress)

    def _self_train(self, examples: _Examples, progress: OnProgress) -> _Examples:
        """Train the target parser again, with the joint model's heads wherever the data has none."""
        target, sentences = examples.target, examples.target.sentences.copy()
        gaps = [at for at, heads in enumerate(target.heads) if (heads[1:] < 0).any()]
        decoded = self._decode([examples.beliefs[at] for at in gaps], [target.heads[at] for at in gaps])
        read = [sentences[at] if target.has_heads.any() else delexicalised(sentences[at]) for at in gaps]
        relations = self.target_parser._relations(read, [each.heads for each in decoded])
        for at, own, names in zip(gaps, decoded, relations):
            least = min(_CONFIDENT * target.has_heads.any(), max(own.marginals, default=0.0))
            heads = [head if share >= least else -1 for head, share in zip(own.heads, own.marginals)]
            sentences[at] = with_tree(sentences[at], heads, names)
        folds = np.where(target.has_heads, dealt(target.has_heads, _FOLDS), dealt(~target.has_heads, _FOLDS))
        self.target_parser, of_target = fit_to_guesses(
            sentences, folds, self.target_parser.projective, self.training.seed, "target parser, again", progress
        )
        return examples._replace(beliefs=[old._replace(target=new) for old, new in zip(examples.beliefs, of_target)])

    def predict(self, inputs: Treebank, target_text: Treebank | None = None) -> list[BilingualParse]:
        """For each pair of a source and a target sentence, the target's tree, the links, and the source's heads."""
        return [parse for chunk in self._stream(inputs, target_text) for pair, parse in zip(*chunk) if len(pair)]

    def graph(self, inputs: Treebank, target_text: Treebank | None = None) -> FactorGraph:
        """The graph that `predict` runs inference on, with an item for each pair.

        Returns:
            A graph with the `DependencyTree`s "source" and "target", and the `Booleans` "links" (B, n, m).

        Raises:
            InputError: as for `predict`, or there are no words.
        """
        self._require_training()
        check_words(len(pairs := list(filter(len, read_sentence_pairs(inputs, target_text)))), inputs)
        model = self._graph(self._beliefs(pairs))
        return model.graph._named({"source": model.source, "target": model.target, "links": model.links[:, 1:, 1:]})

    def evaluate(
        self, gold: Treebank, target_text: Treebank | None = None, links: Any = None, link_base: int | None = None
    ) -> Report:
        """UAS and LAS of the target; and, for the pairs that have gold `links`, those of the aligner's report."""
        self._require_training()
        pairs = _with_target_trees(gold, target_text)
        golds = read_pair_links(links, pairs, link_base, source_name(gold))
        parses = [each for _, chunk in self._over(BilingualParser._parse, chunks(pairs, len)) for each in chunk]
        report = _attachment(pairs, parses, source_name(target_text))
        if aligned := [(parse.alignment, gold) for parse, gold in zip(parses, golds) if gold.possible]:
            of_links = score_alignments(*zip(*aligned))
            return {"links": of_links, **report, "links_f1": of_links["f1"]}
        return report

    def _examples_in(self, source: Any) -> list[Any]:
        raise InputError("--folds takes one file, and this model's data is in several")

    def _write_predictions(
        self,
        source: PathLike,
        out: IO[str],
        target_text: PathLike | None = None,
        links_out: PathLike | None = None,
        probabilities: bool = False,
    ) -> None:
        with ExitStack() as stack:
            lines = None if links_out is None else stack.enter_context(writing(links_out))
            for chunk in self._stream(source, target_text):
                for pair, (target, alignment, _) in zip(*chunk):
                    out.write(target._as_conllu(pair.target, probabilities))
                    if lines and len(pair):
                        lines.write(as_line(alignment.links, alignment.probabilities if probabilities else None))
                out.flush()

    def _stream(
        self, inputs: Treebank, target_text: Treebank | None
    ) -> Iterator[tuple[list[SentencePair], list[BilingualParse]]]:
        def checked(chunk: list[SentencePair]) -> list[SentencePair]:
            self.source_parser._warn_of_empty_fields([each.source for each in chunk], source_name(inputs))
            self.target_parser._warn_of_empty_fields([each.target for each in chunk], source_name(target_text))
            return chunk

        self._require_training()
        return self._over(
            BilingualParser._parse, map(checked, chunks(read_sentence_pairs(inputs, target_text), len, inputs))
        )

    def _parse(self, given: list[SentencePair]) -> list[BilingualParse]:
        pairs, nothing = (
            list(filter(len, given)),
            BilingualParse(Parse([], [], [], []), Alignment([], [], [], *np.zeros((2, 0, 0))), []),
        )
        parses = iter(self._finish(pairs, self._decode(self._beliefs(pairs))) if pairs else ())
        return [next(parses) if len(pair) else nothing for pair in given]

    def _beliefs(self, pairs: Sequence[SentencePair]) -> list[Beliefs]:
        grids = link_probabilities(self.aligner, [each.words for each in pairs], [each.tags for each in pairs])
        of_source = beliefs_of(self.source_parser, [each.source for each in pairs])
        return list(map(Beliefs.of, of_source, beliefs_of(self.target_parser, [each.target for each in pairs]), grids))

    def _graph(self, beliefs: Sequence[Beliefs]) -> BilingualGraph:
        projective = self.source_parser.projective, self.target_parser.projective
        design = Design(self.inference != "independent", projective, self.aligner.link_model is not None)
        return BilingualGraph.of(Beliefs.batch(beliefs), self.weights, design)

    def _infer(self) -> Inference:
        return engine("bp" if self.inference == "bp" else "mean-field", _ITERATIONS)

    def _decode(self, beliefs: Sequence[Beliefs], given: Sequence[Ints] = ()) -> list[_Decoded]:
        """`given` are heads of the target to keep, as far as a tree can."""

        def solve(chosen: Ints) -> Iterator[_Decoded]:
            graph, source, target, links, _ = self._graph([beliefs[each] for each in chosen])
            if given:
                graph = graph.observe(target, _nearest(target, [given[each] for each in chosen]))
            q = self._infer()(graph)
            of_source, heads, grids = q.decode(source), q.decode(target), q.marginals(links)
            shares = arc_marginals(q, target, heads)
            for item, (n, m) in enumerate(zip(source.lengths + 1, target.lengths + 1)):
                own = of_source[item, 1:n].tolist(), heads[item, 1:m].tolist(), shares[item, 1:m].tolist()
                yield _Decoded(*own, grids[item, 1:n, 1:m].copy())

        return batches.map_by_size(solve, _cells(beliefs), _BATCH_CELLS)

    def _finish(self, pairs: Sequence[SentencePair], decoded: Sequence[_Decoded]) -> list[BilingualParse]:
        relations = self.target_parser._relations([each.target for each in pairs], [each.heads for each in decoded])
        parses = []
        for pair, (source_heads, heads, of_arcs, of_links), labels in zip(pairs, decoded, relations):
            forms, links = pair.target.column(FORM), choose_links(of_links, _LINK_THRESHOLD)
            target = Parse(forms, heads, labels, self.calibrations["arcs"](of_arcs).tolist())._of(pair.target)
            shares = calibrated(of_links, self.calibrations["links"])
            parses.append(
                BilingualParse(
                    target, Alignment(pair.source.column(FORM), forms, links, shares, of_links), source_heads
                )
            )
        return parses

    def _parts(self) -> dict[str, TaskModel]:
        return {"source": self.source_parser, "target": self.target_parser, "aligner": self.aligner}

    def describe(self) -> dict[str, Any]:
        self._require_training()
        parts = {name: part.describe() for name, part in self._parts().items()}
        return {"task": self.task, "inference": self.inference, "training": asdict(self.training), **parts}

    def _to_saved(self) -> ModelState:
        settings = {"inference": self.inference, "training": asdict(self.training)}
        saved = ModelState(self.task, settings, {"weights": self.weights.values})
        for name, part in self._parts().items():
            saved = saved.holding(name, part._saved())
        return saved

    @classmethod
    def _from_saved(cls, saved: ModelState) -> Self:
        model = cls(saved.settings["inference"], **saved.settings["training"])
        model.source_parser, model.target_parser = (Parser._restored(saved.part(side)) for side in ("source", "target"))
        model.aligner = Aligner._restored(saved.part("aligner"))
        model.weights, model.is_trained = saved_weights(saved, "weights", 2**BITS), True
        return model


def _side(sentences: list[Sentence], treebank: Treebank | None) -> Side:
    name = source_name(treebank)
    return Side(sentences, [np.array(read_heads(each, name)) for each in sentences], name)


def _nearest(tree: DependencyTree, heads: Sequence[Ints]) -> Ints:
    """The known heads, changed as little as it takes for this kind of tree to hold them."""
    known = padded(heads, -1)
    return np.where(known >= 0, nearest_trees(known, tree.lengths, tree.projective), -1)


def _cells(beliefs: Sequence[Beliefs]) -> Ints:
    return np.array([(each.lengths.max() + 1) ** 2 for each in beliefs])


def _with_target_trees(source: Treebank, target: Treebank | None) -> list[SentencePair]:
    pairs = list(filter(len, read_sentence_pairs(source, target)))
    if not (pairs and _side([each.target for each in pairs], target).has_heads.any()):
        raise InputError("there are no sentences with a HEAD to score", source_name(target))
    return pairs


def _attachment(pairs: Sequence[SentencePair], parses: Sequence[BilingualParse], name: str) -> Report:
    scorer = AttachmentScorer()
    for pair, (target, _, _) in zip(pairs, parses):
        scorer.add(pair.target, name, target.heads, target.labels, target.probabilities)
    return scorer.report()
