"""The maximum of a short vector. The compiler will not vectorise it, because a NaN would make the order matter."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from plait.kernels import Floats
from plait.kernels.compiler.passes import compiled_as

_BITS = 256


def largest(values: Floats) -> float:
    """-inf if there are none. No value may be NaN."""
    top = -np.inf
    for k in range(len(values)):
        top = values[k] if values[k] > top else top
    return top


@intrinsic
def _largest_by_lanes(_: Any, values: Any) -> Any:
    """For at least one register's worth. The last load overlaps the one before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, width = context.make_array(values)(context, builder, arguments[0]), _BITS // values.dtype.bitwidth
        lanes, step = ir.VectorType(array.data.type.pointee, width), cgutils.intp_t(width)

        def load(start: Any) -> Any:
            return builder.load(builder.bitcast(builder.gep(array.data, [start]), lanes.as_pointer()), align=4)

        def larger(a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", a, b), a, b)

        last = builder.sub(array.nitems, step)
        top = cgutils.alloca_once_value(builder, load(last))
        with cgutils.for_range_slice(builder, cgutils.intp_t(0), last, step) as (start, _):
            builder.store(larger(load(start), builder.load(top)), top)
        result, half = builder.load(top), width // 2
        while half:
            swap = ir.Constant(ir.VectorType(cgutils.int32_t, width), [lane ^ half for lane in range(width)])
            result, half = larger(result, builder.shuffle_vector(result, result, swap)), half // 2
        return builder.extract_element(result, cgutils.int32_t(0))

    return values.dtype(values), generate


@compiled_as(largest)
def _compile_largest(values: Any) -> Any:
    if values.layout != "C":
        return largest
    width = _BITS // values.dtype.bitwidth

    def by_lanes(values: Floats) -> Any:
        if len(values) >= width:
            return _largest_by_lanes(values)
        top = values.dtype.type(-np.inf)
        for k in range(len(values)):
            top = values[k] if values[k] > top else top
        return top

    return by_lanes
