"""A score that counts only when several Booleans are all on."""

import math
from functools import partial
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
from plait.kernels.logspace import exponentiate, log_add
from plait.kernels.threads import spread

_ROW_COST = 100
_RUN = 256
# In nats. Pairs are moderate if no score is beyond the first, and those of no Boolean add up to more than the second.
# Log-odds can then be cut off at the third, which leaves a Boolean certain and every product within float64.
_MOST_SCORE, _MOST_INFLUENCE, _CERTAIN = 30.0, 200.0, 320.0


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
    def _pair_weights(self) -> Floats | None:
        """exp(score) for each row, if the rows are moderate pairs."""
        is_moderate = len(self.scope) == 2 and _are_moderate(self._row_scores, self.members)
        return np.exp(self._row_scores) if is_moderate else None

    def _layout(self, values: Values) -> _Rows:
        return _Rows(self._row_scores, self.members, values.offsets(self.scope))

    def _gradient(self, entries: Ints, all_on: Floats) -> Floats:
        return sum_by_item(all_on, entries, self.scores.size).reshape(self.scores.shape)

    def new_messages(self) -> Floats:
        """One log odds ratio for each Boolean of each row, which is added to the belief in "on"."""
        return np.zeros(self.members.shape[::-1])

    def send(self, source: Values, beliefs: Values, messages: Floats, rows: Ints, damping: float) -> None:
        layout, state = self._layout(beliefs), (source.flat, beliefs.flat, messages, damping)
        send = _send if self._pair_weights is None else partial(_send_pairs, self._pair_weights, source is beliefs)
        spread(lambda shard: send(layout, shard, *state), rows, _ROW_COST, self.row_items)

    def bethe_terms(self, beliefs: Values, messages: Floats, weights: Floats) -> Summary:
        layout, (log_z, all_on) = self._layout(beliefs), np.zeros((2, len(self.row_items)))
        state = beliefs.flat, messages, log_z, all_on
        terms = _bethe_terms if self._pair_weights is None else partial(_terms_of_pairs, self._pair_weights)
        spread(lambda rows: terms(layout, rows, *state), self.rows_of(weights != 0), _ROW_COST)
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
    return layout.offsets[slot] + 2 * layout.members[slot, np.uint64(row)]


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


@kernel
def _send(layout: _Rows, rows: Ints, source: Floats, beliefs: Floats, messages: Floats, damping: float) -> None:
    outgoing = np.empty(len(layout.offsets))
    for row in rows:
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


@kernel
def _are_moderate(scores: Floats, members: Ints) -> bool:
    influence = np.zeros(members.max() + 1 if len(scores) else 0)
    for row, score in enumerate(scores):
        a, b = np.uint64(members[0, row]), np.uint64(members[1, row])
        influence[a], influence[b] = influence[a] + abs(score), influence[b] + abs(score)
        if abs(score) > _MOST_SCORE or max(influence[a], influence[b]) > _MOST_INFLUENCE:
            return False
    return True


@inline
def _odds_at(off: int, beliefs: Floats, odds: Floats) -> float:
    """`odds` has them for the Booleans that were asked for before, and otherwise 0."""
    if odds[np.uint64(off >> 1)] == 0.0:
        difference = max(beliefs[off + 1], -1e300) - max(beliefs[off], -1e300)
        odds[np.uint64(off >> 1)] = exp(min(max(difference, -_CERTAIN), _CERTAIN))
    return odds[np.uint64(off >> 1)]


@kernel
def _send_pairs(
    weights: Floats,
    is_sequential: bool,
    layout: _Rows,
    rows: Ints,
    source: Floats,
    beliefs: Floats,
    messages: Floats,
    damping: float,
) -> None:
    """As ratios, so that a row waits for no exp or log. Those are taken for a run of rows at once.

    m_{→a} = (1 + weight · r) / (1 + r)            where r = odds_b / m_{→b}
    """
    odds, ratios = np.zeros(len(source) // 2), np.empty(2 * _RUN)
    for first in range(0, len(rows), _RUN):
        run = rows[first : first + _RUN]
        for i, row in enumerate(run):
            ratios[2 * i], ratios[2 * i + 1] = messages[np.uint64(row), 0], messages[np.uint64(row), 1]
        exponentiate(ratios[: 2 * len(run)])
        for i, row in enumerate(run):
            a, b, weight = _off(layout, 0, row), _off(layout, 1, row), weights[np.uint64(row)]
            to_a, odds_a = ratios[2 * i], _odds_at(a, source, odds)
            to_b, odds_b = ratios[2 * i + 1], _odds_at(b, source, odds)
            change_a = (to_b + weight * odds_b) / ((to_b + odds_b) * to_a)
            change_b = (to_a + weight * odds_a) / ((to_a + odds_a) * to_b)
            if damping:
                change_a, change_b = exp((1.0 - damping) * log(change_a)), exp((1.0 - damping) * log(change_b))
            ratios[2 * i], ratios[2 * i + 1] = change_a, change_b
            if is_sequential:
                odds[np.uint64(a >> 1)] *= change_a
                odds[np.uint64(b >> 1)] *= change_b
        for i in range(2 * len(run)):
            ratios[i] = log(ratios[i])
        for i, row in enumerate(run):
            for slot in range(2):
                messages[np.uint64(row), slot] += ratios[2 * i + slot]
                beliefs[np.uint64(_off(layout, slot, row) + 1)] += ratios[2 * i + slot]


@kernel
def _bethe_terms(
    layout: _Rows, rows: Ints, beliefs: Floats, messages: Floats, log_z: Floats, marginals: Floats
) -> None:
    for row in rows:
        some_off, all_on = _split(layout, row, -1, beliefs, messages)
        log_z[row] = log_add(some_off, all_on + layout.scores[row])
        if log_z[row] > -np.inf:
            marginals[row] = math.exp(all_on + layout.scores[row] - log_z[row])


@kernel
def _terms_of_pairs(
    weights: Floats, layout: _Rows, rows: Ints, beliefs: Floats, messages: Floats, log_z: Floats, marginals: Floats
) -> None:
    """Each Boolean's incoming weights are scaled so that the larger is 1."""
    scaled, totals = np.empty((_RUN, 4)), np.empty(_RUN)
    for first in range(0, len(rows), _RUN):
        run = rows[first : first + _RUN]
        for i, row in enumerate(run):
            for slot in range(2):
                place = _off(layout, slot, row)
                off, on = beliefs[place], beliefs[place + 1] - messages[row, slot]
                top = max(off, on, -1e300)
                scaled[i, 2 * slot], scaled[i, 2 * slot + 1], log_z[row] = off - top, on - top, log_z[row] + top
        exponentiate(scaled[: len(run)])
        for i, row in enumerate(run):
            both = weights[row] * scaled[i, 1] * scaled[i, 3]
            totals[i] = both + scaled[i, 0] * (scaled[i, 2] + scaled[i, 3]) + scaled[i, 1] * scaled[i, 2]
            marginals[row] = both / totals[i] if both else 0.0
        for i in range(len(run)):
            totals[i] = log(totals[i])
        for i, row in enumerate(run):
            log_z[row] += totals[i]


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
