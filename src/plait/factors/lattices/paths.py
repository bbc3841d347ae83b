"""Paths from the first cell of a table to its last, where each cell can be entered in three ways.

    α(cell) = ⊕_way  α(cell - steps[way]) + score of the edge (cell, way)

⊕ is log Σ exp, or max. A cell depends only on earlier rows, so a whole row is computed in vector lanes. Each cell keeps
its ways' shares of its total. Going backwards, mass flows by those shares, which takes no further exp.
"""

from typing import NamedTuple

import numpy as np

from plait.protocol import Circuit, Floats, Ints, exp, kernel, log

# What an edge may hold in place of the number of a score. They count from the end of `with_constants`.
FREE, ABSENT = -2, -1
_MARGIN = 2


class Lattice(NamedTuple):
    edges: Ints  # (rows, 3, columns): the number of each edge's score
    steps: Ints  # (3, 2): how many rows and columns each way comes from, two at most
    spans: Ints  # (rows, 2): the columns that a path may visit. No other edges are read


def with_constants(*arrays: np.ndarray, free: float = 0.0, absent: float = -np.inf) -> np.ndarray:
    """(B, N + 2): each item's arrays end to end, and then what `FREE` and `ABSENT` stand for."""
    rows = [array.reshape(len(array), np.prod(array.shape[1:], dtype=int)) for array in arrays]
    return np.concatenate([*rows, np.broadcast_to([free, absent], (len(rows[0]), 2))], axis=1)


@kernel
def forward(lattice: Lattice, scores: Floats, maximise: bool) -> tuple[float, Floats]:
    """The total, and the shares in the shape of the edges. Under `maximise`, the first best way has it all."""
    edges, steps, spans = lattice
    rows, _, columns = edges.shape
    alpha, shares = np.full((rows + _MARGIN, columns + _MARGIN), -np.inf), np.empty(edges.shape)
    alpha[_MARGIN, _MARGIN] = 0.0
    for row in range(1, rows):
        first, end = spans[row, 0], spans[row, 1]
        for way in range(3):
            before = alpha[row + _MARGIN - steps[way, 0], first + _MARGIN - steps[way, 1] :]
            numbers, terms = edges[row, way, first:end], shares[row, way, first:end]
            for i in range(len(numbers)):
                terms[i] = before[i] + scores[numbers[i]]
        a, b, c = shares[row, 0, first:end], shares[row, 1, first:end], shares[row, 2, first:end]
        totals = alpha[row + _MARGIN, first + _MARGIN : end + _MARGIN]
        if maximise:
            _largest(a, b, c, totals)
        else:
            _log_sum(a, b, c, totals)
    return alpha[-1, -1], shares


@kernel
def _largest(a: Floats, b: Floats, c: Floats, totals: Floats) -> None:
    for i in range(len(a)):
        totals[i] = top = max(a[i], b[i], c[i])
        a[i], b[i], c[i] = (1.0, 0.0, 0.0) if a[i] == top else (0.0, 1.0, 0.0) if b[i] == top else (0.0, 0.0, 1.0)


@kernel
def _log_sum(a: Floats, b: Floats, c: Floats, totals: Floats) -> None:
    for i in range(len(a)):
        top = a[i] if a[i] > b[i] else b[i]
        top = c[i] if c[i] > top else top
        shift = top if top > -np.inf else 0.0
        x, y, z = exp(a[i] - shift), exp(b[i] - shift), exp(c[i] - shift)
        total = x + y + z
        totals[i], scale = shift + log(total), 1.0 / (total if total > 1.0 else 1.0)
        a[i], b[i], c[i] = x * scale, y * scale, z * scale


@kernel
def backward(lattice: Lattice, shares: Floats, counts: Floats) -> None:
    """Add each edge's probability to the count of its score."""
    edges, steps, spans = lattice
    rows, _, columns = edges.shape
    mass = np.zeros((rows + _MARGIN, columns + _MARGIN))
    mass[-1, -1] = 1.0
    for row in range(rows - 1, 0, -1):
        first, end = spans[row, 0], spans[row, 1]
        here = mass[row + _MARGIN, first + _MARGIN : end + _MARGIN]
        for way in range(3):
            before = mass[row + _MARGIN - steps[way, 0], first + _MARGIN - steps[way, 1] :]
            numbers, flows = edges[row, way, first:end], shares[row, way, first:end]
            for i in range(len(numbers)):
                # Arithmetic on subnormal numbers is many times slower.
                flow = flows[i] * here[i] if (flows[i] > 1e-150) & (here[i] > 1e-150) else 0.0
                flows[i] = flow
                before[i] += flow
            for i in range(len(numbers)):
                counts[numbers[i]] += flows[i]


@kernel
def trace(lattice: Lattice, shares: Floats, uniforms: Floats, is_used: Ints) -> None:
    """For each row of `uniforms`, draw a path from its end, and mark the scores that it collects."""
    edges, steps, _ = lattice
    for draw in range(len(uniforms)):
        row, column = edges.shape[0] - 1, edges.shape[2] - 1
        while row > 0:
            left, way = uniforms[draw, row], 0
            for option in range(3):
                if shares[row, option, column] > 0.0 and left >= 0.0:
                    way, left = option, left - shares[row, option, column]
            is_used[draw, edges[row, way, column]] = 1
            row, column = row - steps[way, 0], column - steps[way, 1]


def write(circuit: Circuit, lattice: Lattice, *nodes: Ints) -> Ints:
    """`forward`, on a circuit."""
    edges, steps, spans = lattice
    flat = with_constants(*(array[None] for array in nodes), free=circuit.ONE, absent=circuit.ZERO)[0]
    alpha = np.full((len(edges) + _MARGIN, edges.shape[2] + _MARGIN), circuit.ZERO)
    alpha[_MARGIN, _MARGIN] = circuit.ONE
    for row in range(1, len(edges)):
        columns = np.arange(*spans[row])
        before = alpha[row + _MARGIN - steps[:, 0], columns[:, None] + _MARGIN - steps[:, 1]]
        alpha[row + _MARGIN, columns + _MARGIN] = circuit.sum(before, flat[edges[row, :, columns]])
    return alpha[-1, -1]
