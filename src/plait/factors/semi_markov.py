"""Segmentations with a label on each segment (Sarawagi and Cohen 2004). It uses only the public protocol.

    ends[t, k]   = ⊕_d  starts[t - d, k] + scores[t - d, d - 1, k]        a segment with label k ends before t
    starts[t, k] = ⊕_j  ends[t, j] + transition[j, k]                     one with label k starts at t

⊕ is log Σ exp for sums, and max for the best segmentation. Going backwards, each cell shares its mass among its terms:
in proportion for the marginals, or all to one for the best segmentation or a sample.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from plait.protocol import (
    Booleans,
    Circuit,
    Floats,
    Ints,
    Structure,
    Summary,
    as_integers,
    as_lengths,
    exp,
    kernel,
    require_range,
    require_shape,
)

# From terms (terms, ...) to their ⊕, and to each one's share of it.
_Reduce = Callable[[Floats], tuple[Floats, Floats]]


class SemiMarkov(Structure):
    """A Boolean for each labelled segment, on condition that those that are on cover each position once.

    A configuration is (B, T, D): the label of each segment that is on, and -1 for every other.

    Args:
        scores: (B, T, D, K) as [first position, length - 1, label], or `Booleans` of that shape. A segment that would
            pass the end is padding.
        transition: (K, K), as [previous segment's label, next one's].
        lengths: (B,). By default T, or as many positions as the Booleans' mask leaves.

    Raises:
        ValueError: for a wrong shape, or NaN or +inf outside the padding.

    Example:
        >>> np.exp(plait.SemiMarkov(np.zeros((1, 4, 2, 1)), [[0.0]]).log_partition).round()  # 4 as a sum of 1s and 2s
        array([5.])
    """

    boolean = True
    parameter_names = ("transition",)
    declares_all_scores = True
    transition: Floats

    def __init__(self, scores: Booleans | ArrayLike, transition: ArrayLike, lengths: ArrayLike | None = None) -> None:
        shape = tuple(np.shape(scores))
        if len(shape) != 4 or shape[3] == 0 or shape[2] == 0 < shape[1]:
            raise ValueError(f"a SemiMarkov's scores must have shape (B, T, D, K), not {shape}")
        ends = np.arange(shape[1])[:, None] + np.arange(1, shape[2] + 1)
        if lengths is None and isinstance(scores, Booleans):
            lengths = np.where(scores.mask.any(axis=3), ends, 0).max(axis=(1, 2), initial=0).clip(max=shape[1])
        self.lengths: Ints = as_lengths(lengths, *shape[:2])
        live = np.broadcast_to((ends <= self.lengths[:, None, None])[..., None], shape)
        super().__init__(scores, live, transition=transition)
        require_shape(self.transition, "transition", (shape[3], shape[3]))

    def count_over(self, scores: Floats) -> tuple[Floats, Floats, dict[str, Floats]]:
        log_z, marginals, counts = _sums(self._live(scores), np.ascontiguousarray(self.transition), self.lengths)
        return log_z, marginals, {"transition": counts}

    def max_over(self, scores: Floats) -> tuple[Floats, Ints]:
        best, is_on, _ = self._both_ways(scores, _first_largest)
        return best, self.configuration_of(is_on.astype(int))

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> Ints:
        """The largest term, after Gumbel noise, is a draw. Runs of draws go through as one larger batch."""

        def draw(terms: Floats) -> tuple[Floats, Floats]:
            return _log_sum(terms)[0], _first_largest(terms + rng.gumbel(size=terms.shape))[1]

        labels, run = np.full((len(scores), count, *scores.shape[1:3]), -1), 1_000_000 // max(scores.size, 1) + 1
        for part in (labels[:, first : first + run] for first in range(0, count, run)):
            is_on = self._both_ways(scores, draw, copies=part.shape[1])[1]
            part[...] = self.configuration_of(is_on.astype(int)).reshape(part.shape)
        return labels

    def _live(self, scores: Floats) -> Floats:
        require_shape(np.asarray(scores), "scores", self.variables.shape)
        return np.ascontiguousarray(np.where(self.variables.mask, scores, -np.inf), dtype=np.float64)

    def _both_ways(self, scores: Floats, reduce: _Reduce, copies: int = 1) -> tuple[Floats, Floats, Floats]:
        """The total (B,), and the mass on each segment (B, T, D, K) and on each transition (B, K, K)."""
        scores, lengths = self._live(scores).repeat(copies, axis=0), self.lengths.repeat(copies)
        items, size, longest, labels = scores.shape
        # The batch goes last, so that NumPy's inner loops are long. Axis 0 of each array of terms is summed over.
        by_end, transition = np.full((size + 1, longest, labels, items), -np.inf), self.transition[..., None]
        for d in range(min(longest, size)):
            by_end[d + 1 :, d] = scores[:, : size - d, d].transpose(1, 2, 0)
        starts, ends = np.zeros((size + 1, labels, items)), np.full((size + 1, labels, items), -np.inf)
        ends[0, 0], of_segments, of_steps = 0.0, {}, {}
        for t in range(1, size + 1):
            before = starts[max(t - longest, 0) : t][::-1]
            ends[t], of_segments[t] = reduce(before + by_end[t, : len(before)])
            starts[t], of_steps[t] = reduce(ends[t, :, None] + transition)

        total, of_last = reduce(ends[lengths, :, np.arange(items)].T)
        on_starts, on_steps = np.zeros(starts.shape), np.zeros((labels, labels, items))
        for t in range(size, 0, -1):
            on_steps += (steps := of_steps[t] * on_starts[t])
            on_ends = np.where(lengths == t, of_last, steps.sum(axis=1))
            by_end[t, : min(t, longest)] = segments = of_segments[t] * on_ends
            on_starts[max(t - longest, 0) : t] += segments[::-1]
        on_segments = np.zeros(scores.shape)
        for d in range(min(longest, size)):
            on_segments[:, : size - d, d] = by_end[d + 1 :, d].transpose(2, 0, 1)
        return total, on_segments, on_steps.transpose(2, 0, 1)

    def inner_score(self, states: Ints, weights: Floats) -> Summary:
        """The segments that are on must lie end to end, from 0 to the item's length."""
        item, first, d, label = np.unravel_index(np.flatnonzero(states == 1), states.shape)
        follows = np.flatnonzero(item[1:] == item[:-1])
        expected = np.zeros(len(item), dtype=np.int64)
        expected[follows + 1] = (first + d + 1)[follows]
        steps, counts = (label[follows], label[follows + 1]), np.zeros(self.transition.shape)
        score = np.bincount(item[follows], self.transition[steps], len(states)).astype(np.float64)
        score[np.bincount(item, d + 1, len(states)) != self.lengths] = score[item[first != expected]] = -np.inf
        np.add.at(counts, steps, np.where(score > -np.inf, weights, 0.0)[item[follows]])
        return Summary(score, {"transition": counts})

    def write_circuit(self, circuit: Circuit, item: int, scores: Ints, *parameters: Ints) -> Ints:
        [transition] = parameters
        starts, ends = np.full((self.lengths[item] + 1, len(transition)), circuit.ONE), np.array([circuit.ONE])
        for t in range(1, len(starts)):
            d = np.arange(min(t, scores.shape[2]))
            ends = circuit.sum(starts[t - 1 - d].T, scores[item, t - 1 - d, d].T)
            starts[t] = circuit.sum(ends, transition.T)
        return circuit.sum(ends)

    def configuration_of(self, states: Ints) -> Ints:
        return np.where((states == 1).any(axis=3), states.argmax(axis=3), -1)

    def states_of(self, configuration: ArrayLike) -> Ints:
        """A segment that passes the end is not read."""
        labels, mask = as_integers(configuration, "labels"), self.variables.mask
        require_shape(labels, "labels", mask.shape[:3])
        require_range(np.where(mask.any(axis=3), labels, -1), "labels", -1, mask.shape[3] - 1)
        return (labels[..., None] == np.arange(mask.shape[3])).astype(np.int64)


def _log_sum(terms: Floats) -> tuple[Floats, Floats]:
    top = terms.max(axis=0)
    weights = np.exp(terms - np.maximum(top, np.finfo(np.float64).min))
    total = np.maximum(weights.sum(axis=0), 1.0)
    return top + np.log(total), weights / total


def _first_largest(terms: Floats) -> tuple[Floats, Floats]:
    chosen = np.zeros(terms.shape)
    np.put_along_axis(chosen, terms.argmax(axis=0, keepdims=True), 1.0, axis=0)
    return terms.max(axis=0), np.where(terms > -np.inf, chosen, 0.0)


@kernel
def _to_shares(terms: Floats, sums: Floats, work: Floats) -> None:
    """`_log_sum`, in place."""
    sums[:], work[:] = np.finfo(np.float64).min, 0.0
    for row in range(len(terms)):
        for k in range(len(sums)):
            sums[k] = max(sums[k], terms[row, k])
    for row in range(len(terms)):
        for k in range(len(sums)):
            terms[row, k] -= sums[k]
    cells = terms.ravel()
    for cell in range(len(cells)):
        cells[cell] = exp(cells[cell])
    for row in range(len(terms)):
        for k in range(len(sums)):
            work[k] += terms[row, k]
    for k in range(len(sums)):
        sums[k], work[k] = sums[k] + np.log(work[k]) if work[k] else -np.inf, 1 / max(work[k], 1.0)
    for row in range(len(terms)):
        for k in range(len(sums)):
            terms[row, k] *= work[k]


@kernel
def _sums(scores: Floats, transition: Floats, lengths: Ints) -> tuple[Floats, Floats, Floats]:
    """`_both_ways` with `_log_sum`, an item at a time."""
    items, size, longest, labels = scores.shape
    log_z, marginals, counts = np.zeros(items), np.zeros(scores.shape), np.zeros((items, labels, labels))
    of_segments, of_steps = np.empty((size + 1, longest, labels)), np.empty((size + 1, labels, labels))
    starts, ends, work = np.zeros((size + 1, labels)), np.empty(labels), np.empty(labels)
    for item in np.flatnonzero(lengths):
        for t in range(1, lengths[item] + 1):
            for d in range(min(t, longest)):
                for k in range(labels):
                    of_segments[t, d, k] = starts[t - 1 - d, k] + scores[item, t - 1 - d, d, k]
            _to_shares(of_segments[t, : min(t, longest)], ends, work)
            for j in range(labels):
                for k in range(labels):
                    of_steps[t, j, k] = ends[j] + transition[j, k]
            _to_shares(of_steps[t], starts[t], work)
        _to_shares(ends.reshape(labels, 1), log_z[item : item + 1], work[:1])
        on_starts = np.zeros(starts.shape)
        for t in range(lengths[item], 0, -1):
            for j in range(labels if t < lengths[item] else 0):
                mass = 0.0
                for k in range(labels):
                    step = of_steps[t, j, k] * on_starts[t, k]
                    counts[item, j, k] += step
                    mass += step
                ends[j] = mass
            for d in range(min(t, longest)):
                for k in range(labels):
                    marginals[item, t - 1 - d, d, k] = min(of_segments[t, d, k] * ends[k], 1.0)
                    on_starts[t - 1 - d, k] += of_segments[t, d, k] * ends[k]
    return log_z, marginals, counts
