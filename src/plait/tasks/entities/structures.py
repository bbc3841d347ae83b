"""Which sets of spans are possible: a segmentation for flat entities, and a bracketing for nested ones.

Both take scores, and give marginals, as (B, T, D, 1 + K): [first word, length - 1, label], with label 0 for no entity.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from plait.factors.semi_markov import SemiMarkov
from plait.factors.spans.span_tree import SpanTree
from plait.kernels import Bools, Floats, Ints
from plait.learning.likelihood import Derived
from plait.learning.weights import Weights
from plait.tasks.labeller.model import LabelGraph


class SpanGraph(LabelGraph, ABC):
    """Its one part is "spans". `label_numbers` has the model's number of each of its labels, from 0."""

    spans: Derived
    label_numbers: Ints

    @abstractmethod
    def marginals(self) -> Floats: ...

    @abstractmethod
    def holding(self, gold: Ints) -> Any:
        """What to observe for exactly these spans. `gold` is (4, spans): the index of each."""

    @staticmethod
    @abstractmethod
    def can_hold(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
        """Two spans, each from a start up to an end."""

    def state_marginals(self) -> Floats:
        """(B, T, 1 + 4K): how many spans of each label a word is expected to begin, continue, end or be; and none."""
        counts = self.spans.pull_back(self.marginals())[0][1]
        counts[..., 0] = np.maximum(1 + counts[..., 0], 0.0)
        return counts


class Flat(SpanGraph):
    """A semi-Markov CRF (Sarawagi and Cohen 2004)."""

    @classmethod
    def of(cls, spans: Derived, steps: Weights | Derived, lengths: Ints) -> "Flat":
        structure = SemiMarkov(spans.scores, steps.values if isinstance(steps, Weights) else steps.scores, lengths)
        graph = cls({"spans": structure}, [(spans, structure), (steps, structure, "transition")])
        graph.spans = spans
        return graph

    def marginals(self) -> Floats:
        """The scores at hand save taking them from the structure's Booleans."""
        return self["spans"].sum_over(self.spans.scores)[1]

    def holding(self, gold: Ints) -> Ints:
        (item, first, more, label), shape = gold, self.spans.scores.shape
        labels, opened = np.full(shape[:3], -1), np.zeros((shape[0], shape[1] + 1), dtype=np.int64)
        opened[item, first] = 1
        opened[item, first + more + 1] -= 1
        labels[:, :, 0] = -opened.cumsum(axis=1)[:, :-1]
        labels[item, first, more] = label
        return labels

    def within(self, allowed: Bools) -> SemiMarkov:
        """The structure with only these spans. It is the one that `marginals` then speaks of."""
        self.spans = self.spans._replace(scores=np.where(allowed, self.spans.scores, -np.inf))
        return SemiMarkov(self.spans.scores, self["spans"].transition, self["spans"].lengths)

    @staticmethod
    def can_hold(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
        return a[1] <= b[0] or b[1] <= a[0]


class Nested(SpanGraph):
    """A binary tree in which most nodes are no entity. Training sums over all that hold the gold (Fu et al. 2021)."""

    chart: Floats

    @classmethod
    def of(cls, spans: Derived, lengths: Ints) -> "Nested":
        chart = _as_chart(spans.scores)
        source = Derived(chart, lambda gradient: spans.pull_back(_as_band(gradient, spans.scores.shape[2])))
        graph = cls({"spans": (tree := SpanTree(chart, lengths))}, [(source, tree)])
        graph.spans, graph.chart = spans, chart
        return graph

    def marginals(self) -> Floats:
        return _as_band(self["spans"].marginals, self.spans.scores.shape[2])

    def holding(self, gold: Ints) -> SpanTree:
        item, first, more, label = gold
        held, last = np.full(self.chart.shape, -np.inf), first + more
        held[..., 0] = 0.0
        for b, i, j in zip(item, first, last):
            # A binary tree with no node across a span has that span.
            held[b, :i, i:j, 0] = held[b, i + 1 : j + 1, j + 1 :, 0] = held[b, i, j, 0] = -np.inf
        held[item, first, last, label] = self.chart[item, first, last, label]
        return SpanTree(held, self["spans"].lengths)

    @staticmethod
    def can_hold(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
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
