"""What an embedder's states add to a sparse parser. Both scores are linear in their weights.

arc(h, d) = state(h) · W_direction · state(d)            relation(h, d) = U · [state(h), state(d)]
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.features.embedding.dense import DenseScorer, Scaler
from plait.features.embedding.embedder import MIDDLE, Embedder
from plait.features.weights import zeros
from plait.features.words import Words
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Derived
from plait.learning.weights import Weights
from plait.tasks.base.saving import require_shape
from plait.tasks.parser.sentences import Sentences

_NORM, _RELATION_NORM = 2.0, 4.0
# The last two numbers of a vector say that it is a word's, or the root's.
_KIND = 0.5


@dataclass(eq=False)
class EmbeddedArcs:
    """`arcs` is (D, 2 D): W for a head on the left, and then for one on the right."""

    scaler: Scaler
    arcs: Weights
    relations: DenseScorer

    @classmethod
    def untrained(cls, embedder: Embedder, words: Words) -> "EmbeddedArcs":
        scaler = Scaler.fit(np.concatenate([states[:, MIDDLE] for states in embedder.of(words)]), _NORM)
        return cls(scaler, zeros(embedder.width + 2, 2 * (embedder.width + 2)), DenseScorer(_RELATION_NORM))

    def vectors(self, embedder: Embedder, words: Words) -> Floats:
        """(words and roots, D)."""
        vectors = np.zeros(((words.lengths + 1).sum(), embedder.width + 2), dtype=np.float16)
        for root, states in zip((words.starts + np.arange(len(words.starts))).tolist(), embedder.of(words)):
            rows = vectors[root + 1 : root + 1 + len(states)]
            rows[:, :-2], rows[:, -2], vectors[root, -1] = self.scaler(states[:, MIDDLE]), _KIND, _NORM
        return vectors

    def arc_scores(self, batch: Sentences, positions: Ints) -> Derived:
        """(P,). A sentence has products of its own, so that they round alike in any batch."""
        vectors, size = batch.vectors.astype(np.float32), batch.lengths.max() + 1
        item, head, word = positions
        places, shape = (item, head, np.where(head < word, 0, 1), word), (len(batch.lengths), size, 2, size)
        by_sentence, scores = np.split(vectors, batch.starts[1:]), np.zeros(shape, dtype=np.float32)
        for row, states in zip(scores, by_sentence):
            count = len(states)
            row[:count, :, :count] = ((states @ self.arcs.values).reshape(2 * count, -1) @ states.T).reshape(
                count, 2, count
            )

        def pull_back(gradient: Floats) -> list[tuple[Any, Floats]]:
            by_arc = np.zeros(shape, dtype=np.float32)
            by_arc[places] = gradient
            sums = [row[: len(states), :, : len(states)] @ states for row, states in zip(by_arc, by_sentence)]
            return [(self.arcs, vectors.T @ np.concatenate(sums).reshape(len(vectors), -1))]

        return Derived(scores[places], pull_back)

    def check(self, width: int, labels: int) -> None:
        require_shape(self.scaler.centre, width)
        require_shape(self.arcs, width + 2, 2 * (width + 2))
        self.relations.check(2 * (width + 2), labels)


def ends(batch: Sentences, positions: Ints) -> Floats:
    """(P, 2 D), from each arc's item, head and word."""
    item, *roles = positions
    return np.hstack([batch.vectors[batch.starts[item] + role] for role in roles])
