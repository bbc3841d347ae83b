"""Strengths for features that are summed over a whole text to choose its class (Spärck Jones 1972, with classes as
the documents):

    strength(f) ∝ 1 + log( (1 + classes) / (1 + classes that had f) )          Σ_f strength(f)² is alike for all texts

With a few examples a class, nothing else tells "the" from "refund", and a long text would outweigh the short ones.
"""

from typing import NamedTuple

import numpy as np

from plait.features.hashing import ABSENT, Hashes
from plait.features.index import FeatureIndex
from plait.kernels import Floats, Ints, kernel
from plait.store.model_file import ModelState


class TfIdf(NamedTuple):
    """`rarity` has an entry for each row of an index, and a last one for a feature that training never had."""

    rarity: Floats

    @classmethod
    def fit(cls, rows: Ints, classes: Ints, features: int) -> "TfIdf":
        """From the rows (words, M) of some words' features, and each word's class or -1."""
        count = int(classes.max(initial=0)) + 1
        with_feature = _count_classes(rows, classes, classes.argsort(), features)
        return cls((1 + np.log((1 + count) / (1 + with_feature))).astype(np.float32))

    def extended(self, earlier: FeatureIndex, index: FeatureIndex) -> "TfIdf":
        """For an index with more features. A few more examples cannot tell how rare those are: they count as new."""
        rarity = np.full(len(index) + 1, self.rarity[-1])
        rarity[index.rows(earlier.keys)] = self.rarity[:-1]
        return TfIdf(rarity)

    def strengths(self, hashes: Hashes, rows: Ints, lengths: Ints, norm: float) -> Floats:
        """(words, M). A new feature has no weights but takes its share, so a text full of them scores low."""
        return normalised(self.rarity, hashes, rows, lengths, norm)

    @classmethod
    def from_saved(cls, saved: ModelState, name: str, features: int) -> "TfIdf":
        return cls(saved.numbers(name, (features + 1,), least=0.0))


@kernel
def _count_classes(rows: Ints, classes: Ints, by_class: Ints, features: int) -> Ints:
    counts, last_class = np.zeros(features + 1, dtype=np.int64), np.full(features, -1)
    for word in by_class:
        for row in rows[word]:
            if row >= 0 and last_class[row] < classes[word]:
                counts[row], last_class[row] = counts[row] + 1, classes[word]
    return counts


@kernel
def normalised(rarity: Floats, hashes: Hashes, rows: Ints, lengths: Ints, norm: float) -> Floats:
    strengths, start = np.zeros(rows.shape, dtype=np.float32), 0
    for length in lengths:
        squares = 1e-12
        for word in range(start, start + length):
            for column in range(rows.shape[1]):
                if hashes[word, column] != ABSENT:
                    strengths[word, column] = rarity[rows[word, column]]
                    squares += strengths[word, column] ** 2
        for word in range(start, start + length):
            for column in range(rows.shape[1]):
                strengths[word, column] *= norm / np.sqrt(squares)
        start += length
    return strengths
