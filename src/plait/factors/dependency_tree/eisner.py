"""Projective trees (Eisner 1996), with words counted from 0 and the root's arcs added last.

    facing(i, j)     = Σ_m head_first(i, m) head_last(m + 1, j)
    head_first(i, j) = Σ_m facing(i, m) arc(i → m) head_first(m, j)
    head_last(i, j)  = Σ_m head_last(i, m) facing(m, j) arc(j → m)

A *complete* span is a head at one end with all its descendants on that side. An *open* span is a complete one with an
arc to the word just beyond it, whose own far side is still to come. Every rule then joins two adjacent spans.
"""

import numpy as np

from plait.kernels import Floats, Ints, inline, subroutine
from plait.kernels.charts import (
    LOG_SUM,
    MAX,
    SUM,
    as_left,
    as_right,
    certain,
    choose,
    choose_split,
    is_precise,
    join,
    logarithm_of,
    new_charts,
    plus,
    times,
    weight_of,
    weights_of,
)
from plait.kernels.compiler.memory import flat
from plait.kernels.compiler.reductions import largest
from plait.kernels.elementary import exp, log
from plait.kernels.logspace import log_sum

# Complete spans with the head first or last; two that face each other; and open spans whose arc points right or
# left. The outer weights of each lie _OUTER charts further on.
_HEAD_FIRST, _HEAD_LAST, _FACING, _OPEN_RIGHT, _OPEN_LEFT, _OUTER = range(6)


@subroutine
def _inside(weights: Floats, charts: Floats, semiring: int) -> None:
    length = len(weights) - 1
    charts[_HEAD_FIRST, 0, :length] = charts[_HEAD_LAST, 0, :length] = certain(semiring)
    for width in range(1, length):
        join(charts, _FACING, _HEAD_FIRST, _HEAD_LAST, width, length, semiring)
        for first in range(length - width):
            last, facing = first + width, charts[_FACING, width, first]
            charts[_OPEN_RIGHT, width - 1, first] = times(facing, weights[first + 1, last + 1], semiring)
            charts[_OPEN_LEFT, width - 1, first + 1] = times(facing, weights[last + 1, first + 1], semiring)
        join(charts, _HEAD_FIRST, _OPEN_RIGHT, _HEAD_FIRST, width, length, semiring)
        join(charts, _HEAD_LAST, _HEAD_LAST, _OPEN_LEFT, width, length, semiring)


@subroutine
def _under_root(arcs: Floats, charts: Floats, single_root: bool, semiring: int) -> tuple[Floats, Floats]:
    """Always as logs: the weight of the words before each position as whole subtrees under the root, and the weight
    of the words up to each child of the root, with its arc."""
    length = len(arcs) - 1
    before, up_to, terms = np.full(length + 1, -np.inf), np.empty(length), np.empty(length)
    before[0] = 0.0
    for word in range(length):
        starts = 1 if single_root else word + 1
        for first in range(starts):
            terms[first] = before[first] + logarithm_of(charts[_HEAD_LAST, word - first, first], semiring)
        up_to[word] = arcs[0, word + 1] + (largest(terms[:starts]) if semiring == MAX else log_sum(terms[:starts]))
        if not single_root or word == length - 1:
            for child in range(word + 1):
                terms[child] = up_to[child] + logarithm_of(charts[_HEAD_FIRST, word - child, child], semiring)
            before[word + 1] = largest(terms[: word + 1]) if semiring == MAX else log_sum(terms[: word + 1])
    return before, up_to


@subroutine
def _back_from_root(arcs: Floats, charts: Floats, single_root: bool, semiring: int, out: Floats) -> float:
    """Start the outer weights, already divided by Z, and write the log marginals of the root's arcs. Returns log Z."""
    length = len(arcs) - 1
    before, up_to = _under_root(arcs, charts, single_root, semiring)
    after, onward, terms = np.full(length + 1, -np.inf), np.empty(length), np.empty(length)
    if before[length] == -np.inf:
        return -np.inf
    after[length] = -before[length]
    for word in range(length - 1, -1, -1):
        ends = range(length - 1 if single_root else word, length)
        for i, last in enumerate(ends):
            terms[i] = after[last + 1] + logarithm_of(charts[_HEAD_FIRST, last - word, word], semiring)
            charts[_OUTER + _HEAD_FIRST, last - word, word] = weight_of(up_to[word] + after[last + 1], semiring)
        rest = log_sum(terms[: len(ends)])
        out[0, word + 1], onward[word] = up_to[word] + rest, arcs[0, word + 1] + rest
        if not single_root or word == 0:
            for child in range(word, length):
                terms[child] = onward[child] + logarithm_of(charts[_HEAD_LAST, child - word, word], semiring)
                charts[_OUTER + _HEAD_LAST, child - word, word] = weight_of(before[word] + onward[child], semiring)
            after[word] = log_sum(terms[word:])
    return before[length]


@subroutine
def _outside(weights: Floats, charts: Floats, semiring: int, out: Floats) -> None:
    length = len(weights) - 1
    head_first, head_last, facing = _OUTER + _HEAD_FIRST, _OUTER + _HEAD_LAST, _OUTER + _FACING
    open_right, open_left = _OUTER + _OPEN_RIGHT, _OUTER + _OPEN_LEFT
    for width in range(length - 1, 0, -1):
        as_left(charts, head_first, facing, _HEAD_LAST, width, length, semiring)
        as_right(charts, head_first, head_first, _OPEN_RIGHT, width, length, semiring)
        as_right(charts, head_last, facing, _HEAD_FIRST, width, length, semiring)
        as_left(charts, head_last, head_last, _OPEN_LEFT, width, length, semiring)
        as_left(charts, open_right, head_first, _HEAD_FIRST, width - 1, length, semiring)
        as_right(charts, open_left, head_last, _HEAD_LAST, width - 1, length, semiring)
        for first in range(length - width):
            last, inner = first + width, charts[_FACING, width, first]
            right = times(charts[open_right, width - 1, first], weights[first + 1, last + 1], semiring)
            left = times(charts[open_left, width - 1, first + 1], weights[last + 1, first + 1], semiring)
            charts[facing, width, first] = plus(right, left, semiring)
            out[first + 1, last + 1], out[last + 1, first + 1] = (
                times(right, inner, semiring),
                times(left, inner, semiring),
            )


@subroutine
def inside_outside(arcs: Floats, single_root: bool, logs: bool, out: Floats) -> float:
    """Write the marginals, or their logs, and return log Z. It works in logs if plain weights lose precision."""
    size, semiring, log_z = len(arcs), SUM, 0.0
    for semiring in (SUM, LOG_SUM):
        weights, charts = weights_of(arcs, semiring), new_charts(2 * _OUTER, size - 1, semiring)
        _inside(weights, charts, semiring)
        if semiring == SUM and not (is_precise(weights) and is_precise(charts[:_OUTER])):
            continue
        out[:] = 0.0 if semiring == SUM else -np.inf
        log_z = _back_from_root(arcs, charts, single_root, semiring, out)
        if log_z == -np.inf:
            return log_z
        _outside(weights, charts, semiring, out)
        if semiring == LOG_SUM or is_precise(charts[_OUTER:]):
            break
    # The root's row holds logs already.
    cells = flat(out)
    if logs and semiring == SUM:
        for i in range(size, len(cells)):
            cells[i] = log(cells[i])
    elif not logs:
        for i in range(size if semiring == SUM else len(cells)):
            cells[i] = exp(cells[i])
    out[0, 0] = -np.inf if logs else 0.0
    if semiring == LOG_SUM and not logs:
        # Large logs carry rounding errors, which would leave a certain arc just short of 1.
        for word in range(1, size):
            total = 0.0
            for head in range(size):
                total += out[head, word]
            for head in range(size):
                out[head, word] /= total
    return log_z


@subroutine
def trace(arcs: Floats, single_root: bool, uniforms: Floats, heads: Ints) -> bool:
    """Fill each row of `heads` with a tree drawn by a row of 2n `uniforms`, or with the best if they are negative."""
    length, semiring = len(arcs) - 1, MAX if uniforms[0, 0] < 0.0 else LOG_SUM
    charts, scratch = new_charts(_OUTER, length, semiring), np.empty(length)
    _inside(arcs, charts, semiring)
    before, up_to = _under_root(arcs, charts, single_root, semiring)
    if before[length] == -np.inf:
        return False
    pending = np.empty((2 * length + 1, 3), dtype=np.int64)
    for draw in range(len(heads)):
        tree, randomness, waiting, used, end = heads[draw], uniforms[draw], 0, 0, length
        while end > 0:
            for child in range(end):
                scratch[child] = up_to[child] + charts[_HEAD_FIRST, end - 1 - child, child]
            child = choose(scratch[:end], randomness[used])
            for first in range(child + 1):
                scratch[first] = before[first] + charts[_HEAD_LAST, child - first, first]
            first = choose(scratch[: child + 1], randomness[used + 1])
            _push(pending, waiting, _HEAD_LAST, first, child)
            _push(pending, waiting + 1, _HEAD_FIRST, child, end - 1)
            tree[child + 1], waiting, used, end = 0, waiting + 2, used + 2, first
        while waiting:
            waiting -= 1
            kind, first, last = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
            if first == last:
                continue
            left = _HEAD_FIRST if kind == _FACING else _OPEN_RIGHT if kind == _HEAD_FIRST else _HEAD_LAST
            right = _HEAD_LAST if kind == _FACING else _HEAD_FIRST if kind == _HEAD_FIRST else _OPEN_LEFT
            left_end = choose_split(charts[left], charts[right], first, last, randomness[used], scratch)
            right_start = left_end + 1
            # An open span is two that face each other, and the arc over them.
            if left == _OPEN_RIGHT:
                tree[right_start + 1], left, left_end = first + 1, _FACING, right_start
            elif right == _OPEN_LEFT:
                tree[left_end + 1], right, right_start = last + 1, _FACING, left_end
            _push(pending, waiting, left, first, left_end)
            _push(pending, waiting + 1, right, right_start, last)
            waiting, used = waiting + 2, used + 1
    return True


@inline
def _push(pending: Ints, place: int, kind: int, first: int, last: int) -> None:
    pending[place, 0], pending[place, 1], pending[place, 2] = kind, first, last
