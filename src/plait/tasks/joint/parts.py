"""One pair's parts and their features: nodes, links, bispans, and the places where these meet."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.data.parallel.pair import DocPair
from plait.factors.spans.span_tree import SpanTree
from plait.features.hashing import Hashes, Strings
from plait.features.matrix import Feature, FeatureMatrix, conjoin, hashed
from plait.kernels import Bools, Floats, Ints
from plait.tasks.aligner.bispans import likely_bispans
from plait.tasks.stacking import BITS

# A node takes part in synchronisation only if its own parser gives it this much.
_LEAST_NODE = 0.002
# Every pair of such nodes is weighed, and a long sentence that puzzles its parser has tens of thousands.
_MOST_NODES = 2_000
# Two nodes may match if fewer links than this are expected to join one of them to words outside the other.
_MOST_COST = 1.5
_SIZE_CLASSES = np.array([2, 3, 4, 6, 10, 20])


class CrossFactor(NamedTuple):
    """Rows of Booleans that score when all are on. Each is named by its kind, and its indices (axes, rows)."""

    members: dict[str, Ints]
    features: FeatureMatrix


class Parts(NamedTuple):
    span_scores: Sequence[Floats]
    links: FeatureMatrix
    bispans: Ints
    bispan_features: FeatureMatrix
    cross_factors: list[CrossFactor]

    @classmethod
    def of(
        cls, pair: DocPair, span_scores: Sequence[Floats], posteriors: Floats, synchronised: bool, *gold: Bools
    ) -> "Parts":
        """From the independent models' scores. The chart can derive the `gold` links, if they are given."""
        tags = [Strings.of(side.column("xpos")).whole() for side in pair.sides]
        chart = _Shapes(likely_bispans(posteriors, *gold), posteriors, tags)
        cross_factors = []
        if synchronised:
            likely = [_likely_nodes(scores) for scores in span_scores]
            cross_factors = [_with_bispans(sides, chart, likely) for sides in ((0,), (1,), (0, 1))]
            cross_factors.append(_without_bispans(likely, posteriors, tags))
        of_bispans = hashed(1, chart.features(), (len(chart.bispans),), BITS)
        return cls(span_scores, _link_features(posteriors, tags), chart.bispans, of_bispans, cross_factors)


def node_features(side: int, scores: Floats) -> FeatureMatrix:
    """(B, n, n, L, 2): they rescale and shift the parser's scores, which are too sure on sentences it has not seen."""
    return hashed(2 + side, [(0, scores / 2), (np.arange(scores.shape[-1]), 1.0)], scores.shape, BITS)


def _likely_nodes(scores: Floats) -> Bools:
    """(n, n, L - 1), without label 0, which marks a span that is no node."""
    marginals = SpanTree(scores[None]).marginals[0, ..., 1:]
    ranked = np.sort(marginals[marginals > _LEAST_NODE])
    return marginals > (ranked[-_MOST_NODES - 1] if len(ranked) > _MOST_NODES else _LEAST_NODE)


def _link_features(posteriors: Floats, tags: Sequence[Hashes]) -> FeatureMatrix:
    both, log_odds = conjoin(tags[0][:, None], tags[1]), np.log((posteriors + 1e-5) / (1 + 1e-5 - posteriors))
    best = [posteriors / (posteriors.max(axis=axis, keepdims=True) + 1e-3) for axis in (0, 1)]
    features: list[Feature] = [(0, 3.0), (both, 1.0), (tags[0][:, None], 1.0), (tags[1], 1.0)]
    features += [(0, each) for each in (log_odds, 3 * posteriors, 3 * np.sqrt(posteriors), *best)]
    return hashed(0, features, posteriors.shape, BITS)


def _masses(bispans: Ints, posteriors: Floats) -> tuple[Floats, Floats]:
    """The expected number of links inside each bispan, and of those with just one end inside."""
    before = np.pad(posteriors.cumsum(axis=0).cumsum(axis=1), (1, 0))

    def mass(top: Ints | int, bottom: Ints | int, left: Ints | int, right: Ints | int) -> Floats:
        return before[bottom, right] - before[top, right] - before[bottom, left] + before[top, left]

    top, bottom, left, right = np.add(bispans, [0, 1, 0, 1]).T
    held = np.maximum(mass(top, bottom, left, right), 0.0)
    return held, mass(top, bottom, 0, -1) + mass(0, -1, left, right) - 2 * held


class _Shapes:
    """What can be said of each bispan without the trees."""

    def __init__(self, bispans: Ints, posteriors: Floats, tags: Sequence[Hashes]) -> None:
        self.bispans, (self.held, self.cost) = bispans, _masses(bispans, posteriors)
        firsts, lasts = bispans[:, ::2].T, bispans[:, 1::2].T
        sizes = lasts - firsts + 1
        self.sizes = np.searchsorted(_SIZE_CLASSES, sizes, side="right")
        self.skew = np.clip(np.rint(2 * np.log2(sizes[0] / sizes[1])), -4, 4).astype(np.int64) + 4
        self.edges = [conjoin(tags[0][ends[0]], tags[1][ends[1]]) for ends in (firsts, lasts)]

    def features(self) -> list[Feature]:
        features: list[Feature] = [(0, 1.0), (0, self.cost), (conjoin(*self.sizes), 0.5), (self.skew, 0.5)]
        return features + [(each, 0.3) for each in self.edges]

    def with_labels(self, group: int, rows: Ints, labels: Sequence[Ints]) -> FeatureMatrix:
        named, sizes, cost = conjoin(*labels), self.sizes[:, rows], self.cost[rows]
        features: list[Feature] = [(0, 2.0), (named, 1.0), (conjoin(*sizes), 1.0), (self.skew[rows], 1.0)]
        features += [(0, cost), (0, 2 * np.exp(-3 * cost)), (0, np.minimum(self.held[rows], 2.0))]
        features += [(0, 2 * self.held[rows] / (self.held[rows] + cost + 0.3))]
        features += [(each[rows], 0.5) for each in self.edges] + [(conjoin(named, each), 0.5) for each in sizes]
        return hashed(group, features, rows.shape, BITS)


def _with_bispans(sides: tuple[int, ...], chart: _Shapes, likely: Sequence[Bools]) -> CrossFactor:
    """A bispan with a node over its source span, over its target span, or both."""
    spans = [chart.bispans[:, 2 * side : 2 * side + 2].T for side in sides]
    possible = [likely[side][*span] for side, span in zip(sides, spans)]
    rows, *labels = np.nonzero(possible[0] if len(sides) == 1 else possible[0][:, :, None] & possible[1][:, None])
    nodes = {
        ("source", "target")[side]: np.vstack([span[:, rows], label + 1])
        for side, span, label in zip(sides, spans, labels)
    }
    return CrossFactor({"bispan": rows[None], **nodes}, chart.with_labels(3 + len(sides) + sum(sides), rows, labels))


def _without_bispans(likely: Sequence[Bools], posteriors: Floats, tags: Sequence[Hashes]) -> CrossFactor:
    """Two nodes whose words the aligner pairs up.

    Unlinked words and the many bracketings of one alignment spread q(bispan) thin, and mean field passes evidence
    only in proportion to it. These partial matches do not wait for it, and also reach nodes that no ITG can pair.
    """
    nodes = [np.argwhere(each) + np.array([0, 0, 1]) for each in likely]
    source, target = np.repeat(nodes[0], len(nodes[1]), axis=0), np.tile(nodes[1], (len(nodes[0]), 1))
    held, cost = _masses(np.hstack([source[:, :2], target[:, :2]]), posteriors)
    source, target = (each[(cost < _MOST_COST) & (held > 0.2)].T for each in (source, target))
    shapes = _Shapes(np.vstack([source[:2], target[:2]]).T, posteriors, tags)
    features = shapes.with_labels(7, np.arange(source.shape[1]), [source[2], target[2]])
    return CrossFactor({"source": source, "target": target}, features)
