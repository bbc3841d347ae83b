"""What translates what: expected counts of links, by whole words and by their beginnings."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from plait.features.hashing import ODD, Hashes
from plait.kernels import Bools, Floats, Ints, kernel
from plait.store.model_file import ModelState
from plait.tasks.aligner.counts import Counts
from plait.tasks.aligner.text import Corpus, PairBatch

# Letters kept, 0 being all, and the weight of that view. Beginnings pool the forms of a word in an inflected language.
VIEWS = ((0, 0.4), (4, 0.6))
# In links: how much each word is assumed to translate like the average word.
_SMOOTHING = 0.4
# A count c is worth c * c / (c + this). Like a sparse prior, that keeps a rare word from claiming its whole sentence.
_DISCOUNT = 0.3
# Words that share more of their letter pairs than this count as linked up to once before.
_ALIKE = 0.45
_NEGLIGIBLE = 1e-3


def _pair_keys(source: Hashes, target: Hashes) -> Hashes:
    return source * ODD + target


class Lexicon(NamedTuple):
    """The directions share `pairs`. For each side, `words` has how often a word is seen, linked and unlinked."""

    pairs: Counts
    words: tuple[Counts, ...]
    totals: Floats  # (2, 3): those three, over all words of each side

    @classmethod
    def from_saved(cls, saved: ModelState) -> "Lexicon":
        words = tuple(Counts.from_saved(saved, side, 3) for side in ("source", "target"))
        return cls(Counts.from_saved(saved, "pairs"), words, saved.amounts("totals", (2, 3)))

    def arrays(self) -> dict[str, Any]:
        words = self.words[0].arrays("source") | self.words[1].arrays("target")
        return {**self.pairs.arrays("pairs"), **words, "totals": self.totals}

    def has_new_words(self, corpus: Corpus) -> Bools:
        """For each pair. If it has, it was not in the training text."""
        counts = np.zeros(len(corpus.cells))
        for side, words in zip(corpus, self.words):
            so_far = np.append(0, np.cumsum(words.of(side.stems(0))[side.words, 0] == 0))
            counts += so_far[side.starts + side.lengths] - so_far[side.starts]
        return counts > 0

    def frequencies(self, batch: PairBatch) -> list[Floats]:
        """(B, n) and (B, m): each word's share of its side of the training text."""
        return [
            (words.of(stems)[..., 0] + 0.5) / (total[0] + 1)
            for words, stems, total in zip(self.words, batch.stems(0), self.totals)
        ]

    def log_ratios(self, batch: PairBatch) -> list[tuple[Floats, Floats]]:
        """For each side, how much likelier a word is, as a log, given a word of the other side and given none.

        The first is (B, n, m) for both sides; the second is (B, n, 1) or (B, 1, m).
        """
        cognates = np.square(np.maximum(batch.likeness - _ALIKE, 0.0) / (1 - _ALIKE))
        linked: list[Any] = [0.0, 0.0]
        unlinked: list[Any] = [0.0, 0.0]
        for size, weight in VIEWS:
            source, target = batch.stems(size)
            stems = source[:, :, None], target[:, None, :]
            counts = self.pairs.of(_pair_keys(*stems))[..., 0]
            counts = counts * counts / (counts + _DISCOUNT) + cognates
            words = [table.of(keys) for table, keys in zip(self.words, stems)]
            for side, (seen, _, alone) in enumerate(self.totals + 1):
                rarity = seen / (words[side][..., 0] + 0.5)
                ratio = (counts * rarity + _SMOOTHING) / (words[1 - side][..., 1] + _SMOOTHING)
                linked[side] += weight * np.log(ratio)
                unlinked[side] += weight * np.log((words[side][..., 2] * rarity + seen / 100) / (alone + seen / 100))
        return list(zip(linked, unlinked))


class BatchCounts(NamedTuple):
    """What one batch adds to the `ExpectedCounts`."""

    keys: list[Hashes]  # of the linked pairs of words, in each view
    counts: Floats
    by_word: list[tuple[Ints, Floats, Floats]]  # for each side: types, and how often they are linked and unlinked

    @classmethod
    def of(cls, batch: PairBatch, links: Floats, unlinked: Sequence[Floats]) -> "BatchCounts":
        *types, counts = _worth_counting(np.ascontiguousarray(links), *batch.words)
        keys = [_pair_keys(*(side.stems(size)[word] for side, word in zip(batch.corpus, types))) for size, _ in VIEWS]
        sums = [(batch.words[s].ravel(), links.sum(axis=2 - s).ravel(), unlinked[s].ravel()) for s in (0, 1)]
        return cls(keys, counts, sums)


class ExpectedCounts:
    """The counts of one pass over a corpus, on top of those of any `earlier` text."""

    def __init__(self, corpus: Corpus, earlier: Lexicon | None) -> None:
        self.corpus = corpus
        start = deepcopy(earlier) or Lexicon(Counts(), (Counts(3), Counts(3)), np.zeros((2, 3), dtype=np.float32))
        self.pairs, self.words, self.totals = start.pairs, start.words, start.totals
        self.by_type = [np.zeros((3, len(side.types))) for side in corpus]
        for side, counts in zip(corpus, self.by_type):
            np.add.at(counts[0], side.words, 1.0)

    def add(self, batch_counts: BatchCounts) -> None:
        for keys in batch_counts.keys:
            self.pairs.add(keys, batch_counts.counts)
        for (_, linked, alone), (words, *counts) in zip(self.by_type, batch_counts.by_word):
            np.add.at(linked, words, counts[0])
            np.add.at(alone, words, counts[1])

    def lexicon(self) -> Lexicon:
        for side, counts, table in zip(self.corpus, self.by_type, self.words):
            for size, _ in VIEWS:
                table.add(side.stems(size)[1:], counts.T[1:])
        totals = np.array([counts[:, 1:].sum(axis=1) for counts in self.by_type], dtype=np.float32)
        return Lexicon(self.pairs, self.words, totals + self.totals)


@kernel
def _worth_counting(links: Floats, source: Ints, target: Ints) -> tuple[Ints, Ints, Floats]:
    types, counts, size = np.empty((2, links.size), dtype=np.int64), np.empty(links.size), 0
    for item, i, k in np.ndindex(links.shape):
        types[0, size], types[1, size], counts[size] = source[item, i], target[item, k], links[item, i, k]
        size += int(links[item, i, k] > _NEGLIGIBLE)
    return types[0, :size], types[1, :size], counts[:size]
