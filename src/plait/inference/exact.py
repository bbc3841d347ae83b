"""Exact inference: each connected part of the graph goes to the method that suits it."""

from functools import partial

import numpy as np

from plait.graph.algorithm import algorithm
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Assignment, Estimate, Posterior
from plait.graph.structure import Structure
from plait.graph.values import Selection, Values
from plait.inference.alone import Alone
from plait.inference.conditioning import Conditioning
from plait.inference.junction_tree import JunctionTree
from plait.inference.least_risk import decode_together
from plait.inference.settings import TooLarge
from plait.kernels import Floats

_Solver = Alone | Conditioning | JunctionTree


@algorithm
def exact(graph: FactorGraph, memory_limit: int = 2**30) -> Posterior:
    """True marginals and log Z, or a ValueError, before any work, that says what they would take.

    It solves a lone structure, tables whose junction tree needs at most `memory_limit` bytes an item, and a structure
    joined to a few other variables, by conditioning on them. Chains that are joined to more count as their tables.

    Returns:
        A `Posterior`, whose `log_partition`, `converged` and `iterations` are (B,).

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.exact(pair).marginals(y)[0, :, 0].round(2)
        array([0.7, 0.4])
    """
    graph, solvers = _solvers(as_graph(graph), memory_limit)
    singles = untouched(graph)

    def solve(weights: Floats) -> tuple[Values, Estimate]:
        marginals, gradients = graph.unary.zeros(), {}
        log_z = graph.unary.normalise(singles, marginals)
        for solver in solvers:
            part = solver.solve(weights, marginals)
            log_z += part.log_z
            gradients.update(part.gradients)
        return marginals, Estimate(log_z, gradients)

    marginals, estimate = solve(np.ones(graph.items))
    feasible = estimate.log_z > -np.inf

    def weighted(weights: Floats) -> Estimate:
        # An item that one part finds infeasible has weight 0, and so leaves no counts in the others.
        return estimate if (weights == 1).all() else Estimate(estimate.log_z, solve(weights)[1].gradients)

    decoder = partial(decode_together, maximise=partial(exact_map, memory_limit=memory_limit))
    progress = feasible, np.ones_like(feasible), np.ones(graph.items, np.int64)
    return Posterior(graph, marginals, *progress, weighted, decoder=decoder, factorisation=lambda: (singles, solvers))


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
    graph, solvers = _solvers(as_graph(graph), memory_limit)
    one_hot = graph.unary.zeros()
    best = sum(solver.maximise(one_hot) for solver in solvers) + graph.unary.maximise(untouched(graph), one_hot)
    return Assignment(graph, one_hot, best > -np.inf, np.ones(graph.items, bool), np.ones(graph.items, np.int64))


def untouched(graph: FactorGraph) -> Selection:
    return {block: np.flatnonzero(block.live & (graph.degrees[block] == 0)) for block in graph.blocks}


def _solvers(graph: FactorGraph, memory_limit: int) -> tuple[FactorGraph, list[_Solver]]:
    """The graph, with chains as tables where conditioning would cost too much, and a solver for each of its parts."""
    solvers = []
    for part in _connected_parts(graph):
        try:
            solvers.append(_solver(graph, part, memory_limit))
        except TooLarge:
            structures = [factor for factor in part if isinstance(factor, Structure)]
            if not structures or not all(structure._defines("as_tables") for structure in structures):
                raise
            return _solvers(graph._expanded(structures), memory_limit)
    return graph, solvers


def _solver(graph: FactorGraph, factors: tuple[Factor, ...], memory_limit: int) -> _Solver:
    if len(factors) == 1 and isinstance(factors[0], Structure):
        return Alone(graph, factors[0], graph.unary.get(factors[0].all_variables))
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
