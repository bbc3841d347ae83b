"""Derivatives of log Z, in NumPy. The first is the marginals; the second comes from solving again with nudged scores.

The Hessian of log Z is symmetric, so a loss's gradient v with respect to some marginals becomes its gradient with
respect to all scores by one central difference in the direction v (Domke 2010). The kernels work in float64, so that is
good to about eight digits. It holds for the Bethe estimate and the ELBO too, at a fixed point.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Estimate, Posterior
from plait.graph.structure import Structure
from plait.graph.variables import Variables
from plait.kernels import Floats

_STEP = 1e-4

# Solves a nudged graph. Its second argument says which factor stands in for which.
Solver = Callable[[FactorGraph, Mapping[Factor, Factor]], Posterior]


class Port(NamedTuple):
    """An array of scores: the unary scores of variables, or one of a factor's own."""

    part: Variables | Factor
    name: str = "scores"

    @property
    def view(self) -> Variables | None:
        return self.part if isinstance(self.part, Variables) else self.part._view_named(self.name)


def by_item(gradient: Floats, weights: Floats) -> Floats:
    return gradient * weights.reshape(-1, *[1] * (gradient.ndim - 1))


class Solved:
    def __init__(self, posterior: Posterior, solver: Solver, stand_ins: Mapping[Factor, Factor] | None = None) -> None:
        self.posterior, self.solver, self.stand_ins = posterior, solver, stand_ins or {}

    def gradients(self, ports: Sequence[Port], weights: Floats) -> list[Floats]:
        """Of the sum of the items' log Z times `weights`."""
        q, gradients, estimate = self.posterior, [], None
        is_uniform = bool(len(weights) and (weights == weights[0]).all())
        for port in ports:
            if (view := port.view) is not None:
                gradients.append(q.marginals(view) * weights[0] if is_uniform else by_item(q.marginals(view), weights))
            else:
                estimate = estimate or (q._estimate if is_uniform else q._weighted_estimate(weights * q._feasible))
                own = estimate.gradients[self.stand_ins.get(port.part, port.part)][port.name]  # type: ignore[arg-type]
                gradients.append(own * weights[0] if is_uniform else own)
        return gradients

    def changes(
        self, directions: Sequence[tuple[Port, Floats]], ports: Sequence[Port], weights: Floats
    ) -> tuple[Floats, list[Floats]]:
        """The rates at which each item's log Z, and the `gradients`, change as the scores move in these directions."""
        step = _STEP / (max((np.abs(each).max(initial=0.0) for _, each in directions), default=0.0) or 1.0)
        ahead, behind = (self._nudged(directions, size) for size in (step, -step))
        log_z = [np.where(self.posterior._feasible, each.posterior.log_partition, 0.0) for each in (ahead, behind)]
        pairs = zip(ahead.gradients(ports, weights), behind.gradients(ports, weights))
        return (log_z[0] - log_z[1]) / (2 * step), [(first - second) / (2 * step) for first, second in pairs]

    def _nudged(self, directions: Sequence[tuple[Port, Floats]], step: float) -> "Solved":
        graph, stand_ins = copy.copy(self.posterior._graph), dict[Factor, Factor]()
        graph.unary = graph.unary.copy()
        for port, direction in directions:
            if (view := port.view) is not None:
                np.add.at(view.present(graph.unary[view.block]), view.rows[view.mask], step * direction[view.mask])
            elif isinstance(port.part, Factor):
                stand_ins[port.part] = stand_ins.get(port.part, port.part)._nudged(port.name, step * direction)
        graph._hold([stand_ins.get(factor, factor) for factor in graph.factors])
        return Solved(self.solver(graph, stand_ins), self.solver, stand_ins)


class SolvedAlone(Solved):
    """A lone structure. Its first derivatives are at hand, and a graph is built only for the second."""

    def __init__(self, structure: Structure) -> None:
        self.structure, self.solver, self.stand_ins = structure, solve_alone, {}

    @cached_property
    def posterior(self) -> Posterior:  # type: ignore[override]
        return solve_alone(FactorGraph(self.structure))

    def gradients(self, ports: Sequence[Port], weights: Floats) -> list[Floats]:
        structure, gradients = self.structure, []
        for port in ports:
            if port.part is not structure:
                gradients += super().gradients([port], weights)
            elif (weights == 1).all():
                gradients.append(getattr(structure, structure.score_arrays[port.name]))
            elif port.name in ("scores", "bispan_scores"):
                gradients.append(by_item(getattr(structure, structure.score_arrays[port.name]), weights))
            elif (weights == weights[0]).all():
                gradients.append(getattr(structure, structure.score_arrays[port.name]) * weights[0])
            else:
                gradients.append(structure._solve(structure._unary, weights).gradients[port.name])
        return gradients


def solve_alone(graph: FactorGraph, _: object = None) -> Posterior:
    """For a graph of one structure. Variables of its block that it does not touch play no part."""
    (structure,), marginals, ones = graph.structures, graph.unary.zeros(), np.ones(graph.items)
    scores = graph.unary.get(structure._all)
    solution = structure._solve(scores, ones)
    marginals.set(structure._all, solution.marginals, structure.row_items)
    feasible = solution.log_z > -np.inf

    def estimate(weights: Floats) -> Estimate:
        weighted = solution if (weights == 1).all() else structure._solve(scores, weights)
        return Estimate(solution.log_z, {structure: weighted.gradients})

    return Posterior(graph, marginals, feasible, feasible, ones.astype(np.int64), estimate)
