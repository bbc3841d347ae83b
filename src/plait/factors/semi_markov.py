"""Segmentations with a label on each segment (Sarawagi and Cohen 2004). It uses only the public protocol, in NumPy.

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
    Variables,
    as_integers,
    as_lengths,
    require_range,
    require_shape,
)

# From terms (B, terms, ...), to one number or to a share for each term.
_OverTerms = Callable[[Floats], Floats]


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
        if isinstance(scores, Variables) and not isinstance(scores, Booleans):
            raise TypeError("SemiMarkov takes scores or Booleans, not categorical Variables")
        shape = scores.shape if isinstance(scores, Booleans) else tuple(np.shape(scores))
        if len(shape) != 4 or shape[3] == 0 or shape[2] == 0 < shape[1]:
            raise ValueError(f"a SemiMarkov's scores must have shape (B, T, D, K), not {shape}")
        ends = np.arange(shape[1])[:, None] + np.arange(1, shape[2] + 1)
        if lengths is None and isinstance(scores, Booleans):
            lengths = (scores.mask.any(axis=3) * ends).max(axis=(1, 2), initial=0).clip(max=shape[1])
        self.lengths: Ints = as_lengths(lengths, *shape[:2])
        live = np.broadcast_to((ends <= self.lengths[:, None, None])[..., None], shape)
        super().__init__(scores, live, transition=transition)
        require_shape(self.transition, "transition", (shape[3], shape[3]))

    def sum_over(self, scores: Floats) -> tuple[Floats, Floats]:
        return self.count_over(scores)[:2]

    def count_over(self, scores: Floats) -> tuple[Floats, Floats, dict[str, Floats]]:
        log_z, marginals, counts = self._both_ways(scores, _log_sum, _softmax)
        return log_z, np.minimum(marginals, 1.0), {"transition": counts}

    def max_over(self, scores: Floats) -> tuple[Floats, Ints]:
        best, is_on, _ = self._both_ways(scores, lambda terms: terms.max(axis=1), _first_largest)
        return best, self.configuration_of(is_on.astype(int))

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> Ints:
        """The largest term, after Gumbel noise, is a draw. Runs of draws go through as one larger batch."""

        def draw(terms: Floats) -> Floats:
            return _first_largest(terms + rng.gumbel(size=terms.shape))

        labels, run = np.full((len(scores), count, *scores.shape[1:3]), -1), 1_000_000 // max(scores.size, 1) + 1
        for part in (labels[:, first : first + run] for first in range(0, count, run)):
            is_on = self._both_ways(scores, _log_sum, draw, copies=part.shape[1])[1]
            part[...] = self.configuration_of(is_on.astype(int)).reshape(part.shape)
        return labels

    def _both_ways(
        self, scores: Floats, add: _OverTerms, share: _OverTerms, copies: int = 1
    ) -> tuple[Floats, Floats, Floats]:
        """The total (B,), and the mass on each segment (B, T, D, K) and on each transition (B, K, K)."""
        require_shape(np.asarray(scores), "scores", self.variables.shape)
        scores, lengths = np.where(self.variables.mask, scores, -np.inf).repeat(copies, 0), self.lengths.repeat(copies)
        items, size, longest, labels = scores.shape
        starts, ends = np.zeros((items, size + 1, labels)), np.full((items, size + 1, labels), -np.inf)
        ends[:, 0, 0], spans = 0.0, [np.arange(min(t, longest)) for t in range(size + 1)]
        for t, d in enumerate(spans[1:], 1):
            ends[:, t] = add(starts[:, t - 1 - d] + scores[:, t - 1 - d, d])
            starts[:, t] = add(ends[:, t, :, None] + self.transition)

        last = np.arange(items), lengths
        on_starts, on_ends = np.zeros(starts.shape), np.zeros(ends.shape)
        on_segments, on_steps, on_ends[last] = (
            np.zeros(scores.shape),
            np.zeros((items, labels, labels)),
            share(ends[last]),
        )
        for t, d in reversed(list(enumerate(spans[1:], 1))):
            steps = on_starts[:, t, None] * share(ends[:, t, :, None] + self.transition)
            on_steps += steps
            on_ends[:, t] += steps.sum(axis=2)
            on_segments[:, t - 1 - d, d] = on_ends[:, t, None] * share(starts[:, t - 1 - d] + scores[:, t - 1 - d, d])
            on_starts[:, t - 1 - d] += on_segments[:, t - 1 - d, d]
        return add(ends[last]), on_segments, on_steps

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


def _weights(terms: Floats) -> tuple[Floats, Floats]:
    top = terms.max(axis=1)
    return top, np.exp(terms - np.where(top > -np.inf, top, 0.0)[:, None])


def _log_sum(terms: Floats) -> Floats:
    top, weights = _weights(terms)
    return top + np.log(np.maximum(weights.sum(axis=1), 1.0))


def _softmax(terms: Floats) -> Floats:
    weights = _weights(terms)[1]
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1.0)


def _first_largest(terms: Floats) -> Floats:
    chosen = np.zeros(terms.shape)
    np.put_along_axis(chosen, terms.argmax(axis=1, keepdims=True), 1.0, axis=1)
    return chosen * (terms > -np.inf)
