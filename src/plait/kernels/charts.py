"""Charts over the spans of a sentence, and the one rule that fills them: a span is a left part, then a right part.

A chart is indexed [last - first, first], so a row holds every span of one width, and a rule handles a whole row in
vector registers. Each row ends in spare entries that hold "impossible". A read that runs off a row lands there, so the
loops need no bounds.
"""

import numpy as np

from plait.kernels import Floats, inline, subroutine
from plait.kernels.compiler.lanes import LANES, max_lanes, sum_lanes
from plait.kernels.compiler.memory import flat
from plait.kernels.elementary import exp, log
from plait.kernels.logspace import LOG_TINY, TINY, draw, first_largest

# How alternatives are combined: by adding weights, by adding them as logs, or by taking the best log.
SUM, LOG_SUM, MAX = 0, 1, 2


@inline
def impossible(semiring: int) -> float:
    return 0.0 if semiring == SUM else -np.inf


@inline
def certain(semiring: int) -> float:
    return 1.0 if semiring == SUM else 0.0


@inline
def times(a: float, b: float, semiring: int) -> float:
    return a * b if semiring == SUM else a + b


@inline
def plus(a: float, b: float, semiring: int) -> float:
    if semiring == SUM:
        return a + b
    high, low = (a, b) if a > b else (b, a)
    return high + log(1.0 + exp(low - high)) if semiring == LOG_SUM and low > -np.inf else high


@inline
def new_charts(count: int, length: int, semiring: int) -> Floats:
    return np.full((count, length + 1, length + LANES), impossible(semiring))


@subroutine
def is_precise(weights: Floats) -> bool:
    """Whether every weight is 0 or moderate, so that nothing computed from them can have left the range of floats."""
    lost, cells = False, flat(weights)
    for i in range(len(cells)):
        lost |= (cells[i] != 0.0) & ~((cells[i] >= TINY) & (cells[i] <= 1.0 / TINY))
    return not lost


@inline
def weight_of(logarithm: float, semiring: int) -> float:
    """A weight out of range stays out of range, and is never rounded to 0, so that `is_precise` sees it."""
    if semiring != SUM:
        return logarithm
    return exp(min(max(logarithm, 2 * LOG_TINY), -2 * LOG_TINY)) if logarithm > -np.inf else 0.0


@subroutine
def weights_of(scores: Floats, semiring: int) -> Floats:
    weights = scores.copy()
    if semiring == SUM:
        cells = flat(weights)
        for i in range(len(cells)):
            cells[i] = weight_of(cells[i], SUM)
    return weights


@inline
def logarithm_of(value: float, semiring: int) -> float:
    return log(value) if semiring == SUM else value


@inline
def join(charts: Floats, parent: int, left: int, right: int, width: int, length: int, semiring: int) -> None:
    """Inside: add to each parent of this width all its ways of splitting. The charts are given by number."""
    rows, stride = charts.shape[1:]
    out = (parent * rows + width) * stride
    lefts, rights = (left * rows * stride, stride), ((right * rows + width - 1) * stride + 1, 1 - stride)
    _gather(flat(charts), out, length - width, lefts, rights, width, semiring)


@inline
def as_left(charts: Floats, outer: int, parent: int, right: int, width: int, length: int, semiring: int) -> None:
    """Outside: add to `outer`, for each span of this width, the outer weight of each `parent` that it begins."""
    rows, stride = charts.shape[1:]
    out = (outer * rows + width) * stride
    parents, rights = ((parent * rows + width + 1) * stride, stride), (right * rows * stride + width + 1, stride)
    _gather(flat(charts), out, length - width - 1, parents, rights, length - width - 1, semiring)


@inline
def as_right(charts: Floats, outer: int, parent: int, left: int, width: int, length: int, semiring: int) -> None:
    """As `as_left`, for the parents that a span ends."""
    rows, stride = charts.shape[1:]
    out = (outer * rows + width) * stride + 1
    parents, lefts = ((parent * rows + width + 1) * stride, stride - 1), (left * rows * stride, stride - 1)
    _gather(flat(charts), out, length - width - 1, parents, lefts, length - width - 1, semiring)


@inline
def choose(scores: Floats, uniform: float) -> int:
    """The best of some log weights if `uniform` is negative, and otherwise the one that it draws."""
    return first_largest(scores) if uniform < 0.0 else draw(scores, uniform)


@inline
def choose_split(left: Floats, right: Floats, first: int, last: int, uniform: float, scratch: Floats) -> int:
    """The last word of the left part, from two charts of logs."""
    width = last - first
    for k in range(width):
        scratch[k] = left[k, first] + right[width - 1 - k, first + k + 1]
    return first + choose(scratch[:width], uniform)


@subroutine
def _gather(
    cells: Floats, out: int, size: int, a: tuple[int, int], b: tuple[int, int], count: int, semiring: int
) -> None:
    """Add to cells[out + i], for i < size, `count` products. `a` and `b` are each a start and a step between them."""
    for i in range(0, size, LANES):
        if semiring == SUM:
            sum_lanes(cells, out + i, a[0] + i, a[1], b[0] + i, b[1], count)
        elif semiring == MAX:
            max_lanes(cells, out + i, a[0] + i, a[1], b[0] + i, b[1], count)
    if semiring == LOG_SUM and size > 0:
        _gather_logs(cells, out, size, a, b, count)


@subroutine
def _gather_logs(cells: Floats, out: int, size: int, a: tuple[int, int], b: tuple[int, int], count: int) -> None:
    """Each sum is taken about its largest term. A long sentence ends up here, so this too goes by whole rows."""
    padded = -(-size // LANES) * LANES
    row, tops, totals = cells[out : out + size], np.empty(padded), np.empty(padded)
    for i in range(padded):
        tops[i] = cells[out + i]
    for k in range(count):
        lefts, rights = cells[a[0] + k * a[1] :], cells[b[0] + k * b[1] :]
        for i in range(padded):
            term = lefts[i] + rights[i]
            tops[i] = term if term > tops[i] else tops[i]
    # Where every term is -inf, a difference is NaN, whose `exp` is 0.
    for i in range(padded):
        totals[i] = exp(cells[out + i] - tops[i])
    for k in range(count):
        lefts, rights = cells[a[0] + k * a[1] :], cells[b[0] + k * b[1] :]
        for i in range(padded):
            totals[i] += exp(lefts[i] + rights[i] - tops[i])
    for i in range(size):
        row[i] = tops[i] + log(totals[i])
