"""Derivatives of log Z, in NumPy. The first is the marginals.

The Hessian of log Z is symmetric, so a loss's gradient v with respect to some marginals becomes its gradient with
respect to all scores by the slope of the marginals in the direction v. A lone structure has that exactly. For a graph
it is a central difference (Domke 2010), which holds for the Bethe estimate and the ELBO too, at a fixed point. That is
good to about eight digits of an item's largest entry of v.
"""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Estimate, Posterior
from plait.graph.second_order import hessian_product
from plait.graph.structure import Structure
from plait.graph.values import Values
from plait.graph.variables import Variables
from plait.kernels import Floats

_STEP = 1e-4
# A direction this much larger than its effect leaves fewer than three digits.
_MOST_RANGE = 1e5

# Solves a nudged graph. Its second argument says which factor stands in for which.
Solver = Callable[[FactorGraph, Mapping[Factor, Factor]], Posterior]


class Port(NamedTuple):
    """An array of scores: the unary scores of variables, or one of a factor's own."""

    part: Variables | Factor
    name: str = "scores"

    @property
    def view(self) -> Variables | None:
        return self.part if isinstance(self.part, Variables) else self.part.variables_named(self.name)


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
        q, (of_states, of_factors) = self.posterior, self._gathered(directions)
        _warn_of_lost_digits([(q.marginals(*port), each) for port, each in directions])
        # Each item takes a step of its own size. The scores of a factor may be shared, so they take one together.
        sizes = np.max([np.abs(of_states.by_item(block)).max(axis=(1, 2), initial=0.0) for block in q._graph.blocks], 0)
        for block in q._graph.blocks:
            of_states.by_item(block)[...] /= np.where(sizes > 0, sizes, 1.0)[:, None, None]
        log_z, slopes = self._difference(of_states, {}, ports, weights * sizes)
        log_z *= sizes
        if size := max((np.abs(each).max(initial=0.0) for each in of_factors.values()), default=0.0):
            scaled = {port: each / size for port, each in of_factors.items()}
            more, others = self._difference(of_states.zeros(), scaled, ports, weights * size)
            return log_z + size * more, list(map(np.add, slopes, others))
        return log_z, slopes

    def _gathered(self, directions: Sequence[tuple[Port, Floats]]) -> tuple[Values, dict[Port, Floats]]:
        """The direction of every state's score, and of each of the factors' own arrays."""
        of_states, of_factors = self.posterior._graph.unary.zeros(), dict[Port, Floats]()
        for port, direction in directions:
            if (view := port.view) is not None:
                np.add.at(view.present(of_states[view.block]), view.rows[view.mask], direction[view.mask])
            else:
                of_factors[port] = of_factors.get(port, 0.0) + direction
        return of_states, of_factors

    def _difference(
        self, of_states: Values, of_factors: Mapping[Port, Floats], ports: Sequence[Port], weights: Floats
    ) -> tuple[Floats, list[Floats]]:
        ahead, behind = (self._nudged(of_states, of_factors, step) for step in (_STEP, -_STEP))
        log_z = [np.where(self.posterior._feasible, each.posterior.log_partition, 0.0) for each in (ahead, behind)]
        pairs = zip(ahead.gradients(ports, weights), behind.gradients(ports, weights))
        return (log_z[0] - log_z[1]) / (2 * _STEP), [(first - second) / (2 * _STEP) for first, second in pairs]

    def _nudged(self, of_states: Values, of_factors: Mapping[Port, Floats], step: float) -> "Solved":
        graph, stand_ins = copy.copy(self.posterior._graph), dict[Factor, Factor]()
        graph.unary = graph.unary.like(graph.unary.flat + step * of_states.flat)
        for (factor, name), direction in of_factors.items():
            assert isinstance(factor, Factor)
            stand_ins[factor] = stand_ins.get(factor, factor)._nudged(name, step * direction)
        graph._hold([stand_ins.get(factor, factor) for factor in graph.factors])
        return Solved(self.solver(graph, stand_ins), self.solver, stand_ins)


def _warn_of_lost_digits(directions: Sequence[tuple[Floats, Floats]]) -> None:
    """Each direction comes with the marginals that it is for."""
    sizes = np.concatenate([np.abs(each[marginals > 0]) for marginals, each in directions])
    effects = np.concatenate([np.abs(marginals * each).reshape(-1) for marginals, each in directions])
    if sizes.max(initial=0.0) > _MOST_RANGE * max(effects.max(initial=0.0), 1.0):
        cause = "the loss depends steeply on a tiny marginal of a graph, so its gradient has few right digits or none"
        warnings.warn(
            f"{cause}; clamp the marginals, or take the loss from log_partition", RuntimeWarning, stacklevel=2
        )


class SolvedAlone(Solved):
    """A lone structure. Its first derivatives are at hand, and its second are exact."""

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
            elif port.view is not None:
                gradients.append(by_item(getattr(structure, structure.score_arrays[port.name]), weights))
            elif (weights == weights[0]).all():
                gradients.append(getattr(structure, structure.score_arrays[port.name]) * weights[0])
            else:
                gradients.append(structure.sum_over_states(structure.state_scores, weights).gradients[port.name])
        return gradients

    def changes(
        self, directions: Sequence[tuple[Port, Floats]], ports: Sequence[Port], weights: Floats
    ) -> tuple[Floats, list[Floats]]:
        structure, (of_states, of_factors) = self.structure, self._gathered(directions)
        of_parameters = {port.name: each for port, each in of_factors.items()}
        slopes = hessian_product(structure, of_states.get(structure.all_variables), of_parameters, weights)
        by_state = of_states.zeros()
        by_state.set(structure.all_variables, slopes.marginals, structure.row_items)
        views = [(port.view, port.name) for port in ports]
        return slopes.log_z, [
            slopes.counts[name] if view is None else view.present(by_state.get(view)) for view, name in views
        ]


def solve_alone(graph: FactorGraph, _: object = None) -> Posterior:
    """For a graph of one structure. Variables of its block that it does not touch play no part."""
    (structure,), marginals, ones = graph.structures, graph.unary.zeros(), np.ones(graph.items)
    scores = graph.unary.get(structure.all_variables)
    solution = structure.sum_over_states(scores, ones)
    marginals.set(structure.all_variables, solution.marginals, structure.row_items)
    feasible = solution.log_z > -np.inf

    def estimate(weights: Floats) -> Estimate:
        weighted = solution if (weights == 1).all() else structure.sum_over_states(scores, weights)
        return Estimate(solution.log_z, {structure: weighted.gradients})

    return Posterior(graph, marginals, feasible, feasible, ones.astype(np.int64), estimate)
