"""A batch in which a structure's items come several times each, under different scores."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plait.graph.arrays import sum_by_item
from plait.kernels import Floats, Ints

if TYPE_CHECKING:
    from plait.graph.structure.base import Structure, Wanted


class Repeated(NamedTuple):
    """Row r is item `items[r]`. The structure knows only its own batch, so it takes one row of each item at a time."""

    structure: "Structure"
    items: Ints  # ascending
    state_scores: Floats

    @property
    def _sums(self) -> tuple[Floats, Floats]:
        return self.solve(self.state_scores, np.ones(len(self.items)), "marginals")[:2]

    def solve(self, incoming: Floats, weights: Floats, wanted: "Wanted") -> tuple[Floats, Floats, dict[str, Any]]:
        log_z, marginals, gradients = np.zeros(len(incoming)), np.zeros(incoming.shape), dict[str, Any]()
        for rows, items, scores in self._layers(incoming):
            solution = self.structure.solve(scores, sum_by_item(weights[rows], items, len(scores)), wanted)
            log_z[rows] = solution.log_z[items]
            if wanted != "log_z":
                marginals[rows] = solution.marginals[items]
            gradients = {name: gradients.get(name, 0.0) + counts for name, counts in solution.gradients.items()}
        return log_z, marginals, gradients

    def maximise(self, incoming: Floats) -> tuple[Floats, Ints]:
        best, states = np.zeros(len(incoming)), np.zeros(incoming.shape[:-1], dtype=np.int64)
        for rows, items, scores in self._layers(incoming):
            best[rows], states[rows] = (answers[items] for answers in self.structure.maximise(scores))
        return best, states

    def _layers(self, incoming: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
        ranks = np.arange(len(self.items)) - np.searchsorted(self.items, self.items)
        for rank in range(ranks.max(initial=0) + 1):
            rows, scores = np.flatnonzero(ranks == rank), self.structure.state_scores.copy()
            scores[self.items[rows]] = incoming[rows]
            yield rows, self.items[rows], scores
