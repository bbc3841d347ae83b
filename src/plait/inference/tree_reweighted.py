"""Tree-reweighted belief propagation (Wainwright, Jaakkola and Willsky 2005).

    log Z(θ) ≤ Σ_T ρ_T log Z(θ_T)            whenever Σ_T ρ_T θ_T = θ

The scores are written as the mean of several sets of scores, each on a spanning forest of the graph. log Z is convex,
so the mean of the forests' log Z is a bound. Messages only choose how the scores are split, and each forest is solved
exactly afterwards: the bound holds whether or not they have converged.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plait.factors.table import Table
from plait.graph.algorithm import algorithm
from plait.graph.arrays import weigh
from plait.graph.factor import LocalFactor
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Estimate, Gradients, Posterior, add_gradients
from plait.inference.belief_propagation import belief_propagation
from plait.inference.components import structure_owners
from plait.inference.flat_tables import FlatTables, by_factor, slots_of
from plait.inference.least_risk import decode_together
from plait.inference.message_passing import MessagePassing
from plait.inference.settings import check_damping, check_stopping
from plait.kernels import Bools, Floats, Ints, inline, kernel

# This many times the forests that it takes to hold every row once, which evens out the rows' shares.
_ROUNDS = 3


class _ForestRows(NamedTuple):
    """The `rows` of a factor that are in one forest, as a `table` with their scores times `powers`, 1 / ρ."""

    table: Table
    rows: Ints
    powers: Floats


@algorithm
def tree_reweighted(
    graph: FactorGraph, max_iterations: int = 1_000, tolerance: float = 1e-6, damping: float = 0.3
) -> Posterior:
    """Marginals, and an upper bound on log Z. The arguments are as for `belief_propagation`.

    Structures are in every forest, but for a chain that is shared or touched twice, which counts as its tables.

    Returns:
        A `Posterior`, whose `log_partition`, `converged` and `iterations` are (B,).

    Raises:
        ValueError: a setting is out of range, or a structure other than a chain is shared or touched twice by a factor.

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.tree_reweighted(pair).marginals(y)[0, :, 0].round(2)
        array([0.7, 0.4])
    """
    graph = as_graph(graph)._untangled()
    check_stopping(max_iterations, tolerance)
    check_damping(damping)
    state, active = MessagePassing(graph, flattened=graph.local_factors), np.ones(graph.items, dtype=bool)
    forests, counts = _forests(graph, state.net)
    state.shares = np.sum(forests, axis=0) / counts[state.net.row_items]
    iterations = np.zeros(graph.items, dtype=np.int64)
    while active.any() and state.iteration < max_iterations:
        iterations[active] += 1
        active &= ~state.step(active, damping, tolerance, maximise=False)

    def solutions() -> Iterator[tuple[Floats, Posterior, dict[LocalFactor, _ForestRows]]]:
        for number, rows in enumerate(forests):
            forest, tables = _forest_graph(state, rows)
            yield np.where(number < counts, 1 / counts, 0.0), belief_propagation(forest), tables

    marginals, bound = graph.unary.zeros(), np.zeros(graph.items)
    for weights, q, _ in solutions():
        bound += weights * np.where(weights > 0, q.log_partition, 0.0)
        active |= (weights > 0) & ~q.converged
        for block in graph.blocks:
            marginals.by_item(block)[...] += weights[:, None, None] * q._values.by_item(block)

    def estimate(item_weights: Floats) -> Estimate:
        gradients: Gradients = {factor: {} for factor in graph.factors}
        for weights, q, tables in solutions():
            of_forest = q._weighted_estimate(weights * item_weights).gradients
            for factor, (table, rows, powers) in tables.items():
                of_forest[factor] = {"scores": factor.gradient_from(rows, weigh(of_forest[table]["scores"], powers))}
            add_gradients(gradients, of_forest)
        return Estimate(bound, gradients)

    np.minimum(marginals.flat, 1.0, out=marginals.flat)
    progress = bound > -np.inf, ~active & (bound > -np.inf), iterations
    return Posterior(graph, marginals, *progress, estimate, log_z=bound, decoder=decode_together)


def _forests(graph: FactorGraph, net: FlatTables) -> tuple[list[Bools], Ints]:
    """The rows of each forest, and how many forests each item has. Each one prefers the rows least used so far."""
    advice = "tree_reweighted cannot put them in a forest; use belief_propagation"
    # An item's variables in one structure are connected from the start.
    owners, roots = structure_owners(graph, advice), np.arange(graph.variable_count)
    owned = np.flatnonzero(owners >= 0)
    keys = owners[owned] * graph.items + graph.variable_items[owned]
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    roots[owned] = owned[firsts[groups]]
    uses, forests = np.zeros(len(net.row_items), dtype=np.int64), list[Bools]()
    counts = np.full(graph.items, np.iinfo(np.int64).max)
    while len(forests) < counts.max(initial=1):
        forest = _span(net, np.argsort(uses, kind="stable"), roots.copy()) & (len(forests) < counts[net.row_items])
        if (uses == 0).any() and not forest[uses == 0].any():
            raise ValueError(f"a factor joins two variables of one structure, and {advice}")
        forests.append(forest)
        uses[forest] += 1
        is_covered = np.bincount(net.row_items[uses == 0], minlength=graph.items) == 0
        counts[is_covered] = np.minimum(counts[is_covered], _ROUNDS * len(forests) if len(forests) > 1 else 1)
    return forests, counts


def _forest_graph(state: MessagePassing, in_forest: Bools) -> tuple[FactorGraph, dict[LocalFactor, _ForestRows]]:
    """A forest's variables have their beliefs less the messages from within it, and its tables are scaled up."""
    graph, unary, tables = state.graph, state.beliefs.copy(), {}
    for structure in graph.structures:
        unary.set(structure.all_variables, state.incoming(structure))
    shares = by_factor(graph.local_factors, state.shares)
    for factor, is_chosen in by_factor(graph.local_factors, in_forest).items():
        rows = np.flatnonzero(is_chosen)
        views = [view._select(members[rows]) for view, members in zip(factor.scope, factor.members)]
        for view, messages in zip(views, np.split(state.messages[factor][rows], np.cumsum(factor.sizes), axis=1)):
            np.subtract.at(unary[view.block], view.rows, messages)
        powers = 1 / shares[factor][rows, 0]
        tables[factor] = _ForestRows(Table(weigh(factor.tables_of(rows), powers), *views), rows, powers)
    return graph._with([*graph.structures, *(part.table for part in tables.values())], unary), tables


@inline
def _root(roots: Ints, variable: int) -> int:
    while roots[variable] != variable:
        roots[variable] = roots[roots[variable]]
        variable = roots[variable]
    return variable


@kernel
def _span(net: FlatTables, order: Ints, roots: Ints) -> Bools:
    """Kruskal's algorithm: a row joins the forest if no two of its variables are connected yet."""
    chosen, seen_by = np.zeros(len(order), dtype=np.bool_), np.full(len(roots), -1)
    for row in order:
        chosen[row], root = True, 0
        for slot in slots_of(net, row):
            root = _root(roots, net.slot_variables[slot])
            chosen[row] &= seen_by[root] != row
            seen_by[root] = row
        if chosen[row]:
            for slot in slots_of(net, row):
                roots[_root(roots, net.slot_variables[slot])] = root
    return chosen
