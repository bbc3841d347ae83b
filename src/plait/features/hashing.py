"""Hashes of words and of their parts. Saved models depend on these exact values."""

import sys
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from plait.kernels import Ints, inline, kernel

Hashes = NDArray[np.uint64]

# An attribute that a word does not have, such as the fourth letter of "the". A feature that uses it does not fire.
ABSENT = np.uint64(0)
ODD = np.uint64(0x9E3779B97F4A7C15)


@inline
def mix(state: np.uint64, value: np.uint64) -> np.uint64:
    product = (state ^ value) * ODD
    return (product ^ (product >> np.uint64(32))) + ODD


def code_points(text: str) -> Ints:
    return np.frombuffer(bytearray(text, "utf-32-le", "surrogatepass"), dtype=np.uint32)


class _Translation:
    """Works out each character when it first meets it. Beyond ASCII, `str.translate` takes ten times as long."""

    def __init__(self, translate: Callable[[str], str]) -> None:
        self.translate, self.table = translate, np.zeros(sys.maxunicode + 1, dtype=np.uint32)

    def __call__(self, codes: Ints) -> Ints:
        if np.count_nonzero(translated := self.table.take(codes)) == len(codes):
            return translated
        for code in np.unique(codes[translated == 0]).tolist():
            self.table[code] = ord(self.translate(chr(code)))
        return self.table.take(codes)


def _fold(character: str) -> str:
    return "0" if character.isdigit() else character.lower()[0]


def _shape(character: str) -> str:
    if character.isalpha():
        return "X" if character.isupper() else "x" if character.islower() else "c"
    return "0" if character.isdigit() else character if character.isascii() or character.isspace() else "*"


_FOLD, _SHAPE = _Translation(_fold), _Translation(_shape)


class Strings:
    """Many strings end to end, so that one kernel call hashes them all."""

    def __init__(self, codes: Ints, ends: Ints) -> None:
        self.codes, self.ends = codes, ends

    @classmethod
    def of(cls, strings: Sequence[str]) -> "Strings":
        return cls(code_points("".join(strings)), np.fromiter(accumulate(map(len, strings)), np.int64, len(strings)))

    def __getitem__(self, number: int) -> str:
        return "".join(map(chr, self.codes[self.ends[number - 1] if number else 0 : self.ends[number]].tolist()))

    def folded(self) -> "Strings":
        """In lower case, with every digit as 0."""
        return Strings(_FOLD(self.codes), self.ends)

    def shaped(self) -> "Strings":
        """Each character as its kind: "McCoy-3" is "XxXxx-0"."""
        return Strings(_SHAPE(self.codes), self.ends)

    def whole(self, skip_repeats: bool = False) -> Hashes:
        return self._hashes(0, skip_repeats, False)

    def affix(self, size: int, or_whole: bool = False) -> Hashes:
        """The first `size` characters, or the last if it is negative. A shorter string has none, unless `or_whole`."""
        return self._hashes(size, False, or_whole)

    def _hashes(self, size: int, skip_repeats: bool, or_whole: bool) -> Hashes:
        hashes = np.empty(len(self.ends), dtype=np.uint64)
        _hash(self.codes, self.ends, size, skip_repeats, or_whole, hashes)
        return hashes


@kernel
def _hash(codes: Ints, ends: Ints, size: int, skip_repeats: bool, or_whole: bool, hashes: Hashes) -> None:
    for word, end in enumerate(ends):
        hashes[word] = hash_part(codes, ends[word - 1] if word else 0, end, size, skip_repeats, or_whole)


@inline
def hash_part(codes: Ints, start: int, end: int, size: int, skip_repeats: bool, or_whole: bool) -> np.uint64:
    """Of one string, as `Strings.whole` and `Strings.affix` give it."""
    first, state = max(start, end + size) if size < 0 else start, ODD
    for i in range(first, min(end, start + size) if size > 0 else end):
        if not (skip_repeats and i > first and codes[i] == codes[i - 1]):
            state = mix(state, np.uint64(codes[i]))
    return state if end - start >= abs(size) or or_whole else ABSENT


@inline
def hash_gram(codes: Ints, start: int, end: int, size: int, gram: int) -> np.uint64:
    """Of one of a string's runs of `size` characters, with a space at either end of the string."""
    state = mix(ODD, np.uint64(size))
    for i in range(start + gram - 1, start + gram - 1 + size):
        state = mix(state, np.uint64(codes[i]) if start <= i < end else np.uint64(32))
    return state
