"""The residual schedule: always update the table whose messages would change most (Elidan, McGraw and Koller 2006)."""

import numpy as np

from plait.inference.flat_tables import FlatTables, Scratch, accept, first_state, place_of, propose, size_of, slots_of
from plait.inference.message_passing import MessagePassing
from plait.kernels import Bools, Floats, Ints, kernel
from plait.kernels.elementary import exp

# Below this, changes in probability say little about the movement of unlikely states, and rows go in turn instead.
_SMALL = 1e-7


def sweep(state: MessagePassing, items: Bools, damping: float) -> None:
    """Over the flattened rows, as many updates as there are rows."""
    net, places = state.net, np.empty(len(state.net.row_items), dtype=np.int64)
    order = np.argsort(net.row_items, kind="stable")
    starts = np.searchsorted(net.row_items[order], np.arange(len(items) + 1))
    for item in np.flatnonzero(items & (np.diff(starts) > 0)):
        rows = order[starts[item] : starts[item + 1]]
        _sweep(net, rows, places, state.beliefs.flat, state.flat_messages, damping, state.work)


@kernel
def _residual(net: FlatTables, row: int, beliefs: Floats, messages: Floats, work: Scratch) -> float:
    """The largest change in a probability of the row's messages, each normalised over the possible states."""
    propose(net, row, beliefs, messages, 1.0, False, work)
    most, old, new = 0.0, work.incoming, work.outgoing
    for slot in slots_of(net, row):
        place, size, old_top, new_top = place_of(net, slot), size_of(net, slot), -1e300, -1e300
        for k in range(size):
            is_possible = beliefs[first_state(net, slot) + k] > -np.inf
            old[place + k] = messages[net.message_starts[slot] + k] if is_possible else -np.inf
            old_top, new_top = max(old_top, old[place + k]), max(new_top, new[place + k])
        old_total = new_total = 1e-300
        for k in range(place, place + size):
            old[k], new[k] = exp(old[k] - old_top), exp(new[k] - new_top)
            old_total, new_total = old_total + old[k], new_total + new[k]
        for k in range(place, place + size):
            most = max(most, abs(old[k] / old_total - new[k] / new_total))
    return most


@kernel
def _set(tournament: Floats, leaf: int, priority: float) -> None:
    """Each node of the tournament holds the larger of its two children, and its second half is the leaves."""
    node = len(tournament) // 2 + leaf
    tournament[node] = priority
    while node > 1:
        node //= 2
        tournament[node] = max(tournament[2 * node], tournament[2 * node + 1])


@kernel
def _sweep(
    net: FlatTables, rows: Ints, places: Ints, beliefs: Floats, messages: Floats, damping: float, work: Scratch
) -> None:
    tournament = np.zeros(2 * len(rows))
    for place, row in enumerate(rows):
        places[row] = place
        _set(tournament, place, _residual(net, row, beliefs, messages, work))
    for _ in range(len(rows)):
        if tournament[1] < _SMALL:
            for row in rows:
                propose(net, row, beliefs, messages, 1.0, False, work)
                accept(net, row, beliefs, messages, 1.0, damping, work)
            return
        node = 1
        while node < len(rows):
            node = 2 * node + 1 if tournament[2 * node + 1] > tournament[2 * node] else 2 * node
        row = rows[node - len(rows)]
        propose(net, row, beliefs, messages, 1.0, False, work)
        accept(net, row, beliefs, messages, 1.0, damping, work)
        for slot in slots_of(net, row):
            variable = net.slot_variables[slot]
            for touch in range(net.touch_starts[variable], net.touch_starts[variable + 1]):
                other = net.slot_rows[net.touches[touch]]
                _set(tournament, places[other], _residual(net, other, beliefs, messages, work))
