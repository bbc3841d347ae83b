"""Features that users write themselves, in the forms that python-crfsuite takes, and dense vectors beside them."""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from plait.errors import InputError


class Attributes(NamedTuple):
    """Word w of all sequences has the entries `bounds[w]` to `bounds[w + 1]` of `numbers` and `values`."""

    lengths: np.ndarray
    bounds: np.ndarray
    numbers: np.ndarray
    values: np.ndarray
    dense: list[int]  # the attributes that are dimensions of a vector

    @classmethod
    def of(cls, sequences: Iterable[Iterable[Any]], number_of: Callable[[str], int]) -> "Attributes":
        """A word is a dict, a list of names, or a vector. `number_of` gives -1 for a name that is to be left out."""
        codes, found, counts, lengths = _Codes(number_of), array("i"), array("q", [0]), []
        for number, sequence in enumerate(sequences):
            words = words_of(sequence, number)
            try:
                for_words, sizes = codes.of_words(words)
            except InputError as error:
                raise InputError(f"sequence {number}: {error}") from None
            found.fromlist(for_words)
            counts.extend(sizes)
            lengths.append(len(words))
        each, bounds = np.array(found), np.cumsum(counts)
        numbers, values = np.array(codes.numbers)[each], np.array(codes.values)[each]
        if numbers.min(initial=0) < 0:
            known = numbers >= 0
            bounds, numbers, values = np.append(0, known.cumsum())[bounds], numbers[known], values[known]
        return cls(np.array(lengths, dtype=np.int64), bounds, numbers, values, sorted(codes.dense))


def words_of(sequence: Any, number: int) -> list[Any]:
    """From any iterable, from a data frame with a row for each word, or from python-crfsuite's `ItemSequence`."""
    if hasattr(sequence, "columns"):
        return sequence.to_dict("records")
    if hasattr(sequence, "items") and not isinstance(sequence, Iterable):
        return sequence.items()
    if isinstance(sequence, str | bytes | Mapping) or not isinstance(sequence, Iterable):
        raise InputError(f"sequence {number} must be a list with the features of each word")
    return list(sequence)


class _Memo(dict[Any, Any]):
    """A dict that works out what it lacks, so that `map` can go through a corpus without running Python code."""

    __slots__ = ("find",)

    def __init__(self, find: Callable[[Any], Any]) -> None:
        self.find = find

    def __missing__(self, key: Any) -> Any:
        found = self.find(key)
        # Fractions rarely recur.
        if not isinstance(key, float | np.floating) or key.is_integer():
            self[key] = found
        return found


class _Codes:
    """A code for each name, and for each key with a value. It stands for an attribute's number and a strength."""

    def __init__(self, number_of: Callable[[str], int]) -> None:
        self.number_of, self.numbers, self.values = number_of, array("i"), array("d")
        self.of_name = _Memo(lambda name: self._new(_text(name), 1.0))
        self.of_key = _Memo(lambda key: _Memo(partial(self._of_value, _text(key))))
        self.dense: set[int] = set()
        self.vectors: dict[tuple[str, int], list[int]] = {}

    def of_words(self, words: list[Any]) -> tuple[list[int], Iterable[int]]:
        kinds, keys = set(map(type, words)), chain.from_iterable(words)
        # The error means that something is nested.
        with suppress(TypeError):
            if kinds == {dict}:
                values = chain.from_iterable(map(dict.values, words))
                return list(map(getitem, map(getitem, repeat(self.of_key), keys), values)), map(len, words)
            if kinds == {list} and all(isinstance(word[0], str) for word in words if word):
                return list(map(getitem, repeat(self.of_name), keys)), map(len, words)
        by_word = [list(self._of_nested("", _whole_word(word))) for word in words]
        return list(chain.from_iterable(by_word)), map(len, by_word)

    def _new(self, name: str, value: float) -> int:
        self.numbers.append(self.number_of(name))
        self.values.append(value)
        return len(self.values) - 1

    def _of_value(self, key: str, value: Any) -> int:
        if isinstance(value, str):
            return self._new(f"{key}:{value}", 1.0)
        if isinstance(value, tuple | frozenset) or getattr(value, "shape", ()) != ():
            raise TypeError("nested")
        return self.of_key[key][_text(value)] if isinstance(value, bytes) else self._new(key, _finite(key, value))

    def _of_nested(self, prefix: str, value: Any) -> Iterator[int]:
        if isinstance(value, Mapping):
            for key, each in value.items():
                yield from self._of_nested(f"{prefix}{_text(key)}:", each)
        elif isinstance(value, str | bytes) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
            yield self.of_key[prefix[:-1]][value if isinstance(value, str | bytes) else _finite(prefix[:-1], value)]
        elif all(isinstance(each, str | bytes) for each in value):
            yield from (self.of_name[prefix + _text(each)] for each in value)
        else:
            yield from self._of_vector(prefix, value)

    def _of_vector(self, prefix: str, vector: Sequence[float] | Any) -> range:
        values = [_finite(prefix[:-1], each) for each in (vector.tolist() if hasattr(vector, "tolist") else vector)]
        if (prefix, len(values)) not in self.vectors:
            self.vectors[prefix, len(values)] = [self.number_of(f"{prefix}{i}") for i in range(len(values))]
            self.dense.update(self.vectors[prefix, len(values)])
        self.numbers.fromlist(self.vectors[prefix, len(values)])
        self.values.fromlist(values)
        return range(len(self.values) - len(values), len(self.values))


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
