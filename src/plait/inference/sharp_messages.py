"""Full precision for the messages of a structure that gives only marginals.

Such a structure cannot tell how unlikely a state is once its marginal underflows, nor "off" once 1 - P(on) is lost to
rounding. Its messages then put a floor under the state, and a factor of like strength can keep them from settling.
Holding the variable at that state finds the true value, for one more run of the dynamic program:

    log P(y_i = k) = log Z(y_i = k) - log Z
"""

import numpy as np

from plait.graph.messages import absorb
from plait.graph.structure import Structure
from plait.graph.values import Values
from plait.kernels import Bools, Floats, Ints

_LEAST_MARGINAL, _LEAST_OFF = 1e-290, 1e-6
# For each item in one update. Any further states keep their floor.
_MOST_RUNS = 64


def send_precisely(
    structure: Structure, shared: Bools, source: Values, beliefs: Values, messages: Floats, items: Ints, damping: float
) -> None:
    """As `Structure.send`. `shared` marks the rows of its block that another factor touches: no others matter."""
    view, rows = structure.all_variables, structure.scope_rows[0]
    incoming, weights = structure._incoming(source, messages, items), structure._weights_of(items)
    log_z, logs, _ = structure.solve(incoming, weights, "log_marginals")
    scores, logs = incoming.reshape(messages.shape), logs.reshape(messages.shape)

    least = np.log([_LEAST_OFF, _LEAST_MARGINAL] if view.block.boolean else _LEAST_MARGINAL)
    doubtful = np.zeros(messages.shape, dtype=bool)
    doubtful[items] = ((logs < least) & (logs + scores > -np.inf) & (shared[rows] & (rows >= 0))[..., None])[items]
    for _ in range(min(doubtful.sum(axis=(1, 2)).max(initial=0), _MOST_RUNS)):
        asked = np.flatnonzero(doubtful.any(axis=(1, 2)))
        places, states = np.divmod(doubtful[asked].reshape(len(asked), -1).argmax(axis=1), view.states)
        held, entry = scores.copy(), (asked, places, states)
        held[asked, places] = -np.inf
        held[entry], doubtful[entry] = scores[entry], False
        held_log_z = structure.solve(held.reshape(incoming.shape), structure._weights_of(asked), "log_z").log_z
        logs[entry] = held_log_z[asked] - log_z[asked]
    absorb(beliefs[view.block], rows, messages, items, scores, logs, damping)
