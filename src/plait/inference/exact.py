"""Exact inference: each connected part of the graph goes to the method that suits it."""

from functools import partial

import numpy as np

from plait.graph.algorithm import algorithm
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Assignment, Estimate, Posterior
from plait.graph.structure import Structure
from plait.graph.values import Selection, Values
from plait.inference.conditioning import Conditioning
from plait.inference.junction_tree import JunctionTree
from plait.inference.least_risk import decode_together
from plait.kernels import Floats


@algorithm
def exact(graph: FactorGraph, memory_limit: int = 2**30) -> Posterior:
    """True marginals and log Z, or a ValueError, before any work, that says what they would take.

    It solves a lone structure, tables whose junction tree needs at most `memory_limit` bytes an item, and a structure
    joined to a few other variables, by conditioning on them.

    Returns:
        A `Posterior`, whose `log_partition`, `converged` and `iterations` are (B,).

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.exact(pair).marginals(y)[0, :, 0].round(2)
        array([0.7, 0.4])
    """
    graph = as_graph(graph)
    solvers = [_solver(graph, part, memory_limit) for part in _connected_parts(graph)]

    def solve(weights: Floats) -> tuple[Values, Estimate]:
        marginals, gradients = graph.unary.zeros(), {}
        log_z = graph.unary.normalise(_untouched(graph), marginals)
        for solver in solvers:
            part = solver.solve(weights, marginals)
            log_z += part.log_z
            gradients.update(part.gradients)
        return marginals, Estimate(log_z, gradients)

    marginals, estimate = solve(np.ones(graph.items))
    feasible = estimate.log_z > -np.inf

    def final_estimate(weights: Floats) -> Estimate:
        # An item that one part finds infeasible has weight 0, and so leaves no counts in the others.
        return estimate if (weights == 1).all() else Estimate(estimate.log_z, solve(weights)[1].gradients)

    decoder = partial(decode_together, maximise=partial(exact_map, memory_limit=memory_limit))
    converged, iterations = np.ones_like(feasible), np.ones(graph.items, np.int64)
    return Posterior(graph, marginals, feasible, converged, iterations, final_estimate, decoder=decoder)


@algorithm
def exact_map(graph: FactorGraph, memory_limit: int = 2**30) -> Assignment:
    """The most probable configuration of any graph that `exact` takes.

    Returns:
        An `Assignment`, whose `score`, `converged` and `iterations` are (B,).

    Raises:
        ValueError: the graph needs more than `memory_limit` bytes an item.

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.exact_map(pair).decode(y)
        array([[0, 1]])
    """
    graph = as_graph(graph)
    solvers, one_hot = [_solver(graph, part, memory_limit) for part in _connected_parts(graph)], graph.unary.zeros()
    best = sum(solver.maximise(one_hot) for solver in solvers) + graph.unary.maximise(_untouched(graph), one_hot)
    return Assignment(graph, one_hot, best > -np.inf, np.ones(graph.items, bool), np.ones(graph.items, np.int64))


def _untouched(graph: FactorGraph) -> Selection:
    return {block: np.flatnonzero(block.live & (graph.degrees[block] == 0)) for block in graph.blocks}


class _Alone:
    def __init__(self, graph: FactorGraph, structure: Structure) -> None:
        self.structure = structure
        self.scores = graph.unary.get(structure.all_variables)

    def solve(self, weights: Floats, marginals: Values) -> Estimate:
        solution = self.structure.sum_over_states(self.scores, weights)
        marginals.set(self.structure.all_variables, solution.marginals, self.structure.row_items)
        return Estimate(solution.log_z, {self.structure: solution.gradients})

    def maximise(self, one_hot: Values) -> Floats:
        best, states = self.structure.max_over_states(self.scores)
        one_hot.set(self.structure.all_variables, self.structure._one_hot(states), self.structure.row_items)
        return best


def _solver(graph: FactorGraph, factors: tuple[Factor, ...], memory_limit: int) -> _Alone | Conditioning | JunctionTree:
    if len(factors) == 1 and isinstance(factors[0], Structure):
        return _Alone(graph, factors[0])
    if any(isinstance(factor, Structure) for factor in factors):
        return Conditioning(graph, factors)
    return JunctionTree(graph, [factor for factor in graph.local_factors if factor in factors], memory_limit)


def _connected_parts(graph: FactorGraph) -> list[tuple[Factor, ...]]:
    """Factors grouped so that no two groups share a block."""
    groups = {block: {block} for block in graph.blocks}
    for factor in graph.factors:
        merged = set().union(*(groups[view.block] for view in factor.scope))
        groups.update(dict.fromkeys(merged, merged))
    parts: dict[int, list[Factor]] = {}
    for factor in graph.factors:
        parts.setdefault(id(groups[factor.scope[0].block]), []).append(factor)
    return [tuple(part) for part in parts.values()]
