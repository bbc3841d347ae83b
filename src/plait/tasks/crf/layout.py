"""Which pairs of attribute and label have a weight, and where each is in one flat vector."""

from typing import NamedTuple

import numpy as np

from plait.features.attributes import Attributes
from plait.kernels import Bools, Floats, Ints, kernel

# An attribute with this share of the labels is given a place for all of them, since a full row is a vector operation.
_CROWDED = 0.2


class WeightLayout(NamedTuple):
    """Attribute a has the places `starts[a]` to `starts[a + 1]`. The K × K transitions come after the last."""

    states: int
    starts: Ints
    labels: Ints  # of each attribute's place
    is_used: Bools  # of every place. The others only fill a row, and stay 0

    @classmethod
    def of(cls, pairs: Bools, transitions: Bools) -> "WeightLayout":
        """From (attributes, K) and (K, K)."""
        states = len(transitions)
        has_place = pairs | (np.count_nonzero(pairs, axis=1) >= _CROWDED * states)[:, None]
        attributes, labels = np.nonzero(has_place)
        starts = np.append(0, np.bincount(attributes, minlength=len(pairs)).cumsum())
        return cls(states, starts, labels.astype(np.uint16), np.append(pairs[attributes, labels], transitions))

    @property
    def attributes(self) -> Ints:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def transitions(self, vector: np.ndarray) -> np.ndarray:
        return vector[len(self.labels) :].reshape(self.states, self.states)

    def places(self, attributes: Ints) -> Ints:
        """Those of these attributes, and of all transitions."""
        return np.append(ranges(self.starts, attributes), np.arange(len(self.labels), len(self.is_used)))

    def carried(self, vector: Floats | Bools, earlier: "WeightLayout") -> Floats:
        """A vector of an earlier layout in this one, which has more attributes, labels or pairs."""
        result, size, old = np.zeros(len(self.is_used)), earlier.states, np.flatnonzero(vector[: len(earlier.labels)])
        keys, old_keys = (each.attributes * self.states + each.labels for each in (self, earlier))
        result[np.searchsorted(keys, old_keys[old])] = vector[old]
        self.transitions(result)[:size, :size] = earlier.transitions(vector)
        return result


def ranges(bounds: Ints, chosen: Ints) -> Ints:
    """`bounds[i]` up to `bounds[i + 1]`, for each chosen i in turn."""
    sizes = bounds[chosen + 1] - bounds[chosen]
    return np.repeat(bounds[chosen] - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())


def frequent_pairs(
    words: Attributes, gold: Ints, weights: Floats, shape: tuple[int, int], least: float, every: bool
) -> Bools:
    """CRFsuite's rule: a pair has a weight if it occurs, or if `every`, and its values sum to at least `least`."""
    pairs, order = np.zeros(shape, dtype=bool), np.argsort(gold, kind="stable")
    for label, members in enumerate(np.split(order, np.searchsorted(gold[order], np.arange(1, shape[1])))):
        sums, occurs = np.zeros(shape[0]), np.full(shape[0], every)
        _tally(words.bounds, words.numbers, words.values, members, weights, sums, occurs)
        pairs[:, label] = occurs & (sums >= least)
    pairs[words.dense] = True
    return pairs


@kernel
def _tally(
    bounds: Ints, numbers: Ints, values: Floats, words: Ints, weights: Floats, sums: Floats, occurs: Bools
) -> None:
    for word in words:
        for entry in range(bounds[word], bounds[word + 1]):
            sums[numbers[entry]] += weights[word] * values[entry]
            occurs[numbers[entry]] |= weights[word] > 0


# Older pickles of `plait.CRF` name the class so.
Layout = WeightLayout
