"""The words of a corpus: their attributes as hashes, and padded batches of their sentences."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from plait.caching import cached_property
from plait.features.hashing import Hashes, Strings
from plait.kernels import Ints, kernel

BEYOND_THE_SENTENCE = np.uint64(1)


class LookedUp(NamedTuple):
    """An attribute from outside the text: a number for each word, or -1, and any names of those numbers."""

    numbers: Ints
    labels: Sequence[str] = ()

    @property
    def hashes(self) -> Hashes:
        # Past the values that mean an absent attribute and the edge of the sentence.
        return (self.numbers + 3).astype(np.uint64)


class Cut(NamedTuple):
    """An attribute, from one of the `spellings`: so many characters, from the end if negative, or all if 0."""

    spelling: int
    size: int = 0
    skip_repeats: bool = False
    or_whole: bool = False

    @classmethod
    @cache
    def of(cls, name: str) -> "Cut":
        match kind := name.rstrip("0123456789"):
            case "form" | "word" | "pattern":
                return cls(("form", "word", "pattern").index(kind))
            case "shape":
                return cls(2, skip_repeats=True)
            case "prefix" | "start":
                return cls(1, int(name[len(kind) :]), or_whole=kind == "start")
            case "suffix" | "end":
                return cls(1, -int(name[len(kind) :]), or_whole=kind == "end")
            case _:
                raise ValueError(f"unknown attribute {name!r}")


class Words:
    """The words of many sentences end to end, with any other input columns, by number or `named`."""

    def __init__(
        self, columns: Sequence[Sequence[str]], lengths: Ints, named: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        self.inputs, self.lengths, self._named = columns, lengths, named or {}
        self.starts = np.add.accumulate(lengths) - lengths
        self._forms = Strings.of(columns[0])
        self.looked_up: dict[str, LookedUp] = {}

    @cached_property
    def _columns(self) -> dict[str, Sequence[str]]:
        return {f"input{number}": column for number, column in enumerate(self.inputs, 1)} | dict(self._named)

    def sentence(self, number: int) -> list[Sequence[str]]:
        return [column[self.starts[number] : self.starts[number] + self.lengths[number]] for column in self.inputs]

    @cached_property
    def folded(self) -> Strings:
        return self._forms.folded()

    @cached_property
    def _word_hashes(self) -> Hashes:
        """Templates, the vocabulary and the measure of scope all ask for these."""
        return self.folded.whole()

    @cached_property
    def spellings(self) -> tuple[Strings, Strings, Strings]:
        """As they are, folded, and as shapes."""
        return self._forms, self.folded, self._forms.shaped()

    @cached_property
    def longest(self) -> int:
        return max(map(len, self.inputs[0]), default=0)

    def attributes(self, names: Sequence[str]) -> Hashes:
        """(words, names). A name such as tag[-1] looks at a neighbour."""
        split = [name.removesuffix("]").partition("[") for name in names]
        hashes = {name: self.attribute(name) for name in {name for name, _, _ in split}}
        places = np.arange(self.lengths.sum())
        before = places - np.repeat(self.starts, self.lengths)
        after = np.repeat(self.lengths, self.lengths) - before
        table = np.empty((len(places), len(names)), dtype=np.uint64)
        for column, (name, _, offset) in enumerate(split):
            at = int(offset or 0)
            within = (-before <= at) & (at < after)
            table[:, column] = np.where(within, hashes[name].take(places + at, mode="clip"), BEYOND_THE_SENTENCE)
        return table

    def attribute(self, name: str) -> Hashes:
        if name in self.looked_up:
            return self.looked_up[name].hashes
        if name in self._named or name.startswith("input"):
            return Strings.of(self._columns[name]).whole()
        if name == "word":
            return self._word_hashes
        cut = Cut.of(name)
        strings = self.spellings[cut.spelling]
        return strings.affix(cut.size, cut.or_whole) if cut.size else strings.whole(cut.skip_repeats)

    def spelled(self, name: str, word: int, offset: int) -> str:
        """The text behind the hash of a neighbour's attribute."""
        sentence = np.searchsorted(self.starts, word, "right") - 1
        if not 0 <= word + offset - self.starts[sentence] < self.lengths[sentence]:
            return "<edge>"
        if name in self.looked_up:
            numbers, labels = self.looked_up[name]
            return "<none>" if (number := numbers[word + offset]) < 0 else labels[number] if labels else str(number)
        if name in self._columns:
            return self._columns[name][word + offset]
        cut = Cut.of(name)
        text = self.spellings[cut.spelling][word + offset]
        text = text[: cut.size] if cut.size > 0 else text[cut.size :]
        return "".join(character for character, _ in groupby(text)) if cut.skip_repeats else text


class Batch(NamedTuple):
    sentences: Ints
    lengths: Ints
    positions: Ints  # (B, T): each word's place among all the words, and -1 for padding

    @classmethod
    def of(cls, words: Words, sentences: Ints) -> "Batch":
        return cls.among(words.lengths, sentences, words.starts)

    @classmethod
    def among(cls, all_lengths: Ints, sentences: Ints, starts: Ints | None = None) -> "Batch":
        lengths, starts = all_lengths[sentences], all_lengths.cumsum() - all_lengths if starts is None else starts
        positions = np.empty((len(sentences), max(*lengths.tolist(), 1)), dtype=np.int64)
        _place(starts[sentences], lengths, positions)
        return cls(sentences, lengths, positions)

    @classmethod
    def of_words(cls, positions: Ints) -> "Batch":
        """Each word as an item of its own, with no axis for positions."""
        return cls(positions, np.ones_like(positions), positions)

    def take(self, by_word: np.ndarray) -> np.ndarray:
        """(B, T, ...) from an array with an entry for each word, with -1 for padding."""
        if not len(by_word):
            return np.full(self.positions.shape + by_word.shape[1:], -1, dtype=by_word.dtype)
        padded = by_word.take(self.positions, axis=0)
        padded[self.positions < 0] = -1
        return padded


@kernel
def _place(starts: Ints, lengths: Ints, positions: Ints) -> None:
    for item in range(len(positions)):
        for t in range(positions.shape[1]):
            positions[item, t] = starts[item] + t if t < lengths[item] else -1
