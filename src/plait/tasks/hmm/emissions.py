"""How much a word favours each state, whether or not training saw it (after Brants 2000).

A guess at P(state | word) is refined by the word's shape, by ever longer endings, by the word in lower case, and last
by the word itself. Each step smooths its counts toward the guess before. Bayes' rule then gives an emission score.
"""

from collections.abc import Iterator

import numpy as np

from plait.features.hashing import Hashes, Strings
from plait.features.index import FeatureIndex
from plait.features.matrix import conjoin
from plait.kernels import Floats

_LONGEST_ENDING = 5
# An unknown word is like the rare ones, so only they count for shapes and endings.
_RARE = 10
# In counts: how much the guess so far weighs against a shape or an ending, and against a whole word.
_FOR_PARTS, _FOR_WORDS = 4.0, 0.5


class Emissions:
    def __init__(self, vocabulary: list[str], counts: Floats) -> None:
        """`counts` is (K, words)."""
        from scipy.sparse import coo_array

        totals, by_word = counts.sum(axis=0), counts.T
        self.prior = (counts.sum(axis=1) + 1e-3) / (counts.sum() + 1e-3 * len(counts))
        self.levels: list[tuple[FeatureIndex, Floats, float]] = []
        for keys, is_word in _keys(Strings.of(vocabulary)):
            weights = np.ones(len(totals)) if is_word else (totals <= _RARE) / np.sqrt(np.maximum(totals, 1.0))
            used = np.flatnonzero(weights)
            distinct, rows = np.unique(keys[used], return_inverse=True)
            # The last row, of zeros, is the one that an unknown key gets.
            summed = coo_array((weights[used], (rows, used)), shape=(len(distinct) + 1, len(totals))) @ by_word
            self.levels.append(
                (FeatureIndex(distinct), summed.astype(np.float32), _FOR_WORDS if is_word else _FOR_PARTS)
            )

    def scores(self, words: list[str]) -> Floats:
        """(words, K): log P(word | state), less a constant for each word."""
        numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
        guess = np.tile(self.prior, (len(numbers), 1))
        for (keys, _), (index, counts, smoothing) in zip(_keys(Strings.of(list(numbers))), self.levels):
            own = counts[index.rows(keys)]
            guess = (own + smoothing * guess) / (own.sum(axis=1, keepdims=True) + smoothing)
        return np.log(guess / self.prior)[np.fromiter(map(numbers.__getitem__, words), np.int64, len(words))]


def _keys(words: Strings) -> Iterator[tuple[Hashes, bool]]:
    folded, shaped = words.folded(), words.shaped()
    yield (initial := shaped.affix(1)), False
    yield shaped.whole(skip_repeats=True), False
    for size in range(1, _LONGEST_ENDING + 1):
        yield conjoin(initial, folded.affix(-size, or_whole=True)), False
    yield folded.whole(), True
    yield words.whole(), True
