"""Table kernels for any number of variables, in log space."""

import numpy as np

from plait.factors.table.joint import marginalise, score_joint
from plait.factors.table.rows import TableRows, absorb, divide_out, states_of
from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.logspace import softmax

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
def _score_row(layout: TableRows, row: int, beliefs: Floats, messages: Floats, incoming: Floats, joint: Floats) -> None:
    start = 0
    for slot, size in enumerate(layout.sizes):
        divide_out(states_of(layout, slot, row, beliefs), messages[row, start:], incoming[start:])
        start += size
    score_joint(layout.tables[layout.row_tables[row]], 1.0, incoming, layout.sizes, joint)


@kernel
def send(layout: TableRows, rows: Ints, source: Floats, beliefs: Floats, messages: Floats, damping: float) -> None:
    incoming, outgoing = np.empty(messages.shape[1]), np.empty(messages.shape[1])
    joint = np.empty(layout.tables.shape[1])
    for row in rows:
        _score_row(layout, row, source, messages, incoming, joint)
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
    incoming, joint = np.empty(messages.shape[1]), np.empty(layout.tables.shape[1])
    for row in rows:
        _score_row(layout, row, beliefs, messages, incoming, joint)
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
