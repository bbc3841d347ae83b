"""Each piece of hand-written LLVM against the plain loops that Numba would otherwise compile."""

import harness  # isort: skip
from functools import partial

import numba
import numpy as np

from plait.kernels import inline
from plait.kernels.compiler.lanes import LANES, max_lanes, sum_lanes
from plait.kernels.compiler.memory import flat, prefetch
from plait.kernels.compiler.products import add_multiple, matrix_product, max_sum, sum_product
from plait.kernels.compiler.reductions import largest

CALLS = 2_000
rng = np.random.default_rng(0)
jit = partial(numba.njit, fastmath={"arcp", "contract", "nsz", "reassoc"}, error_model="numpy")


@inline
def plain_sum_product(vector, matrix, out):
    out[:] = 0.0
    for i in range(len(vector)):
        for j in range(len(out)):
            out[j] += vector[i] * matrix[i, j]


@inline
def plain_max_sum(vector, matrix, out):
    out[:] = -np.inf
    for i in range(len(vector)):
        for j in range(len(out)):
            out[j] = max(out[j], vector[i] + matrix[i, j])


@inline
def plain_matrix_product(left, right, out):
    out[:] = 0.0
    for i in range(len(left)):
        for t in range(len(right)):
            for j in range(out.shape[1]):
                out[i, j] += left[i, t] * right[t, j]


@inline
def plain_largest(values):
    top = -np.inf
    for k in range(len(values)):
        top = values[k] if values[k] > top else top
    return top


@inline
def plain_sum_lanes(cells, out, a, a_step, b, b_step, count):
    for k in range(count):
        total, left, right = cells[out:], cells[a + k * a_step :], cells[b + k * b_step :]
        for lane in range(LANES):
            total[lane] += left[lane] * right[lane]


@inline
def plain_max_lanes(cells, out, a, a_step, b, b_step, count):
    for k in range(count):
        best, left, right = cells[out:], cells[a + k * a_step :], cells[b + k * b_step :]
        for lane in range(LANES):
            best[lane] = max(best[lane], left[lane] + right[lane])


@inline
def plain_add_multiple(total, start, source, first, size, multiple):
    into, row = total[start:], source[first:]
    for k in range(size):
        into[k] += multiple * row[k]


@inline
def plain_flat(array):
    return array.reshape(-1)


@inline
def no_prefetch(matrix, row):
    pass


def products(piece):
    @jit
    def loop(rows, matrix, out):
        for call in range(CALLS):
            piece(rows[call % len(rows)], matrix, out)

    return loop


def maxima(piece):
    @jit
    def loop(rows, out):
        for call in range(CALLS):
            out[call] = piece(rows[call % len(rows)])

    return loop


def chart(piece):
    @jit
    def loop(cells):
        for call in range(CALLS):
            piece(cells, call % 32, 40, 40, 1_000, 41, 20)

    return loop


def views(piece):
    @jit
    def loop(blocks, out):
        for call in range(CALLS):
            out[call] = piece(blocks[call % len(blocks)])[3]

    return loop


def sums_of_rows(add, ask=prefetch):
    @jit
    def loop(matrix, features, scores):
        width, weights = matrix.shape[1], flat(matrix)
        for place in range(len(features) - 1):
            for m in range(features.shape[1]):
                ask(matrix, features[place + 1, m])
                add(scores, place * width, weights, features[place, m] * width, width, np.float32(1.0))

    return loop


def llvm(data, scratch):
    def normal(*shapes):
        return [rng.normal(size=shape) for shape in shapes]

    def weights(rows):
        features = rng.integers(rows, size=(20_000, 25))
        return np.ones((rows, 25), np.float32), features, np.zeros(len(features) * 25, np.float32)

    cases = [
        ("`sum_product`, K=17", products, sum_product, plain_sum_product, normal((50, 17), (17, 17), 17)),
        ("`max_sum`, K=17", products, max_sum, plain_max_sum, normal((50, 17), (17, 17), 17)),
        (
            "`matrix_product`, 4 rows, K=17",
            products,
            matrix_product,
            plain_matrix_product,
            normal((9, 4, 17), (17, 17), (4, 17)),
        ),
        ("`largest`, K=17", maxima, largest, plain_largest, normal((50, 17), CALLS)),
        ("`sum_lanes`, 20 splits", chart, sum_lanes, plain_sum_lanes, normal(2_000)),
        ("`max_lanes`, 20 splits", chart, max_lanes, plain_max_lanes, normal(2_000)),
        ("`flat`", views, flat, plain_flat, normal((50, 2, 2), CALLS)),
        ("`add_multiple`, rows of 25 in cache", sums_of_rows, add_multiple, plain_add_multiple, weights(1_000)),
        ("`prefetch`, 100 MB of rows", partial(sums_of_rows, add_multiple), prefetch, no_prefetch, weights(10**6)),
    ]
    rows = []
    for name, loop, written, plain, arguments in cases:
        ours, theirs = harness.best_times(*(partial(loop(each), *arguments) for each in (written, plain)), seconds=0.05)
        rows.append([name, f"{theirs / ours:.1f}×"])
    harness.table("Hand-written LLVM", ["", "Gain"], rows)


if __name__ == "__main__":
    harness.main(llvm)
