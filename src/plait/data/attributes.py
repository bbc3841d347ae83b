"""Features that users write themselves, in the forms that python-crfsuite takes, and dense vectors beside them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

import numpy as np

from plait.errors import InputError

_DICTS, _LISTS, _NUMBERS, _NEGATION = {dict}, {list}, {bool, int, float}, bytes.maketrans(b"\0\1", b"\1\0")


class Spelled(NamedTuple):
    """The features of some words, end to end. A name is its key, and then ":" and the next of `texts` if it `has_text`.

    Making each name as a string would cost more than all else that is done with it.
    """

    sizes: list[int]  # of each word
    keys: list[str]
    has_text: bytearray
    texts: list[str]
    strengths: list[float]  # of those with no text. The others have 1
    dense: set[str]  # the names that are dimensions of a vector

    @classmethod
    def of(cls, sequences: Iterable[tuple[int, list[Any]]]) -> "Spelled":
        """From numbered sequences. A word is a dict, a list of names, or a vector."""
        spelled = cls([], [], bytearray(), [], [], set())
        for number, words in sequences:
            try:
                for word in () if spelled._add_flat(words) else words:
                    before = len(spelled.keys)
                    spelled._add_nested("", _whole_word(word))
                    spelled.sizes.append(len(spelled.keys) - before)
            except InputError as error:
                raise InputError(f"sequence {number}: {error}") from None
        return spelled

    def names(self, places: np.ndarray) -> list[str]:
        has_text = np.frombuffer(self.has_text, dtype=bool)
        texts = np.where(has_text[places], has_text.cumsum()[places] - 1, -1)
        pairs = zip(places.tolist(), texts.tolist())
        return [self.keys[place] if text < 0 else f"{self.keys[place]}:{self.texts[text]}" for place, text in pairs]

    def _add_flat(self, words: list[Any]) -> bool:
        if flat := flat_features(words):
            self.sizes.extend(map(len, words))
            self._add(*flat[:4])
        return flat is not None

    def _add(self, keys: list[str], has_text: bytes, texts: list[str], strengths: list[float]) -> None:
        self.keys.extend(keys)
        self.has_text.extend(has_text)
        self.texts.extend(texts)
        self.strengths.extend(strengths)

    def _add_nested(self, prefix: str, value: Any) -> None:
        if isinstance(value, str | bytes):
            self._add([prefix + _text(value)], bytes(1), [], [1.0])
        elif isinstance(value, Mapping):
            for key, each in value.items():
                self._add_nested(f"{prefix}{_text(key)}:", each)
        elif not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
            self._add([prefix[:-1]], bytes(1), [], [_finite(prefix[:-1], value)])
        elif all(isinstance(each, str | bytes) for each in value):
            for each in value:
                self._add_nested(prefix, each)
        else:
            self._add_vector(prefix, value)

    def _add_vector(self, prefix: str, vector: Sequence[float] | Any) -> None:
        values = [_finite(prefix[:-1], each) for each in (vector.tolist() if hasattr(vector, "tolist") else vector)]
        self._add(names := _dimensions(prefix, len(values)), bytes(len(values)), [], values)
        self.dense.update(names)


def flat_features(words: list[Any]) -> tuple[list[str], bytes, list[str], list[float], str, str] | None:
    """The usual forms, with no Python code for each feature. None if anything is nested or at fault.

    It gives the fields of `Spelled` from `keys` to `strengths`, and then the keys and the texts, each joined by NULs.
    """
    if (kinds := set(map(type, words))) != _DICTS and kinds != _LISTS:
        return None
    keys: list[Any] = [*chain.from_iterable(words)]
    try:
        all_keys = "\0".join(keys)
    except TypeError:
        return None
    if kinds == _LISTS:
        return keys, bytes(len(keys)), [], [1.0] * len(keys), all_keys, ""
    values: list[Any] = [*chain.from_iterable(map(dict.values, words))]
    try:
        return keys, b"\1" * len(keys), values, [], all_keys, "\0".join(values)
    except TypeError:
        has_text = bytes(map(isinstance, values, repeat(str)))
    texts, strengths = list(compress(values, has_text)), list(compress(values, has_text.translate(_NEGATION)))
    if _NUMBERS.issuperset(map(type, strengths)) and math.isfinite(sum(strengths)):
        return keys, has_text, texts, strengths, all_keys, "\0".join(texts)
    return None


def words_of(sequence: Any, number: int) -> list[Any]:
    """From any iterable, from a data frame with a row for each word, or from python-crfsuite's `ItemSequence`."""
    if hasattr(sequence, "columns"):
        return sequence.to_dict("records")
    if hasattr(sequence, "items") and not isinstance(sequence, Iterable):
        return sequence.items()
    if isinstance(sequence, str | bytes | Mapping) or not isinstance(sequence, Iterable):
        raise InputError(f"sequence {number} must be a list with the features of each word")
    return list(sequence)


@lru_cache(maxsize=64)
def _dimensions(prefix: str, size: int) -> list[str]:
    return [f"{prefix}{i}" for i in range(size)]


def _whole_word(word: Any) -> Any:
    if isinstance(word, str | bytes) or not isinstance(word, Iterable):
        raise InputError(f"a word's features must be a dict, a list of names or a vector, not {word!r}")
    return word


def _text(name: Any) -> str:
    if not isinstance(name, str | bytes):
        raise InputError(f"a feature's name must be a string, not {name!r}")
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def _finite(name: Any, value: Any) -> float:
    if not hasattr(value, "__float__") or not math.isfinite(value):
        raise InputError(f"the feature {name!r} has the value {value!r}, which is no finite number")
    return float(value)
