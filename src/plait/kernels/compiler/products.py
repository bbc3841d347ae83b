"""Vector-matrix products: the inner loop of chains and pairwise tables.

The Python functions say what is computed, and run when the JIT is off. Compiled kernels get the LLVM code below, which
holds a tile of the result in vector registers while it walks down the matrix. The compiler's own vectoriser goes back
to memory at every row, which costs several times more at the sizes of tag sets.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from plait.kernels import Floats


def sum_product(vector: Floats, matrix: Floats, out: Floats) -> None:
    """out[j] = sum over i of vector[i] * matrix[i, j]. `matrix` and `out` are contiguous; the matrix may be larger."""
    out[:] = vector @ matrix[: len(vector), : len(out)]


def max_sum(vector: Floats, matrix: Floats, out: Floats) -> None:
    """out[j] = max over i of vector[i] + matrix[i, j]. `matrix` and `out` are contiguous; the matrix may be larger."""
    out[:] = np.max(vector[:, None] + matrix[: len(vector), : len(out)], axis=0, initial=-np.inf)


def multiply_add(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=("contract",)), flags=("contract",))


def add_max(builder: Any, best: Any, a: Any, b: Any) -> Any:
    candidate = builder.fadd(a, b)
    return builder.select(builder.fcmp_ordered(">", best, candidate), best, candidate)


def _broadcast(builder: Any, lanes: Any, value: Any) -> Any:
    first = builder.insert_element(lanes(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lanes.count)(None))


def _arrays(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[list[Any], Callable[..., Any]]:
    """An intrinsic's first three arguments, and a function from one's number and an index to an address."""
    kinds = signature.args[:3]
    arrays = [context.make_array(kind)(context, builder, value) for kind, value in zip(kinds, arguments)]
    return arrays, lambda which, *index: cgutils.get_item_pointer(context, builder, kinds[which], arrays[which], index)


def _tile(width: int, start: float, step: Callable[..., Any]) -> Any:
    """An intrinsic that fills out[column : column + width]."""
    lanes = ir.VectorType(ir.DoubleType(), width)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (arrays, address), column = _arrays(context, builder, signature, arguments), arguments[3]
        total = cgutils.alloca_once_value(builder, ir.Constant(lanes, [start] * width))
        with cgutils.for_range(builder, builder.extract_value(arrays[0].shape, 0)) as loop:
            spread = _broadcast(builder, lanes, builder.load(address(0, loop.index)))
            row = builder.load(builder.bitcast(address(1, loop.index, column), lanes.as_pointer()), align=8)
            builder.store(step(builder, builder.load(total), spread, row), total)
        builder.store(builder.load(total), builder.bitcast(address(2, column), lanes.as_pointer()), align=8)

    @intrinsic
    def tile(_: Any, vector: Any, matrix: Any, out: Any, column: Any) -> Any:
        if matrix.layout == out.layout == "C" and vector.dtype == matrix.dtype == out.dtype == types.float64:
            return types.void(vector, matrix, out, types.intp), generate
        return None

    return tile


def _compile_tiled(function: Callable[..., None], start: float, step: Callable[..., Any]) -> None:
    tile_32, tile_24, tile_16, tile_8, tile_4, tile_1 = (_tile(width, start, step) for width in (32, 24, 16, 8, 4, 1))

    def tiled(vector: Floats, matrix: Floats, out: Floats) -> None:
        size, column = len(out), 0
        while column < size:
            # A last tile that would stick out is moved left instead, and computes a few columns again.
            left = size - column
            if left > 24 and size >= 32:
                tile_32(vector, matrix, out, min(column, size - 32))
                column += 32
            elif left > 16 and size >= 24:
                tile_24(vector, matrix, out, min(column, size - 24))
                column += 24
            elif left > 8 and size >= 16:
                tile_16(vector, matrix, out, min(column, size - 16))
                column += 16
            elif left > 4 and size >= 8:
                tile_8(vector, matrix, out, min(column, size - 8))
                column += 8
            elif size >= 4:
                tile_4(vector, matrix, out, min(column, size - 4))
                column += 4
            else:
                tile_1(vector, matrix, out, column)
                column += 1

    overload(function, strict=False, jit_options={"forceinline": True})(lambda vector, matrix, out: tiled)


_compile_tiled(sum_product, 0.0, multiply_add)
_compile_tiled(max_sum, -np.inf, add_max)


def sum_outer(left: Floats, right: Floats, out: Floats) -> None:
    """out[i, j] = sum over t of left[t, i] * right[t, j]. All three are contiguous."""
    out[:] = left.T @ right


_OUTER_ROWS, _OUTER_COLUMNS = 4, 8


@intrinsic
def _outer_tile(_: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
    """Each load of `right` serves several rows, so the arithmetic sets the pace and not the cache."""
    lanes = ir.VectorType(ir.DoubleType(), _OUTER_COLUMNS)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays, address = _arrays(context, builder, signature, arguments)
        rows, column = [builder.add(arguments[3], cgutils.intp_t(i)) for i in range(_OUTER_ROWS)], arguments[4]
        totals = [cgutils.alloca_once_value(builder, lanes(None)) for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(arrays[0].shape, 0)) as loop:
            shared = builder.load(builder.bitcast(address(1, loop.index, column), lanes.as_pointer()), align=8)
            for row, total in zip(rows, totals):
                spread = _broadcast(builder, lanes, builder.load(address(0, loop.index, row)))
                builder.store(multiply_add(builder, builder.load(total), spread, shared), total)
        for row, total in zip(rows, totals):
            builder.store(builder.load(total), builder.bitcast(address(2, row, column), lanes.as_pointer()), align=8)

    return types.void(*[types.float64[:, ::1]] * 3, types.intp, types.intp), generate


def _tiled_outer(left: Floats, right: Floats, out: Floats) -> None:
    height, width = out.shape
    if height < _OUTER_ROWS or width < _OUTER_COLUMNS:
        for i in range(height):
            for j in range(width):
                out[i, j] = 0.0
                for t in range(len(left)):
                    out[i, j] += left[t, i] * right[t, j]
        return
    for column in range(0, width, _OUTER_COLUMNS):
        for row in range(0, height, _OUTER_ROWS):
            _outer_tile(left, right, out, min(row, height - _OUTER_ROWS), min(column, width - _OUTER_COLUMNS))


overload(sum_outer, strict=False, jit_options={"forceinline": True})(lambda left, right, out: _tiled_outer)


def add_multiple(total: Floats, start: Any, source: Floats, first: Any, size: Any, multiple: Any) -> None:
    """Add a multiple of `size` entries of one contiguous array to another's, counting entries as if both were flat."""
    total.reshape(-1)[start : start + size] += multiple * source.reshape(-1)[first : first + size]


@intrinsic
def _add_multiple(_: Any, total: Any, start: Any, source: Any, first: Any, size: Any, multiple: Any) -> Any:
    """The compiler's own loop checks for overlap and is unrolled for long rows, which costs more than a short row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, origin = (
            builder.gep(
                context.make_array(signature.args[at])(context, builder, arguments[at]).data, [arguments[at + 1]]
            )
            for at in (0, 2)
        )
        done, (count, factor) = cgutils.intp_t(0), arguments[4:]
        for width in (256 // total.dtype.bitwidth, 128 // total.dtype.bitwidth, 1):
            lanes = ir.VectorType(factor.type, width)
            factors = _broadcast(builder, lanes, factor)
            steps = builder.udiv(builder.sub(count, done), cgutils.intp_t(width))
            with cgutils.for_range(builder, steps) as loop:
                at = builder.add(done, builder.mul(loop.index, cgutils.intp_t(width)))
                into, row = (builder.bitcast(builder.gep(each, [at]), lanes.as_pointer()) for each in (target, origin))
                summed = multiply_add(builder, builder.load(into, align=4), factors, builder.load(row, align=4))
                builder.store(summed, into, align=4)
            done = builder.add(done, builder.mul(steps, cgutils.intp_t(width)))

    if total.layout == source.layout == "C" and total.dtype == source.dtype:
        return types.void(total, types.intp, source, types.intp, types.intp, total.dtype), generate
    return None


@overload(add_multiple, strict=False, jit_options={"forceinline": True})
def _compile_add_multiple(total: Any, start: Any, source: Any, first: Any, size: Any, multiple: Any) -> Any:
    return lambda total, start, source, first, size, multiple: _add_multiple(
        total, start, source, first, size, multiple
    )
