"""Telling whether a feature function is the one that a model was trained with. A model file can hold no code."""

import math
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from plait.tasks.features.known import FeatureFunction, OwnFeatures
from plait.tasks.features.words import Words

_SENTENCES, _LONGEST = 16, 30


class Fingerprint(NamedTuple):
    """A few training sentences, and a digest of what the function said of them."""

    columns: list[list[str]]
    lengths: list[int]
    names: int
    values: float

    @classmethod
    def of(cls, function: FeatureFunction, words: Words) -> "Fingerprint | None":
        """None for a function that does not say the same twice."""
        short = np.flatnonzero((words.lengths > 0) & (words.lengths <= max(_LONGEST, np.median(words.lengths))))
        chosen = short[:: math.ceil(len(short) / _SENTENCES)].tolist()
        columns = [[word for part in parts for word in part] for parts in zip(*map(words.sentence, chosen))]
        lengths = words.lengths[chosen].tolist()
        fingerprint = cls(columns, lengths, *_digest(function, columns, lengths))
        return fingerprint if fingerprint.matches(function) else None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Fingerprint":
        columns, lengths = [list(map(str, each)) for each in fields["columns"]], list(map(int, fields["lengths"]))
        if min(lengths) < 1 or {len(each) for each in columns} != {sum(lengths)}:
            raise ValueError("the sample sentences do not have their lengths")
        return cls(columns, lengths, int(fields["names"]), float(fields["values"]))

    def matches(self, function: FeatureFunction) -> bool:
        names, values = _digest(function, self.columns, self.lengths)
        # Another machine may round the last digits of a vector otherwise.
        return names == self.names and math.isclose(values, self.values, rel_tol=1e-4)


def _digest(function: FeatureFunction, columns: list[list[str]], lengths: list[int]) -> tuple[int, float]:
    """Of which features each word has, and of their values. Neither depends on their order."""
    own = OwnFeatures.of(function, Words(columns, np.array(lengths)))
    word, place = np.nonzero(own.strengths)
    keys = [zlib.crc32(f"{at} {own.names[name]}".encode()) for at, name in zip(word, own.numbers[word, place])]
    values = own.strengths[word, place].astype(np.float64)
    return sum(keys), float(np.abs(values + np.abs(values) / 2) @ (1 + np.array(keys) / 2**32))
