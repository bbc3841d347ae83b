"""Restoring an image: each pixel is near what was seen, and near its neighbours (Geman and Geman 1984)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from plait.errors import InputError
from plait.graph.arrays import entropy_terms
from plait.inference.belief_propagation import belief_propagation
from plait.inference.icm import icm
from plait.inference.mean_field import mean_field
from plait.kernels import Floats
from plait.networks.grid import Grid
from plait.tasks.base.options import check_choice

MOST_STATES = 2**25
_ITERATIONS = 30
_GREY_ITERATIONS = 5
# Up to this much noise a binary pixel is settled by those near it. A few parallel rounds, each a third of the
# cost, then leave no more errors. With more noise or smoothness, two interleaved halves of the grid might disagree.
_LIGHT_NOISE, _PARALLEL_ITERATIONS = 0.2, 8
# The score of two equal neighbours in a binary image.
_POTTS = 1.6
# In a grey image: the cost of a step as large as the noise, and the most that an edge can cost.
_STEP_COST, _EDGE_COST = 1.2, 2.0
# No grey level is less likely than this, beside the one that was seen, so a speck can be overruled.
_OUTLIER = 1e-3


class Denoised(NamedTuple):
    """`uncertainty` is each pixel's entropy, as a share of the most possible. ICM has none."""

    image: np.ndarray
    uncertainty: Floats | None
    noise: float


def denoise(
    image: ArrayLike, method: str = "bp", noise: float | None = None, smoothness: float = 1.0, levels: int = 32
) -> Denoised:
    """An image (H, W) with two distinct values is binary, and any other is grey.

    Args:
        method: "bp", "mean-field" or "icm".
        noise: the probability of a flipped pixel, or the standard deviation in grey values. By default an estimate.
        smoothness: multiplies the scores of neighbours.
        levels: the states of a grey pixel. The result is their mean, and so is not limited to them.
    """
    pixels, method = np.asarray(image), check_choice("method", method, ("bp", "mean-field", "icm"))
    if pixels.ndim != 2 or not pixels.size or not np.isfinite(pixels).all():
        raise InputError(f"an image must be finite numbers of shape (H, W), not {pixels.shape}")
    if not 2 <= levels <= 256 or not 0 <= smoothness <= 1_000:
        raise InputError("levels must be from 2 to 256, and smoothness from 0 to 1,000")
    low, high = float(pixels.min()), float(pixels.max())
    is_binary = bool(((pixels == low) | (pixels == high)).all())
    values = np.linspace(low, high, 2 if is_binary else levels)
    if pixels.size * len(values) > MOST_STATES:
        raise InputError(f"pixels times levels is {pixels.size * len(values):,}, and the limit is {MOST_STATES:,}")
    if is_binary:
        grid, noise = binary_grid(pixels == high, noise, smoothness)
    else:
        grid, noise = _grey_grid(pixels.astype(np.float64), values, noise, smoothness)

    if method == "icm":
        restored, uncertainty = values[icm(grid).decode(grid.variables)[0]], None
    else:
        if method == "bp" and is_binary and noise <= _LIGHT_NOISE and smoothness <= 1:
            posterior = belief_propagation(grid, _PARALLEL_ITERATIONS, 1e-3, schedule="parallel")
        else:
            infer = belief_propagation if method == "bp" else mean_field
            posterior = infer(grid, _ITERATIONS if is_binary else _GREY_ITERATIONS, 1e-3)
        marginals = posterior.marginals(grid.variables)[0]
        restored = values[marginals.argmax(axis=-1)] if is_binary else marginals @ values
        uncertainty = entropy_terms(marginals) @ np.full(len(values), 1 / np.log(len(values)))
    return Denoised(
        (restored if pixels.dtype.kind == "f" else restored.round()).astype(pixels.dtype), uncertainty, noise
    )


def binary_grid(seen: np.ndarray, noise: float | None = None, smoothness: float = 1.0) -> tuple[Grid, float]:
    noise = _flip_probability(seen) if noise is None else noise
    if not 0 < noise < 0.5:
        raise InputError(f"the noise of a binary image is a probability between 0 and 0.5, not {noise}")
    likelihood = np.log([[1 - noise, noise], [noise, 1 - noise]])
    return Grid(likelihood.take(seen[None].view(np.uint8), axis=0), smoothness * _POTTS), noise


def _flip_probability(seen: np.ndarray) -> float:
    """Pixels differ by noise at any distance, and by edges in proportion to it. So go back to a distance of 0."""

    def share_differing(distance: int) -> float:
        differ = [each[distance:] != each[:-distance] for each in (seen, seen.T)]
        return sum(map(np.count_nonzero, differ)) / max(sum(each.size for each in differ), 1)

    agreement = [max(1 - 2 * share_differing(distance), 1e-3) for distance in (1, 2)]
    return float(np.clip((1 - agreement[0] / np.sqrt(agreement[1])) / 2, 1e-3, 0.45))


def _grey_grid(seen: Floats, values: Floats, noise: float | None, smoothness: float) -> tuple[Grid, float]:
    noise = _deviation(seen) if noise is None else noise
    if not 0 <= noise < np.inf:
        raise InputError(f"noise must be a number from 0 up, not {noise}")
    # Narrower than this, a pixel could not sit between two levels.
    spread = max(noise, (values[1] - values[0]) / 2)
    scores = np.maximum(-0.5 * ((seen[None, :, :, None] - values) / spread) ** 2, np.log(_OUTLIER))
    steps = np.abs(values[:, None] - values) / spread
    return Grid(scores, -smoothness * np.minimum(_STEP_COST * steps, _EDGE_COST)), noise


def _deviation(seen: Floats) -> float:
    """From second differences, which a smooth image barely has (Immerkær 1996). Their median ignores edges."""
    if min(seen.shape) < 3:
        return 0.0
    return float(np.median(np.abs(np.diff(np.diff(seen, 2, axis=0), 2, axis=1))) / (6 * 0.6745))
