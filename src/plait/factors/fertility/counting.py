"""Forward-backward along a line of Booleans, where the state is how many are on so far.

    ways_t(c) = ways_{t-1}(c) off_t + ways_{t-1}(c - 1) on_t            Z = Σ_c ways_T(c) φ(c)

A Boolean's "on" and "off" are each a sum over what comes before and after it, so neither is found by subtraction.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.kernels.charts import (
    LOG_SUM,
    MAX,
    SUM,
    certain,
    impossible,
    is_precise,
    logarithm_of,
    plus,
    times,
    weight_of,
)
from plait.kernels.compiler.reductions import largest
from plait.kernels.elementary import exp, log


class Lines(NamedTuple):
    live: Bools  # (B, before, size, after)
    scores: Floats  # (B, before, after, C)
    open_ended: bool


@inline
def _read(pairs: Floats, live: Bools, semiring: int, places: Ints, weights: Floats) -> tuple[int, float]:
    """Gather a line's live Booleans, each scaled by its likelier state. Returns their number, and the log scale."""
    size, shift = 0, 0.0
    for place in range(len(live)):
        if live[place]:
            top = max(pairs[place, 0], pairs[place, 1])
            top = top if top > -np.inf else 0.0
            for state in range(2):
                weights[size, state] = weight_of(pairs[place, state] - top, semiring)
            places[size], size, shift = place, size + 1, shift + top
    return size, shift


@inline
def _forward(weights: Floats, size: int, open_ended: bool, semiring: int, before: Floats) -> None:
    last = before.shape[1] - 1
    before[0, :] = impossible(semiring)
    before[0, 0] = certain(semiring)
    for i in range(size):
        off, on = weights[i, 0], weights[i, 1]
        before[i + 1, 0] = times(before[i, 0], off, semiring)
        for count in range(1, last + 1):
            stayed, rose = times(before[i, count], off, semiring), times(before[i, count - 1], on, semiring)
            before[i + 1, count] = plus(stayed, rose, semiring)
        if open_ended:
            before[i + 1, last] = plus(before[i + 1, last], times(before[i, last], on, semiring), semiring)


@inline
def _backward(
    weights: Floats, size: int, open_ended: bool, semiring: int, before: Floats, after: Floats, joint: Floats
) -> None:
    """Row `size` of `after` holds the counts' weights. `joint` gets the total weight with each Boolean off and on."""
    last = before.shape[1] - 1
    for i in range(size - 1, -1, -1):
        all_off = all_on = impossible(semiring)
        for count in range(last + 1):
            onward = after[i + 1, min(count + 1, last)] if count < last or open_ended else impossible(semiring)
            off, on = times(weights[i, 0], after[i + 1, count], semiring), times(weights[i, 1], onward, semiring)
            after[i, count] = plus(off, on, semiring)
            all_off = plus(all_off, times(before[i, count], off, semiring), semiring)
            all_on = plus(all_on, times(before[i, count], on, semiring), semiring)
        joint[i, 0], joint[i, 1] = all_off, all_on


@inline
def _share(part: float, total: float, semiring: int, logs: bool) -> float:
    if semiring == SUM:
        return log(part) - log(total) if logs else min(part / total, 1.0)
    return part - total if logs else exp(min(part - total, 0.0))


@kernel
def marginals(
    pairs: Floats, lines: Lines, items: Ints, logs: bool, log_z: Floats, out: Floats, by_count: Floats
) -> None:
    _, outer, longest, inner = lines.live.shape
    counts = lines.scores.shape[3]
    places, weights, joint = np.empty(longest, dtype=np.int64), np.empty((longest, 2)), np.empty((longest, 2))
    before, after = np.empty((longest + 1, counts)), np.empty((longest + 1, counts))
    for item in items:
        for line in range(outer * inner):
            a, b = divmod(line, inner)
            scores = lines.scores[item, a, b]
            top = largest(scores) if largest(scores) > -np.inf else 0.0
            size, shift, semiring = 0, 0.0, SUM
            for semiring in (SUM, LOG_SUM):
                size, shift = _read(pairs[item, a, :, b], lines.live[item, a, :, b], semiring, places, weights)
                for count in range(counts):
                    after[size, count] = weight_of(scores[count] - top, semiring)
                _forward(weights, size, lines.open_ended, semiring, before)
                _backward(weights, size, lines.open_ended, semiring, before, after, joint)
                if is_precise(weights[:size]) and is_precise(before[: size + 1]) and is_precise(after[: size + 1]):
                    break
            if size == 0:
                continue
            log_z[item] += shift + top + logarithm_of(after[0, 0], semiring)
            if log_z[item] == -np.inf:
                out[item], by_count[item] = -np.inf if logs else 0.0, 0.0
                break
            for i in range(size):
                total = plus(joint[i, 0], joint[i, 1], semiring)
                for state in range(2):
                    out[item, a, places[i], b, state] = _share(joint[i, state], total, semiring, logs)
            for count in range(counts):
                ending = times(before[size, count], after[size, count], semiring)
                by_count[item, a, b, count] = _share(ending, after[0, 0], semiring, False)


@kernel
def best(pairs: Floats, lines: Lines, items: Ints, total: Floats, states: Ints) -> None:
    """Among ties, the fewest Booleans are on, and the earliest."""
    _, outer, longest, inner = lines.live.shape
    last = lines.scores.shape[3] - 1
    places, weights, before = (
        np.empty(longest, dtype=np.int64),
        np.empty((longest, 2)),
        np.empty((longest + 1, last + 1)),
    )
    for item in items:
        for line in range(outer * inner):
            a, b = divmod(line, inner)
            size, shift = _read(pairs[item, a, :, b], lines.live[item, a, :, b], MAX, places, weights)
            if size == 0:
                continue
            _forward(weights, size, lines.open_ended, MAX, before)
            count, scores = 0, lines.scores[item, a, b]
            for other in range(1, last + 1):
                if before[size, other] + scores[other] > before[size, count] + scores[count]:
                    count = other
            total[item] += shift + before[size, count] + scores[count]
            for i in range(size - 1, -1, -1):
                off = before[i, count] + weights[i, 0]
                rose = before[i, count - 1] + weights[i, 1] if count > 0 else -np.inf
                stayed = before[i, count] + weights[i, 1] if lines.open_ended and count == last else -np.inf
                states[item, a, places[i], b] = max(rose, stayed) > off
                if rose > off and rose >= stayed:
                    count -= 1
        if total[item] == -np.inf:
            states[item] = -1
