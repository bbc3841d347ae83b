"""Exact inference: each connected part of the graph goes to the method that suits it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from plait.factors.automaton import as_product
from plait.graph.algorithm import algorithm
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Assignment, Estimate, Posterior
from plait.graph.structure import Structure, Wanted
from plait.graph.values import Selection, Values
from plait.inference.alone import Alone
from plait.inference.cases import Cases, margin_of
from plait.inference.conditioning import NEGLIGIBLE, Conditioning
from plait.inference.junction_tree import JunctionTree
from plait.inference.least_risk import decode_together
from plait.inference.settings import TooLarge
from plait.kernels import Floats

_Solver = Alone | Cases | Conditioning | JunctionTree


@algorithm
def exact(graph: FactorGraph, memory_limit: int = 2**30, negligible: float = NEGLIGIBLE) -> Posterior:
    """True marginals and log Z, or a ValueError, before any work, that says what they would take.

    It solves a lone structure, tables whose junction tree needs at most `memory_limit` bytes an item, and a structure
    joined to a few other variables, by conditioning on them. Chains that are joined to more count as their tables.

    Args:
        negligible: where one table joins a variable to all of a structure, the structure's marginals leave out a
            state whose posterior is below this share of the likeliest one's. A bound finds most of those without a sum.

    Returns:
        A `Posterior`, whose `log_partition`, `converged` and `iterations` are (B,).

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.exact(pair).marginals(y)[0, :, 0].round(2)
        array([0.7, 0.4])
    """
    margin_of(negligible)
    given = as_graph(graph)
    graph, solvers = _solvers(given, memory_limit, negligible)
    singles = untouched(graph, solvers)

    def solve(weights: Floats, wanted: Wanted) -> tuple[Values, Estimate]:
        marginals, gradients = graph.unary.zeros(), {}
        log_z = graph.unary.normalise(singles, marginals)
        for solver in solvers:
            arguments = (wanted,) if isinstance(solver, Alone | Cases) else ()
            part = solver.solve(weights, marginals, *arguments)
            log_z += part.log_z
            gradients.update(part.gradients)
        return marginals, Estimate(log_z, gradients)

    # Counts add half to the time of a chain. The other solvers find theirs along the way.
    can_wait = not (given._is_for_learning or given.has_tensors) and all(isinstance(s, Alone | Cases) for s in solvers)
    marginals, estimate = solve(ones := np.ones(graph.items), "marginals" if can_wait else "counts")
    feasible = estimate.log_z > -np.inf

    def weighted(weights: Floats) -> Estimate:
        # An item that one part finds infeasible has weight 0, and so leaves no counts in the others.
        is_known = not can_wait and not np.count_nonzero(weights != 1)
        return estimate if is_known else Estimate(estimate.log_z, solve(weights, "counts")[1].gradients)

    return Posterior(
        graph,
        marginals,
        feasible,
        ones.astype(bool),
        ones.astype(np.int64),
        weighted,
        log_z=estimate.log_z,
        decoder=partial(decode_together, maximise=partial(exact_map, memory_limit=memory_limit)),
        factorisation=lambda: (singles, solvers),
        mixtures={solver.structure: solver.mixture for solver in solvers if isinstance(solver, Cases)},
    )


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
    of_solvers = sum(solver.maximise(one_hot) for solver in solvers)
    best = of_solvers + graph.unary.maximise(untouched(graph, solvers), one_hot)
    return Assignment(graph, one_hot, best > -np.inf, np.ones(graph.items, bool), np.ones(graph.items, np.int64))


def untouched(graph: FactorGraph, solvers: Sequence[_Solver] = ()) -> Selection:
    """The variables that neither a factor nor one of the solvers accounts for."""
    covered = {structure.all_variables.block for structure in graph.structures if structure.all_variables.is_whole}
    covered.update(solver.selector for solver in solvers if isinstance(solver, Cases))
    others = (block for block in graph.blocks if block not in covered)
    return {block: np.flatnonzero(block.live & (graph.degrees[block] == 0)) for block in others}


def _solvers(
    graph: FactorGraph, memory_limit: int, negligible: float = NEGLIGIBLE
) -> tuple[FactorGraph, list[_Solver]]:
    """The graph, with chains as tables where conditioning would cost too much, and a solver for each of its parts."""
    graph, solvers = as_product(graph), list[_Solver]()
    for part in _connected_parts(graph):
        try:
            solvers.append(Cases.of(graph, part, negligible) or _solver(graph, part, memory_limit))
        except TooLarge:
            structures = [factor for factor in part if isinstance(factor, Structure)]
            if not structures or not all(structure._defines("as_tables") for structure in structures):
                raise
            return _solvers(graph._expanded(structures), memory_limit, negligible)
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
