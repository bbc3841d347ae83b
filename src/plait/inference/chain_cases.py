"""`cases` for a chain with shared transitions, from its scores to its decoding in one kernel and with no graph.

A short sentence takes less time to sum than a graph takes to build, so plans come this way.
"""

from typing import Any, NamedTuple

import numpy as np

from plait.factors.chain import paths
from plait.factors.chain.forward_backward import scaled
from plait.factors.chain.transitions import StepWeights
from plait.graph.posterior import Mixture
from plait.inference.cases import add_cases, bound, first_rows, likely_cases, mix
from plait.kernels import Bools, Floats, Ints, inline, kernel, subroutine
from plait.kernels.compiler.memory import as_rows, flat
from plait.kernels.logspace import copy_into, first_largest

# If all cases could hold more scores than this, they go in parts and on threads.
_MOST_CELLS = 2**22
_NOTHING, _LOG_Z, _MARGINALS = range(3)


class ChainCases(NamedTuple):
    """What is believed of each item, and of the rows of its `mixture`."""

    log_z: Floats
    by_case: Floats
    marginals: Floats
    states: Ints
    mixture: Mixture

    @classmethod
    def of(
        cls, like: Any, added: Floats, scores: Floats, priors: Floats, lengths: Ints, margin: float
    ) -> "ChainCases | None":
        """With the transitions of a chain `like` this one. None for what only the general way can take or refuse."""
        if scores.size * (len(added) + 1) > _MOST_CELLS:
            return None
        steps = like._steps
        is_solved, of_items, (items, cases, shares), of_rows = _solve(
            scores, priors, added, lengths, steps.weights, steps.stack, margin
        )
        if not is_solved:
            return None
        log_z, by_case, marginals, states, broken = of_items
        rows = like._rows(*of_rows[:2])
        rows._sums = of_rows[2:]
        if len(broken):
            gains = np.where(scores[broken] > -np.inf, marginals[broken], -np.inf)
            states[broken] = like._rows(lengths[broken], gains).min_risk(gains)
        return cls(log_z, by_case, marginals, states, Mixture(items, cases, shares, lambda: rows))


@kernel
def _solve(
    scores: Floats, given_priors: Floats, table: Floats, lengths: Ints, steps: StepWeights, stack: Floats, margin: float
) -> tuple:
    """The steps of `Cases`. False if an input is wrong, an item is infeasible, or the fast path will not do."""
    (count, longest, _), size, priors = scores.shape, len(table), as_rows(given_priors)
    live, is_solved = np.empty((count, longest), dtype=np.bool_), _is_clean(scores) and _is_clean(priors)
    for item in range(count):
        is_solved &= 0 <= lengths[item] <= longest
        for t in range(longest):
            live[item, t] = t < lengths[item]
    rows, shares = np.empty((2, count * (size + 1)), dtype=np.int64), np.empty(count * size)
    log_z, by_case, added = np.empty(count), np.empty((count, size)), np.empty((size + count, table.shape[1]))

    # The case with the best prior is nearly always kept, so its marginals are found at once.
    used = first_rows(priors, table, margin, rows[0], rows[1], added) if is_solved else 0
    wanted, leaders, leading_cases = np.full(used, _LOG_Z), np.empty(count, np.int64), np.empty(count, np.int64)
    for row in range(used):
        if rows[1, row] == first_largest(priors[rows[0, row]]):
            wanted[row], leaders[rows[0, row]], leading_cases[rows[0, row]] = _MARGINALS, row, rows[1, row]
    is_safe, first = _sum_rows(scores, live, lengths, rows[0], rows[1], added, steps, wanted)
    is_solved &= is_safe

    used = bound(priors, first[2], margin, rows[0], rows[1], by_case) if is_solved else 0
    is_safe, of_rows = _sum_rows(scores, live, lengths, rows[0], rows[1], table, steps, np.full(used, _LOG_Z))
    is_solved &= is_safe
    for row in range(used):
        by_case[rows[0, row], rows[1, row]] = priors[rows[0, row], rows[1, row]] + of_rows[2][row]

    used = likely_cases(by_case, margin, log_z, rows, shares) if is_solved else 0
    items, cases, wanted, marginals = rows[0, :used], rows[1, :used], np.full(used, _MARGINALS), np.zeros(scores.shape)
    for row, item in enumerate(items):
        wanted[row] = _NOTHING if cases[row] == leading_cases[item] else _MARGINALS
    is_safe, of_rows = _sum_rows(scores, live, lengths, items, cases, table, steps, wanted)
    for row, item in enumerate(items):
        if wanted[row] == _NOTHING:
            of_rows[2][row] = first[2][leaders[item]]
            copy_into(first[3][leaders[item]], of_rows[3][row])
            copy_into(first[4][leaders[item]], of_rows[4][row])
    for item in range(count):
        is_solved &= is_safe and log_z[item] > -np.inf
    mix(items, cases, shares, np.ones(count), live, of_rows[3], marginals, np.zeros(table.shape))
    decoded = count if is_solved else 0
    states, broken = paths.best_at_each_position(marginals[:decoded], lengths[:decoded], stack, (0, 0))
    return is_solved, (log_z, by_case, marginals, states, broken), (items, cases, shares[:used]), of_rows


@inline
def _is_clean(scores: Floats) -> bool:
    is_clean, cells = True, flat(scores)
    for i in range(len(cells)):
        is_clean &= cells[i] < np.inf
    return is_clean


@subroutine
def _sum_rows(
    scores: Floats,
    live: Bools,
    lengths: Ints,
    items: Ints,
    cases: Ints,
    added: Floats,
    steps: StepWeights,
    wanted: Ints,
) -> tuple[bool, tuple[Ints, Floats, Floats, Floats, Floats]]:
    """Whether the fast path did; and the rows' lengths, their scores, and what is `wanted` of their `Chain._sums`."""
    count, shape, none, is_safe = len(wanted), (len(wanted), *scores.shape[1:]), np.empty((0, 0, 0)), True
    incoming, marginals, filtered, log_z = np.empty(shape), np.empty(shape), np.empty(shape), np.empty(count)
    row_lengths, rows = np.empty(count, dtype=np.int64), np.empty(count, dtype=np.int64)
    add_cases(scores, live, items[:count], cases, added, incoming)
    for level in range(_LOG_Z, _MARGINALS + 1):
        used, out = 0, (marginals, none, filtered) if level == _MARGINALS else (none, none, none)
        for row in range(count):
            row_lengths[row], rows[used] = lengths[items[row]], row
            used += 1 if wanted[row] == level else 0
        is_safe &= scaled(incoming, row_lengths, steps, (0, 0), rows[:used], log_z, False, log_z, *out)
    return is_safe, (row_lengths, incoming, log_z, marginals, filtered)
