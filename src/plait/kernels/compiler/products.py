"""Products with a matrix: the inner loop of chains and pairwise tables.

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
from numba.extending import intrinsic

from plait.kernels import Floats, Ints
from plait.kernels.compiler.passes import compiled_as


def sum_product(vector: Floats, matrix: Floats, out: Floats) -> None:
    """out[j] = sum over i of vector[i] * matrix[i, j]. `matrix` and `out` are contiguous; the matrix may be larger."""
    out[:] = vector @ matrix[: len(vector), : len(out)]


def max_sum(vector: Floats, matrix: Floats, out: Floats) -> None:
    """out[j] = max over i of vector[i] + matrix[i, j]. `matrix` and `out` are contiguous; the matrix may be larger."""
    out[:] = np.max(vector[:, None] + matrix[: len(vector), : len(out)], axis=0, initial=-np.inf)


def matrix_product(left: Floats, right: Floats, out: Floats) -> None:
    """out = left @ right, where `right` and `out` are contiguous. Each row rounds as it would in `sum_product`."""
    out[:] = left @ right


def sum_gathered(vector: Floats, source: Floats, out: Floats, places: Ints) -> None:
    """`sum_product` with the matrix whose rows start at `places` in `source`. The last three are contiguous.

    All may be float32.
    """
    out[:] = vector @ source[places.astype(np.int64)[:, None] + np.arange(len(out))]


def multiply_add(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=("contract",)), flags=("contract",))


def add_max(builder: Any, best: Any, a: Any, b: Any) -> Any:
    candidate = builder.fadd(a, b)
    return builder.select(builder.fcmp_ordered(">", best, candidate), best, candidate)


def _broadcast(builder: Any, lanes: Any, value: Any) -> Any:
    first = builder.insert_element(lanes(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lanes.count)(None))


# A tile is so many vectors of so many lanes. Rows that share each load of the matrix leave the arithmetic to set the
# pace, and not the cache; without AVX-512 they have registers for one vector each.
ROWS = 4
_TILES = [(4, 8), (3, 8), (2, 8), (1, 8), (1, 4), (1, 1)]
_SINGLE_TILES = [(8, 8), (4, 8), (2, 8), (1, 8), (1, 4), (1, 1)]
_WIDE_TILES = [(3, 8), (2, 8), (1, 8)]


def _tiled(height: int, start: float, step: Callable[..., Any]) -> Any:
    """An intrinsic that fills `height` rows of a product, from `row` on. A vector counts as one row.

    In place of `row` it takes the `places` of `sum_gathered`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = zip(signature.args[:3], arguments)
        left, right, out = (context.make_array(kind)(context, builder, value) for kind, value in arrays)
        number, column = cgutils.intp_t, cgutils.alloca_once_value(builder, cgutils.intp_t(0))
        depth, size = (cgutils.unpack_tuple(builder, array.shape)[-1] for array in (left, out))
        real = context.get_value_type(signature.args[0].dtype)
        size_of_real = context.get_abi_sizeof(real)
        is_gathered = isinstance(signature.args[3], types.Array)
        rows = [builder.add(number(0) if is_gathered else arguments[3], number(row)) for row in range(height)]

        def address(array: Any, kind: Any, row: Any, at: Any) -> Any:
            strides = cgutils.unpack_tuple(builder, array.strides)
            if is_gathered and array is right:
                places = context.make_array(signature.args[3])(context, builder, arguments[3]).data
                at = builder.add(at, builder.zext(builder.load(builder.gep(places, [row])), number))
            offset = builder.mul(at, strides[-1] if array is left else number(size_of_real))
            offset = builder.add(offset, builder.mul(row, strides[0])) if len(strides) == 2 else offset
            in_bytes = builder.bitcast(array.data, cgutils.voidptr_t)
            return builder.bitcast(builder.gep(in_bytes, [offset]), kind.as_pointer())

        def fill(count: int, width: int) -> None:
            lanes = ir.VectorType(real, width)
            first, last = builder.load(column), builder.sub(size, number(width))
            # A last vector that would stick out is moved left instead, and computes a few columns again.
            places = [builder.add(first, number(vector * width)) for vector in range(count)]
            places[-1] = builder.select(builder.icmp_signed("<", places[-1], last), places[-1], last)
            totals = [[cgutils.alloca_once_value(builder, lanes([start] * width)) for _ in places] for _ in rows]
            with cgutils.for_range(builder, depth) as loop:
                shared = [builder.load(address(right, lanes, loop.index, at), align=4) for at in places]
                for row, row_totals in zip(rows, totals):
                    spread = _broadcast(builder, lanes, builder.load(address(left, real, row, loop.index)))
                    for total, vector in zip(row_totals, shared):
                        builder.store(step(builder, builder.load(total), spread, vector), total)
            for row, row_totals in zip(rows, totals):
                for total, at in zip(row_totals, places):
                    builder.store(builder.load(total), address(out, lanes, row, at), align=4)
            builder.store(builder.add(first, number(count * width)), column)

        is_wide = "+avx512f" in context.codegen().magic_tuple()[2]
        of_one_row = _TILES if size_of_real == 8 else _SINGLE_TILES
        for count, width in of_one_row if height == 1 else _WIDE_TILES[0 if is_wide else -1 :]:
            left_over = builder.sub(size, builder.load(column))
            vectors = builder.sdiv(builder.add(left_over, number(width - 1)), number(width))
            fits = builder.icmp_signed(">=", size, number(width))
            with cgutils.for_range(builder, builder.select(fits, builder.sdiv(vectors, number(count)), number(0))):
                fill(count, width)

    @intrinsic
    def tiles(_: Any, left: Any, right: Any, out: Any, row: Any) -> Any:
        if right.layout == out.layout == "C" and left.dtype == right.dtype == out.dtype in types.real_domain:
            return types.void(left, right, out, row if isinstance(row, types.Array) else types.intp), generate
        return None

    return tiles


_sum_row, _max_row = _tiled(1, 0.0, multiply_add), _tiled(1, -np.inf, add_max)
_sum_rows = _tiled(ROWS, 0.0, multiply_add)


def _matrix_product(left: Floats, right: Floats, out: Floats) -> None:
    height = len(out)
    if height >= ROWS and out.shape[1] >= 8:
        for row in range(0, height, ROWS):
            _sum_rows(left, right, out, min(row, height - ROWS))
    else:
        for row in range(height):
            _sum_row(left, right, out, row)


compiled_as(sum_product)(lambda vector, matrix, out: lambda vector, matrix, out: _sum_row(vector, matrix, out, 0))
compiled_as(sum_gathered)(lambda *_: lambda vector, source, out, places: _sum_row(vector, source, out, places))
compiled_as(max_sum)(lambda vector, matrix, out: lambda vector, matrix, out: _max_row(vector, matrix, out, 0))
compiled_as(matrix_product, forceinline=False)(lambda left, right, out: _matrix_product)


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
                into, row = (
                    builder.bitcast(builder.gep(pointer, [at]), lanes.as_pointer()) for pointer in (target, origin)
                )
                summed = multiply_add(builder, builder.load(into, align=4), factors, builder.load(row, align=4))
                builder.store(summed, into, align=4)
            done = builder.add(done, builder.mul(steps, cgutils.intp_t(width)))

    if total.layout == source.layout == "C" and total.dtype == source.dtype:
        return types.void(total, types.intp, source, types.intp, types.intp, total.dtype), generate
    return None


@compiled_as(add_multiple)
def _compile_add_multiple(total: Any, start: Any, source: Any, first: Any, size: Any, multiple: Any) -> Any:
    return lambda total, start, source, first, size, multiple: _add_multiple(
        total, start, source, first, size, multiple
    )
