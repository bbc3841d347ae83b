"""Hashes of words and of their parts. Saved models depend on these exact values."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from plait.caching import cached_property
from plait.kernels import Ints, inline, kernel

Hashes = NDArray[np.uint64]

# An attribute that a word does not have, such as the fourth letter of "the". A feature that uses it does not fire.
ABSENT = np.uint64(0)
ODD = np.uint64(0x9E3779B97F4A7C15)
# A longer word is read only so far, so that it does not widen the features of all others.
_MOST_GRAMS = 16


@inline
def mix(state: np.uint64, value: np.uint64) -> np.uint64:
    product = (state ^ value) * ODD
    return (product ^ (product >> np.uint64(32))) + ODD


class _Translation(dict[int, str]):
    """A table for `str.translate` that works out each character when it first meets it."""

    def __init__(self, translate: Callable[[str], str]) -> None:
        self.translate = translate

    def __missing__(self, code: int) -> str:
        self[code] = self.translate(chr(code))
        return self[code]


def _fold(character: str) -> str:
    return "0" if character.isdigit() else character.lower()[0]


def _shape(character: str) -> str:
    if character.isalpha():
        return "X" if character.isupper() else "x" if character.islower() else "c"
    return "0" if character.isdigit() else character if character.isascii() or character.isspace() else "*"


_FOLD, _SHAPE = _Translation(_fold), _Translation(_shape)


class Strings:
    """Many strings end to end, so that one kernel call hashes them all."""

    def __init__(self, text: str, ends: Ints) -> None:
        self.text, self.ends = text, ends
        self.codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)

    @classmethod
    def of(cls, strings: Sequence[str]) -> "Strings":
        return cls("".join(strings), np.fromiter(map(len, strings), np.int64, len(strings)).cumsum())

    def __getitem__(self, number: int) -> str:
        return self.text[self.ends[number - 1] if number else 0 : self.ends[number]]

    def folded(self) -> "Strings":
        """In lower case, with every digit as 0."""
        return Strings(self.text.translate(_FOLD), self.ends)

    def shaped(self) -> "Strings":
        """Each character as its kind: "McCoy-3" is "XxXxx-0"."""
        return Strings(self.text.translate(_SHAPE), self.ends)

    def whole(self, skip_repeats: bool = False) -> Hashes:
        return _hash(self.codes, self.ends, 0, skip_repeats, False)

    def affix(self, size: int, or_whole: bool = False) -> Hashes:
        """The first `size` characters, or the last if it is negative. A shorter string has none, unless `or_whole`."""
        return _hash(self.codes, self.ends, size, False, or_whole)

    def grams(self, size: int) -> Hashes:
        """(strings, runs): each run of `size` characters, with a space at either end of the string."""
        return _hash_grams(self.codes, self.ends, size, self.count_grams(size))

    def count_grams(self, size: int) -> int:
        return min(max(self._longest + 3 - size, 0), _MOST_GRAMS)

    @cached_property
    def _longest(self) -> int:
        return int((self.ends[1:] - self.ends[:-1]).max(initial=self.ends[0] if len(self.ends) else 0))


@kernel
def _hash(codes: Ints, ends: Ints, size: int, skip_repeats: bool, or_whole: bool) -> Hashes:
    hashes, start = np.zeros(len(ends), dtype=np.uint64), 0
    for word, end in enumerate(ends):
        if end - start >= abs(size) or or_whole:
            first = max(start, end + size) if size < 0 else start
            state = ODD
            for i in range(first, min(end, start + size) if size > 0 else end):
                if not (skip_repeats and i > first and codes[i] == codes[i - 1]):
                    state = mix(state, np.uint64(codes[i]))
            hashes[word] = state
        start = end
    return hashes


@kernel
def _hash_grams(codes: Ints, ends: Ints, size: int, most: int) -> Hashes:
    hashes, start = np.zeros((len(ends), most), dtype=np.uint64), 0
    for word, end in enumerate(ends):
        for gram in range(min(end - start + 3 - size, most)):
            state = mix(ODD, np.uint64(size))
            for i in range(start + gram - 1, start + gram - 1 + size):
                state = mix(state, np.uint64(codes[i]) if start <= i < end else np.uint64(32))
            hashes[word, gram] = state
        start = end
    return hashes
