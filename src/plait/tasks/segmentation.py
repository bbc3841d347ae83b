"""Labelling a photograph from a few strokes: a colour model for each label, smoothed by a `DenseGrid`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from plait.errors import InputError
from plait.graph.variables import Variables
from plait.inference.mean_field import mean_field
from plait.kernels import Bools, Floats, Ints
from plait.kernels.permutohedral import Filter
from plait.networks.grid import DenseGrid, GaussianKernel

MOST_LABELS, MOST_STATES = 64, 40_000_000
# Standard deviations: of colour on a scale of 255, and of position as a share of the longer side.
_COLOUR, _NEAR, _FAR = 13.0, 0.005, 0.1
_ROUNDS = 10
# A pixel counts as painted if a channel differs from the paper by more.
_VISIBLE = 40


class Segmentation(NamedTuple):
    labels: Ints  # (H, W)
    probabilities: Floats  # (H, W, labels)


def segment(image: ArrayLike, scribbles: ArrayLike, smoothness: float = 1.0) -> Segmentation:
    """A label for every pixel. Those that have one keep it.

    Args:
        image: (H, W, channels) or (H, W), from 0 to 255.
        scribbles: (H, W) labels from 0 up, and -1 elsewhere.
        smoothness: how strongly pixels that are near and alike agree.

    Raises:
        InputError: the shapes differ, fewer than two labels are used, or pixels times labels pass 40 million.
    """
    colours, given = np.atleast_3d(np.asarray(image)), np.asarray(scribbles)
    if given.ndim != 2 or colours.ndim != 3 or colours.shape[:2] != given.shape or given.dtype.kind not in "iu":
        raise InputError(f"the scribbles must be whole numbers of shape {colours.shape[:2]}, like the image")
    if len(np.unique(given[given >= 0])) < 2:
        raise InputError("there must be strokes of at least two colours, such as one on the object and one around it")
    if (count := int(given.max()) + 1) > MOST_LABELS or count * given.size > MOST_STATES:
        limits = f"{MOST_LABELS} labels, and {MOST_STATES:,} for pixels times labels"
        raise InputError(f"{given.size:,} pixels and {count} labels pass the limits of {limits}; use a smaller image")
    if not (0 <= smoothness < np.inf and np.isfinite(colours).all()):
        raise InputError("the smoothness must be a number from 0 up, and the image finite")
    size, is_label = max(given.shape), given[..., None] == np.arange(count)
    is_allowed = (is_label | (given[..., None] < 0)) & is_label.any(axis=(0, 1))
    pixels = Variables(np.where(is_allowed, _evidence(colours, is_label), -np.inf)[None])
    kernels = [
        GaussianKernel(3 * smoothness, max(_NEAR * size, 1.0)),
        GaussianKernel(8 * smoothness, _FAR * size, colours[None], _COLOUR),
    ]
    grid = DenseGrid(pixels, kernels)
    probabilities = mean_field(grid, _ROUNDS, tolerance=1e-3).marginals(grid.variables)[0]
    return Segmentation(probabilities.argmax(axis=2), probabilities)


def _evidence(colours: np.ndarray, is_label: Bools) -> Floats:
    """The log of a kernel estimate of each label's density of colours, falling with the distance to its strokes."""
    shares = (is_label / np.maximum(is_label.sum(axis=(0, 1)), 1)).reshape(-1, is_label.shape[2])
    smoother = Filter.of(colours.reshape(len(shares), -1) / _COLOUR)
    rows, density = np.arange(len(shares)), np.zeros(shares.shape)
    smoother.slice(smoother.blurred(shares, rows), rows, density, rows)
    distances = np.stack([ndimage.distance_transform_edt(~each) for each in np.moveaxis(is_label, 2, 0)], axis=2)
    return np.log(density + 5e-3).reshape(is_label.shape) - 3 * np.log1p(distances / (_FAR * max(is_label.shape[:2])))


def read_strokes(scribbles: np.ndarray, photograph: np.ndarray) -> tuple[Ints, np.ndarray]:
    """From two RGBA pictures: each pixel's label or -1, and each label's colour.

    The strokes are on a transparent layer, on a copy of the photograph, or on plain paper. A soft brush blends their
    edges, so a colour counts only if it is solid somewhere, and only its pixels are labelled.
    """
    colours = scribbles[..., :3].astype(np.int64)
    codes = colours @ [2**16, 2**8, 1]
    if (scribbles[..., 3] == 0).mean() > 0.2 and (photograph[..., 3] > 0)[scribbles[..., 3] == 0].any():
        is_painted = scribbles[..., 3] > 127
    else:
        values, counts = np.unique(codes, return_counts=True)
        papers = photograph[..., :3], colours.reshape(-1, 3)[(codes == values[counts.argmax()]).argmax()]
        is_painted = min((np.abs(colours - each).max(axis=2) > _VISIBLE for each in papers), key=np.count_nonzero)
    inside = ndimage.binary_erosion(is_painted, np.ones((3, 3)), border_value=1)
    regions, _ = ndimage.label(is_painted, np.ones((3, 3)))
    # A stroke too thin to have an inside is taken whole.
    inside |= is_painted & ~np.isin(regions, regions[inside])
    left, inks, labels = colours[inside], list[np.ndarray](), np.full(codes.shape, -1)
    while len(left) > 0.002 * inside.sum() and len(inks) <= MOST_LABELS:
        _, firsts, counts = np.unique(left @ [2**16, 2**8, 1], return_index=True, return_counts=True)
        inks.append(left[firsts[counts.argmax()]])
        left = left[np.abs(left - inks[-1]).max(axis=1) > _VISIBLE]
        labels[is_painted & (labels < 0) & (np.abs(colours - inks[-1]).max(axis=2) <= _VISIBLE)] = len(inks) - 1
    if inks and np.isin(codes[inside], np.array(inks) @ [2**16, 2**8, 1]).mean() < 0.5:
        raise InputError("the strokes are not of solid colours; draw with an opaque brush, and save as PNG, not JPEG")
    return labels, np.array(inks, dtype=np.uint8).reshape(-1, 3)
