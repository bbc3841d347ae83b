"""The base of the built-in structures over Booleans, whose kernels work on (off, on) pairs directly."""

from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from plait.graph.arrays import as_scores, require_shape
from plait.graph.structure import Solution, Structure
from plait.graph.variables import Variables
from plait.kernels import Bools, Floats, Ints


class BooleanStructure(Structure):
    """A subclass defines `_sum`, `max_over_states` and `inner_score`. Its kernels read the Booleans that are `live`."""

    boolean = True
    has_exact_messages = declares_all_scores = True

    def __init__(self, scores: Variables | ArrayLike, live: Bools) -> None:
        if isinstance(scores, Variables) and not scores.block.boolean:
            raise TypeError(f"{type(self).__name__} takes scores or Booleans, not categorical Variables")
        super().__init__(scores, live)
        self._has_gaps = not self.made_variables and not np.array_equal(live, self.variables.mask)

    @abstractmethod
    def _sum(self, incoming: Floats, items: Ints, logs: bool) -> tuple[Floats, Floats]:
        """log Z, and the (off, on) marginals or their logs, for the listed items."""

    def sum_over(self, scores: ArrayLike) -> tuple[Floats, Floats]:
        log_z, marginals = self.marginals_over_states(self._as_pairs(scores), self.row_items)
        return log_z, marginals[..., 1]

    def max_over(self, scores: ArrayLike) -> tuple[Floats, Ints]:
        best, states = self.max_over_states(self._as_pairs(scores))
        return best, self.configuration_of(states)

    def _as_pairs(self, log_odds: ArrayLike) -> Floats:
        require_shape(np.asarray(log_odds), "scores", self.variables.shape)
        on = as_scores(log_odds, "scores", self.variables.mask)
        return np.stack([np.zeros(on.shape), on], axis=-1)

    def _masked(self, incoming: Floats) -> Floats:
        """A Boolean that the user's own mask takes out is off."""
        return self.with_padding_fixed(incoming) if self._has_gaps else incoming

    def sum_over_states(self, incoming: Floats, weights: Floats) -> Solution:
        return Solution(*self.marginals_over_states(incoming, np.flatnonzero(weights)), {})

    def marginals_over_states(self, incoming: Floats, items: Ints) -> tuple[Floats, Floats]:
        log_z, marginals = self._sum(self._masked(incoming), items, logs=False)
        return log_z, marginals * self.variables.mask[..., None] if self._has_gaps else marginals

    def log_z_over_states(self, incoming: Floats, items: Ints) -> Floats:
        return self.marginals_over_states(incoming, items)[0]

    def log_marginals_over_states(self, incoming: Floats, items: Ints) -> Floats:
        return self._sum(self._masked(incoming), items, logs=True)[1]

    def min_risk_over_states(self, gains: Floats) -> Ints:
        return self.max_over_states(gains)[1]
