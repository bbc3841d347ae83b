"""A score for every pair of an item's variables, by how near their features are (Krähenbühl and Koltun 2011).

    score(y) = ½ Σ_{i, j} k(f_i, f_j) W(y_i, y_j)            so mean field adds    Σ_j k(f_i, f_j) W q_j    at i

That sum is a Gaussian filter of the marginals, for all i at once. k is normalised so that a row sums to about 1, and
includes j = i.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from plait.graph.arrays import as_scores
from plait.graph.factor import DENSE_REFUSAL, LocalFactor, Summary
from plait.graph.values import Values
from plait.graph.variables import Variables
from plait.kernels import Floats, Ints
from plait.kernels.permutohedral import LARGEST_FEATURE, Filter


class DensePairs(LocalFactor):
    """A row for each variable. `scores` is W: (K, K), or one number for equal states. `features` are (B, ..., d)."""

    is_dense = True

    def __init__(self, scores: ArrayLike, variables: Variables, features: Floats) -> None:
        super().__init__((variables,))
        self.scores, square = as_scores(self.as_array("scores", scores), "weight"), (variables.states,) * 2
        if self.scores.shape not in ((), square) or not np.isfinite(self.scores).all():
            raise ValueError(f"a kernel's weight must be finite, and one number or of shape {square}")
        points = features.reshape(-1, features.shape[-1])
        points = points if np.array_equal(self.positions, np.arange(len(points))) else points[self.positions]
        if not -LARGEST_FEATURE <= points.min(initial=0.0) <= points.max(initial=0.0) <= LARGEST_FEATURE:
            raise ValueError(
                f"positions and colours must be finite, and at most {LARGEST_FEATURE:,.0f} times their scale"
            )
        self._ends = np.searchsorted(self.row_items, np.arange(variables.shape[0] + 1))
        self._filters = [Filter.of(points[first:end]).normalised() for first, end in pairwise(self._ends)]

    def _by_item(self) -> Iterator[tuple[Filter, int, int]]:
        return zip(self._filters, self._ends, self._ends[1:])

    def _weighed(self, smoothed: Floats) -> Floats:
        return smoothed @ (self.scores + self.scores.T) / 2 if self.scores.ndim else smoothed * self.scores

    def smooth(self, values: Floats, transposed: bool = False) -> Floats:
        """Σ_j k(f_i, f_j) values_j, for an array with a row for each of this factor's."""
        values, out = np.ascontiguousarray(values), np.zeros(values.shape)
        for gaussian, first, end in self._by_item():
            rows = np.arange(first, end)
            gaussian.slice(gaussian.blurred(values, rows, transposed), rows - first, out, rows)
        return out

    def add_expected_scores(self, marginals: Values, fields: Values, slot: int, rows: Ints) -> None:
        block, [members] = self.scope[0].block, self.members
        rows_by_item = np.split(rows, np.searchsorted(rows, self._ends[1:-1]))
        for (gaussian, first, end), wanted in zip(self._by_item(), rows_by_item):
            if len(wanted):
                at_corners = self._weighed(gaussian.blurred(marginals[block], members[first:end]))
                gaussian.slice(at_corners, wanted - first, fields[block], members[wanted])

    def expected_terms(self, marginals: Values, weights: Floats) -> Summary:
        beliefs = marginals[self.scope[0].block][self.members[0]]
        pairs = (beliefs * weights[self.row_items, None]).T @ (smoothed := self.smooth(beliefs) / 2)
        gradient = (pairs + pairs.T) / 2 if self.scores.ndim else np.array(pairs.trace())
        return Summary(np.einsum("rk,rk->r", beliefs, self._weighed(smoothed)), {"scores": gradient})

    def _unsupported(self, *_: Any) -> NoReturn:
        raise ValueError(DENSE_REFUSAL)

    new_messages = send = bethe_terms = tables = gradient_from = _unsupported  # type: ignore[assignment]
