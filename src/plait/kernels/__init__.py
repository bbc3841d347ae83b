"""What every compiled kernel shares: compiler flags, vector arithmetic and threads."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

# Both widths of float and of integer occur, so these names say what kind of number an array holds and no more.
Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])

# `fastmath=True` would add "ninf" and "nnan", and -inf is how a score forbids.
_FAST_MATH = {"arcp", "contract", "nsz", "reassoc"}
_COMMON = {"nogil": True, "error_model": "numpy"}


def kernel(function: _Function) -> _Function:
    """Compile on first use, keep the result on disk, and run without the GIL."""
    return numba.njit(cache=True, fastmath=_FAST_MATH, **_COMMON)(function)


def inline(function: _Function) -> _Function:
    """Compile a small helper into each kernel that calls it."""
    return numba.njit(forceinline=True, fastmath=_FAST_MATH, **_COMMON)(function)


def inline_in_order(function: _Function) -> _Function:
    """As `inline`, for arithmetic that is only right in the order written."""
    return numba.njit(forceinline=True, fastmath={"contract"}, **_COMMON)(function)
