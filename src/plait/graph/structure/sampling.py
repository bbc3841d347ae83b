"""Samples of a structure's states. From its marginals alone, each variable is drawn given those before it:

p(y) = p(y_1) p(y_2 | y_1) ... p(y_N | y_1, ..., y_{N-1})
"""

from typing import TYPE_CHECKING

import numpy as np

from plait.graph.arrays import clamp, draw_states
from plait.graph.structure.flat import FlatStructure
from plait.kernels import Floats, Ints

if TYPE_CHECKING:
    from plait.graph.structure.base import Structure


def draw_ancestrally(structure: "Structure", incoming: Floats, rng: np.random.Generator) -> Ints:
    flat = FlatStructure(structure)
    scores, states = incoming.reshape(flat.shape).copy(), np.full(flat.live.shape, -1)
    for variable in np.flatnonzero(flat.live.any(axis=0)):
        marginals = flat.marginals(scores)[:, variable]
        states[:, variable] = np.where(flat.live[:, variable] & marginals.any(axis=1), draw_states(marginals, rng), -1)
        scores[:, variable] = clamp(scores[:, variable], states[:, variable])
    return states.reshape(structure.all_variables.shape)


def draw_one(structure: "Structure", incoming: Floats, rng: np.random.Generator) -> Ints:
    """Log-odds cannot say that a Boolean is certainly on, so Booleans cannot go to the structure's own sampler."""
    if structure.all_variables.block.boolean:
        return draw_ancestrally(structure, incoming, rng)
    return structure.states_of(structure.sample_over(structure.with_padding_fixed(incoming), 1, rng)[:, 0])


def draw_many(structure: "Structure", count: int, rng: np.random.Generator) -> Ints:
    """(count, B, ...), under the structure's own scores."""
    view, configurations = structure.all_variables, structure.sample_over(structure._raw_scores, count, rng)
    states = np.empty((count, *view.shape), dtype=np.int64)
    for draw in range(count):
        states[draw] = structure.states_of(configurations[:, draw])
        # A configuration may leave some states unsaid.
        if structure.variables is not view:
            states[draw] = draw_ancestrally(structure, clamp(structure.state_scores, states[draw]), rng)
    return np.where(view.mask, states, -1)
