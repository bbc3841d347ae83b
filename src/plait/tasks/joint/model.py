"""Joint parsing and alignment by structured mean field."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import IO, Any, NamedTuple, Self

import numpy as np

from plait.data.files import PathLike, source_name
from plait.data.parallel.bitext import Bitext
from plait.data.parallel.links import Link, score_links, write_pharaoh
from plait.data.parallel.parallel_trees import ParallelTrees, TreePair, read_parallel_trees
from plait.data.streaming import chunks
from plait.data.treebanks.trees import BracketScorer, Tree
from plait.errors import InputError, InputWarning
from plait.features.weights import saved_weights, zeros
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Bools, Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Lesson
from plait.learning.settings import Training
from plait.learning.training import learn
from plait.metrics.report import Report
from plait.store.model_file import ModelState
from plait.tasks.aligner import Aligner, bispans
from plait.tasks.aligner.decoding import gold_states
from plait.tasks.aligner.jackknife import fit_aligner, link_probabilities
from plait.tasks.aligner.pairs import read_pairs
from plait.tasks.constituency.labels import gold_labels
from plait.tasks.constituency.model import THRESHOLD, ConstituencyParser
from plait.tasks.joint import independent
from plait.tasks.joint.graph import JointGraph, infer
from plait.tasks.joint.parts import BITS, Parts
from plait.tasks.model import OnProgress, TaskModel, check_choice, check_words, in_stage
from plait.tasks.stacking import dealt, loaded, padded

_SIDES = ("source", "target")
_LINK_THRESHOLD = 0.3
_BATCH_CELLS = 4_000


class JointParse(NamedTuple):
    source: Tree
    target: Tree
    links: list[Link]


class JointModel(TaskModel):
    """One model over a source tree, an ITG alignment and a target tree.

    Args:
        inference: "mean-field", or "independent" for the same model without the factors across its three parts.
    """

    task = "joint"
    _can_continue = False

    def __init__(self, inference: str = "mean-field", **training: Any) -> None:
        super().__init__(**training)
        self.inference = check_choice("inference", inference, ("mean-field", "independent"))

    def fit(
        self,
        train: ParallelTrees,
        dev: ParallelTrees | None = None,
        progress: OnProgress = None,
        source_parser: ConstituencyParser | PathLike | None = None,
        target_parser: ConstituencyParser | PathLike | None = None,
        aligner: Aligner | PathLike | None = None,
        text: Bitext = (),
        encoder: PathLike | None = None,
    ) -> Self:
        """A part that is not given is first trained on `train`. One that is should not have seen its answers.

        `text` and `encoder` are for an aligner that is trained here, as for `Aligner`.
        """
        if aligner is not None and (text or encoder):
            raise InputError("more text and an encoder are for training the aligner, but a trained one is given")
        pairs, held_out = _read_gold(train, "train on"), None if dev is None else _read_gold(dev, "score")
        if len(pairs) < independent.FOLDS:
            raise InputError(f"training needs at least {independent.FOLDS} pairs", source_name(train))
        parsers = [loaded(each, ConstituencyParser) for each in (source_parser, target_parser)]
        training = self._settle_training(
            Training(epochs=2 if dev is None else 4, batch_size=2, learning_rate=0.025, l2=1.0)
        )
        base_scores = self._fit_independent(pairs, parsers, loaded(aligner, Aligner), text, encoder, progress)
        self._fit_joint(pairs, base_scores, training, held_out, in_stage("joint", progress))
        self.is_trained = True
        return self

    def _fit_independent(
        self,
        pairs: list[TreePair],
        parsers: Sequence[ConstituencyParser | None],
        aligner: Aligner | None,
        text: Bitext,
        encoder: PathLike | None,
        progress: OnProgress,
    ) -> list[tuple[Floats, ...]]:
        """For each pair, the span scores of each side and the link probabilities."""
        self.parsers, self.aligner_reads_tags, base_scores = [], aligner is None, []
        folds, seed = dealt(np.ones(len(pairs), dtype=bool), independent.FOLDS), self.training.seed
        for side, parser in enumerate(parsers):
            trees = [pair.trees[side] for pair in pairs]
            if parser is None:
                parser, scores = independent.fit_parser(trees, folds, f"{_SIDES[side]} parser", seed, progress)
            else:
                scores = independent.span_scores(parser, trees)
            self.parsers.append(parser)
            base_scores.append(scores)
        words, tags, golds = zip(*((pair.words, pair.tags, pair.gold) for pair in pairs))
        if aligner is None:
            untrained = Aligner(encoder=encoder, seed=seed)
            self.aligner, grids = fit_aligner(untrained, words, tags, golds, folds, read_pairs(text), progress)
        else:
            self.aligner, grids = aligner, link_probabilities(aligner, words, None)
        return list(zip(*base_scores, grids))

    def _fit_joint(
        self,
        pairs: list[TreePair],
        base_scores: list[tuple[Floats, ...]],
        training: Training,
        dev: list[TreePair] | None,
        progress: OnProgress,
    ) -> None:
        self.weights = zeros(2**BITS)
        links = [_gold_links(pair, own[2]) for pair, own in zip(pairs, base_scores)]
        sure, kept = sum(len(pair.gold.sure) for pair in pairs), sum(int((each == 1).sum()) for each in links)
        if kept < sure:
            fault = f"{sure - kept:,} of {sure:,} sure links are not one-to-one, or fit no ITG"
            warnings.warn(f"{fault}; the joint model trains without them", InputWarning, stacklevel=3)
        spans = [[parser.labels.spans(pair.trees[side]) for pair in pairs] for side, parser in enumerate(self.parsers)]

        def lesson(chosen: Ints) -> Lesson:
            parts = [self._parts(pairs[each], base_scores[each], links[each] == 1) for each in chosen]
            graph, trees, itg, sources = JointGraph.of(self.weights, parts)
            observed: dict[Any, Ints] = {itg: padded([links[each] for each in chosen], 0)}
            for tree, gold in zip(trees, spans):
                _, size, _, labels = tree.variables.shape
                right = gold_labels([gold[each] for each in chosen], size)[..., None] == np.arange(labels)
                # Ruling out every other labelled span leaves only the ways to binarise the gold tree.
                observed[tree.variables] = np.where(right, -1, 0)
            return Lesson(graph, observed, sources)

        def dev_score() -> float:
            report = self._score(dev or [])
            return (report["parsing_f1"] + report["links_f1"]) / 2

        learn([self.weights], lesson, _cells(pairs), infer, training, dev_score if dev else None, progress)

    def predict(self, inputs: ParallelTrees) -> list[JointParse]:
        """Two trees and their links for each row. Only the words and tags of the given trees are read."""
        self._require_training()
        return [parse for chunk in self._stream(inputs) for parse in chunk]

    def graph(self, inputs: ParallelTrees) -> FactorGraph:
        """The graph that `predict` runs mean field on, with an item for each row.

        Returns:
            A graph with the `SpanTree`s "source" and "target", whose `labels` are as for `ConstituencyParser`, and the
            `Booleans` "links" (B, n, m).

        Raises:
            InputError: as for `predict`, or a row is empty.
        """
        self._require_training()
        pairs = list(_warning_if_long(read_parallel_trees(inputs, with_gold=False), source_name(inputs)))
        check_words(sum(map(len, pairs)), inputs)
        for pair in pairs:
            if not len(pair):
                raise InputError("an empty row has no graph", source_name(inputs), pair.line)
        graph, trees, itg, _ = JointGraph.of(
            self.weights, list(map(self._parts, pairs, self._independent_scores(pairs)))
        )
        labels = {side: parser.labels.names for side, parser in zip(_SIDES, self.parsers)}
        return graph._named({**dict(zip(_SIDES, trees)), "links": itg.variables}, labels)

    def evaluate(self, gold: ParallelTrees) -> Report:
        """Each side's brackets, their mean F1, and the links."""
        self._require_training()
        return self._score(_read_gold(gold, "score"))

    def _examples_in(self, source: Any) -> list[Any]:
        return [(*pair.trees, str(pair.gold)) for pair in _read_gold(source, "train on")]

    def _write_predictions(self, source: PathLike, out: IO[str]) -> None:
        for chunk in self._stream(source):
            out.writelines(f"{a}\t{b}\t{write_pharaoh(links)}\n" if a else "\n" for a, b, links in chunk)
            out.flush()

    def _stream(self, inputs: ParallelTrees) -> Iterator[list[JointParse]]:
        pairs = _warning_if_long(read_parallel_trees(inputs, with_gold=False), source_name(inputs))
        return (parsed for _, parsed in self._over(JointModel._parse, chunks(pairs, len, inputs)))

    def _independent_scores(self, pairs: Sequence[TreePair]) -> list[tuple[Floats, ...]]:
        scores = [
            independent.span_scores(each, [pair.trees[i] for pair in pairs]) for i, each in enumerate(self.parsers)
        ]
        tags = [pair.tags for pair in pairs] if self.aligner_reads_tags else None
        return list(zip(*scores, link_probabilities(self.aligner, [pair.words for pair in pairs], tags)))

    def _parts(self, pair: TreePair, base_scores: Sequence[Floats], *gold: Bools) -> Parts:
        return Parts.of(pair, base_scores[:2], base_scores[2], self.inference != "independent", *gold)

    def _parse(self, given: Sequence[TreePair]) -> list[JointParse]:
        pairs = list(filter(len, given))
        if not pairs:
            return [JointParse(Tree(), Tree(), []) for _ in given]
        base_scores = self._independent_scores(pairs)

        def decode(chosen: Ints) -> Iterator[JointParse]:
            graph, trees, itg, _ = JointGraph.of(
                self.weights, [self._parts(pairs[each], base_scores[each]) for each in chosen]
            )
            q = infer(graph)
            nodes = [
                each.labels.decode(q.marginals(tree), tree.lengths, THRESHOLD)
                for each, tree in zip(self.parsers, trees)
            ]
            for number, links, *both in zip(chosen, q.decode(itg, _LINK_THRESHOLD), *nodes):
                source, target = map(ConstituencyParser._tree, self.parsers, pairs[number].trees, both)
                yield JointParse(source, target, [(i, k) for i, k in np.argwhere(links == 1).tolist()])

        parses = iter(batches.map_by_size(decode, _cells(pairs), _BATCH_CELLS))
        return [next(parses) if len(pair) else JointParse(Tree(), Tree(), []) for pair in given]

    def _score(self, gold: list[TreePair]) -> Report:
        parses, scorers = (
            [each for chunk in chunks(gold, len) for each in self._parse(chunk)],
            [BracketScorer(), BracketScorer()],
        )
        for parse, pair in zip(parses, gold):
            for scorer, predicted, tree in zip(scorers, (parse.source, parse.target), pair.trees):
                scorer.add(predicted, tree)
        sides = {side: scorer.report() for side, scorer in zip(_SIDES, scorers)}
        links = score_links([parse.links for parse in parses], [pair.gold for pair in gold])
        mean = sum(each["f1"] for each in sides.values()) / 2
        return {**sides, "links": links, "pairs": len(gold), "parsing_f1": mean, "links_f1": links["f1"]}

    def describe(self) -> dict[str, Any]:
        self._require_training()
        parts = {name: part.describe() for name, part in zip((*_SIDES, "aligner"), (*self.parsers, self.aligner))}
        return {"task": self.task, "inference": self.inference, "training": asdict(self.training), **parts}

    def _to_saved(self) -> ModelState:
        settings = {
            "inference": self.inference,
            "aligner_reads_tags": self.aligner_reads_tags,
            "training": asdict(self.training),
        }
        saved = ModelState(self.task, settings, {"weights": self.weights.values})
        for name, part in zip((*_SIDES, "aligner"), (*self.parsers, self.aligner)):
            saved = saved.holding(name, part._saved())
        return saved

    @classmethod
    def _from_saved(cls, saved: ModelState) -> Self:
        model = cls(saved.settings["inference"], **saved.settings["training"])
        model.parsers = [ConstituencyParser._restored(saved.part(side)) for side in _SIDES]
        model.aligner, model.aligner_reads_tags = (
            Aligner._restored(saved.part("aligner")),
            saved.flag("aligner_reads_tags"),
        )
        model.weights, model.is_trained = saved_weights(saved, "weights", 2**BITS), True
        return model


def _cells(pairs: Sequence[TreePair]) -> Ints:
    return np.array([max(map(len, pair.trees)) ** 2 for pair in pairs])


def _gold_links(pair: TreePair, posteriors: Floats) -> Ints:
    states = gold_states(pair.gold, posteriors.shape)
    return np.where(states == 1, bispans.derivable(np.ascontiguousarray(posteriors), states == 1), states)


def _read_gold(rows: ParallelTrees, purpose: str) -> list[TreePair]:
    name = source_name(rows)
    pairs = list(filter(len, _warning_if_long(read_parallel_trees(rows, with_gold=True), name)))
    if not any(pair.gold.possible for pair in pairs):
        raise InputError(f"there are no pairs with links to {purpose}", name)
    return pairs


def _warning_if_long(pairs: Iterator[TreePair], name: str) -> Iterator[TreePair]:
    count = first = 0
    for pair in pairs:
        if max(map(len, pair.trees)) > bispans.MOST_WORDS:
            count, first = count + 1, first or pair.line
        yield pair
    if count:
        fault = f"pairs with a side of more than {bispans.MOST_WORDS} words: {count:,}, the first on line {first}"
        warnings.warn(f"{name}: {fault}; their ITG keeps to the aligner's own best guess", InputWarning, stacklevel=2)
