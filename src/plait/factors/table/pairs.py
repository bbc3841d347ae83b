"""Fast table kernels for two variables, where a message is one vector-matrix product of scaled weights."""

import math

import numpy as np

from plait.factors.table.rows import TableRows, absorb, divide_out, states_of
from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.compiler.products import sum_product
from plait.kernels.elementary import log
from plait.kernels.logspace import Matrices, first_largest, log_sum, scale


@inline
def _log_product(incoming: Floats, scores: Floats, terms: Floats, outgoing: Floats) -> None:
    """The safe path: outgoing[j] = log of the sum over i of exp(incoming[i] + scores[i, j])."""
    for j in range(len(outgoing)):
        for i in range(len(incoming)):
            terms[i] = incoming[i] + scores[i, j]
        outgoing[j] = log_sum(terms)


@inline
def _potts_product(weights: Floats, same: float, different: float, outgoing: Floats) -> None:
    """`sum_product` with a matrix of two values, one of them on the diagonal, in linear time."""
    total = 0.0
    for k in range(len(weights)):
        total += weights[k]
    for k in range(len(weights)):
        outgoing[k] = same * weights[k] + different * (total - weights[k])
    # The subtraction can cancel only at the largest weight, and matters only if equal states repel.
    if same < different:
        top, others = first_largest(weights), 0.0
        for k in range(len(weights)):
            others += weights[k] if k != top else 0.0
        outgoing[top] = same * weights[top] + different * others


@kernel
def send(
    layout: TableRows,
    matrices: Matrices,
    potts: bool | None,
    safely: bool | None,
    rows: Ints,
    source: Floats,
    beliefs: Floats,
    messages: Floats,
    damping: float,
) -> int:
    """Returns how many rows it has sent. Unless it works `safely`, it stops at one that needs log space.

    The two switches are True or None. Numba leaves out the code behind a None, so that is compiled only if needed.
    """
    height, size = layout.sizes[0], messages.shape[1]
    incoming, weights, outgoing = np.empty(size), np.empty(size), np.empty(size)
    for done in range(len(rows)):
        row, shift = rows[done], matrices.shifts[layout.row_tables[rows[done]]]
        table, message = layout.row_tables[row], messages[row]
        for slot in range(2):
            part = slice(height, size) if slot else slice(0, height)
            divide_out(states_of(layout, slot, row, source), message[part], incoming[part])
            shift += scale(incoming[part], weights[part])
        if safely is None and math.isnan(shift):
            return done
        for slot in range(2):
            part, other = (slice(height, size), slice(0, height)) if slot else (slice(0, height), slice(height, size))
            if safely is not None and math.isnan(shift):
                scores = matrices.scores[table]
                _log_product(incoming[other], scores if slot else scores.T, weights[other], outgoing[part])
            else:
                if potts is not None:
                    same, different = matrices.weights[table, 0, 0], matrices.weights[table, 0, 1]
                    _potts_product(weights[other], same, different, outgoing[part])
                else:
                    sum_product(
                        weights[other], (matrices.weights if slot else matrices.transposed)[table], outgoing[part]
                    )
                sums = outgoing[part]
                for k in range(len(sums)):
                    sums[k] = log(sums[k])
            absorb(states_of(layout, slot, row, beliefs), message[part], incoming[part], outgoing[part], damping)
    return len(rows)


@kernel
def bethe_terms(
    layout: TableRows,
    matrices: Matrices,
    rows: Ints,
    beliefs: Floats,
    messages: Floats,
    weights: Floats,
    log_z: Floats,
    counts: Floats,
) -> Ints:
    """Returns the rows that it leaves to the kernel in log space."""
    height, width = layout.sizes[0], layout.sizes[1]
    first, second, reaching = np.empty(height), np.empty(width), np.empty(width)
    unsafe, unsafe_count = np.empty(len(rows), dtype=np.int64), 0
    for row in rows:
        table = layout.row_tables[row]
        divide_out(states_of(layout, 0, row, beliefs), messages[row, :height], first)
        divide_out(states_of(layout, 1, row, beliefs), messages[row, height:], second)
        shift = scale(first, first) + scale(second, second) + matrices.shifts[table]
        if math.isnan(shift):
            unsafe[unsafe_count] = row
            unsafe_count += 1
            continue
        sum_product(first, matrices.weights[table], reaching)
        total = 0.0
        for j in range(width):
            total += reaching[j] * second[j]
        log_z[row] = shift + log(total)
        if total > 0.0:
            tally = counts[table]
            for i in range(height):
                share = weights[row] * first[i] / total
                for j in range(width):
                    tally[i * width + j] += share * matrices.weights[table, i, j] * second[j]
    return unsafe[:unsafe_count]


@kernel
def add_expected(
    layout: TableRows, facing: Floats, is_potts: bool, rows: Ints, slot: int, marginals: Floats, fields: Floats
) -> None:
    """`facing` holds the tables with the other variable first."""
    expected = np.empty(layout.sizes[slot])
    for row in rows:
        table, other = facing[layout.row_tables[row]], states_of(layout, 1 - slot, row, marginals)
        field = states_of(layout, slot, row, fields)
        if is_potts:
            _potts_product(other, table[0, 0], table[0, 1], expected)
        else:
            sum_product(other, table, expected)
        for j in range(len(field)):
            # NaN comes from 0 times -inf, which must count as 0.
            if math.isnan(expected[j]):
                expected[j] = 0.0
                for i in range(len(other)):
                    if other[i] > 0.0:
                        expected[j] += other[i] * table[i, j]
            field[j] += expected[j]


@kernel
def add_expected_binary(
    layout: TableRows, facing: Floats, rows: Ints, slot: int, marginals: Floats, fields: Floats
) -> None:
    """`add_expected` for two states and finite scores, where making views of them would be most of the work."""
    targets, others = layout.members[slot], layout.members[1 - slot]
    for row in rows:
        table, field = layout.row_tables[row], layout.offsets[slot] + 2 * targets[row]
        other = layout.offsets[1 - slot] + 2 * others[row]
        off, on = marginals[other], marginals[other + 1]
        fields[field] += off * facing[table, 0, 0] + on * facing[table, 1, 0]
        fields[field + 1] += off * facing[table, 0, 1] + on * facing[table, 1, 1]
