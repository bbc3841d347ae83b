"""The words that a model was trained on, by which it tells how new a text is."""

import numpy as np

from plait.features.index import FeatureIndex
from plait.features.words import Words
from plait.kernels import Floats, Ints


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
        is_new = self.rows(words.attribute("word")) < 0
        return np.bincount(_sentence_numbers(words), is_new, len(words.lengths)) / np.maximum(words.lengths, 1)


def _sentence_numbers(words: Words) -> Ints:
    return np.arange(len(words.lengths)).repeat(words.lengths)
