"""Continuous variables, one number each."""

import numpy as np
from numpy.typing import ArrayLike

from plait.graph.arrays import as_mask, require_all
from plait.graph.tensors import plain
from plait.graph.variables import Block, Kind, Variables
from plait.kernels import Floats


def as_constants(given: ArrayLike, name: str) -> Floats:
    if getattr(given, "requires_grad", False):
        raise NotImplementedError(f"expectation propagation has no gradients; detach {name}")
    return np.array(plain(given), dtype=np.float64)


class Gaussians(Variables):
    """Real variables with independent normal priors, for `expectation_propagation`. They index as `Variables` do.

    Args:
        mean, variance: they broadcast to (B, ...). A variance of inf is no prior, for a variable that factors define.
        mask: (B, ...), false for padding.

    Raises:
        ValueError: a mean is not finite, or a variance is not positive.
    """

    def __init__(self, mean: ArrayLike, variance: ArrayLike, mask: ArrayLike | None = None) -> None:
        means, variances = np.broadcast_arrays(as_constants(mean, "mean"), as_constants(variance, "variance"))
        if not means.ndim:
            raise ValueError("mean or variance must have shape (B, ...), with the batch first")
        live = as_mask(mask, means.shape)
        require_all(np.isfinite(means) | ~live, means, "mean", "finite")
        require_all((variances > 0) | ~live, variances, "variance", "above 0")
        precisions = 1 / np.where(live, variances, np.inf)
        self._view(Block(np.stack([np.where(live, means, 0.0) * precisions, precisions], axis=-1), live, boolean=False))
        self.block.kind = Kind.GAUSSIAN
