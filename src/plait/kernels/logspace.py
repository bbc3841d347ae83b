"""Sums of exponentials, and the guarded step from scores to scaled weights that the fast paths start with."""

import math
from typing import NamedTuple

import numpy as np

from plait.kernels import Floats, inline, kernel
from plait.kernels.compiler.memory import aligned, flat
from plait.kernels.compiler.reductions import largest
from plait.kernels.elementary import exp, log

# A fast path keeps every non-zero weight above TINY, so a product of three cannot underflow. Then each zero is a true
# zero and each result has full relative precision. When a weight falls below, the item is redone in log space.
TINY = 1e-100
LOG_TINY = math.log(TINY)


@inline
def first_largest(values: Floats) -> int:
    """The lowest index that holds the maximum."""
    top = largest(values)
    for k in range(len(values)):
        if values[k] == top:
            return k
    return 0


@inline
def log_add(a: float, b: float) -> float:
    high, low = (a, b) if a > b else (b, a)
    return high if low == -np.inf else high + math.log1p(math.exp(low - high))


@kernel
def log_sum(scores: Floats) -> float:
    top = largest(scores)
    if top == -np.inf:
        return top
    total = 0.0
    for k in range(len(scores)):
        total += exp(scores[k] - top)
    return top + math.log(total)


@kernel
def softmax(scores: Floats, out: Floats) -> float:
    """Write the probabilities (zeros if every score is -inf), and return the log of the normaliser."""
    top = largest(scores)
    if top == -np.inf:
        out[:] = 0.0
        return top
    total = 0.0
    for k in range(len(scores)):
        out[k] = exp(scores[k] - top)
        total += out[k]
    for k in range(len(scores)):
        out[k] = min(out[k] / total, 1.0)
    return top + math.log(total)


@kernel
def draw(scores: Floats, uniform: float) -> int:
    """The index that a uniform number in [0, 1) selects, with probability in proportion to exp(score)."""
    log_z = log_sum(scores)
    chosen = -1
    for k in range(len(scores)):
        probability = math.exp(scores[k] - log_z)
        if probability > 0.0:
            chosen = k
            uniform -= probability
            if uniform < 0.0:
                break
    return chosen


@inline
def exp_in_place(shifted: Floats) -> bool:
    """Exponentiate scores that are at most 0. False if a weight is positive but under TINY."""
    lost = False
    for k in range(len(shifted)):
        lost |= (shifted[k] < LOG_TINY) & (shifted[k] > -np.inf)
        shifted[k] = exp(shifted[k])
    return not lost


@inline
def scale(scores: Floats, out: Floats) -> float:
    """Write exp(scores - shift) and return the shift, or NaN if the scores spread too far for a fast path."""
    top = largest(scores)
    shift = top if top > -np.inf else 0.0
    for k in range(len(scores)):
        out[k] = scores[k] - shift
    return shift if exp_in_place(out) else np.nan


@inline
def copy_into(source: Floats, target: Floats) -> None:
    """For contiguous arrays. Numba takes seconds to compile `target[:] = source`, for the sake of its error message."""
    from_flat, to_flat = flat(source), flat(target)
    for i in range(len(from_flat)):
        to_flat[i] = from_flat[i]


@inline
def exponentiate(scores: Floats) -> None:
    cells = flat(scores)
    for i in range(len(cells)):
        cells[i] = exp(cells[i])


@kernel
def exp_into(source: Floats, target: Floats) -> None:
    """For two arrays. If they were one, the loop would use no vector instructions."""
    from_flat, to_flat = flat(source), flat(target)
    for i in range(len(from_flat)):
        to_flat[i] = exp(from_flat[i])


@kernel
def log_into(source: Floats, target: Floats) -> None:
    from_flat, to_flat = flat(source), flat(target)
    for i in range(len(from_flat)):
        to_flat[i] = log(from_flat[i])


class Matrices(NamedTuple):
    """A stack of score matrices, in log space for the safe path and as scaled weights for the fast one."""

    scores: Floats  # (M, K1, K2)
    weights: Floats  # exp(scores - shift)
    transposed: Floats  # (M, K2, K1): the weights again
    shifts: Floats  # (M,), NaN for a matrix that only the safe path may use


def scaled_matrices(scores: Floats) -> Matrices:
    count, height, width = scores.shape
    # Each half is a whole number of cache lines.
    both, shifts = aligned(2, -(-scores.size // 8) * 8)[:, : scores.size], np.empty(count)
    matrices = Matrices(scores, both[0].reshape(scores.shape), both[1].reshape(count, width, height), shifts)
    _scale_matrices(np.ascontiguousarray(scores), *matrices[1:])
    return matrices


@kernel
def _scale_matrices(scores: Floats, weights: Floats, transposed: Floats, shifts: Floats) -> None:
    for matrix in range(len(scores)):
        shifts[matrix] = scale(flat(scores[matrix]), flat(weights[matrix]))
        for j in range(scores.shape[2]):
            for i in range(scores.shape[1]):
                transposed[matrix, j, i] = weights[matrix, i, j]
