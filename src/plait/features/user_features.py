"""A user's feature function. A model file can hold no code, so it holds what tells that function from any other."""

import math
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from plait.errors import InputError, InputWarning
from plait.features.matrix import FeatureMatrix
from plait.features.words import Words

# From a sentence's words, or their tuples of input columns, to each word's features in any form that `CRF` takes.
FeatureFunction = Callable[[list[Any]], Sequence[Any]]

_SENTENCES, _LONGEST = 16, 30


class UserFeatures:
    """With no function, there are none."""

    def __init__(self, function: FeatureFunction | None = None) -> None:
        self.function, self.name = function, None if function is None else _name_of(function)
        self.fingerprint: Fingerprint | None = None

    def of(self, words: Words) -> FeatureMatrix | None:
        if self.name and self.function is None:
            advice = "give it as --features FILE.py:NAME, or as plait.load(path, features=...)"
            raise InputError(f"the model was trained with the feature function {self.name}; {advice}")
        return None if self.function is None else _apply(self.function, words)

    def take_fingerprint(self, words: Words) -> None:
        """From the first training data."""
        if self.function is not None:
            self.fingerprint = self.fingerprint or Fingerprint.of(self.function, words)

    def use(self, function: FeatureFunction) -> None:
        """Give a loaded model its function back."""
        if self.fingerprint and not self.fingerprint.matches(function):
            cause = f"the feature function {_name_of(function)} gives other features than {self.name} gave"
            raise InputError(f"{cause} in training; give that function, with the same data, or train again")
        if not self.fingerprint and _name_of(function) != self.name:
            cause = f"the model was trained with the feature function {self.name}, not {_name_of(function)}"
            warnings.warn(f"{cause}; its answers hold only if the two agree", InputWarning, stacklevel=4)
        self.function = function

    def describe(self) -> dict[str, Any]:
        return {"feature_function": self.name} if self.name else {}

    def to_json(self) -> dict[str, Any]:
        return {"function": self.name, "fingerprint": self.fingerprint and self.fingerprint._asdict()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        features = cls()
        features.name = str(fields["function"] or "") or None
        features.fingerprint = Fingerprint.from_json(fields["fingerprint"]) if fields["fingerprint"] else None
        return features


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
        columns, lengths = [list(map(str, column)) for column in fields["columns"]], list(map(int, fields["lengths"]))
        if min(lengths) < 1 or set(map(len, columns)) != {sum(lengths)}:
            raise ValueError("the sample sentences do not have their lengths")
        return cls(columns, lengths, int(fields["names"]), float(fields["values"]))

    def matches(self, function: FeatureFunction) -> bool:
        names, values = _digest(function, self.columns, self.lengths)
        # Another machine may round the last digits of a vector otherwise.
        return names == self.names and math.isclose(values, self.values, rel_tol=1e-4)


def _name_of(function: FeatureFunction) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _apply(function: FeatureFunction, words: Words) -> FeatureMatrix:
    sentences = map(words.sentence, np.flatnonzero(words.lengths).tolist())
    given = (function(list(columns[0] if len(columns) == 1 else zip(*columns))) for columns in sentences)
    try:
        features = FeatureMatrix.of(given)
    except InputError as error:
        raise InputError(f"from the feature function, {error}") from None
    if not np.array_equal(np.asarray(features.lengths), words.lengths[words.lengths > 0]):
        raise InputError("the feature function must return one dict or list for each word of its sentence")
    return features._replace(lengths=words.lengths)


def _digest(function: FeatureFunction, columns: list[list[str]], lengths: list[int]) -> tuple[int, float]:
    """Of which features each word has, and of their values. Neither depends on their order."""
    features = _apply(function, Words(columns, np.array(lengths)))
    strengths = np.asarray(features.strengths, dtype=np.float64)
    keys = [zlib.crc32(f"{word} {features.spelled(word, place)}".encode()) for word, place in np.argwhere(strengths)]
    values = strengths[strengths != 0]
    return sum(keys), float(np.abs(values + np.abs(values) / 2) @ (1 + np.array(keys) / 2**32))
