"""Table kernels for any number of variables."""

import numpy as np

from plait.factors.table.joint import marginalise
from plait.factors.table.rows import TableRows, absorb, divide_out, states_of
from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.elementary import log
from plait.kernels.logspace import scale, softmax

# A product of positive probabilities must stay positive, or a forbidden entry could pass unnoticed.
_LEAST_WEIGHT = 1e-300


@inline
def _advance(states: Ints, sizes: Ints) -> None:
    """Step to the next joint state, the last variable fastest. After the last it returns to all zeros."""
    for slot in range(len(states) - 1, -1, -1):
        states[slot] += 1
        if states[slot] < sizes[slot]:
            return
        states[slot] = 0


@inline
def _places(layout: TableRows) -> Ints:
    """(entries, variables): where each variable's state is in a row's messages."""
    places = np.empty((layout.tables.shape[1], len(layout.sizes)), dtype=np.uint32)
    start, stride = 0, len(places)
    for slot, size in enumerate(layout.sizes):
        stride //= size
        for entry in range(len(places)):
            places[entry, slot] = start + entry // stride % size
        start += size
    return places


@inline
def _marginalise_quickly(joint: Floats, places: Ints, weights: Floats, outgoing: Floats) -> bool:
    """With one exponential for each entry, up to a constant. False if the entries spread too far for that."""
    if np.isnan(scale(joint, weights)):
        return False
    outgoing[:] = 0.0
    for entry in range(len(weights)):
        for slot in range(places.shape[1]):
            outgoing[places[entry, slot]] += weights[entry]
    for k in range(len(outgoing)):
        outgoing[k] = log(outgoing[k])
    return True


@inline
def _score_row(
    layout: TableRows, places: Ints, row: int, beliefs: Floats, messages: Floats, incoming: Floats, joint: Floats
) -> None:
    start, table = 0, layout.row_tables[row]
    for slot, size in enumerate(layout.sizes):
        divide_out(states_of(layout, slot, row, beliefs), messages[row, start:], incoming[start:])
        start += size
    for entry in range(len(joint)):
        score = layout.tables[table, entry]
        for slot in range(places.shape[1]):
            score += incoming[places[entry, slot]]
        joint[entry] = score


@kernel
def send(layout: TableRows, rows: Ints, source: Floats, beliefs: Floats, messages: Floats, damping: float) -> None:
    incoming, outgoing = np.empty(messages.shape[1]), np.empty(messages.shape[1])
    joint, weights, places = np.empty(layout.tables.shape[1]), np.empty(layout.tables.shape[1]), _places(layout)
    for row in rows:
        _score_row(layout, places, row, source, messages, incoming, joint)
        if not _marginalise_quickly(joint, places, weights, outgoing):
            marginalise(joint, len(joint), layout.sizes, False, outgoing)
        for k in range(len(outgoing)):
            outgoing[k] = outgoing[k] - incoming[k] if outgoing[k] > -np.inf else -np.inf
        start = 0
        for slot, size in enumerate(layout.sizes):
            belief = states_of(layout, slot, row, beliefs)
            absorb(belief, messages[row, start:], incoming[start:], outgoing[start:], damping)
            start += size


@kernel
def bethe_terms(
    layout: TableRows, rows: Ints, beliefs: Floats, messages: Floats, weights: Floats, log_z: Floats, counts: Floats
) -> None:
    incoming, joint, places = np.empty(messages.shape[1]), np.empty(layout.tables.shape[1]), _places(layout)
    for row in rows:
        _score_row(layout, places, row, beliefs, messages, incoming, joint)
        log_z[row] = softmax(joint, joint)
        for entry in range(len(joint)):
            counts[layout.row_tables[row], entry] += weights[row] * joint[entry]


@inline
def _probability(layout: TableRows, row: int, marginals: Floats, states: Ints, left_out: int) -> float:
    weight = 1.0
    for slot in range(len(states)):
        if slot != left_out:
            probability = states_of(layout, slot, row, marginals)[states[slot]]
            if probability == 0.0:
                return 0.0
            weight = max(weight * probability, _LEAST_WEIGHT)
    return weight


@kernel
def add_expected(layout: TableRows, rows: Ints, slot: int, marginals: Floats, fields: Floats) -> None:
    states = np.zeros(len(layout.sizes), dtype=np.int64)
    for row in rows:
        field = states_of(layout, slot, row, fields)
        for score in layout.tables[layout.row_tables[row]]:
            weight = _probability(layout, row, marginals, states, slot)
            if weight > 0.0:
                field[states[slot]] += weight * score
            _advance(states, layout.sizes)


@kernel
def expected_terms(
    layout: TableRows, rows: Ints, marginals: Floats, weights: Floats, expected: Floats, counts: Floats
) -> None:
    # The last variable is the inner loop, which runs only where the others have some probability.
    last, size = len(layout.sizes) - 1, layout.sizes[-1]
    states = np.zeros(last, dtype=np.int64)
    for row in rows:
        table, inner = layout.row_tables[row], states_of(layout, last, row, marginals)
        for start in range(0, layout.tables.shape[1], size):
            outer = _probability(layout, row, marginals, states, last)
            if outer != 0.0:
                scores, tally = layout.tables[table, start : start + size], counts[table, start : start + size]
                mean = 0.0
                for k in range(size):
                    mean += inner[k] * scores[k] if inner[k] != 0.0 else 0.0
                    tally[k] += weights[row] * outer * inner[k]
                expected[row] += outer * mean
            _advance(states, layout.sizes)
