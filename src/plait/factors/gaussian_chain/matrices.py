"""Checking the matrices of a linear system, and taking the roots of its covariances."""

import numpy as np
from numpy.typing import ArrayLike

from plait.errors import InputError
from plait.graph.arrays import can_broadcast, require_all, sum_to_shape
from plait.graph.tensors import plain
from plait.kernels import Bools, Floats

# Relative to the variances. It allows for a covariance that was computed in float32.
_ROUNDING = 1e-6


def as_matrices(given: ArrayLike, name: str, shape: tuple[int, ...], is_read: Bools) -> Floats:
    """Of `shape`, shared by all; or with the axes of `is_read` in front, each of which may be 1. Padding becomes 0."""
    array = np.array(plain(given), dtype=np.float64, order="C")
    leading = array.shape[: array.ndim - len(shape)]
    if array.shape[len(leading) :] != shape or not can_broadcast(leading, is_read.shape):
        raise ValueError(f"{name} must have shape {shape} or {is_read.shape + shape}, not {array.shape}")
    if leading:
        array[sum_to_shape(is_read.astype(np.float64), leading) == 0] = 0.0
    require_all(np.isfinite(array), array, name, "finite")
    return array


def roots_of(covariances: Floats, name: str) -> Floats:
    """R with R Rᵀ equal to each. It works on correlations, so that a variance of 1e12 does not drown one of 1."""
    variances = np.diagonal(covariances, axis1=-2, axis2=-1)
    scales = np.sqrt(np.where(variances != 0, np.abs(variances), 1.0))
    correlations = covariances / scales[..., None] / scales[..., None, :]
    if (is_skew := np.abs(correlations - correlations.swapaxes(-1, -2)) > _ROUNDING).any():
        *which, i, j = np.argwhere(is_skew)[0].tolist()
        raise InputError(f"{name} is not symmetric: {[*which, i, j]} differs from {[*which, j, i]}")
    values, vectors = np.linalg.eigh((correlations + correlations.swapaxes(-1, -2)) / 2)
    if (is_negative := values[..., :1] < -_ROUNDING).any():
        which = np.argwhere(is_negative)[0, :-1].tolist()
        lowest = np.linalg.eigvalsh(covariances[tuple(which)])[0]
        raise InputError(f"{name}{which or ''} is not positive semi-definite: it has the eigenvalue {lowest:.3g}")
    return np.ascontiguousarray(scales[..., None] * vectors * np.sqrt(values.clip(0))[..., None, :])
