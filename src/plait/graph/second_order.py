"""The Hessian of a lone structure's log Z times a direction v. It is a covariance, and both ways here are exact.

(H v)_j = E[y_j f] - E[y_j] E[f]        where f = Σ_i v_i y_i, over the indicators y of states and parameters
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from plait.graph.circuit import differentiate
from plait.graph.structure import Structure
from plait.kernels import Floats


class Slopes(NamedTuple):
    """How fast these change along the direction. The last two count each item by its weight."""

    log_z: Floats  # (B,)
    marginals: Floats  # (B, ..., K)
    counts: dict[str, Floats]


def hessian_product(
    structure: Structure, of_states: Floats, of_parameters: Mapping[str, Floats], weights: Floats
) -> Slopes:
    """The direction is `of_states` (B, ..., K), and for each parameter that moves, an array of its shape."""
    if type(structure).write_circuit is not Structure.write_circuit:
        return _by_circuit(structure, of_states, of_parameters, weights)
    if moved := [name for name, each in of_parameters.items() if each.any()]:
        advice = f"define {type(structure).__name__}.write_circuit"
        raise NotImplementedError(f"this gradient needs second derivatives along {moved[0]}; for those, {advice}")
    return _by_conditioning(structure, of_states, weights)


def _by_circuit(
    structure: Structure, of_states: Floats, of_parameters: Mapping[str, Floats], weights: Floats
) -> Slopes:
    view, names = structure.all_variables, structure.parameter_names
    parameters = [getattr(structure, name) for name in names]
    scores = [view.present(structure.with_padding_fixed(structure.state_scores)), *parameters]
    directions = [
        view.present(of_states),
        *(of_parameters.get(n, np.zeros(p.shape)) for n, p in zip(names, parameters)),
    ]
    feasible = np.flatnonzero(structure.log_partition > -np.inf)
    _, log_z, _, (marginals, *counts) = differentiate(structure.write_circuit, scores, directions, weights, feasible)
    by_state = np.stack([-marginals, marginals], axis=-1) if view.block.boolean else marginals
    return Slopes(log_z, by_state * view.mask[..., None], dict(zip(names, counts)))


def _by_conditioning(structure: Structure, of_states: Floats, weights: Floats) -> Slopes:
    """H v = Σ_i v_i P(y_i) (E[y | y_i] - E[y]), which takes one sum for each state that moves.

    A variable's indicators add up to 1, so v may be shifted until its likeliest state does not move.
    """
    scores, alone = structure.state_scores, structure.sum_over_states(structure.state_scores, np.ones(len(weights)))
    flat_shape = (*structure.scope_rows[0].shape, scores.shape[-1])
    marginals, direction = alone.marginals.reshape(flat_shape), of_states.reshape(flat_shape)
    pulls = marginals * (direction - np.take_along_axis(direction, marginals.argmax(axis=2)[..., None], axis=2))
    pulls *= weights[:, None, None]
    before = structure.sum_over_states(scores, pulls.sum(axis=(1, 2))).gradients
    change, counts = np.zeros(flat_shape), {name: -each for name, each in before.items()}
    for variable, state in np.argwhere(pulls.any(axis=0)):
        pull, given = pulls[:, variable, state], scores.reshape(flat_shape).copy()
        given[np.ix_(pull != 0, [variable], np.arange(flat_shape[2]) != state)] = -np.inf
        solution = structure.sum_over_states(given.reshape(scores.shape), pull)
        change += pull[:, None, None] * (solution.marginals.reshape(flat_shape) - marginals)
        counts = {name: each + solution.gradients[name] for name, each in counts.items()}
    return Slopes((marginals * direction).sum(axis=(1, 2)), change.reshape(scores.shape), counts)
