"""Arcs, pairs of arcs and labels, all scored by one network."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np

from plait.data.files import PathLike
from plait.features.encoding import Encoding, network_from_saved, network_to_saved
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.inference.belief_propagation import belief_propagation
from plait.kernels import Ints
from plait.learning.held_out import HeldOut
from plait.learning.likelihood import Lesson, TracedScores
from plait.learning.settings import Training
from plait.nn.heads import ParsingNetwork
from plait.nn.training import learn_with
from plait.store.model_file import ModelState
from plait.tasks.model import OnProgress
from plait.tasks.parser import decoding
from plait.tasks.parser.arc_scorer import ArcGraph, ArcScorer
from plait.tasks.parser.labeller import BaseLabeller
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
        cls,
        encoding: Encoding,
        columns: list[Sequence[str]],
        order: int,
        labels: list[str],
        training: Training,
        tags: int = 0,
    ) -> Self:
        build = partial(ParsingNetwork, labels=len(labels), order=order, tags=tags)
        return cls(encoding, encoding.network(build, columns, training), labels)

    @classmethod
    def from_saved(cls, saved: ModelState, order: int, labels: list[str], tags: int = 0) -> Self:
        build = partial(ParsingNetwork, labels=len(labels), order=order, tags=tags)
        return cls(*network_from_saved(build, saved), labels)

    def to_saved(self) -> ModelState:
        return network_to_saved(self.network)

    @property
    def scorer(self) -> Self:
        return self

    labeller = scorer

    def score(self, kind: str, batch: Encoded, positions: Ints, roles: Ints | None = None) -> TracedScores:
        assert batch.text
        if batch.text.states is None:
            batch.text.states = self.network(batch.text.sentences)
        return self.network.score(kind, batch.text.states, positions)

    def _label_scores(self, batch: Encoded, heads: Ints) -> tuple[Ints, TracedScores]:
        item, word = np.nonzero(heads >= 0)
        positions = np.stack([item, heads[item, word], word])
        return positions, self.score("labels", batch, positions)

    def lesson(self, gold: GoldTrees, heads: Ints, labels: Ints, chosen: Ints) -> tuple[Lesson, Encoded, ArcGraph]:
        """`labels` go with `heads`, the trees as they were given."""
        (batch, model, trees), right = gold.build(self, None, chosen), gold.corpus.pad(labels, chosen)
        (item, _, word), scorer = self._label_scores(batch, np.where(right >= 0, gold.corpus.pad(heads, chosen), -1))
        scores = np.zeros((*right.shape, len(self.labels)))
        scores[item, word] = scorer.scores
        names = Variables(scores, right >= 0)
        sources = [*model.sources, (scorer, names[item, word])]
        return Lesson(FactorGraph(model.graph, names), {model.tree: trees, names: right}, sources), batch, model

    def fit(
        self,
        gold: GoldTrees,
        heads: Ints,
        labels: Ints,
        training: Training,
        dev_score: Callable[[], float] | None,
        progress: OnProgress,
        held_out: HeldOut | None,
        checkpoint: PathLike | None,
    ) -> None:
        self._note_usage(heads, labels)

        def lesson(chosen: Ints) -> Lesson:
            return self.lesson(gold, heads, labels, chosen)[0]

        # With no pairs of arcs the graph has no loops, and this is exact.
        inference = decoding.inference_for(self) if self.is_second_order else belief_propagation
        sizes = gold.corpus.lengths**2
        learn_with(self.network, checkpoint, [], lesson, sizes, inference, training, dev_score, progress, held_out)
