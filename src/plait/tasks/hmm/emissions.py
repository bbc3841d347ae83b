"""How much a word favours each state, whether or not training saw it (after Brants 2000).

A guess at P(state | word) is refined by the word's shape, by ever longer endings, by the word in lower case, and last
by the word itself. Each step smooths its counts toward the guess before. Bayes' rule then gives an emission score.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from plait.caching import cached_property
from plait.features.hashing import Hashes, Strings
from plait.features.index import FeatureIndex
from plait.features.matrix import conjoin
from plait.features.scorer import Head, Reasons, Scorer, Scoring
from plait.features.words import Words
from plait.kernels import Floats
from plait.learning.likelihood import Derived
from plait.learning.settings import Training
from plait.store.model_file import ModelState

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
            seen = counts[index.rows(keys)]
            guess = (seen + smoothing * guess) / (seen.sum(axis=1, keepdims=True) + smoothing)
        return np.log(guess / self.prior)[np.fromiter(map(numbers.__getitem__, words), np.int64, len(words))]


class EmissionScorer(Scorer[Words]):
    """An HMM's scores for each word: its emission, and for the first also the log probability of starting there."""

    def __init__(self, vocabulary: list[str], counts: Floats, first: Floats) -> None:
        self.vocabulary, self.counts, self.first = vocabulary, counts, first

    @cached_property
    def _emissions(self) -> Emissions:
        return Emissions(self.vocabulary, self.counts)

    def prepare(self, heads: Sequence[Head], inputs: Words, training: Training | None = None) -> Scoring:
        return self.read(inputs)

    def read(self, inputs: Words) -> Scoring:
        by_word = self._emissions.scores(list(inputs.inputs[0]))
        by_word[inputs.starts[inputs.lengths > 0]] += self.first
        # They are counted, so no gradient goes back through them.
        return lambda batch: [Derived(batch.take(by_word), lambda gradient: [])]

    def reasons(self, inputs: Words, head: int = 0) -> list[Reasons]:
        reasons = [(["the word"], scores[None]) for scores in self._emissions.scores(list(inputs.inputs[0]))]
        for word in inputs.starts[inputs.lengths > 0].tolist():
            reasons[word] = ["the word", "coming first"], np.vstack([reasons[word][1], self.first])
        return reasons

    def describe(self) -> dict[str, Any]:
        return {"words": len(self.vocabulary)}

    def to_saved(self) -> ModelState:
        return ModelState("", {"vocabulary": self.vocabulary}, {"counts": self.counts, "first": self.first})


def _keys(words: Strings) -> Iterator[tuple[Hashes, bool]]:
    folded, shaped = words.folded(), words.shaped()
    yield (initial := shaped.affix(1)), False
    yield shaped.whole(skip_repeats=True), False
    for size in range(1, _LONGEST_ENDING + 1):
        yield conjoin(initial, folded.affix(-size, or_whole=True)), False
    yield folded.whole(), True
    yield words.whole(), True
