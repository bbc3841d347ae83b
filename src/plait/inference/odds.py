"""Belief propagation for two-state variables joined in pairs, where a message is one ratio and needs no exp or log.

m_{b→a} = (φ(1, 0) + φ(1, 1) r) / (φ(0, 0) + φ(0, 1) r)            where r = odds_b / m_{a→b}
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from plait.factors.table import Table
from plait.graph.factor import LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.inference.message_passing import MessagePassing
from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.kernels.elementary import exp, log
from plait.kernels.threads import spread

# In nats. All messages to one variable may add up to the first. Unary log-odds are cut off at the second, where a
# variable is certain to within rounding whatever it is told. A product of two odds then stays within float64.
_MOST_INFLUENCE, _CERTAIN = 80.0, 200.0
_RUN, _SHORTEST_RUN = 512, 16


class _Edges(NamedTuple):
    """The rows of one table. Unsigned indices spare the kernel its tests for negative ones."""

    first: Ints
    second: Ints
    row_tables: Ints
    weights: Floats  # (M, 4)
    item_starts: Ints
    # Where to cut the rows so that, in each run, both ends are consecutive variables, as on a grid. It may be empty.
    breaks: Ints
    odds: Floats  # (2, R): the messages to the first variable, and to the second


def suits(graph: FactorGraph) -> bool:
    if not graph.factors or any(block.states != 2 for block in graph.blocks):
        return False
    tables = [factor for factor in graph.factors if isinstance(factor, Table) and len(factor.scope) == 2]
    if len(tables) < len(graph.factors) or any(table.scores.min(initial=0.0) == -np.inf for table in tables):
        return False
    strongest = max(np.ptp(table.tables()[0], axis=1).max(initial=0.0) for table in tables)
    return strongest * max(degrees.max(initial=0) for degrees in graph.degrees.values()) <= _MOST_INFLUENCE


def propagate(
    state: MessagePassing, items: Bools, max_iterations: int, tolerance: float, damping: float, parallel: bool
) -> tuple[Bools, Ints]:
    """Take these items from the start to their final beliefs and messages, by the steps of the general loop."""
    graph, factor = state.graph, np.exp(min(tolerance, 1))
    edges = [_edges(graph, table) for table in graph.local_factors]
    unary = _unary_odds(graph.unary.flat.reshape(-1, 2))
    odds, last = unary.copy(), unary.copy()
    converged, iterations = np.zeros(graph.items, dtype=bool), np.zeros(graph.items, dtype=np.int64)
    spans = [(graph.first_numbers[block], block.per_item) for block in graph.blocks]

    def run(chosen: Ints) -> None:
        for _ in range(max_iterations):
            for of_table in edges:
                if parallel:
                    _send_parallel(of_table, chosen, last, odds, damping)
                else:
                    _send_sequential(of_table, chosen, odds, damping)
            iterations[chosen] += 1
            moved = np.any([_track(odds, last, *span, chosen, factor) for span in spans], axis=0)
            for of_table in () if moved.all() else edges:
                moved[~moved] = _disagrees(of_table, chosen[~moved], odds, factor)
            converged[chosen[~moved]] = True
            if not len(chosen := chosen[moved]):
                break

    rows = sum(len(of_table.first) for of_table in edges)
    spread(run, np.flatnonzero(items), 10 * max_iterations * rows / graph.items)
    _add_messages(odds, unary, state.beliefs.flat)
    for table, of_table in zip(graph.local_factors, edges):
        state.unwritten[table] = partial(_write_messages, of_table, items)
    return converged, iterations


def _edges(graph: FactorGraph, table: LocalFactor) -> _Edges:
    scores, row_tables = table.tables()
    firsts = [graph.first_numbers[view.block] for view in table.scope]
    first, second = ((rows + start).astype(np.uint32) for rows, start in zip(table.members, firsts))
    starts = np.searchsorted(table.row_items, np.arange(graph.items + 1)).astype(np.uint64)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    breaks = np.append(np.flatnonzero((np.diff(first) != 1) | (np.diff(second) != 1)) + 1, len(first))
    breaks = breaks if len(breaks) * _SHORTEST_RUN < len(first) else breaks[:0]
    return _Edges(first, second, row_tables.astype(np.uint32), weights, starts, breaks, np.ones(table.members.shape))


@kernel
def _unary_odds(scores: Floats) -> Floats:
    odds = np.empty(len(scores))
    for i in range(len(odds)):
        difference = max(scores[i, 1], -1e300) - max(scores[i, 0], -1e300)
        odds[i] = min(max(difference, -_CERTAIN), _CERTAIN)
    for i in range(len(odds)):
        odds[i] = exp(odds[i])
    return odds


@inline
def _damped(change: float, damping: float) -> float:
    return np.sqrt(change) if damping == 0.5 else exp((1.0 - damping) * log(change))


@inline
def _changes(
    w: tuple[float, float, float, float], old_a: float, old_b: float, belief_a: float, belief_b: float
) -> tuple[float, float]:
    """The factors by which a row's two messages change."""
    # What comes in from a is belief_a / old_a. Multiplying through by old_a saves that division.
    change_a = (w[2] * old_b + w[3] * belief_b) / ((w[0] * old_b + w[1] * belief_b) * old_a)
    return change_a, (w[1] * old_a + w[3] * belief_a) / ((w[0] * old_a + w[2] * belief_a) * old_b)


@inline
def _table(weights: Floats, table: int) -> tuple[float, float, float, float]:
    return weights[table, 0], weights[table, 1], weights[table, 2], weights[table, 3]


@kernel
def _send_sequential(edges: _Edges, items: Ints, odds: Floats, damping: float) -> None:
    first, second, row_tables, weights, item_starts, _, messages = edges
    for item in items:
        for row in range(item_starts[item], item_starts[item + 1]):
            a, b, old_a, old_b = first[row], second[row], messages[0, row], messages[1, row]
            change_a, change_b = _changes(_table(weights, row_tables[row]), old_a, old_b, odds[a], odds[b])
            if damping:
                change_a, change_b = _damped(change_a, damping), _damped(change_b, damping)
            messages[0, row], messages[1, row] = old_a * change_a, old_b * change_b
            odds[a] *= change_a
            odds[b] *= change_b


@kernel
def _send_parallel(edges: _Edges, items: Ints, source: Floats, odds: Floats, damping: float) -> None:
    """No row waits for another, so the arithmetic for a run of them is in vector registers."""
    first, second, row_tables, weights, item_starts, breaks, messages = edges
    of_a, of_b, gathered = np.empty(_RUN), np.empty(_RUN), np.empty((2, _RUN))
    for item in items:
        start, end = np.int64(item_starts[item]), np.int64(item_starts[item + 1])
        next_break = np.searchsorted(breaks, start)
        while start < end:
            if len(breaks) and breaks[next_break] == start:
                next_break += 1
            run = slice(start, min(start + _RUN, end, breaks[next_break] if len(breaks) else end))
            a, b, tables, to_a, to_b = first[run], second[run], row_tables[run], messages[0, run], messages[1, run]
            start += len(a)
            if len(breaks):
                from_a, from_b = source[a[0] :], source[b[0] :]
            else:
                from_a, from_b = gathered[0], gathered[1]
                for i in range(len(a)):
                    from_a[i], from_b[i] = source[a[i]], source[b[i]]
            if len(weights) == 1:
                shared = _table(weights, 0)
                for i in range(len(a)):
                    of_a[i], of_b[i] = _changes(shared, to_a[i], to_b[i], from_a[i], from_b[i])
            else:
                for i in range(len(a)):
                    of_a[i], of_b[i] = _changes(_table(weights, tables[i]), to_a[i], to_b[i], from_a[i], from_b[i])
            for changes, sent, ends in ((of_a, to_a, a), (of_b, to_b, b)):
                if len(breaks) and damping in (0.0, 0.5):
                    # In one loop, the wait for memory hides behind the square roots.
                    targets = odds[ends[0] :]
                    for i in range(len(ends)):
                        change = np.sqrt(changes[i]) if damping else changes[i]
                        sent[i], targets[i] = sent[i] * change, targets[i] * change
                else:
                    _apply(changes, damping, sent, ends, odds)


@inline
def _apply(changes: Floats, damping: float, sent: Floats, ends: Ints, odds: Floats) -> None:
    if damping == 0.5:
        for i in range(len(ends)):
            changes[i] = np.sqrt(changes[i])
    elif damping:
        for i in range(len(ends)):
            changes[i] = exp((1.0 - damping) * log(changes[i]))
    for i in range(len(ends)):
        sent[i] *= changes[i]
        odds[ends[i]] *= changes[i]


@inline
def _grew(old: float, new: float, factor: float) -> bool:
    """Whether the probability of either state is more than `factor` times as large under the new odds."""
    return (1 + old > factor * (1 + new)) | (new * (1 + old) > factor * old * (1 + new))


@kernel
def _disagrees(edges: _Edges, items: Ints, odds: Floats, factor: float) -> Bools:
    """Whether one new, undamped message of each item would make a probability grow by more than this factor."""
    first, second, row_tables, weights, item_starts, _, messages = edges
    disagrees = np.zeros(len(items), dtype=np.bool_)
    for place, item in enumerate(items):
        for row in range(item_starts[item], item_starts[item + 1]):
            a, b = odds[first[row]], odds[second[row]]
            change_a, change_b = _changes(_table(weights, row_tables[row]), messages[0, row], messages[1, row], a, b)
            if _grew(a, a * change_a, factor) | _grew(b, b * change_b, factor):
                disagrees[place] = True
                break
    return disagrees


@kernel
def _track(odds: Floats, last: Floats, first: int, per_item: int, items: Ints, factor: float) -> Bools:
    """Whether a probability of each item has grown by more than this factor. `last` catches up."""
    moved = np.empty(len(items), dtype=np.bool_)
    for place, item in enumerate(items):
        start, grew = first + item * per_item, False
        new, old = odds[start : start + per_item], last[start : start + per_item]
        for i in range(per_item):
            grew |= _grew(old[i], new[i], factor)
            old[i] = new[i]
        moved[place] = grew
    return moved


@kernel
def _add_messages(odds: Floats, unary: Floats, beliefs: Floats) -> None:
    for i in range(len(odds)):
        beliefs[2 * i + 1] += log(odds[i] / unary[i])


@kernel
def _write_messages(edges: _Edges, items: Bools, messages: Floats) -> None:
    for item in np.flatnonzero(items):
        for row in range(edges.item_starts[item], edges.item_starts[item + 1]):
            messages[row, 1], messages[row, 3] = log(edges.odds[0, row]), log(edges.odds[1, row])
