"""Belief propagation for two-state variables joined in pairs, where a message is one ratio and needs no exp or log."""

from typing import NamedTuple

import numpy as np

from plait.factors.table import Table
from plait.graph.factor import Factor, LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.graph.values import Values
from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.kernels.elementary import exp, log
from plait.kernels.threads import spread

# In nats. All messages to one variable may add up to the first. Unary log-odds are cut off at the second, where a
# variable is certain to within rounding whatever it is told. A product of two odds then stays within float64.
_MOST_INFLUENCE, _CERTAIN = 80.0, 200.0


class _Edges(NamedTuple):
    """The rows of one table. Unsigned indices spare the kernel its tests for negative ones."""

    first: Ints
    second: Ints
    row_tables: Ints
    weights: Floats  # (M, 4)
    item_starts: Ints
    odds: Floats  # (2, R): the messages to the first variable, and to the second


def suits(graph: FactorGraph) -> bool:
    if not graph.factors or any(block.states != 2 for block in graph.blocks):
        return False
    tables = [each for each in graph.factors if isinstance(each, Table) and len(each.scope) == 2]
    if len(tables) < len(graph.factors) or any(each.scores.min(initial=0.0) == -np.inf for each in tables):
        return False
    strongest = max(np.ptp(each.tables()[0], axis=1).max(initial=0.0) for each in tables)
    return strongest * max(each.max(initial=0) for each in graph.degrees.values()) <= _MOST_INFLUENCE


def propagate(
    graph: FactorGraph,
    beliefs: Values,
    messages: dict[Factor, Floats],
    items: Bools,
    max_iterations: int,
    tolerance: float,
    damping: float,
    parallel: bool,
) -> tuple[Bools, Ints]:
    """Take these items from the start to their final log `beliefs` and `messages`, by the steps of the general loop."""
    edges = [_edges(graph, table) for table in graph.local_factors]
    unary = _unary_odds(graph.unary.flat.reshape(-1, 2))
    odds, last = unary.copy(), unary.copy()
    converged, iterations = np.zeros(graph.items, dtype=bool), np.zeros(graph.items, dtype=np.int64)
    spans = [(graph.first_numbers[block], block.per_item) for block in graph.blocks]

    def run(chosen: Ints) -> None:
        for _ in range(max_iterations):
            for each in edges:
                _send(each, chosen, last if parallel else odds, odds, damping)
            iterations[chosen] += 1
            moved = np.any([_track(odds, last, *span, chosen, np.exp(min(tolerance, 1))) for span in spans], axis=0)
            converged[chosen[~moved]] = True
            if not len(chosen := chosen[moved]):
                break

    spread(run, np.flatnonzero(items), 10 * max_iterations * sum(len(each.first) for each in edges) / graph.items)
    for table, each in zip(graph.local_factors, edges):
        _to_logs(each, items, beliefs.flat, messages[table])
    return converged, iterations


def _edges(graph: FactorGraph, table: LocalFactor) -> _Edges:
    scores, row_tables = table.tables()
    ends = (
        (rows + graph.first_numbers[view.block]).astype(np.uint32) for rows, view in zip(table.members, table.scope)
    )
    starts = np.searchsorted(table.row_items, np.arange(graph.items + 1)).astype(np.uint64)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return _Edges(next(ends), next(ends), row_tables.astype(np.uint32), weights, starts, np.ones(table.members.shape))


@kernel
def _unary_odds(scores: Floats) -> Floats:
    odds = np.empty(len(scores))
    for i in range(len(odds)):
        difference = max(scores[i, 1], -1e300) - max(scores[i, 0], -1e300)
        odds[i] = exp(min(max(difference, -_CERTAIN), _CERTAIN))
    return odds


@inline
def _damped(change: float, damping: float) -> float:
    return np.sqrt(change) if damping == 0.5 else exp((1.0 - damping) * log(change))


@kernel
def _send(edges: _Edges, items: Ints, source: Floats, odds: Floats, damping: float) -> None:
    first, second, row_tables, weights, item_starts, messages = edges
    for item in items:
        for row in range(item_starts[item], item_starts[item + 1]):
            a, b, table = first[row], second[row], row_tables[row]
            old_a, old_b, belief_a, belief_b = messages[0, row], messages[1, row], source[a], source[b]
            w00, w01, w10, w11 = weights[table, 0], weights[table, 1], weights[table, 2], weights[table, 3]
            # What comes in from a is belief_a / old_a. Multiplying through by old_a saves that division.
            change_a = (w10 * old_b + w11 * belief_b) / ((w00 * old_b + w01 * belief_b) * old_a)
            change_b = (w01 * old_a + w11 * belief_a) / ((w00 * old_a + w10 * belief_a) * old_b)
            if damping:
                change_a, change_b = _damped(change_a, damping), _damped(change_b, damping)
            messages[0, row], messages[1, row] = old_a * change_a, old_b * change_b
            odds[a] *= change_a
            odds[b] *= change_b


@kernel
def _track(odds: Floats, last: Floats, first: int, per_item: int, items: Ints, factor: float) -> Bools:
    """Whether a probability of each item has grown by more than this factor. `last` catches up."""
    moved = np.empty(len(items), dtype=np.bool_)
    for place, item in enumerate(items):
        start, grew = first + item * per_item, False
        new, old = odds[start : start + per_item], last[start : start + per_item]
        for i in range(per_item):
            grew |= (1 + old[i] > factor * (1 + new[i])) | (new[i] * (1 + old[i]) > factor * old[i] * (1 + new[i]))
            old[i] = new[i]
        moved[place] = grew
    return moved


@kernel
def _to_logs(edges: _Edges, items: Bools, beliefs: Floats, messages: Floats) -> None:
    first, second, _, _, item_starts, odds = edges
    for row in range(len(first)):
        odds[0, row], odds[1, row] = log(odds[0, row]), log(odds[1, row])
    for item in np.flatnonzero(items):
        for row in range(item_starts[item], item_starts[item + 1]):
            messages[row, 1], messages[row, 3] = odds[0, row], odds[1, row]
            beliefs[2 * first[row] + 1] += odds[0, row]
            beliefs[2 * second[row] + 1] += odds[1, row]
