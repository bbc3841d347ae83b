"""The features of words that a sparse model has weights for: from its templates, and from a function of the user's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.errors import InputError
from plait.kernels import Floats, Ints
from plait.tasks.features.attributes import Attributes, Numbering
from plait.tasks.features.hashing import Hashes, Strings
from plait.tasks.features.index import FeatureIndex
from plait.tasks.features.templates import Templates
from plait.tasks.features.words import Words

# From a sentence's words, or their tuples of input columns, to each word's features in any form that `CRF` takes.
FeatureFunction = Callable[[list[Any]], Sequence[Any]]


class OwnFeatures(NamedTuple):
    """What a `FeatureFunction` says of some words."""

    names: list[str]
    numbers: Ints  # (words, most), padded with -1
    strengths: Floats

    @classmethod
    def of(cls, function: FeatureFunction, words: Words) -> "OwnFeatures":
        sentences = map(words.sentence, np.flatnonzero(words.lengths).tolist())
        given = (function(list(columns[0] if len(columns) == 1 else zip(*columns))) for columns in sentences)
        names = Numbering()
        try:
            found = Attributes.of(given, names)
        except InputError as error:
            raise InputError(f"from the feature function, {error}") from None
        if not np.array_equal(found.lengths, words.lengths[words.lengths > 0]):
            raise InputError("the feature function must return one dict or list for each word of its sentence")
        counts = np.diff(found.bounds)
        filled = np.arange(counts.max(initial=0)) < counts[:, None]
        numbers, strengths = np.full(filled.shape, -1, dtype=np.int32), np.zeros(filled.shape, dtype=np.float32)
        numbers[filled], strengths[filled] = found.numbers, found.values
        return cls(names.names, numbers, strengths)

    def hashes(self) -> Hashes:
        return np.append(Strings.of(self.names).whole(), np.uint64(0))[self.numbers]


class Found(NamedTuple):
    """The features of some words: a column for each template, and then the user's own."""

    templates: Templates
    words: Words
    own: OwnFeatures | None
    hashes: Hashes

    @classmethod
    def of(cls, templates: Templates, words: Words, own: OwnFeatures | None) -> "Found":
        hashes = templates.hashes(words)
        return cls(templates, words, own, hashes if own is None else np.hstack([hashes, own.hashes()]))

    @property
    def _built_in(self) -> int:
        """How many columns the templates give."""
        return self.hashes.shape[1] - (0 if self.own is None else self.own.numbers.shape[1])

    def strengths(self) -> Floats | None:
        before = [(0, 0), (self._built_in, 0)]
        return None if self.own is None else np.pad(self.own.strengths, before, constant_values=1.0)

    def spelled(self, word: int, column: int) -> str:
        if self.own is None or column < self._built_in:
            return self.templates.spelled(column, self.words, word)
        return self.own.names[self.own.numbers[word, column - self._built_in]]

    def names(self, keys: Hashes) -> dict[str, str]:
        """The text of those of these sorted hashes that occur, under each in hexadecimal."""
        rows = FeatureIndex(keys).rows(self.hashes).reshape(-1)
        places = np.full(len(keys), -1)
        places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
        found = zip(keys[places >= 0].tolist(), places[places >= 0].tolist())
        return {f"{key:x}": self.spelled(*divmod(place, self.hashes.shape[1])) for key, place in found}
