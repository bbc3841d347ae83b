"""The words that a model was trained on, by which it tells how new a text is."""

import numpy as np

from plait.features.hashing import Hashes
from plait.features.index import Buckets, FeatureIndex, find_row
from plait.features.words import Words
from plait.kernels import Floats, Ints, kernel


class KnownWords(FeatureIndex):
    """Their hashes, in lower case and with all digits alike."""

    @classmethod
    def none(cls) -> "KnownWords":
        return cls(np.zeros(0, dtype=np.uint64))

    def with_words(self, words: Words, left_out: Ints | None = None) -> "KnownWords":
        """And those of some sentences, apart from any that are `left_out`."""
        is_kept = ~np.isin(_sentence_numbers(words), [] if left_out is None else left_out)
        return KnownWords(np.union1d(self.keys, words.attribute("word")[is_kept]))

    def novelty(self, words: Words) -> Floats:
        """For each sentence, the share of its words that are not known."""
        shares = np.zeros(len(words.lengths))
        _count_new(self.buckets, words.attribute("word"), words.lengths, shares)
        return shares


@kernel
def _count_new(known: Buckets, forms: Hashes, lengths: Ints, shares: Floats) -> None:
    start = 0
    for sentence, length in enumerate(lengths):
        for word in range(start, start + length):
            shares[sentence] += 1.0 if find_row(known, forms[word]) < 0 else 0.0
        shares[sentence], start = shares[sentence] / max(length, 1), start + length


def _sentence_numbers(words: Words) -> Ints:
    return np.arange(len(words.lengths)).repeat(words.lengths)
