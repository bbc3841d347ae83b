"""The inner loop of span charts: a run of neighbouring cells each gain `count` products."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from plait.kernels import Floats
from plait.kernels.compiler.passes import compiled_as
from plait.kernels.compiler.products import add_max, multiply_add

LANES = 8


def sum_lanes(cells: Floats, out: int, a: int, a_step: int, b: int, b_step: int, count: int) -> None:
    for k in range(count):
        cells[out:][:LANES] += cells[a + k * a_step :][:LANES] * cells[b + k * b_step :][:LANES]


def max_lanes(cells: Floats, out: int, a: int, a_step: int, b: int, b_step: int, count: int) -> None:
    best = cells[out:][:LANES]
    for k in range(count):
        np.maximum(best, cells[a + k * a_step :][:LANES] + cells[b + k * b_step :][:LANES], out=best)


def _in_registers(function: Any, step: Any) -> None:
    """Give kernels a version of `function` that keeps its lanes in a register. See `products` for why."""
    lanes = ir.VectorType(ir.DoubleType(), LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        out, a, a_step, b, b_step, count = arguments[1:]

        def address(offset: Any) -> Any:
            return builder.bitcast(builder.gep(data, [offset]), lanes.as_pointer())

        total = cgutils.alloca_once_value(builder, builder.load(address(out), align=8))
        with cgutils.for_range(builder, count) as loop:
            offsets = (builder.add(start, builder.mul(loop.index, by)) for start, by in [(a, a_step), (b, b_step)])
            operands = [builder.load(address(offset), align=8) for offset in offsets]
            builder.store(step(builder, builder.load(total), *operands), total)
        builder.store(builder.load(total), address(out), align=8)

    @intrinsic
    def native(_: Any, cells: Any, out: Any, a: Any, a_step: Any, b: Any, b_step: Any, count: Any) -> Any:
        return types.void(types.float64[::1], *[types.intp] * 6), generate

    compiled_as(function)(
        lambda *_: lambda cells, out, a, a_step, b, b_step, count: native(cells, out, a, a_step, b, b_step, count)
    )


_in_registers(sum_lanes, multiply_add)
_in_registers(max_lanes, add_max)
