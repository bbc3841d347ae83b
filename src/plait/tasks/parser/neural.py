"""Arcs, pairs of arcs and labels, all scored by one network."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np

from plait.formats.files import PathLike
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.inference.belief_propagation import belief_propagation
from plait.kernels import Ints
from plait.learning.likelihood import Lesson, Scorer
from plait.learning.model_file import Saved
from plait.learning.settings import Training
from plait.nn.heads import ParsingNetwork
from plait.nn.training import learn_with
from plait.tasks.encoding import Encoding, network_from_saved, network_to_saved
from plait.tasks.model import OnProgress
from plait.tasks.parser import decoding
from plait.tasks.parser.arc_scorer import ArcScorer
from plait.tasks.parser.labeller import BaseLabeller
from plait.tasks.parser.parts import every_arc
from plait.tasks.parser.sentences import Encoded
from plait.tasks.parser.training import GoldTrees


class NeuralModel(ArcScorer, BaseLabeller):
    """It stands in for all of `SparseModels`, and prunes by its own arc scores."""

    attributes, pruner = (), None

    def __init__(self, encoding: Encoding, network: ParsingNetwork, labels: list[str]) -> None:
        self.encoding, self.network, self.labels = encoding, network, labels
        self.is_second_order = "siblings" in network.parts

    @classmethod
    def untrained(
        cls, encoding: Encoding, columns: list[Sequence[str]], order: int, labels: list[str], training: Training
    ) -> Self:
        build = partial(ParsingNetwork, labels=len(labels), order=order)
        return cls(encoding, encoding.network(build, columns, training), labels)

    @classmethod
    def from_saved(cls, saved: Saved, order: int, labels: list[str]) -> Self:
        return cls(*network_from_saved(partial(ParsingNetwork, labels=len(labels), order=order), saved), labels)

    def to_saved(self) -> Saved:
        return network_to_saved(self.network)

    @property
    def scorer(self) -> Self:
        return self

    labeller = scorer

    def score(self, kind: str, batch: Encoded, positions: Ints, roles: Ints | None = None) -> Scorer:
        assert batch.text
        if batch.text.states is None:
            batch.text.states = self.network(batch.text.sentences)
        return self.network.score(kind, batch.text.states, positions)

    def _label_scores(self, batch: Encoded, heads: Ints) -> tuple[Ints, Scorer]:
        item, word = np.nonzero(heads >= 0)
        positions = np.stack([item, heads[item, word], word])
        return positions, self.score("labels", batch, positions)

    def fit(
        self,
        gold: GoldTrees,
        heads: Ints,
        labels: Ints,
        training: Training,
        dev_score: Callable[[], float] | None,
        progress: OnProgress,
        checkpoint: PathLike | None,
    ) -> None:
        """`labels` go with `heads`, the trees as they were given."""
        corpus = gold.corpus
        self._note_usage(heads, labels)

        def lesson(chosen: Ints) -> Lesson:
            batch, trees, right = corpus.select(chosen), corpus.pad(gold.heads, chosen), corpus.pad(labels, chosen)
            arcs, tree, sources = self.build(batch, every_arc(batch.lengths), gold.projective, gold=trees)
            (item, _, word), scorer = self._label_scores(batch, np.where(right >= 0, corpus.pad(heads, chosen), -1))
            scores = np.zeros((*right.shape, len(self.labels)))
            scores[item, word] = scorer.scores
            names = Variables(scores, right >= 0)
            sources.append((scorer, names[item, word]))
            return Lesson(FactorGraph(arcs, names), {tree: trees, names: right}, sources)

        # With no pairs of arcs the graph has no loops, and this is exact.
        inference = decoding.inference_for(self) if self.is_second_order else belief_propagation
        learn_with(self.network, checkpoint, [], lesson, corpus.lengths**2, inference, training, dev_score, progress)
