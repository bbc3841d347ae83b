"""Messages for which a structure runs its dynamic program once more for each state, with the variable held there."""

import numpy as np

from plait.graph.arrays import clamp
from plait.graph.structure import Structure
from plait.graph.structure.flat import FlatStructure
from plait.graph.structure.messages import weights_for
from plait.kernels import Bools, Floats, Ints

_LEAST_MARGINAL, _LEAST_OFF = 1e-290, 1e-6
# For each item in one update. Any further states keep their floor.
_MOST_RUNS = 64


def max_marginals(structure: Structure, incoming: Floats, items: Ints) -> Floats:
    """The rule of max-product: the best score with each variable in each state."""
    flat = FlatStructure(structure)
    scores, best = incoming.reshape(flat.shape).copy(), np.full(flat.shape, -np.inf)
    for variable in np.flatnonzero(flat.live.any(axis=0)):
        free = scores[:, variable].copy()
        for state in np.flatnonzero((free > -np.inf).any(axis=0)):
            scores[:, variable] = clamp(free, np.where(flat.live[:, variable], state, -1))
            best[:, variable, state] = flat.maximise(scores)[0]
        scores[:, variable] = free
    return best


def precise_log_marginals(shared: Bools, structure: Structure, incoming: Floats, items: Ints) -> Floats:
    """The rule of sum-product at full precision, for the rows of its block that are `shared` with another factor.

        log P(y_i = k) = log Z(y_i = k) - log Z

    A structure that gives only marginals cannot tell how unlikely a state is once that underflows, nor "off" once
    1 - P(on) is lost to rounding. Its messages put a floor under the state, and a factor of like strength can keep
    them from settling.
    """
    flat, rows = FlatStructure(structure), structure.scope_rows[0]
    log_z, logs, _ = structure.solve(incoming, weights_for(items, len(incoming)), "log_marginals")
    scores, logs = incoming.reshape(flat.shape), logs.reshape(flat.shape)
    least = np.log([_LEAST_OFF, _LEAST_MARGINAL] if structure.all_variables.block.boolean else _LEAST_MARGINAL)
    doubtful = np.zeros(flat.shape, dtype=bool)
    doubtful[items] = ((logs < least) & (logs + scores > -np.inf) & (shared[rows] & flat.live)[..., None])[items]
    for _ in range(min(doubtful.sum(axis=(1, 2)).max(initial=0), _MOST_RUNS)):
        asked = np.flatnonzero(doubtful.any(axis=(1, 2)))
        variables, states = np.divmod(doubtful[asked].reshape(len(asked), -1).argmax(axis=1), flat.shape[2])
        held = scores.copy()
        held[asked, variables] = clamp(scores[asked, variables], states)
        held_log_z = structure.solve(flat.unflatten(held), weights_for(asked, len(held)), "log_z").log_z
        logs[asked, variables, states], doubtful[asked, variables, states] = held_log_z[asked] - log_z[asked], False
    return logs
