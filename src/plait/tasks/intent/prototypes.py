"""Scope by meaning, for a model with an embedder. An intent's prototype is the mean direction of its queries:

    nearness(query) = cos(query, the nearest prototype) + its lead over the next ones / 3

As for words, typicality is the rank of that among the training queries, each taken out of its own prototype.
"""

from typing import NamedTuple

import numpy as np

from plait.features.embedding.embedder import unit
from plait.kernels import Floats, Ints
from plait.tasks.base.saving import require_shape

# Meaning tells foreign queries far better than words do, so it pays to turn away a few more of a model's own.
THRESHOLD_BY_MEANING = 0.05
_RIVALS, _QUANTILES = 10, 1_000


class Prototypes(NamedTuple):
    """`sums` (intents, width) are those of the queries' vectors."""

    sums: np.ndarray
    quantiles: np.ndarray

    @classmethod
    def fit(
        cls, vectors: Floats, intents: Ints, queries: int, count: int, earlier: "Prototypes | None"
    ) -> "Prototypes":
        """An intent is -1 if it is not known. After the `queries` come the intents' names, which are not ranked."""
        sums, is_known = np.zeros((count, vectors.shape[1]), dtype=np.float32), intents >= 0
        np.add.at(sums, intents[is_known], vectors[is_known])
        if earlier:
            sums[: len(earlier.sums)] += earlier.sums
            return cls(sums, earlier.quantiles)
        cosines, known = vectors[:queries] @ unit(sums).T, np.flatnonzero(is_known[:queries])
        cosines[known, intents[known]] = (unit(sums[intents[known]] - vectors[known]) * vectors[known]).sum(axis=1)
        return cls(sums, np.quantile(_nearness(cosines), np.linspace(0, 1, _QUANTILES)).astype(np.float32))

    def typicality(self, vectors: Floats) -> Floats:
        """A query has a product of its own, so that it rounds alike in any batch. One with no words gets 0."""
        lengths = np.sqrt(np.einsum("ij,ij->i", self.sums, self.sums)).clip(min=1e-6)
        nearness = _nearness(np.array([self.sums @ vector for vector in vectors]) / lengths)
        return np.where(vectors.any(axis=1), np.searchsorted(self.quantiles, nearness + 1e-4) / _QUANTILES, 0.0)

    def check(self, intents: int, width: int) -> None:
        require_shape(self.sums, intents, width)
        require_shape(self.quantiles, _QUANTILES)


def _nearness(cosines: Floats) -> Floats:
    ranked = np.sort(cosines, axis=1)
    rivals = ranked[:, -1 - _RIVALS : -1] if ranked.shape[1] > 1 else ranked
    return ranked[:, -1] + (ranked[:, -1] - rivals.mean(axis=1)) / 3
