"""A segmentation, or a chain as one with segments of one word, under constraints on how its fields occur.

The floor of the product is lowered until what it prunes is negligible beside what it keeps, and the result is then
exact. If the product outgrows its room first, dual decomposition between the lattice and the counts finds a Lagrange
multiplier for each field. Those steer a beam, whose paths all obey the constraints (Rush, Chang and Collins 2013).
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.caching import cached_property
from plait.factors.chain import Chain
from plait.inference.constrained.product import (
    UNLIMITED,
    Limits,
    Product,
    Segments,
    likely_segments,
    multiply,
    runs,
    viterbi,
)
from plait.kernels import Bools, Floats, Ints

# A bound on the error of a probability that is not worth more work. The error itself is mostly far less.
TOLERANCE = 0.05
# Edges: into one position, and in all.
_NARROWEST, _WIDEST, _MOST_EDGES = 64, 160, 2**21
# The first floor, as a share of the tolerance; and the least that a next one is of the one before.
_FIRST_FLOOR, _DEEPEST_DROP = 2e-3, 1e-6
_ROUNDS, _DUAL_STEPS = 3, 4 * 0.85 ** np.arange(25)
# A beam whose bound on its error is larger than this may have lost the answer.
_LOST_BEAM = 0.9
# An edge with a smaller marginal is no part of an answer of least risk.
_IMPLAUSIBLE = 1e-9


class Lattice(NamedTuple):
    """One sentence. Its scores and its marginals without constraints are (T, D, K), as for `SemiMarkov`."""

    scores: Floats
    marginals: Floats
    labels: Ints  # (K,): their numbers in the transitions and the limits


class Constrained:
    """The sentences of a text, joined, under some limits. An answer is an array of numbers of `segments`.

    Attributes:
        log_kept: log Z with the limits, less log Z without. It is -inf if nothing is feasible.
        error: a bound on that of any probability.
    """

    def __init__(
        self, lattices: Sequence[Lattice], transition: Floats, limits: Limits, tolerance: float = TOLERANCE
    ) -> None:
        self._lattices, self._transition, self._limits = lattices, transition, limits
        floor, no_multipliers = tolerance * _FIRST_FLOOR, np.zeros(len(limits.caps))
        for rounds_left in range(_ROUNDS, -1, -1):
            self.segments, left_out = self._segments(floor if rounds_left else 0.0)
            self.product = product = self._multiply(limits, no_multipliers, floor if rounds_left else 0.0)
            self.log_kept = product.log_z - product.log_z_alone if len(product.edges) else -np.inf
            kept, lost = math.exp(self.log_kept), left_out + product.lost
            self.error = lost / (kept + lost) if lost else 0.0
            if self.error <= tolerance or product.is_crowded:
                break
            floor *= max(kept / 30, _DEEPEST_DROP)
        if product.is_crowded and self.error > _LOST_BEAM:
            self.segments, _ = self._segments(0.0)
            self.product = self._multiply(limits, self._multipliers(), 0.0)
            self.log_kept, self.error = self.product.log_z - product.log_z_alone, 1.0

    def _segments(self, floor: float) -> tuple[Segments, float]:
        """Those with a marginal above the floor, and the sum of the others' marginals."""
        parts, left_out, bounds = [], 0.0, [0]
        for scores, marginals, labels in self._lattices:
            lattice = np.ascontiguousarray(scores), np.ascontiguousarray(marginals), labels
            part, lost = likely_segments(*lattice, bounds[-1], floor)
            parts.append(part)
            bounds.append(bounds[-1] + len(scores))
            left_out += lost
        opens = np.zeros(bounds[-1] + 1, dtype=bool)
        opens.put(bounds, True)
        starts, ends, labels, scores = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts))
        return Segments(starts, ends, labels, scores, opens, self._transition), left_out

    def _multiply(self, limits: Limits, multipliers: Floats, floor: float) -> Product:
        segments = self.segments
        if np.count_nonzero(multipliers):
            segments = segments._replace(
                scores=segments.scores + np.append(multipliers, 0)[limits.fields[segments.labels]]
            )
        width = min(max(_MOST_EDGES // len(segments.opens), _NARROWEST), _WIDEST)
        return Product(*multiply(segments, limits, multipliers, math.log(floor) if floor else -np.inf, width))

    def _multipliers(self) -> Floats:
        """Subgradient steps on  max_y [score(y) + λ · counts(y)] + max_n [score(n) - λ · n].  Order is left aside."""
        limits, given = self._limits, self.segments
        zeros, fields = np.zeros_like(limits.caps), limits.fields[given.labels]
        free = Limits.of(limits.fields, limits.each, 0 * limits.after.clip(-1), zeros + UNLIMITED, zeros, 0.0 * zeros)
        most = np.where(limits.after.diagonal() < 0, np.minimum(limits.most, 1), limits.most)
        lowest = np.where(limits.most < UNLIMITED, -np.inf, limits.after.diagonal())
        multipliers = np.zeros(len(most))
        for step in _DUAL_STEPS:
            self.segments = given._replace(scores=given.scores + np.append(multipliers, 0)[fields])
            if not len((relaxed := self._multiply(free, 0.0 * zeros, _DEEPEST_DROP)).edges):
                break
            counts = np.bincount(fields[viterbi(relaxed.edges, relaxed.weights)[1]] + 1, minlength=len(most) + 1)[1:]
            wanted = np.select(
                [multipliers < 0, multipliers > 0], [most, limits.least], counts.clip(limits.least, most)
            )
            moved = (multipliers + step * np.sign(wanted - counts)).clip(lowest, -limits.missing)
            if np.array_equal(moved, multipliers):
                break
            multipliers = moved
        self.segments = given
        return multipliers

    @cached_property
    def marginals(self) -> Floats:
        """Of each segment."""
        totals: Any = np.bincount(self.product.edges[:, 2] + 1, self.product.shares, len(self.segments.ends) + 1)
        return totals[1:]

    def best(self, gains: Floats | None = None) -> Ints:
        """The likeliest answer; or of those that obey the hard limits, the one whose segments gain most."""
        edges, weights, shares, *_ = self.product
        if gains is not None:
            weights = np.where(shares > _IMPLAUSIBLE, np.concatenate((gains, [0.0]))[edges[:, 2]], -1e6)
        return viterbi(edges, weights)[1]

    def ranked(self) -> Iterator[tuple[Ints, float]]:
        """The answers with their log probabilities, the likeliest first: A* backwards, guided by Viterbi."""
        edges, weights, _, log_z, *_ = self.product
        to_node, by_head = viterbi(edges, weights)[0], edges[:, 1].argsort(kind="stable")
        firsts = edges[by_head, 1].searchsorted(np.arange(len(to_node) + 1))
        queue: list[tuple[float, int, float, tuple[int, ...]]] = [(0.0, len(to_node) - 1, 0.0, ())]
        while queue:
            _, node, score, path = heapq.heappop(queue)
            if node == 0:
                yield np.array(path[:-1], dtype=np.int64), score - log_z
            for edge in by_head[firsts[node] : firsts[node + 1]]:
                (tail, _, segment), longer = edges[edge].tolist(), score + weights[edge]
                heapq.heappush(queue, (-round(longer + to_node[tail], 9), tail, longer, (segment, *path)))


class ConstrainedChains:
    """Some `rows` of a chain, each under its own limits. It answers as a `Chain` with no other rows would."""

    def __init__(self, chain: Chain, rows: Ints, limits: Sequence[Limits], tolerance: float = TOLERANCE) -> None:
        self.lengths, self.row_items, self.state_scores = (
            chain.lengths[rows],
            np.arange(len(rows)),
            chain.state_scores[rows],
        )
        scores, marginals = chain.state_scores[:, :, None], chain._sums[1][:, :, None]
        self._shape, states = (len(rows), *chain.state_scores.shape[1:]), np.arange(scores.shape[3])
        self.rows = [
            Constrained(
                [Lattice(scores[row, :length], marginals[row, :length], states)], chain.transition, of_row, tolerance
            )
            for row, length, of_row in zip(rows, self.lengths, limits)
        ]

    def states(self, row: int, answer: Ints) -> Ints:
        states = np.full(self._shape[1], -1)
        states[: len(answer)] = self.rows[row].segments.labels[answer]
        return states

    @cached_property
    def _sums(self) -> tuple[Floats, Floats]:
        marginals = np.zeros(self._shape)
        for of_row, row in zip(marginals, self.rows):
            of_row[row.segments.starts, row.segments.labels] = row.marginals
        return np.zeros(len(marginals)), marginals

    def _stretches(self, tags: Ints, continues: Bools) -> Floats:
        out = np.zeros(tags.shape)
        for of_row, given, row in zip(out, tags, self.rows):
            starts, labels = row.segments.starts, row.segments.labels
            if row.log_kept > -np.inf:
                shares = runs(row.product.edges, row.product.shares, given[starts] == labels, continues[labels])
                of_row += np.bincount(starts, shares, len(of_row))
        return out

    def top_k_over(self, _: Floats, k: int) -> tuple[Ints, Floats]:
        """The scores are log probabilities, to go with a log Z of 0."""
        tags, scores = np.full((len(self.rows), k, self._shape[1]), -1), np.full((len(self.rows), k), -np.inf)
        for number, row in enumerate(self.rows):
            for rank, (answer, score) in zip(range(k if row.log_kept > -np.inf else 0), row.ranked()):
                tags[number, rank], scores[number, rank] = self.states(number, answer), score
        return tags, scores
