"""Sentence pairs as arrays: a number for each word, and what is known of its spelling once for each word type."""

import copy
import itertools
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from anyascii import anyascii

from plait.caching import cached_property
from plait.data.parallel.pair import DocPair
from plait.features.hashing import Hashes, Strings
from plait.features.normalizer import Normalizer
from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.learning import batches

# What every aligner is trained with.
COMPOSING = Normalizer(composes=True, folds_marks=True)
MOST_WORDS = 1_000
_BATCH_CELLS = 30_000


def is_too_long(pair: DocPair) -> bool:
    return max(len(pair.source.forms), len(pair.target.forms)) > MOST_WORDS


def pair_key(pair: DocPair) -> str:
    return " ".join([*pair.source.forms, "\t", *pair.target.forms]).lower()


class Side:
    """One language of a corpus, in lower case. Type 0 is padding."""

    def __init__(self, words: Ints, lengths: Ints, types: Sequence[str]) -> None:
        self.words, self.lengths, self.types = words, lengths, types
        self.starts = np.cumsum(lengths) - lengths
        self._stems: dict[int, Hashes] = {}

    def padded(self, chosen: Ints) -> Ints:
        steps = np.arange(self.lengths[chosen].max())
        words = self.words.take(self.starts[chosen, None] + steps, mode="clip")
        return np.where(steps < self.lengths[chosen, None], words, 0)

    def stems(self, size: int) -> Hashes:
        """For each type, a hash of its first `size` characters; of the last if negative; or of all if 0."""
        if size not in self._stems:
            self._stems[size] = self._strings.affix(size, or_whole=True) + np.uint64(size % 256)
        return self._stems[size]

    @cached_property
    def _strings(self) -> Strings:
        return Strings.of(self.types)

    @cached_property
    def letters(self) -> Ints:
        return np.diff(self._strings.ends, prepend=0)

    @cached_property
    def shapes(self) -> Hashes:
        return self._strings.shaped().whole(skip_repeats=True)

    @cached_property
    def spellings(self) -> Hashes:
        """(2, types)."""
        return np.array(list(map(_letter_pairs, self.types)), dtype=np.uint64).T.copy()


@lru_cache(maxsize=2**16)
def _letter_pairs(word: str) -> tuple[int, int]:
    """A set of 128 bits, with one for each pair of neighbouring letters in the word's Latin transcription."""
    letters, bits = b"^" + anyascii(word[:24]).lower().encode() + b"$", 0
    for start in range(len(letters) - 1):
        bits |= 1 << (zlib.crc32(letters[start : start + 2]) * 0x9E3779B1 >> 16) % 128
    return divmod(bits, 2**64)


class _Numbering:
    """A `Side` as it is read. Each spelling is normalised once, at the end."""

    def __init__(self) -> None:
        self.words, self.lengths = array("i"), array("q")
        self.spellings: dict[str, int] = defaultdict(itertools.count().__next__)

    def add(self, words: Sequence[str]) -> None:
        self.words.extend(map(self.spellings.__getitem__, words))
        self.lengths.append(len(words))

    def normalized(self, normalizer: Normalizer) -> Side:
        types = {"": 0}
        numbers = [types.setdefault(word.lower(), len(types)) for word in normalizer.words(list(self.spellings))]
        return Side(np.array(numbers, dtype=np.int32)[np.array(self.words)], np.array(self.lengths), list(types))


class Corpus(NamedTuple):
    """A pair that has an empty side, or is too long, has no words here."""

    source: Side
    target: Side

    @classmethod
    def of(cls, pairs: Iterable[DocPair], normalizer: Normalizer = COMPOSING, column: str | None = None) -> "Corpus":
        """Of the words, or of a `column` in their place."""
        sides = _Numbering(), _Numbering()
        for pair in pairs:
            is_usable = pair.source.forms and pair.target.forms and not is_too_long(pair)
            for doc, side in zip(pair.sides, sides):
                side.add(() if not is_usable else doc.column(column) if column else doc.forms)
        return cls(*(side.normalized(normalizer) for side in sides))

    def among(self, pairs: Ints) -> "Corpus":
        """Some of the pairs. They share the words, and what has been worked out about their types."""
        sides = [copy.copy(side) for side in self]
        for side, whole in zip(sides, self):
            side.lengths, side.starts, side.spellings = whole.lengths[pairs], whole.starts[pairs], whole.spellings
        return Corpus(*sides)

    def without_text(self) -> "Corpus":
        """The word types alone."""
        corpus = self.among(np.arange(0))
        corpus.source.words = corpus.target.words = np.arange(0)
        return corpus

    @property
    def cells(self) -> Ints:
        return self.source.lengths * self.target.lengths

    def groups(self, most_cells: int = _BATCH_CELLS) -> list[Ints]:
        """The pairs that have words, in batches that are alike in the lengths of both sides."""
        pairs = np.flatnonzero(self.source.lengths)
        classes, groups = np.ceil(np.log(np.maximum(self.source.lengths[pairs], 4)) * 8), []
        for size_class in np.unique(classes):
            members = pairs[classes == size_class]
            most_words = most_cells // self.source.lengths[members].max()
            groups += [members[part] for part in batches.by_size(self.target.lengths[members], most_words)]
        return groups

    def batch(self, chosen: Ints) -> "PairBatch":
        lengths = np.stack([side.lengths[chosen] for side in self], axis=1)
        return PairBatch(self, (self.source.padded(chosen), self.target.padded(chosen)), lengths)


class PairBatch:
    """`words` are the types of each side, (B, n) and (B, m), and `lengths` is (B, 2)."""

    def __init__(self, corpus: Corpus, words: tuple[Ints, Ints], lengths: Ints) -> None:
        self.corpus, self.words, self.lengths = corpus, words, lengths

    def stems(self, size: int) -> list[Hashes]:
        return [side.stems(size)[words] for side, words in zip(self.corpus, self.words)]

    @cached_property
    def live(self) -> Bools:
        return (self.words[0] > 0)[:, :, None] & (self.words[1] > 0)[:, None, :]

    @cached_property
    def likeness(self) -> Floats:
        """(B, n, m): the Dice coefficient of the two words' pairs of letters."""
        source, target = (side.spellings.take(words, axis=1) for side, words in zip(self.corpus, self.words))
        return _dice(source, target)

    @cached_property
    def off_diagonal(self) -> Floats:
        """(B, n, m): how far apart the two words are, as fractions of their sentences."""
        source, target = (
            ((np.arange(words.shape[1]) + 0.5) / np.maximum(self.lengths[:, side, None], 1)).astype(np.float32)
            for side, words in enumerate(self.words)
        )
        return np.abs(source[:, :, None] - target[:, None, :])


@inline
def _bits_on(bits: np.uint64) -> int:
    """The compiler knows this loop, and replaces it with one instruction."""
    count = 0
    while bits:
        bits, count = bits & (bits - np.uint64(1)), count + 1
    return count


@kernel
def _dice(source: Hashes, target: Hashes) -> Floats:
    dice = np.empty((*source.shape[1:], target.shape[2]), dtype=np.float32)
    for item, i in np.ndindex(source.shape[1:]):
        high, low = source[0, item, i], source[1, item, i]
        for k in range(target.shape[2]):
            other_high, other_low = target[0, item, k], target[1, item, k]
            total = _bits_on(high) + _bits_on(low) + _bits_on(other_high) + _bits_on(other_low)
            dice[item, i, k] = 2 * (_bits_on(high & other_high) + _bits_on(low & other_low)) / total
    return dice
