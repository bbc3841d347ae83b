"""Arcs, pairs of arcs and relations, all scored by one network. PyTorch is imported only when there is one."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from plait.data.files import PathLike
from plait.features.encoding import Encoding, network_from_saved, network_to_saved
from plait.features.words import Words
from plait.graph.variables import Variables
from plait.kernels import Ints
from plait.learning.likelihood import TracedScores
from plait.learning.settings import OnProgress, Training
from plait.learning.weights import Weights
from plait.store.model_file import ModelState
from plait.tasks.parser.gold import GoldTrees
from plait.tasks.parser.scorer import TreeGraph, TreeScorer
from plait.tasks.parser.sentences import Sentences


class NeuralScorer(TreeScorer):
    """It prunes by its own arc scores. For a pipeline it also scores the atoms of "tags"."""

    def __init__(self, network: Any) -> None:
        self.network, self.is_second_order = network, "siblings" in network.parts

    @classmethod
    def untrained(
        cls, encoding: Encoding, words: Words, training: Training, labels: int, order: int, atoms: int = 0
    ) -> Self:
        return cls(encoding.network(partial(_network, labels, order, atoms), words.inputs, training))

    @classmethod
    def from_saved(cls, saved: ModelState) -> Self:
        kinds = "labels", "siblings", "tags"
        labels, pairs, atoms = (len(saved.arrays.get(f"products.{kind}.output.bias", ())) for kind in kinds)
        return cls(network_from_saved(partial(_network, labels, 2 if pairs else 1, atoms), saved)[1])

    def to_saved(self) -> ModelState:
        return network_to_saved(self.network)

    def outputs(self, kind: str) -> int:
        return self.network.outputs(kind)

    def score(self, kind: str, batch: Sentences, positions: Ints, roles: Ints | None = None) -> TracedScores:
        if batch.states is None:
            batch.states = self.network(batch.columns)
        return self.network.score(kind, batch.states, positions)

    def relation_scores(self, batch: Sentences, heads: Ints) -> tuple[Ints, TracedScores]:
        item, word = np.nonzero(heads >= 0)
        positions = np.stack([item, heads[item, word], word])
        return positions, self.score("labels", batch, positions)

    def prepare(self, gold: GoldTrees, labels: Sequence[str], examples: int, seed: int, progress: OnProgress) -> None:
        """All of the network is trained at once."""

    def training_graph(self, gold: GoldTrees, chosen: Ints) -> TreeGraph:
        """With a variable for the relation of each arc of the treebank."""
        graph, relations = super().training_graph(gold, chosen), gold.sentences.pad(gold.relations, chosen)
        heads = np.where(relations >= 0, gold.sentences.pad(gold.given_heads, chosen), -1)
        (item, _, word), scores = self.relation_scores(graph.sentences, heads)
        by_word = np.zeros((*relations.shape, self.outputs("labels")))
        by_word[item, word] = scores.scores
        choice = Variables(by_word, relations >= 0)
        graph.factors, graph.sources = [*graph.factors, choice], [*graph.sources, (scores, choice[item, word])]
        graph.answers[choice] = gold.observed(relations)
        return graph

    def learn(self, checkpoint: PathLike | None, tables: Sequence[Weights], *arguments: Any) -> None:
        from plait.nn.training import learn_with

        learn_with(self.network, checkpoint, tables, *arguments)


def _network(labels: int, order: int, atoms: int, encoder: Any) -> Any:
    from plait.nn.heads import ParsingNetwork

    return ParsingNetwork(encoder, labels, order, atoms)
