"""Choosing an ITG's chart from the posteriors of a cheaper aligner."""

import numpy as np

from plait.kernels import Bools, Floats, Ints, inline, kernel

# A pair with a longer side gets no search: its chart holds only the reference alignments.
MOST_WORDS = 100
_BISPANS_A_WORD = 40
# A bispan's cost is the expected number of links with just one end inside it. Costs are compared in steps.
_STEPS_A_LINK, _MOST_STEPS = 100, 250
_LEAST_INSIDE = 0.003


@kernel
def derivable(scores: Floats, candidates: Bools) -> Bools:
    """The candidate links, taken from the best down, that keep an alignment one-to-one and within ITG."""
    n, m = scores.shape
    partners, taken, chosen = np.full(n, -1), np.zeros(m, dtype=np.bool_), np.zeros((n, m), dtype=np.bool_)
    cells, scratch = np.flatnonzero(candidates), np.empty((2 * (n + m), 4), dtype=np.int64)
    for cell in cells[np.argsort(-scores.ravel()[cells], kind="mergesort")]:
        i, k = divmod(cell, m)
        if partners[i] < 0 and not taken[k]:
            partners[i], taken[k] = k, True
            if _derive(partners, taken, scratch) < 0:
                partners[i], taken[k] = -1, False
            chosen[i, k] = taken[k]
    return chosen


@inline
def _put(out: Ints, count: int, first: int, last: int, start: int, end: int) -> int:
    out[count, 0], out[count, 1], out[count, 2], out[count, 3] = first, last, start, end
    return count + 1


@kernel
def _derive(partners: Ints, taken: Bools, out: Ints) -> int:
    """Shift and reduce. Writes the bispans of the normal-form derivation, with a way to reach each of its leaves and
    its root one unlinked word at a time, and returns their number, or -1 if there is no derivation."""
    n, m = len(partners), len(taken)
    stack, depth, count = np.empty(n, dtype=np.int64), 0, 0
    for i in range(n):
        if partners[i] < 0:
            continue
        last, k, end = i, partners[i], partners[i]
        count = _put(out, count, i, i, k, k)
        while last + 1 < n and partners[last + 1] < 0:
            last += 1
            count = _put(out, count, i, last, k, end)
        while end + 1 < m and not taken[end + 1]:
            end += 1
            count = _put(out, count, i, last, k, end)
        while depth > 0 and (out[stack[depth - 1], 3] + 1 == k or out[stack[depth - 1], 2] == end + 1):
            depth -= 1
            k, end = min(k, out[stack[depth], 2]), max(end, out[stack[depth], 3])
            count = _put(out, count, out[stack[depth], 0], last, k, end)
        stack[depth], depth = count - 1, depth + 1
    if depth == 1:
        first, start = out[count - 1, 0], out[count - 1, 2]
        for i in range(first - 1, -1, -1):
            count = _put(out, count, i, n - 1, start, m - 1)
        for k in range(start - 1, -1, -1):
            count = _put(out, count, 0, n - 1, k, m - 1)
    return count if depth < 2 else -1


@kernel
def _cheapest(posteriors: Floats, most: int) -> Ints:
    """The first sweep finds the cost at which `most` bispans are reached, and the second collects them."""
    n, m = posteriors.shape
    columns, inside = posteriors.sum(axis=0), np.empty(m)
    at_cost, ceiling = np.zeros(_MOST_STEPS, dtype=np.int64), _MOST_STEPS
    out, count = np.empty((most, 4), dtype=np.int64), 0
    for collecting in (False, True):
        for first in range(n):
            inside[:] = 0.0
            for last in range(first, n):
                total = 0.0
                for k in range(m):
                    inside[k] += posteriors[last, k]
                    total += inside[k]
                for start in range(m):
                    held = intruding = 0.0
                    for end in range(start, m):
                        held, intruding = held + inside[end], intruding + columns[end] - inside[end]
                        if intruding * _STEPS_A_LINK >= ceiling:
                            break
                        cost = int((total - held + intruding) * _STEPS_A_LINK)
                        if cost < ceiling and held > _LEAST_INSIDE:
                            at_cost[cost] += 1
                            if collecting:
                                count = _put(out, count, first, last, start, end)
        if not collecting:
            ceiling = (at_cost.cumsum() <= most).sum()
    return out[:count]


def likely_bispans(posteriors: Floats, *references: Bools) -> Ints:
    """(P, 4) for one pair. The chart can always derive a best guess, and each of the `derivable` references."""
    if not posteriors.size:
        return np.zeros((0, 4), dtype=np.int64)
    n, m = posteriors.shape
    posteriors, parts = np.ascontiguousarray(posteriors, dtype=np.float64), []
    for links in (derivable(posteriors, posteriors > 0.2), *references):
        out = np.empty((2 * (n + m), 4), dtype=np.int64)
        partners = np.where(links.any(axis=1), links.argmax(axis=1), -1)
        parts.append(out[: _derive(partners, links.sum(axis=0) > 0, out)])
    if max(n, m) <= MOST_WORDS:
        parts.append(_cheapest(posteriors, _BISPANS_A_WORD * (n + m)))
    listed = np.concatenate(parts)
    return listed[np.unique(np.ravel_multi_index(tuple(listed.T), (n, n, m, m)), return_index=True)[1]]


def chart(posteriors: Floats, lengths: Ints, gold: Bools | None = None) -> Ints:
    """`likely_bispans` for a batch, (B, P, 4)."""
    grids: tuple[np.ndarray, ...] = (posteriors,) if gold is None else (posteriors, gold)
    lists = [likely_bispans(*(each[item, :n, :m] for each in grids)) for item, (n, m) in enumerate(lengths)]
    bispans = np.full((len(lists), max(map(len, lists)), 4), -1)
    for row, each in zip(bispans, lists):
        row[: len(each)] = each
    return bispans
