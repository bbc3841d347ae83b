"""What every compiled kernel shares: compiler flags, vector arithmetic and threads."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from plait.kernels.compiler.cache import KernelCache, compile_once_for_constants
from plait.kernels.compiler.notice import CompileNotice
from plait.kernels.compiler.passes import Pipeline

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]
# Whichever of those a function is given, it returns.
Array = TypeVar("Array", bound=np.ndarray)

_Function = TypeVar("_Function", bound=Callable[..., Any])

# `fastmath=True` would add "ninf" and "nnan", and -inf is how a score forbids.
_FAST_MATH = {"arcp", "contract", "nsz", "reassoc"}
_notice = CompileNotice.listening()


def _compiled(function: Any, **options: Any) -> Any:
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, pipeline_class=Pipeline, **options)(
        function
    )
    if compiled is not function:
        compile_once_for_constants(compiled)
    return compiled


def kernel(function: _Function) -> _Function:
    """Compile on first use, keep the result on disk, and run without the GIL."""
    compiled = _compiled(function, fastmath=_FAST_MATH)
    if compiled is not function:
        KernelCache(compiled, _notice.cannot_keep).attach()
    return compiled


def subroutine(function: _Function) -> _Function:
    """A larger piece that only kernels call. As a `kernel`, it would be optimised anew at each level of its callers."""
    return _compiled(function, no_cpython_wrapper=True, fastmath=_FAST_MATH)


def inline(function: _Function) -> _Function:
    """Compile a small helper into each kernel that calls it. Python cannot call the result."""
    return _compiled(function, forceinline=True, no_cpython_wrapper=True, fastmath=_FAST_MATH)


def inline_in_order(function: _Function) -> _Function:
    """As `inline`, for arithmetic that is only right in the order written."""
    return _compiled(function, forceinline=True, fastmath={"contract"})
