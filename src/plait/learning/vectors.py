"""Arithmetic on long vectors, spread over threads. BLAS would sum in an order that depends on their number."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from plait.kernels import Floats, kernel
from plait.kernels.threads import map_all

_Result = TypeVar("_Result")

_PIECE = 2**18


def dot(a: Floats, b: Floats) -> float:
    return sum(_by_pieces(lambda piece: _dot(a[piece], b[piece]), len(a)))


def plus(a: Floats, multiple: float, b: Floats, out: Floats | None = None) -> Floats:
    """a + multiple * b."""
    total, factor = np.empty_like(a) if out is None else out, a.dtype.type(multiple)
    _by_pieces(lambda piece: _plus(a[piece], factor, b[piece], total[piece]), len(a))
    return total


def times(a: Floats, b: Floats | float, out: Floats | None = None) -> Floats:
    product = np.empty_like(a) if out is None else out
    factors = np.broadcast_to(np.asarray(b, dtype=a.dtype), a.shape)
    _by_pieces(lambda piece: np.multiply(a[piece], factors[piece], out=product[piece]), len(a))
    return product


def add_then_dot(total: Floats, multiple: float, b: Floats, other: Floats, scale: float = 1.0) -> float:
    """Make `total` into scale * (total + multiple * b), and return its dot product with `other`, in one pass."""
    factors = total.dtype.type(multiple), total.dtype.type(scale)
    return sum(_by_pieces(lambda piece: _add_then_dot(total[piece], *factors, b[piece], other[piece]), len(total)))


def copy_to(target: Floats, source: Floats) -> None:
    _by_pieces(lambda piece: np.copyto(target[piece], source[piece]), len(target))


def _by_pieces(task: Callable[[slice], _Result], length: int) -> list[_Result]:
    return map_all(task, [slice(start, start + _PIECE) for start in range(0, length, _PIECE)])


@kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += np.float64(a[i]) * np.float64(b[i])
    return total


@kernel
def _plus(a: Floats, multiple: np.floating, b: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = a[i] + multiple * b[i]


@kernel
def _add_then_dot(total: Floats, multiple: np.floating, scale: np.floating, b: Floats, other: Floats) -> float:
    product = 0.0
    for i in range(len(total)):
        total[i] = value = scale * (total[i] + multiple * b[i])
        product += np.float64(value) * np.float64(other[i])
    return product
