"""Pairs of variables with a score for being equal, and none otherwise. A message takes time linear in the states:

m(j) = e^score incoming(j) + Σ_{i ≠ j} incoming(i)
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from plait.factors.table.rows import TableRows, absorb, divide_out, states_of
from plait.graph.arrays import as_scores, sum_by_item
from plait.graph.factor import LocalFactor, Summary
from plait.graph.values import Values
from plait.graph.variables import Variables
from plait.kernels import Floats, Ints, kernel
from plait.kernels.elementary import exp
from plait.kernels.logspace import first_largest, log_add, log_sum
from plait.kernels.threads import spread


class Potts(LocalFactor):
    """`scores` has the shape that the two views broadcast to, with size 1 on shared axes."""

    def __init__(self, scores: ArrayLike, first: Variables, second: Variables) -> None:
        super().__init__((first, second))
        scores, self._states = self.as_array("scores", scores), first.states
        self._row_entries, read = self._entries(np.shape(scores))
        self.scores = as_scores(scores, "scores", read)
        if self.scores.min(initial=0.0) == -np.inf:
            raise ValueError("the weight of an edge must be finite; to forbid equal states, use a Table")

    def _layout(self, values: Values) -> TableRows:
        sizes = np.array(self.sizes)
        return TableRows(self.scores.reshape(-1, 1), self._row_entries, self.members, values.offsets(self.scope), sizes)

    def _gradient(self, rows: Ints | slice, agreement: Floats) -> Floats:
        return sum_by_item(agreement, self._row_entries[rows], self.scores.size).reshape(self.scores.shape)

    def new_messages(self) -> Floats:
        return np.zeros((len(self.row_items), 2 * self._states))

    def send(self, source: Values, beliefs: Values, messages: Floats, rows: Ints, damping: float) -> None:
        layout, state = self._layout(beliefs), (source.flat, beliefs.flat, messages, damping)
        spread(lambda shard: _send(layout, shard, *state), rows, 200 * self._states, self.row_items)

    def bethe_terms(self, beliefs: Values, messages: Floats, weights: Floats) -> Summary:
        log_z, agreement = _bethe_terms(self._layout(beliefs), beliefs.flat, messages)
        return Summary(log_z, {"scores": self._gradient(slice(None), agreement * weights[self.row_items])})

    def add_expected_scores(self, marginals: Values, fields: Values, slot: int, rows: Ints) -> None:
        _add_expected(self._layout(marginals), rows, slot, marginals.flat, fields.flat)

    def expected_terms(self, marginals: Values, weights: Floats) -> Summary:
        first, second = (marginals[view.block][rows] for view, rows in zip(self.scope, self.members))
        agreement = np.einsum("rk,rk->r", first, second)
        gradient = self._gradient(slice(None), agreement * weights[self.row_items])
        return Summary(agreement * self.scores.reshape(-1)[self._row_entries], {"scores": gradient})

    def tables(self) -> tuple[Floats, Ints]:
        return self.scores.reshape(-1, 1) * np.eye(self._states).reshape(-1), self._row_entries

    def gradient_from(self, rows: Ints, tables: Floats) -> Floats:
        return self._gradient(rows, tables.reshape(len(rows), self._states**2)[:, :: self._states + 1].sum(axis=1))


@kernel
def _message(incoming: Floats, score: float, outgoing: Floats) -> None:
    """Taking one term from the sum of all could cancel only for the largest, whose others are summed afresh."""
    best = first_largest(incoming)
    top, incoming[best] = incoming[best], -np.inf
    others = log_sum(incoming)
    incoming[best], shift = top, top if top > -np.inf else 0.0
    total = exp(top - shift) + exp(others - shift)
    for k in range(len(incoming)):
        rest = others if k == best or top == -np.inf else shift + math.log(total - exp(incoming[k] - shift))
        outgoing[k] = log_add(rest, incoming[k] + score)


@kernel
def _send(layout: TableRows, rows: Ints, source: Floats, beliefs: Floats, messages: Floats, damping: float) -> None:
    size = layout.sizes[0]
    incoming, outgoing = np.empty((2, size)), np.empty((2, size))
    for row in rows:
        message = messages[row].reshape(2, size)
        for slot in range(2):
            divide_out(states_of(layout, slot, row, source), message[slot], incoming[slot])
            _message(incoming[slot], layout.tables[layout.row_tables[row], 0], outgoing[1 - slot])
        for slot in range(2):
            absorb(states_of(layout, slot, row, beliefs), message[slot], incoming[slot], outgoing[slot], damping)


@kernel
def _bethe_terms(layout: TableRows, beliefs: Floats, messages: Floats) -> tuple[Floats, Floats]:
    size, log_z, agreement = layout.sizes[0], np.zeros(len(messages)), np.zeros(len(messages))
    first, second, terms = np.empty(size), np.empty(size), np.empty(size)
    for row in range(len(messages)):
        score = layout.tables[layout.row_tables[row], 0]
        divide_out(states_of(layout, 0, row, beliefs), messages[row, :size], first)
        divide_out(states_of(layout, 1, row, beliefs), messages[row, size:], second)
        _message(first, score, terms)
        for k in range(size):
            terms[k] += second[k]
        log_z[row] = log_sum(terms)
        for k in range(size if log_z[row] > -np.inf else 0):
            agreement[row] += exp(first[k] + second[k] + score - log_z[row])
    return log_z, agreement


@kernel
def _add_expected(layout: TableRows, rows: Ints, slot: int, marginals: Floats, fields: Floats) -> None:
    for row in rows:
        other, field = states_of(layout, 1 - slot, row, marginals), states_of(layout, slot, row, fields)
        for k in range(len(field)):
            field[k] += layout.tables[layout.row_tables[row], 0] * other[k]
