"""Markov random fields over the pixels of an image."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from plait.factors.dense_pairs import DensePairs
from plait.factors.potts import Potts
from plait.factors.table import Table
from plait.graph.factor import LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.graph.tensors import is_tensor, plain
from plait.graph.variables import Variables
from plait.kernels import Floats


class Grid(FactorGraph):
    """Each variable is joined to its four neighbours, by the factors `across` and `down`.

    Args:
        scores: (B, H, W, K), or `Variables` or `Booleans` of shape (B, H, W).
        pairwise: (K, K), with the left or upper variable first; or one number, the score of two equal states (Potts);
            or such a number for each edge, as a pair of arrays (B, H, W - 1) and (B, H - 1, W).
    """

    across: LocalFactor
    down: LocalFactor

    def __init__(self, scores: ArrayLike | Variables, pairwise: Any) -> None:
        self.variables = pixels = _pixels(scores, "Grid")
        edges = (pixels[:, :, :-1], pixels[:, :, 1:]), (pixels[:, :-1], pixels[:, 1:])
        if (
            isinstance(pairwise, tuple | list)
            and len(pairwise) == 2
            and all(np.ndim(weights) == 3 for weights in pairwise)
        ):
            self.across, self.down = (Potts(weights, *ends) for weights, ends in zip(pairwise, edges))
        else:
            if np.ndim(pairwise) == 0 and is_tensor(pairwise):
                pairwise = pairwise.expand(pixels.states).diag_embed()
            elif np.ndim(pairwise) == 0:
                pairwise = np.where(np.eye(pixels.states, dtype=bool), pairwise, 0.0)
            self.across, self.down = (Table(pairwise, *ends) for ends in edges)
        super().__init__(self.across, self.down)


class GaussianKernel(NamedTuple):
    """How strongly two pixels of a `DenseGrid` pull on each other, by their distance and any difference in colour.

    Attributes:
        weight: the score of equal labels, or (K, K) for each pair of labels. A tensor can be learnt.
        position_scale: a standard deviation in pixels, or one for rows and one for columns.
        image: (B, H, W, C), or (B, H, W) for grey.
        colour_scale: a standard deviation in the image's units, or one for each channel.
    """

    weight: Any
    position_scale: ArrayLike
    image: ArrayLike | None = None
    colour_scale: ArrayLike | None = None


class DenseGrid(FactorGraph):
    """The fully connected CRF of Krähenbühl and Koltun (2011), for `mean_field`, in time linear in the pixels.

    All pixels are updated at once, so the ELBO is sure to rise only if each weight is positive semi-definite.

    Args:
        scores: (B, H, W, K), or `Variables` or `Booleans` of shape (B, H, W).
        kernels: `GaussianKernel`s. Each becomes a factor in the attribute `kernels`.

    Raises:
        ValueError: for a wrong shape, a scale that is not positive, or a colour or weight that is not finite.

    Example:
        >>> scores = np.tile([1.0, 0.0], (1, 3, 3, 1))
        >>> scores[0, 1, 1] = 0.0, 1.0
        >>> grid = plait.DenseGrid(scores, [plait.GaussianKernel(weight=5.0, position_scale=2.0)])
        >>> plait.mean_field(grid, max_iterations=5).decode(grid.variables)[0, 1]
        array([0, 0, 0])
    """

    def __init__(self, scores: ArrayLike | Variables, kernels: Iterable[GaussianKernel]) -> None:
        if isinstance(kernels, GaussianKernel):
            kernels = [kernels]
        self.variables = pixels = _pixels(scores, "DenseGrid")
        listed = [GaussianKernel(*kernel) for kernel in kernels]
        self.kernels = [DensePairs(kernel.weight, pixels, _features(kernel, pixels.shape)) for kernel in listed]
        super().__init__(pixels, *self.kernels)


def _pixels(scores: ArrayLike | Variables, owner: str) -> Variables:
    pixels = scores if isinstance(scores, Variables) else Variables(scores)
    if len(pixels.shape) != 3:
        raise ValueError(f"a {owner}'s variables must have shape (B, H, W), not {pixels.shape}")
    return pixels


def _features(kernel: GaussianKernel, shape: tuple[int, ...]) -> Floats:
    if (kernel.image is None) != (kernel.colour_scale is None):
        raise ValueError("a kernel over colour needs both an image and a colour_scale")
    if any(getattr(setting, "requires_grad", False) for setting in kernel[1:]):
        raise NotImplementedError("of a kernel, only the weight has a gradient; detach its scales and its image")
    places = _scaled(np.moveaxis(np.indices(shape[1:]), 0, -1), kernel.position_scale, "position_scale")
    parts = [np.broadcast_to(places[..., ::-1], (*shape, 2))]
    if kernel.image is not None:
        image = np.asarray(plain(kernel.image))
        if image.shape[:3] != shape or image.ndim > 4:
            raise ValueError(f"a kernel's image must have shape {shape}, and then any channels, not {image.shape}")
        parts.append(_scaled(image if image.ndim == 4 else image[..., None], kernel.colour_scale, "colour_scale"))
    return np.concatenate(parts, axis=3)


def _scaled(values: np.ndarray, scale: ArrayLike | None, name: str) -> Floats:
    scales = np.asarray(plain(scale), dtype=np.float64)
    if scales.shape not in ((), values.shape[-1:]) or not (scales > 0).all():
        raise ValueError(f"{name} must be one positive number, or {values.shape[-1]} of them")
    return values / scales
