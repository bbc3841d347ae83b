"""Finding the items whose graph has no loop, and an order of messages that solves them in one pass."""

import numpy as np

from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.inference.message_passing import MessagePassing
from plait.kernels import Bools, Ints, kernel


def solve_trees(state: MessagePassing) -> Bools:
    """Send every message of the items that are forests, and say which those are."""
    is_tree, steps = state.graph._once("trees", lambda: tree_schedule(state.graph))
    for factor, rows in steps:
        factor.send(state.beliefs, state.beliefs, state.messages[factor], rows, 0.0)
    return is_tree


def tree_schedule(graph: FactorGraph) -> tuple[Bools, list[tuple[Factor, Ints]]]:
    """Which items are forests, and the rows to update for them: from the leaves in, then out again."""
    candidates = _has_few_edges(graph)
    if not candidates.any() or not graph.factors:
        return candidates, []

    rows = [factor.rows_of(candidates) for factor in graph.factors]
    node_factors = np.repeat(np.arange(len(rows)), [len(chosen) for chosen in rows])
    node_rows = np.concatenate(rows)
    node_items = np.concatenate([factor.row_items[chosen] for factor, chosen in zip(graph.factors, rows)])
    scopes = [graph.numbers(factor)[chosen] for factor, chosen in zip(graph.factors, rows)]
    edge_variables = np.concatenate([scope[scope >= 0] for scope in scopes])
    edge_nodes = np.repeat(np.arange(len(node_rows)), np.concatenate([(scope >= 0).sum(axis=1) for scope in scopes]))

    depths = _peel(edge_nodes, edge_variables, len(node_rows), graph.variable_count)
    is_tree = candidates.copy()
    is_tree[node_items[depths < 0]] = False
    inward = np.argsort(depths, kind="stable")
    inward = inward[is_tree[node_items[inward]]]
    order = np.concatenate([inward, inward[::-1]])
    # A factor updates its rows in order, so a run of rows of one factor is one call.
    runs = np.split(order, np.flatnonzero(np.diff(node_factors[order])) + 1)
    return is_tree, [(graph.factors[node_factors[run[0]]], node_rows[run]) for run in runs if len(run)]


def _has_few_edges(graph: FactorGraph) -> Bools:
    """A forest has fewer edges than nodes, unless it is empty. Counting rules most loopy items out."""
    surplus, factor_rows = np.zeros((2, graph.items), dtype=np.int64)
    for block, degrees in graph.degrees.items():
        surplus += np.maximum(degrees - 1, 0).reshape(graph.items, block.per_item).sum(axis=1)
    firsts = np.arange(graph.items + 1)
    for factor in graph.factors:
        bounds = factor.row_items.searchsorted(firsts)
        factor_rows += bounds[1:] - bounds[:-1]
    return surplus < np.maximum(factor_rows, 1)


@kernel
def _peel(edge_nodes: Ints, edge_variables: Ints, nodes: int, variables: int) -> Ints:
    """Strip leaves until none is left. Returns when each factor node went, or -1 if a loop holds it."""
    # A vertex with one neighbour left finds it as the XOR of all the neighbours it still has.
    degrees, neighbours = np.zeros(nodes + variables, dtype=np.int64), np.zeros(nodes + variables, dtype=np.int64)
    for edge in range(len(edge_nodes)):
        node, variable = edge_nodes[edge], nodes + edge_variables[edge]
        degrees[node] += 1
        degrees[variable] += 1
        neighbours[node] ^= variable
        neighbours[variable] ^= node

    depths, queue, end = np.full(nodes + variables, -1), np.empty(nodes + variables, dtype=np.int64), 0
    for vertex in range(nodes + variables):
        if degrees[vertex] <= 1:
            depths[vertex], queue[end] = 0, vertex
            end += 1
    for place in range(nodes + variables):
        if place == end:
            break
        leaf = queue[place]
        if degrees[leaf] == 1:
            parent = neighbours[leaf]
            degrees[parent] -= 1
            neighbours[parent] ^= leaf
            if degrees[parent] == 1:
                depths[parent], queue[end] = depths[leaf] + 1, parent
                end += 1
    return depths[:nodes]
