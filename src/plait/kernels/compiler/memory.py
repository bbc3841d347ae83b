"""What Numba does not offer about memory: a free flat view, aligned arrays, and asking for a row ahead of its use."""

import ctypes
import math
import platform
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from plait.kernels import Floats
from plait.kernels.compiler.passes import compiled_as

_CACHE_LINE = 64
# The processor sees a longer read coming by itself.
_MOST_BYTES = 512

# glibc hands freed memory back to the system until it has seen a block this large freed. Till then, each batch would
# spend longer on page faults than on its sums. The block is never touched, so it costs nothing.
np.empty(24 * 2**20, dtype=np.uint8)


def return_freed_memory() -> None:
    """glibc keeps the gaps in its heap, though the next stage of training may have arrays too large for them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def aligned(*shape: int) -> Floats:
    """An empty array that starts a cache line. From NumPy's own, every second vector load may straddle two lines."""
    room = np.empty(math.prod(shape) + _CACHE_LINE // 8)
    start = -room.__array_interface__["data"][0] % _CACHE_LINE // 8
    return room[start : start + math.prod(shape)].reshape(shape)


def flat(array: np.ndarray) -> np.ndarray:
    """A contiguous array as a vector. In a kernel, `reshape` calls out to C, which costs more than a short loop."""
    return array.reshape(-1)


def as_rows(array: np.ndarray) -> np.ndarray:
    """The same, for a matrix that keeps the last axis."""
    return array.reshape(-1, array.shape[-1])


def _view(rank: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.make_array(signature.args[0])(context, builder, arguments[0])
        view = context.make_array(signature.return_type)(context, builder)
        shape, strides = [whole.nitems], [whole.itemsize]
        if rank == 2:
            *leading, width = cgutils.unpack_tuple(builder, whole.shape)
            shape, strides = [reduce(builder.mul, leading), width], [builder.mul(width, whole.itemsize), whole.itemsize]
        layout = {"shape": shape, "strides": strides, "itemsize": whole.itemsize}
        context.populate_array(view, data=whole.data, meminfo=whole.meminfo, **layout)
        context.nrt.incref(builder, signature.return_type, view._getvalue())
        return view._getvalue()

    view = intrinsic(lambda _, array: (array.copy(ndim=rank)(array), generate) if array.layout == "C" else None)
    return lambda array: lambda array: view(array)


compiled_as(flat)(_view(1))
compiled_as(as_rows)(_view(2))


def prefetch(matrix: np.ndarray, row: Any) -> None:
    """Start loading a row or an entry of a contiguous array. This changes no result, and `row` may be out of range."""


@intrinsic
def _prefetch_byte(_: Any, matrix: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [arguments[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_reading, every_cache, as_data = map(cgutils.int32_t, (0, 3, 1))
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, every_cache, as_data])

    return types.void(matrix, types.intp), generate


def _prefetch_entry(matrix: Floats, row: int) -> None:
    _prefetch_byte(matrix, row * matrix.itemsize)


def _prefetch_row(matrix: Floats, row: int) -> None:
    size = matrix.strides[0]
    for offset in range(0, min(size + _CACHE_LINE - matrix.itemsize, _MOST_BYTES), _CACHE_LINE):
        _prefetch_byte(matrix, row * size + min(offset, size - 1))


compiled_as(prefetch)(lambda matrix, row: _prefetch_row if matrix.ndim > 1 else _prefetch_entry)
