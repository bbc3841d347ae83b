"""Which sets of spans are possible: a segmentation for flat entities, and a bracketing for nested ones.

Both take scores, and give marginals, as (B, T, D, 1 + K): [first word, length - 1, label], with label 0 for no entity.
"""

from typing import NamedTuple

import numpy as np

from plait.factors.semi_markov import SemiMarkov
from plait.factors.spans.span_tree import SpanTree
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Derived, Lesson
from plait.learning.weights import Weights
from plait.tasks.entities.shortlist import shortlisted_steps


class Flat(NamedTuple):
    """A semi-Markov CRF (Sarawagi and Cohen 2004). With `steps`, over a shortlist of the labels."""

    transition: Weights
    steps: Derived | None = None

    def among(self, labels: Ints) -> "Flat":
        return Flat(self.transition, shortlisted_steps(self.transition, labels))

    def build(self, scores: Floats, lengths: Ints) -> SemiMarkov:
        return SemiMarkov(scores, self.steps.scores if self.steps else self.transition.values, lengths)

    def marginals(self, scores: Floats, lengths: Ints) -> Floats:
        return self.build(scores, lengths).sum_over(scores)[1]

    def lesson(self, spans: Derived, lengths: Ints, gold: Ints) -> Lesson:
        """`gold` is (4, spans): the index of each."""
        item, first, more, label = gold
        structure, labels = self.build(spans.scores, lengths), np.full(spans.scores.shape[:3], -1)
        opened = np.zeros((len(lengths), spans.scores.shape[1] + 1), dtype=np.int64)
        opened[item, first] = 1
        opened[item, first + more + 1] -= 1
        labels[:, :, 0] = -opened.cumsum(axis=1)[:, :-1]
        labels[item, first, more] = label
        return Lesson(structure, labels, [(spans, structure), (self.steps or self.transition, structure, "transition")])

    @staticmethod
    def can_hold(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
        """Two spans, each from a start up to an end."""
        return a[1] <= b[0] or b[1] <= a[0]


class Nested:
    """A binary tree in which most nodes are no entity. Training sums over all that hold the gold (Fu et al. 2021)."""

    def among(self, labels: Ints) -> "Nested":
        return self

    def build(self, scores: Floats, lengths: Ints) -> SpanTree:
        return SpanTree(_as_chart(scores), lengths)

    def marginals(self, scores: Floats, lengths: Ints) -> Floats:
        return _as_band(self.build(scores, lengths).marginals, scores.shape[2])

    def lesson(self, spans: Derived, lengths: Ints, gold: Ints) -> Lesson:
        chart, (item, first, more, label) = _as_chart(spans.scores), gold
        held, last = np.full(chart.shape, -np.inf), first + more
        held[..., 0] = 0.0
        for b, i, j in zip(item, first, last):
            # A binary tree with no node across a span has that span.
            held[b, :i, i:j, 0] = held[b, i + 1 : j + 1, j + 1 :, 0] = held[b, i, j, 0] = -np.inf
        held[item, first, last, label] = chart[item, first, last, label]
        tree = SpanTree(chart, lengths)
        source = Derived(chart, lambda gradient: spans.pull_back(_as_band(gradient, spans.scores.shape[2])))
        return Lesson(tree, SpanTree(held, lengths), [(source, tree)])

    @staticmethod
    def can_hold(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
        return a[:2] != b[:2] and not (a[0] < b[0] < a[1] < b[1] or b[0] < a[0] < b[1] < a[1])


def _places(size: int, longest: int) -> tuple[Ints, ...]:
    return np.nonzero(np.arange(size)[:, None] + np.arange(longest) < size)


def _as_chart(band: Floats) -> Floats:
    """(B, T, T, 1 + K), as [first word, last word, label]."""
    items, size, longest, labels = band.shape
    chart, (first, more) = np.full((items, size, size, labels), -np.inf), _places(size, longest)
    chart[:, first, first + more] = band[:, first, more]
    chart[..., 0] = 0.0
    return chart


def _as_band(chart: Floats, longest: int) -> Floats:
    items, size, _, labels = chart.shape
    band, (first, more) = np.zeros((items, size, longest, labels)), _places(size, longest)
    band[:, first, more] = chart[:, first, first + more]
    return band
