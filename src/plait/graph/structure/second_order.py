"""The Hessian of a lone structure's log Z times a direction v. It is a covariance, and both ways here are exact.

(H v)_j = E[y_j f] - E[y_j] E[f]        where f = Σ_i v_i y_i, over the indicators y of states and parameters
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from plait.caching import cached_property
from plait.graph.arrays import clamp, weigh
from plait.graph.circuit import differentiate
from plait.graph.ports import Directions, Port, split_directions
from plait.graph.values import Values
from plait.kernels import Floats, Ints

if TYPE_CHECKING:
    from plait.graph.structure.base import Structure


class Slopes(NamedTuple):
    """How fast these change along the direction. The last two count each item by its weight."""

    log_z: Floats  # (B,)
    marginals: Floats  # (B, ..., K)
    counts: dict[str, Floats]


class StructureDerivatives:
    """The derivatives of a lone structure's log Z; or, given some `states`, of the log Z that they leave."""

    def __init__(self, structure: "Structure", states: Ints | None = None) -> None:
        self.structure = structure
        self.states = None if states is None else np.where(structure.all_variables.mask, states, -1)

    @cached_property
    def _scores(self) -> Floats:
        scores = self.structure.state_scores
        return scores if self.states is None else clamp(scores, self.states)

    def gradients(self, ports: Sequence[Port], weights: Floats) -> list[Floats]:
        structure, is_uniform = self.structure, bool((weights == weights[:1]).all())
        # The structure's cached counts are summed over the batch, so they serve only if all items weigh the same.
        unusable = () if is_uniform else structure.parameter_names
        if self.states is None and all(port.part is structure and port.name not in unusable for port in ports):
            results = [structure.score_arrays[port.name] for port in ports]
            if (weights == 1).all():
                return list(map(structure._hand_over, results))
            marginals = [getattr(structure, result) for result in results]
            return [gradient * weights[0] if is_uniform else weigh(gradient, weights) for gradient in marginals]
        _, by_state, counts = structure.solve(self._scores, weights)
        return self._by_port(ports, weigh(by_state, weights), counts)

    def changes(self, directions: Directions, ports: Sequence[Port], weights: Floats) -> tuple[Floats, list[Floats]]:
        structure, of_states = self.structure, self._zeros()
        of_parameters = {port.name: direction for port, direction in split_directions(directions, of_states).items()}
        direction = of_states.get(structure.all_variables)
        if self.states is None:
            slopes = hessian_product(structure, direction, of_parameters, weights)
        else:
            # The states settle a parameter's counts, so log Z is linear in it.
            slopes = _by_conditioning(structure, self._scores, direction, weights)
            for item, alone in enumerate(np.eye(len(weights)) if of_parameters else ()):
                counts = structure.solve(self._scores, alone).gradients
                slopes.log_z[item] += sum((counts[name] * direction).sum() for name, direction in of_parameters.items())
        return slopes.log_z, self._by_port(ports, slopes.marginals, slopes.counts)

    def _zeros(self) -> Values:
        return Values.unary_scores([self.structure.all_variables.block]).zeros()

    def _by_port(self, ports: Sequence[Port], by_state: Floats, counts: Mapping[str, Floats]) -> list[Floats]:
        if self.structure.made_variables and self.structure.variables is self.structure.all_variables:
            return [counts[port.name] if port.view is None else port.view.present(by_state) for port in ports]
        values = self._zeros()
        values.set(self.structure.all_variables, by_state)
        views = [(port.view, port.name) for port in ports]
        return [counts[name] if view is None else view.present(values.get(view)) for view, name in views]


class LogProbability:
    """The derivatives of log Z(states) - log Z. With every state known, the first are observed less expected counts."""

    def __init__(self, structure: "Structure", states: Ints) -> None:
        self.structure, self.states = structure, np.where(structure.all_variables.mask, states, -1)
        self.given, self.free = StructureDerivatives(structure, states), StructureDerivatives(structure)

    def gradients(self, ports: Sequence[Port], weights: Floats) -> list[Floats]:
        structure, view, states = self.structure, self.structure.all_variables, self.states.reshape(-1)
        known = (states >= 0).nonzero()[0]
        if len(known) < np.count_nonzero(view.mask) or not len(known):
            return list(map(np.subtract, self.given.gradients(ports, weights), self.free.gradients(ports, weights)))
        is_uniform = bool((weights == weights[0]).all())
        _, marginals, expected = structure.solution if is_uniform else structure.solve(structure.state_scores, weights)
        excess = np.ascontiguousarray(marginals * -weights[0] if is_uniform else weigh(marginals, -weights))
        excess.reshape(-1)[known * view.states + states[known]] += weights[known // self.states[0].size]
        observed, share = structure.inner_score(self.states, weights).gradients, weights[0] if is_uniform else 1.0
        excess_counts = {name: counts - share * expected[name] for name, counts in observed.items()}
        return self.free._by_port(ports, excess, excess_counts)

    def changes(self, directions: Directions, ports: Sequence[Port], weights: Floats) -> tuple[Floats, list[Floats]]:
        given, free = (solved.changes(directions, ports, weights) for solved in (self.given, self.free))
        return given[0] - free[0], list(map(np.subtract, given[1], free[1]))


def hessian_product(
    structure: "Structure", of_states: Floats, of_parameters: Mapping[str, Floats], weights: Floats
) -> Slopes:
    """The direction is `of_states` (B, ..., K), and for each parameter that moves, an array of its shape."""
    if structure._defines("write_circuit"):
        return _by_circuit(structure, of_states, of_parameters, weights)
    if moved := [name for name, direction in of_parameters.items() if direction.any()]:
        advice = f"define {type(structure).__name__}.write_circuit"
        raise NotImplementedError(f"this gradient needs second derivatives along {moved[0]}; for those, {advice}")
    return _by_conditioning(structure, structure.state_scores, of_states, weights)


def _by_circuit(
    structure: "Structure", of_states: Floats, of_parameters: Mapping[str, Floats], weights: Floats
) -> Slopes:
    view, parameters = structure.all_variables, structure._parameters
    scores = [structure._raw_scores, *parameters.values()]
    directions = [view.present(of_states)]
    directions += [of_parameters.get(name, np.zeros(parameter.shape)) for name, parameter in parameters.items()]
    feasible = np.flatnonzero(structure.solution.log_z > -np.inf)
    _, log_z, _, (marginals, *counts) = differentiate(structure.write_circuit, scores, directions, weights, feasible)
    by_state = np.stack([-marginals, marginals], axis=-1) if view.block.boolean else marginals
    return Slopes(log_z, np.where(view.mask[..., None], by_state, 0.0), dict(zip(parameters, counts)))


def _by_conditioning(structure: "Structure", scores: Floats, of_states: Floats, weights: Floats) -> Slopes:
    """H v = Σ_i v_i P(y_i) (E[y | y_i] - E[y]), which takes one sum for each state that moves.

    A variable's indicators add up to 1, so v may be shifted until its likeliest state does not move.
    """
    alone = structure.solve(scores, np.ones(len(weights)))
    flat_shape = (*structure.scope_rows[0].shape, scores.shape[-1])
    marginals, direction = alone.marginals.reshape(flat_shape), of_states.reshape(flat_shape)
    pulls = marginals * (direction - np.take_along_axis(direction, marginals.argmax(axis=2)[..., None], axis=2))
    pulls *= weights[:, None, None]
    before = structure.solve(scores, pulls.sum(axis=(1, 2))).gradients
    change, counts = np.zeros(flat_shape), {name: -count for name, count in before.items()}
    for variable, state in np.argwhere(pulls.any(axis=0)):
        pull, given = pulls[:, variable, state], scores.reshape(flat_shape).copy()
        given[np.ix_(pull != 0, [variable], np.arange(flat_shape[2]) != state)] = -np.inf
        solution = structure.solve(given.reshape(scores.shape), pull)
        change += pull[:, None, None] * (solution.marginals.reshape(flat_shape) - marginals)
        counts = {name: count + solution.gradients[name] for name, count in counts.items()}
    return Slopes((marginals * direction).sum(axis=(1, 2)), change.reshape(scores.shape), counts)
