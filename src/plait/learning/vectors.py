"""Arithmetic on long vectors, spread over threads. BLAS would sum in an order that depends on their number."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from plait.kernels import Floats, kernel
from plait.kernels.compiler.products import add_multiple
from plait.kernels.threads import ordered_map

_Result = TypeVar("_Result")

_PIECE = 2**19


def dot(a: Floats, b: Floats) -> float:
    return sum(_by_pieces(lambda piece: _dot(a[piece], b[piece]), len(a)))


def plus(a: Floats, multiple: float, b: Floats, out: Floats | None = None) -> Floats:
    """a + multiple * b."""
    total, factor = np.empty_like(a) if out is None else out, a.dtype.type(multiple)
    _by_pieces(lambda piece: _plus(a[piece], factor, b[piece], total[piece]), len(a))
    return total


def _by_pieces(task: Callable[[slice], _Result], length: int) -> list[_Result]:
    if length <= _PIECE:
        return [task(slice(None))]
    return list(ordered_map(task, (slice(start, start + _PIECE) for start in range(0, length, _PIECE))))


@kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += np.float64(a[i]) * np.float64(b[i])
    return total


@kernel
def _plus(a: Floats, multiple: np.floating, b: Floats, out: Floats) -> None:
    if out.ctypes.data == a.ctypes.data:
        # Given two names for one array, the compiler would not vectorise the loop below.
        add_multiple(out, 0, b, 0, len(out), multiple)
    else:
        for i in range(len(out)):
            out[i] = a[i] + multiple * b[i]
