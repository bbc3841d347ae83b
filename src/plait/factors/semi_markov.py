"""Segmentations with a label on each segment (Sarawagi and Cohen 2004). It uses only the public protocol.

    ends[t, k]   = ⊕_d  starts[t - d, k] + scores[t - d, d - 1, k]        a segment with label k ends before t
    starts[t, k] = ⊕_j  ends[t, j] + transition[j, k]                     one with label k starts at t

⊕ is log Σ exp for sums, and max for the best segmentation. Going backwards, each cell shares its mass among its terms:
in proportion for the marginals, or all to one for the best segmentation or a sample.
"""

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
        log_z, marginals, counts = _sums(self._live(scores), self.transition, self.lengths)
        return log_z, marginals, {"transition": counts}

    def max_over(self, scores: Floats) -> tuple[Floats, Ints]:
        best, labels = self._trace(scores, np.zeros((len(scores), 1, scores.shape[1] + 1, 2)), maximise=True)
        return best, labels[:, 0]

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> Ints:
        return self._trace(scores, rng.random((len(scores), count, scores.shape[1] + 1, 2)), maximise=False)[1]

    def _live(self, scores: Floats) -> Floats:
        require_shape(np.asarray(scores), "scores", self.variables.shape)
        return np.ascontiguousarray(np.where(self.variables.mask, scores, -np.inf), dtype=np.float64)

    def _trace(self, scores: Floats, uniforms: Floats, maximise: bool) -> tuple[Floats, Ints]:
        labels = np.full((*uniforms.shape[:2], *scores.shape[1:3]), -1)
        return _draw(self._live(scores), self.transition, self.lengths, maximise, uniforms, labels), labels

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

    @classmethod
    def configuration_shape(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:3]

    def states_of(self, configuration: ArrayLike) -> Ints:
        """A segment that passes the end is not read."""
        labels, mask = as_integers(configuration, "labels"), self.variables.mask
        require_shape(labels, "labels", mask.shape[:3])
        require_range(np.where(mask.any(axis=3), labels, -1), "labels", -1, mask.shape[3] - 1)
        return (labels[..., None] == np.arange(mask.shape[3])).astype(np.int64)


@kernel
def _to_shares(terms: Floats, sums: Floats, work: Floats) -> None:
    """Write each column's log Σ exp to `sums`, and replace its terms by their shares of that."""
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
def _reduce(terms: Floats, maximise: bool, totals: Floats, work: Floats) -> None:
    """`_to_shares`; or under `maximise`, the first best term of each column is its total, and has all of it."""
    if not maximise:
        _to_shares(terms, totals, work)
        return
    for k in range(len(totals)):
        best = terms[:, k].argmax()
        totals[k] = terms[best, k]
        for row in range(len(terms)):
            terms[row, k] = 1.0 if row == best else 0.0


@kernel
def _forward(scores: Floats, transition: Floats, maximise: bool) -> tuple[float, Floats, Floats, Floats]:
    """One unpadded item's total, and the shares of the terms of `ends`, of `starts` and of that total."""
    length, longest, labels = scores.shape
    of_segments, of_steps = np.empty((length + 1, longest, labels)), np.empty((length + 1, labels, labels))
    starts, ends, work, total = np.zeros((length + 1, labels)), np.empty(labels), np.empty(labels), np.empty(1)
    for t in range(1, length + 1):
        for d in range(min(t, longest)):
            for k in range(labels):
                of_segments[t, d, k] = starts[t - 1 - d, k] + scores[t - 1 - d, d, k]
        _reduce(of_segments[t, : min(t, longest)], maximise, ends, work)
        for j in range(labels):
            for k in range(labels):
                of_steps[t, j, k] = ends[j] + transition[j, k]
        _reduce(of_steps[t], maximise, starts[t], work)
    _reduce(ends.reshape(labels, 1), maximise, total, work[:1])
    return total[0], of_segments, of_steps, ends


@kernel
def _sums(scores: Floats, transition: Floats, lengths: Ints) -> tuple[Floats, Floats, Floats]:
    items, _, longest, labels = scores.shape
    log_z, marginals, counts = np.zeros(items), np.zeros(scores.shape), np.zeros((items, labels, labels))
    for item in np.flatnonzero(lengths):
        log_z[item], of_segments, of_steps, on_ends = _forward(scores[item, : lengths[item]], transition, False)
        on_starts = np.zeros((lengths[item] + 1, labels))
        for t in range(lengths[item], 0, -1):
            for j in range(labels if t < lengths[item] else 0):
                mass = 0.0
                for k in range(labels):
                    step = of_steps[t, j, k] * on_starts[t, k]
                    counts[item, j, k] += step
                    mass += step
                on_ends[j] = mass
            for d in range(min(t, longest)):
                for k in range(labels):
                    marginals[item, t - 1 - d, d, k] = min(of_segments[t, d, k] * on_ends[k], 1.0)
                    on_starts[t - 1 - d, k] += of_segments[t, d, k] * on_ends[k]
    return log_z, marginals, counts


@kernel
def _pick(shares: Floats, uniform: float) -> int:
    chosen = 0
    for k in range(len(shares)):
        if shares[k] > 0.0 and uniform >= 0.0:
            chosen, uniform = k, uniform - shares[k]
    return chosen


@kernel
def _draw(scores: Floats, transition: Floats, lengths: Ints, maximise: bool, uniforms: Floats, labels: Ints) -> Floats:
    """Write segmentations from their ends, by `uniforms` (B, draws, T + 1, 2), and return each item's total."""
    totals = np.zeros(len(scores))
    for item in np.flatnonzero(lengths):
        totals[item], of_segments, of_steps, of_last = _forward(scores[item, : lengths[item]], transition, maximise)
        for draw in range(uniforms.shape[1] if totals[item] > -np.inf else 0):
            t, label = lengths[item], 0
            while t > 0:
                label = _pick(of_last if t == lengths[item] else of_steps[t, :, label], uniforms[item, draw, t, 0])
                d = _pick(of_segments[t, :t, label], uniforms[item, draw, t, 1])
                t -= d + 1
                labels[item, draw, t, d] = label
    return totals
