"""One number for each state of each variable of a graph: scores, beliefs or marginals."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from plait.graph.arrays import sum_by_item
from plait.graph.variables import Block, Variables
from plait.kernels import Bools, Floats, Ints, kernel
from plait.kernels.compiler.reductions import largest
from plait.kernels.elementary import exp, log
from plait.kernels.logspace import exponentiate, first_largest

# For each block, the rows of some of its variables.
Selection = dict[Block, Ints]
_RUN = 64


class Values:
    """The blocks lie end to end in one flat array, so that a kernel reaches any variable from an offset."""

    def __init__(self, flat: Floats, starts: dict[Block, int], items: int) -> None:
        self.flat = flat
        self.starts = starts
        self.items = items

    @classmethod
    def unary_scores(cls, blocks: Sequence[Block]) -> "Values":
        starts = accumulate((block.scores.size for block in blocks), initial=0)
        flat = np.concatenate([block.scores.reshape(-1) for block in blocks])
        return cls(flat, dict(zip(blocks, starts)), blocks[0].shape[0])

    def like(self, flat: Floats) -> "Values":
        return Values(flat, self.starts, self.items)

    def copy(self) -> "Values":
        return self.like(self.flat.copy())

    def zeros(self) -> "Values":
        return self.like(np.zeros(len(self.flat)))

    def __getitem__(self, block: Block) -> Floats:
        """A block's part, (rows, K), to read or write."""
        if block not in self.starts:
            raise ValueError("these variables are not in the graph")
        start = self.starts[block]
        return self.flat[start : start + block.scores.size].reshape(block.scores.shape)

    def by_item(self, block: Block) -> Floats:
        """A block's part, (B, rows of one item, K), to read or write."""
        return self[block].reshape(self.items, block.per_item, block.states)

    def offsets(self, scope: Sequence[Variables]) -> Ints:
        return np.array([self.starts[view.block] for view in scope])

    def get(self, view: Variables) -> Floats:
        """The numbers of a view, (..., K), to read only."""
        return view.take(self[view.block])

    def states(self, view: Variables) -> Ints:
        """From one-hot numbers, the state of each variable of a view, or -1 if it has none."""
        return view.take(_hot_states(self[view.block]), padding=-1)

    def set(self, view: Variables, values: Floats, items: Ints | None = None) -> None:
        """Write a view that has the batch first: all of it, or these items."""
        if items is not None and len(items) < self.items:
            rows, values = view.rows[items], values[items]
        elif view.is_whole:
            self.get(view)[...] = values
            return
        else:
            rows = view.rows
        self[view.block][rows[rows >= 0]] = values[rows >= 0]

    def set_states(self, view: Variables, states: Ints, items: Ints | None = None) -> None:
        """The inverse of `states`."""
        self.set(view, view.one_hot(states), items)

    def assign(self, other: "Values | float", items: Bools) -> None:
        """Overwrite whole items."""
        if np.count_nonzero(items):
            for block in self.starts:
                self.by_item(block)[items] = other.by_item(block)[items] if isinstance(other, Values) else other

    def normalise(self, selection: Selection, out: "Values", copies: dict[Block, Ints] | None = None) -> Floats:
        """Write the selected variables' softmax to `out`, and return each item's sum of log normalisers.

        `copies` counts a variable's normaliser several times. One variable with no state makes the sum -inf.
        """
        total = np.zeros(self.items)
        for block, rows in selection.items():
            log_z = (_softmax_pairs if block.states == 2 else _softmax_rows)(self[block], rows, out[block])
            if copies is not None:
                np.multiply(log_z, copies[block][rows], out=log_z, where=log_z > -np.inf)
            total += sum_by_item(log_z, block.items_of(rows), self.items)
        return total

    def maximise(self, selection: Selection, out: "Values") -> Floats:
        """As `normalise`, with all the mass on each variable's best state."""
        total = np.zeros(self.items)
        for block, rows in selection.items():
            best = _one_hot_rows(self[block], rows, out[block])
            total += sum_by_item(best, block.items_of(rows), self.items)
        return total

    def expect(self, scores: "Values") -> Floats:
        """Each item's expected total of `scores` under these marginals, where 0 times -inf is 0."""
        total = np.zeros(self.items)
        for block in self.starts:
            _add_expectation(self.by_item(block), scores.by_item(block), total)
        return total


def of_items(selection: Selection, items: Bools) -> Selection:
    if items.all():
        return selection
    return {block: rows[items[block.items_of(rows)]] for block, rows in selection.items()}


@kernel
def _hot_states(one_hot: Floats) -> Ints:
    states = np.full(len(one_hot), -1)
    for row in range(len(one_hot)):
        for k in range(one_hot.shape[1]):
            states[row] = k if one_hot[row, k] > 0.0 else states[row]
    return states


@kernel
def _softmax_rows(scores: Floats, rows: Ints, out: Floats) -> Floats:
    """A run of rows shares one loop of `exp`, since a row alone would leave most of the vector lanes idle."""
    size, log_z = scores.shape[1], np.empty(len(rows))
    weights, totals = np.empty((min(_RUN, len(rows)), size)), np.empty(_RUN)
    for first in range(0, len(rows), _RUN):
        run = rows[first : first + _RUN]
        for i, row in enumerate(run):
            log_z[first + i] = top = largest(scores[row])
            for k in range(size):
                weights[i, k] = scores[row, k] - (top if top > -np.inf else 0.0)
        exponentiate(weights[: len(run)])
        for i, row in enumerate(run):
            total = 0.0
            for k in range(size):
                total += weights[i, k]
            totals[i], scale = total, 1.0 / max(total, 1.0)
            for k in range(size):
                out[row, k] = weights[i, k] * scale
        for i in range(len(run)):
            log_z[first + i] += log(totals[i])
    return log_z


@kernel
def _softmax_pairs(scores: Floats, rows: Ints, out: Floats) -> Floats:
    """`_softmax_rows` for two states, with the vector lanes across the rows."""
    log_z, lesser, greater = np.empty(len(rows)), np.empty(len(rows)), np.empty(len(rows))
    for i, row in enumerate(rows):
        off, on = scores[row, 0], scores[row, 1]
        log_z[i], lesser[i] = (on, off - on) if on > off else (off, on - off)
    for i in range(len(rows)):
        is_alive = log_z[i] > -np.inf
        ratio = exp(lesser[i]) if is_alive else 0.0
        greater[i] = (1.0 if is_alive else 0.0) / (1.0 + ratio)
        log_z[i], lesser[i] = log_z[i] + log(1.0 + ratio), ratio * greater[i]
    for i, row in enumerate(rows):
        # A branch here would be mispredicted half of the time.
        likelier = np.uint64(scores[row, 1] > scores[row, 0])
        out[row, likelier], out[row, np.uint64(1) - likelier] = greater[i], lesser[i]
    return log_z


@kernel
def _one_hot_rows(scores: Floats, rows: Ints, out: Floats) -> Floats:
    best = np.empty(len(rows))
    for i, row in enumerate(rows):
        state = first_largest(scores[row])
        best[i] = scores[row, state]
        out[row, :] = 0.0
        out[row, state] = 1.0 if best[i] > -np.inf else 0.0
    return best


@kernel
def _add_expectation(marginals: Floats, scores: Floats, total: Floats) -> None:
    for item in range(len(marginals)):
        for row in range(marginals.shape[1]):
            for k in range(marginals.shape[2]):
                if marginals[item, row, k] != 0.0:
                    total[item] += marginals[item, row, k] * scores[item, row, k]
