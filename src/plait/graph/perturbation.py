"""Derivatives of a graph's log Z, in NumPy. The first is the marginals.

The Hessian of log Z is symmetric, so a loss's gradient v with respect to some marginals becomes its gradient with
respect to all scores by the slope of the marginals in the direction v. Here that is a central difference (Domke 2010),
which holds for the Bethe estimate and the ELBO too, at a fixed point. It is good to about eight digits of an item's
largest entry of v.
"""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from plait.graph.arrays import weigh
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.ports import Directions, Port, split_directions
from plait.graph.posterior import Posterior
from plait.graph.values import Values
from plait.kernels import Floats

_STEP = 1e-4
# A direction this much larger than its effect leaves fewer than three digits.
_MOST_RANGE = 1e5

# Solves a nudged graph. Its second argument says which factor stands in for which.
Solver = Callable[[FactorGraph, Mapping[Factor, Factor]], Posterior]


class GraphDerivatives:
    def __init__(self, posterior: Posterior, solver: Solver, stand_ins: Mapping[Factor, Factor] | None = None) -> None:
        self.posterior, self.solver, self.stand_ins = posterior, solver, stand_ins or {}

    def gradients(self, ports: Sequence[Port], weights: Floats) -> list[Floats]:
        q, gradients, estimate = self.posterior, [], None
        is_uniform = bool(len(weights) and (weights == weights[0]).all())
        for port in ports:
            if (view := port.view) is not None:
                gradients.append(q.marginals(view) * weights[0] if is_uniform else weigh(q.marginals(view), weights))
            else:
                if estimate is None:
                    estimate = q._estimate if is_uniform else q._weighted_estimate(np.where(q._feasible, weights, 0.0))
                gradient = estimate.gradients[self.stand_ins.get(port.part, port.part)][port.name]  # type: ignore[arg-type]
                gradients.append(gradient * weights[0] if is_uniform else gradient)
        return gradients

    def changes(self, directions: Directions, ports: Sequence[Port], weights: Floats) -> tuple[Floats, list[Floats]]:
        q = self.posterior
        if (~q.converged & q._feasible).any():
            cause = "this algorithm has not converged, and its gradients hold only at a fixed point"
            warnings.warn(f"{cause}; give it more iterations", RuntimeWarning, stacklevel=2)
        of_factors = split_directions(directions, of_states := q._graph.unary.zeros())
        _warn_of_lost_digits([(q.marginals(*port), direction) for port, direction in directions])
        # Each item takes a step of its own size. The scores of a factor may be shared, so they take one together.
        sizes = np.max([np.abs(of_states.by_item(block)).max(axis=(1, 2), initial=0.0) for block in q._graph.blocks], 0)
        for block in q._graph.blocks:
            of_states.by_item(block)[...] /= np.where(sizes > 0, sizes, 1.0)[:, None, None]
        log_z, slopes = self._difference(of_states, {}, ports, weights * sizes)
        log_z *= sizes
        if size := max((np.abs(direction).max(initial=0.0) for direction in of_factors.values()), default=0.0):
            scaled = {port: direction / size for port, direction in of_factors.items()}
            more, others = self._difference(of_states.zeros(), scaled, ports, weights * size)
            return log_z + size * more, list(map(np.add, slopes, others))
        return log_z, slopes

    def _difference(
        self, of_states: Values, of_factors: Mapping[Port, Floats], ports: Sequence[Port], weights: Floats
    ) -> tuple[Floats, list[Floats]]:
        ahead, behind = (self._nudged(of_states, of_factors, step) for step in (_STEP, -_STEP))
        log_z = [np.where(self.posterior._feasible, nudged.posterior.log_partition, 0.0) for nudged in (ahead, behind)]
        pairs = zip(ahead.gradients(ports, weights), behind.gradients(ports, weights))
        return (log_z[0] - log_z[1]) / (2 * _STEP), [(first - second) / (2 * _STEP) for first, second in pairs]

    def _nudged(self, of_states: Values, of_factors: Mapping[Port, Floats], step: float) -> "GraphDerivatives":
        graph, stand_ins = copy.copy(self.posterior._graph), dict[Factor, Factor]()
        graph.unary = graph.unary.like(graph.unary.flat + step * of_states.flat)
        for (factor, name), direction in of_factors.items():
            assert isinstance(factor, Factor)
            nudged = getattr(factor, name) + step * direction
            stand_ins[factor] = stand_ins.get(factor, factor)._with_scores(name, nudged)
        graph._hold([stand_ins.get(factor, factor) for factor in graph.factors])
        return GraphDerivatives(self.solver(graph, stand_ins), self.solver, stand_ins)


def _warn_of_lost_digits(directions: Sequence[tuple[Floats, Floats]]) -> None:
    """Each direction comes with the marginals that it is for."""
    sizes = np.concatenate([np.abs(direction[marginals > 0]) for marginals, direction in directions])
    effects = np.concatenate([np.abs(marginals * direction).reshape(-1) for marginals, direction in directions])
    if sizes.max(initial=0.0) > _MOST_RANGE * max(effects.max(initial=0.0), 1.0):
        cause = "the loss depends steeply on a tiny marginal of a graph, so its gradient has few right digits or none"
        advice = "clamp the marginals, or take the loss from log_partition"
        warnings.warn(f"{cause}; {advice}", RuntimeWarning, stacklevel=2)
