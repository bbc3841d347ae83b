"""A score that counts only when several Booleans are all on."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.factors.all_in_states import AllInStates
from plait.graph.arrays import as_scores, sum_by_item
from plait.graph.factor import LocalFactor, Summary
from plait.graph.values import Values
from plait.graph.variables import Indicators, Variables
from plait.kernels import Floats, Ints, inline, kernel, subroutine
from plait.kernels.elementary import exp, log
from plait.kernels.logspace import log_add
from plait.kernels.threads import spread

_ROW_COST = 100
# Log-odds and scores up to this size can be exponentiated, and three of them multiplied, within float64.
_MODERATE = 200.0


class _Rows(NamedTuple):
    scores: Floats  # (R,)
    members: Ints  # (n, R): each row's Booleans, as rows of their blocks
    offsets: Ints  # (n,): where each slot's block starts in the flat values


class AllOn(LocalFactor):
    """Adds `scores` wherever all of the given Booleans are on: a table that is 0 but for its last entry.

    The views have equal rank and broadcast to one shape. `scores` has that shape, with size 1 on shared axes, or is one
    number. Flat views of shape (F,) make a ragged list of factors with no padding.

    A view may be `variables.equals(state)`. The factor then costs as much as a `Table` over those variables.

    Raises:
        ValueError: as for `Table`.

    Example:
        >>> v = plait.Booleans(np.zeros((1, 2)))
        >>> plait.exact(plait.FactorGraph(plait.AllOn(np.log(5), v[:, 0], v[:, 1]))).marginals(v)
        array([[0.75, 0.75]])
    """

    def __new__(cls, scores: ArrayLike, *booleans: Variables) -> Any:
        if any(isinstance(view, Indicators) for view in booleans):
            return AllInStates(scores, *booleans)
        return super().__new__(cls)

    def __getnewargs__(self) -> tuple[float]:
        """Copying and unpickling call `__new__` with these."""
        return (0.0,)

    def __init__(self, scores: ArrayLike, *booleans: Variables) -> None:
        super().__init__(booleans)
        scores = self.as_array("scores", scores)
        if not all(view.block.boolean for view in booleans):
            raise TypeError("AllOn takes Booleans; for categorical variables use variables.equals(state) or a Table")
        self._row_entries, read = self._entries(np.shape(scores))
        self.scores = as_scores(scores, "scores", read)

    @cached_property
    def _row_scores(self) -> Floats:
        return self.scores.reshape(-1)[self._row_entries]

    @cached_property
    def _row_weights(self) -> Floats:
        return np.exp(np.clip(self._row_scores, -_MODERATE, _MODERATE))

    def _layout(self, values: Values) -> _Rows:
        return _Rows(self._row_scores, self.members, values.offsets(self.scope))

    def _gradient(self, entries: Ints, all_on: Floats) -> Floats:
        return sum_by_item(all_on, entries, self.scores.size).reshape(self.scores.shape)

    def new_messages(self) -> Floats:
        """One log odds ratio for each Boolean of each row, which is added to the belief in "on"."""
        return np.zeros(self.members.shape[::-1])

    def send(self, source: Values, beliefs: Values, messages: Floats, rows: Ints, damping: float) -> None:
        layout, state = self._layout(beliefs), (source.flat, beliefs.flat, messages, damping)
        weights = self._row_weights
        spread(lambda shard: _send(layout, weights, shard, *state), rows, _ROW_COST, self.row_items)

    def bethe_terms(self, beliefs: Values, messages: Floats, weights: Floats) -> Summary:
        layout, (log_z, all_on) = self._layout(beliefs), np.zeros((2, len(self.row_items)))
        state = beliefs.flat, messages, log_z, all_on
        spread(lambda rows: _bethe_terms(layout, rows, *state), self.rows_of(weights != 0), _ROW_COST)
        return Summary(log_z, {"scores": self._gradient(self._row_entries, all_on * weights[self.row_items])})

    def add_expected_scores(self, marginals: Values, fields: Values, slot: int, rows: Ints) -> None:
        _add_expected(self._layout(marginals), rows, slot, marginals.flat, fields.flat)

    def expected_terms(self, marginals: Values, weights: Floats) -> Summary:
        expected, all_on = _expected_terms(self._layout(marginals), marginals.flat)
        return Summary(expected, {"scores": self._gradient(self._row_entries, all_on * weights[self.row_items])})

    def tables(self) -> tuple[Floats, Ints]:
        return np.pad(self.scores.reshape(-1, 1), [(0, 0), (2 ** len(self.scope) - 1, 0)]), self._row_entries

    def gradient_from(self, rows: Ints, tables: Floats) -> Floats:
        return self._gradient(self._row_entries[rows], tables.reshape(len(rows), 2 ** len(self.scope))[:, -1])


@inline
def _off(layout: _Rows, slot: int, row: int) -> int:
    """Where a row's Boolean has its "off" entry in the flat values. "On" is the next."""
    return layout.offsets[slot] + 2 * layout.members[slot, row]


@subroutine
def _split(layout: _Rows, row: int, left_out: int, beliefs: Floats, messages: Floats) -> tuple[float, float]:
    """The log incoming weight of "not all on" and of "all on". The first is summed, never found by subtraction."""
    some_off, all_on = -np.inf, 0.0
    for slot in range(len(layout.offsets)):
        if slot != left_out:
            off = beliefs[_off(layout, slot, row)]
            on = beliefs[_off(layout, slot, row) + 1] - messages[row, slot]
            some_off = log_add(some_off + log_add(off, on), all_on + off)
            all_on += on
    return some_off, all_on


@inline
def _incoming_log_odds(layout: _Rows, slot: int, row: int, beliefs: Floats, messages: Floats) -> float:
    """NaN or infinite for a Boolean that has lost a state, which the callers leave to `_split`."""
    off = _off(layout, slot, row)
    return beliefs[off + 1] - beliefs[off] - messages[row, slot] if beliefs[off] > -np.inf else np.inf


@inline
def _to_other(weight: float, log_odds: float) -> float:
    odds = exp(log_odds)
    return log((1.0 + weight * odds) / (1.0 + odds))


@kernel
def _send(
    layout: _Rows, weights: Floats, rows: Ints, source: Floats, beliefs: Floats, messages: Floats, damping: float
) -> None:
    outgoing, done = np.empty(len(layout.offsets)), 0
    while done < len(rows):
        if len(outgoing) == 2:
            done += _send_pairs(layout, weights, rows[done:], source, beliefs, messages, damping)
        if done < len(rows):
            row, done = rows[done], done + 1
            for slot in range(len(outgoing)):
                some_off, all_on = _split(layout, row, slot, source, messages)
                total = log_add(some_off, all_on)
                weighted = all_on - total + layout.scores[row]
                outgoing[slot] = log_add(some_off - total, weighted) if total > -np.inf else 0.0
            for slot in range(len(outgoing)):
                change = (1.0 - damping) * (outgoing[slot] - messages[row, slot])
                beliefs[_off(layout, slot, row) + 1] += change
                if change > -np.inf:
                    messages[row, slot] += change


@inline
def _send_pairs(
    layout: _Rows, weights: Floats, rows: Ints, source: Floats, beliefs: Floats, messages: Floats, damping: float
) -> int:
    """For rows of two Booleans, as far as all is moderate. Returns how many that is."""
    scores, members, offsets = layout
    for done in range(len(rows)):
        row = np.uint64(rows[done])
        a, b = np.uint64(offsets[0] + 2 * members[0, row]), np.uint64(offsets[1] + 2 * members[1, row])
        on_a, on_b, to_a, to_b = a + np.uint64(1), b + np.uint64(1), messages[row, 0], messages[row, 1]
        # One that cannot be off has log-odds that are infinite or NaN.
        from_a, from_b = source[on_a] - source[a] - to_a, source[on_b] - source[b] - to_b
        if not (from_a < _MODERATE and from_b < _MODERATE and abs(scores[row]) < _MODERATE):
            return done
        change_a = (1.0 - damping) * (_to_other(weights[row], from_b) - to_a)
        change_b = (1.0 - damping) * (_to_other(weights[row], from_a) - to_b)
        messages[row, 0], messages[row, 1] = to_a + change_a, to_b + change_b
        beliefs[on_a] += change_a
        beliefs[on_b] += change_b
    return len(rows)


@kernel
def _bethe_terms(
    layout: _Rows, rows: Ints, beliefs: Floats, messages: Floats, log_z: Floats, marginals: Floats
) -> None:
    for row in rows:
        score = layout.scores[row]
        first = second = np.inf
        if len(layout.offsets) == 2:
            first = _incoming_log_odds(layout, 0, row, beliefs, messages)
            second = _incoming_log_odds(layout, 1, row, beliefs, messages)
        if first < _MODERATE and second < _MODERATE and score < _MODERATE:
            both = exp(score + first + second)
            total = 1.0 + exp(first) + exp(second) + both
            log_z[row] = beliefs[_off(layout, 0, row)] + beliefs[_off(layout, 1, row)] + log(total)
            marginals[row] = both / total
        else:
            some_off, all_on = _split(layout, row, -1, beliefs, messages)
            log_z[row] = log_add(some_off, all_on + score)
            if log_z[row] > -np.inf:
                marginals[row] = math.exp(all_on + score - log_z[row])


@inline
def _all_on(layout: _Rows, row: int, left_out: int, marginals: Floats) -> float:
    """The product of P(on), which is 0 only if one of them is, so that a forbidding score is always felt."""
    product = 1.0
    for slot in range(len(layout.offsets)):
        if slot != left_out:
            on = marginals[_off(layout, slot, row) + 1]
            if on == 0.0:
                return 0.0
            product = max(product * on, 1e-300)
    return product


@kernel
def _add_expected(layout: _Rows, rows: Ints, slot: int, marginals: Floats, fields: Floats) -> None:
    for row in rows:
        others = _all_on(layout, row, slot, marginals)
        if others > 0.0:
            fields[_off(layout, slot, row) + 1] += others * layout.scores[row]


@kernel
def _expected_terms(layout: _Rows, marginals: Floats) -> tuple[Floats, Floats]:
    expected, all_on = np.zeros(len(layout.scores)), np.empty(len(layout.scores))
    for row in range(len(all_on)):
        all_on[row] = _all_on(layout, row, -1, marginals)
        if all_on[row] > 0.0:
            expected[row] = all_on[row] * layout.scores[row]
    return expected, all_on
