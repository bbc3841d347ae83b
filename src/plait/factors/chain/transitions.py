"""A chain's transition scores, in each form that a kernel takes."""

from typing import NamedTuple

import numpy as np

from plait.caching import cached_property
from plait.graph.arrays import support
from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.kernels.logspace import scale, scaled_matrices

_NO_STATES, _NO_PAIRS, _NO_WEIGHTS = np.empty(0, dtype=np.uint32), np.empty((2, 0), dtype=np.uint32), np.empty(0)
# Fewer states gain nothing by a split. An entry that is found by an index costs about so many of a dense product's.
_FEWEST_STATES, _INDEXED_COST, _LANES = 32, 8, 4


class StepWeights(NamedTuple):
    """exp(scores - shift), as a dense core and the few pairs outside it that are allowed.

    Span tags forbid most pairs: any tag that ends a span may precede any that begins one, but inside a span only two
    tags may follow. So their core is a quarter of the matrix. With no `rows`, the core is all of it.
    """

    core: Floats  # (M, rows, columns)
    transposed: Floats
    shifts: Floats  # (M,), NaN for a matrix that only the safe path may use
    rows: Ints = _NO_STATES
    columns: Ints = _NO_STATES
    pairs: Ints = _NO_PAIRS  # (2, n): previous and next
    outside: Floats = _NO_WEIGHTS  # (n,)


class Transitions:
    """From checked scores (..., K, K). These forms cost more than a short sentence's sums, so chains may share them."""

    def __init__(self, scores: Floats) -> None:
        self.scores, self.shape, self.stack = scores, scores.shape, scores.reshape(-1, *scores.shape[-2:])

    @cached_property
    def weights(self) -> StepWeights:
        may_split = len(self.stack) == 1 and self.shape[-1] >= _FEWEST_STATES and self.stack.min() == -np.inf
        if may_split and len((split := StepWeights(*_split(np.ascontiguousarray(self.stack[0])))).rows):
            return split
        return StepWeights(*scaled_matrices(self.stack)[1:])

    @cached_property
    def transposed(self) -> Floats:
        """(M, next, previous)."""
        return np.ascontiguousarray(self.stack.transpose(0, 2, 1))

    @cached_property
    def allowed(self) -> Floats:
        """As `transposed`, with 0 for every score that does not forbid."""
        return support(self.transposed)


@kernel
def _split(scores: Floats) -> tuple[Floats, Floats, Floats, Ints, Ints, Ints, Floats]:
    """The fields of `StepWeights`, with the states that have many neighbours as the core. No rows if that is slower."""
    size = len(scores)
    after, before = np.zeros(size, dtype=np.int64), np.zeros(size, dtype=np.int64)
    for i in range(size):
        count = 0
        for j in range(size):
            is_allowed = 1 if scores[i, j] > -np.inf else 0
            count, before[j] = count + is_allowed, before[j] + is_allowed
        after[i] = count
    (rows, in_rows), (columns, in_columns) = _crowded(after), _crowded(before)
    area, pairs, count = len(rows) * len(columns), np.empty((size * size, 2), dtype=np.uint32), 0
    entries = np.empty(size * size)
    for i in range(len(rows)):
        for j in range(len(columns)):
            entries[i * len(columns) + j] = scores[rows[i], columns[j]]
    for i in range(size):
        for j in range(size):
            if scores[i, j] > -np.inf and not (in_rows[i] and in_columns[j]):
                pairs[count, 0], pairs[count, 1], entries[area + count], count = i, j, scores[i, j], count + 1
    shifts = np.full(1, scale(entries[: area + count], entries[: area + count]))
    core, transposed = np.empty((1, len(rows), len(columns))), np.empty((1, len(columns), len(rows)))
    for i in range(len(rows)):
        for j in range(len(columns)):
            core[0, i, j] = transposed[0, j, i] = entries[i * len(columns) + j]
    pays = area > 0 and area + _INDEXED_COST * (len(rows) + len(columns) + count) < size * size
    rows = rows[: len(rows) if pays else 0]
    return core, transposed, shifts, rows, columns, pairs[:count].T.copy(), entries[area : area + count].copy()


@inline
def _crowded(neighbours: Ints) -> tuple[Ints, Bools]:
    """As a list and as marks. A few others join them, so that each row of the core is whole vectors."""
    states, count = np.empty(len(neighbours), dtype=np.uint32), 0
    is_taken = np.zeros(len(neighbours), dtype=np.bool_)
    for is_filling in (False, True):
        for state in range(len(neighbours)):
            is_wanted = count % _LANES > 0 if is_filling else neighbours[state] * _INDEXED_COST > len(neighbours)
            if is_wanted and not is_taken[state]:
                states[count], is_taken[state], count = state, True, count + 1
    return states[:count], is_taken
