"""Binary bracketings with a score for each labelled span: CKY inside-outside, after summing out the labels.

    inside(i, j) = Σ_label φ(i, j, label) Σ_m inside(i, m) inside(m + 1, j)

The marginal of a span is inside times outside over Z (Baker 1979).
"""

import numpy as np
from numpy.typing import ArrayLike

from plait.factors.spans.bracketing import Bracketing, splits
from plait.graph.circuit import Circuit
from plait.graph.variables import Booleans
from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.charts import (
    LOG_SUM,
    MAX,
    SUM,
    as_left,
    as_right,
    choose,
    choose_split,
    is_precise,
    join,
    new_charts,
    times,
    weight_of,
)
from plait.kernels.compiler.memory import flat
from plait.kernels.compiler.reductions import largest
from plait.kernels.elementary import exp, exp_single, log
from plait.kernels.logspace import log_sum, softmax
from plait.kernels.threads import spread

# A span's own weight; its inner weight, with its own; its outer weight, without and with its own.
_SPAN, _INNER, _OUTER, _THROUGH = range(4)
_MODERATE = 1e10


class SpanTree(Bracketing):
    """A binary tree over the words, with one label on each of its 2n - 1 spans (Stern, Andreas and Klein 2017).

    A configuration is (B, n, n): the label of each span in the tree, and -1 for every other.

    Args:
        scores: (B, n, n, L) as [first word, last word, label], or `Booleans` of that shape. Entries with the last word
            before the first are padding.
        lengths: (B,). By default n, or as many words as the Booleans' mask leaves.

    From float32 scores, `marginals` is float32 too: its size, more than the chart, sets the time.

    Raises:
        ValueError: for a wrong shape, or NaN or +inf outside the padding.

    Example:
        >>> np.exp(plait.SpanTree(np.zeros((1, 4, 4, 1))).log_partition).round()  # the bracketings of four words
        array([5.])
    """

    def __init__(self, scores: Booleans | ArrayLike, lengths: ArrayLike | None = None) -> None:
        super().__init__(scores, lengths)
        self._item_cost = self._shape[1] ** 2 * (self._shape[1] + 10 * self._shape[3])

    def _sum(self, scores: Floats) -> tuple[Floats, Floats]:
        log_z, marginals = np.zeros(len(scores)), np.empty_like(scores)
        spread(lambda items: _marginals(scores, self.lengths, items, log_z, marginals), self.row_items, self._item_cost)
        return log_z, marginals

    def write_circuit(self, circuit: Circuit, item: int, scores: Ints, *parameters: Ints) -> Ints:
        """inside(i, j) = Σ_label scores(i, j, label) Σ_m inside(i, m) inside(m + 1, j)."""
        length = self.lengths[item]
        spans = circuit.sum(scores[item, :length, :length])
        inside = spans.copy()
        for width in range(1, length):
            i, m, j = splits(length, width)
            inside[i, j] = circuit.sum(spans[i, j], inside[i, m], inside[m + 1, j])[:, None]
        return inside[:1, -1:]

    def _trace(self, scores: Floats, uniforms: Floats) -> tuple[Floats, Ints]:
        totals, labels = np.zeros(len(scores)), np.full(uniforms.shape[:2] + scores.shape[1:3], -1)
        model = (self._doubles(scores), self.lengths)
        spread(lambda items: _trees(*model, items, uniforms, totals, labels), self.row_items, self._item_cost)
        return totals, labels


@inline
def _sum_rows(rows: Floats, totals: Floats) -> None:
    for place in range(len(rows)):
        total = rows.dtype.type(0)
        for label in range(rows.shape[1]):
            total += rows[place, label]
        totals[place] = total


@inline
def _sum_labels(scores: Floats, length: int, out: Floats, spans: Floats, totals: Floats) -> None:
    """`out` gets the labels' weights on their span's own scale, `totals` their sum, and `spans` the true log sum."""
    labels, lowest = scores.shape[2], np.finfo(out.dtype).min
    for first in range(length):
        given, row = scores[first, first:length], out[first, first:length]
        logs, cells = flat(given), flat(row)
        # Finding each span's best label would cost more than the rest, and moderate scores need no shift. In float64
        # they get it all the same, so that a certain label has exactly 1.
        is_moderate = out.itemsize == 4
        if is_moderate:
            for i in range(len(cells)):
                cells[i] = exp_single(np.float32(min(logs[i], np.float32(80))))
            _sum_rows(row, totals[:, first])
            for width in range(len(row)):
                spans[width, first] = 0.0
                is_moderate &= 1 / _MODERATE < totals[width, first] < _MODERATE
        if is_moderate:
            continue
        for width in range(len(row)):
            spans[width, first] = top = largest(given[width])
            shift = top if top > lowest else lowest
            for label in range(labels):
                row[width, label] = given[width, label] - shift
        for i in range(len(cells)):
            cells[i] = exp_single(np.float32(cells[i])) if out.itemsize == 4 else exp(cells[i])
        _sum_rows(row, totals[:, first])
    for width in range(length):
        for first in range(length - width):
            spans[width, first] += log(totals[width, first])


@inline
def _centre(spans: Floats, length: int) -> float:
    """Every tree has each word and n - 1 longer spans. So take out what those typically score, and return the sum."""
    shift, total, count = 0.0, 0.0, 0
    for first in range(length):
        shift, spans[0, first] = shift + spans[0, first], 0.0
    for width in range(1, length):
        for first in range(length - width):
            if spans[width, first] > -np.inf:
                total, count = total + spans[width, first], count + 1
    typical = total / max(count, 1) + 1.0
    for width in range(1, length):
        for first in range(length - width):
            spans[width, first] -= typical
    return shift + (length - 1) * typical


@kernel
def _inside(spans: Floats, length: int, semiring: int) -> Floats:
    charts = new_charts(4, length, semiring)
    for width in range(length):
        if width > 0:
            join(charts, _INNER, _INNER, _INNER, width, length, semiring)
        for first in range(length - width):
            charts[_SPAN, width, first] = weight = weight_of(spans[width, first], semiring)
            charts[_INNER, width, first] = (
                times(charts[_INNER, width, first], weight, semiring) if width > 0 else weight
            )
    return charts


@inline
def _outside(charts: Floats, length: int) -> None:
    charts[_OUTER, length - 1, 0] = 1.0 / charts[_INNER, length - 1, 0]
    for width in range(length - 1, -1, -1):
        as_left(charts, _OUTER, _THROUGH, _INNER, width, length, SUM)
        as_right(charts, _OUTER, _THROUGH, _INNER, width, length, SUM)
        for first in range(length - width):
            charts[_THROUGH, width, first] = charts[_OUTER, width, first] * charts[_SPAN, width, first]


@inline
def _share_down(inner: Floats, length: int, mass: Floats) -> None:
    """Each span shares its probability among its splits, so a certain span gets exactly 1 however large the logs."""
    shares = np.empty(length)
    for width in range(length - 1, 0, -1):
        for first in range(length - width):
            if mass[width, first] > 0.0:
                for left in range(width):
                    shares[left] = inner[left, first] + inner[width - 1 - left, first + left + 1]
                softmax(shares[:width], shares[:width])
                for left in range(width):
                    mass[left, first] += mass[width, first] * shares[left]
                    mass[width - 1 - left, first + left + 1] += mass[width, first] * shares[left]


@kernel
def _span_marginals(spans: Floats, length: int) -> float:
    """Replace the spans' scores by their marginals, and return log Z. It turns to logs if weights lose precision."""
    shift = _centre(spans, length)
    charts = _inside(spans, length, SUM)
    if shift > -np.inf and charts[_INNER, length - 1, 0] > 0.0 and is_precise(charts[:_OUTER]):
        _outside(charts, length)
        if is_precise(charts[_OUTER:]):
            for width in range(length):
                for first in range(length - width):
                    spans[width, first] = charts[_OUTER, width, first] * charts[_INNER, width, first]
            return shift + log(charts[_INNER, length - 1, 0])
    inner = _inside(spans, length, LOG_SUM)[_INNER]
    spans[:] = 0.0
    spans[length - 1, 0] = 1.0 if shift + inner[length - 1, 0] > -np.inf else 0.0
    _share_down(inner, length, spans)
    return shift + inner[length - 1, 0]


@kernel
def _marginals(scores: Floats, lengths: Ints, items: Ints, log_z: Floats, out: Floats) -> None:
    spans, totals = np.empty(scores.shape[1:3]), np.empty(scores.shape[1:3])
    for item in items:
        length = lengths[item]
        if length > 0:
            _sum_labels(scores[item], length, out[item], spans, totals)
            log_z[item] = _span_marginals(spans, length)
        flat(out[item, length:])[:] = 0.0
        for first in range(length):
            flat(out[item, first, :first])[:] = 0.0
            flat(out[item, first, length:])[:] = 0.0
            row = out[item, first, first:length]
            for width in range(len(row)):
                share = out.dtype.type(min(spans[width, first], 1.0) / max(totals[width, first], 1 / _MODERATE))
                for label in range(row.shape[1]):
                    row[width, label] *= share


@kernel
def _trees(scores: Floats, lengths: Ints, items: Ints, uniforms: Floats, totals: Floats, labels: Ints) -> None:
    spans, scratch = np.empty(scores.shape[1:3]), np.empty(scores.shape[1])
    for item in items:
        length, semiring = lengths[item], MAX if uniforms[item, 0, 0] < 0.0 else LOG_SUM
        if length == 0:
            continue
        for first in range(length):
            for last in range(first, length):
                by_label = scores[item, first, last]
                spans[last - first, first] = largest(by_label) if semiring == MAX else log_sum(by_label)
        inner = _inside(spans, length, semiring)[_INNER]
        totals[item] = inner[length - 1, 0]
        for draw in range(labels.shape[1] if totals[item] > -np.inf else 0):
            pending, used = [(0, length - 1)], 0
            while pending:
                first, last = pending.pop()
                labels[item, draw, first, last] = choose(scores[item, first, last], uniforms[item, draw, used])
                if first < last:
                    split = choose_split(inner, inner, first, last, uniforms[item, draw, used + 1], scratch)
                    pending += [(first, split), (split + 1, last)]
                used += 2
