"""A chain's transition scores, in each form that a kernel takes."""

import numpy as np

from plait.caching import cached_property
from plait.graph.arrays import support
from plait.kernels import Floats
from plait.kernels.logspace import Matrices, scaled_matrices


class Transitions:
    """From checked scores (..., K, K). These forms cost more than a short sentence's sums, so chains may share them."""

    def __init__(self, scores: Floats) -> None:
        self.scores, self.shape, self.stack = scores, scores.shape, scores.reshape(-1, *scores.shape[-2:])

    @cached_property
    def matrices(self) -> Matrices:
        return scaled_matrices(self.stack)

    @cached_property
    def transposed(self) -> Floats:
        """(M, next, previous)."""
        return np.ascontiguousarray(self.stack.transpose(0, 2, 1))

    @cached_property
    def allowed(self) -> Floats:
        """As `transposed`, with 0 for every score that does not forbid."""
        return support(self.transposed)
