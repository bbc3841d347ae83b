"""Features that users write themselves, as numbers. Names are matched by their hashes, in a kernel."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.data.attributes import Spelled, words_of
from plait.data.streaming import chunks
from plait.features.hashing import ODD, Hashes, Strings, code_points, mix
from plait.features.index import FeatureIndex
from plait.kernels import Floats, Ints, kernel

# In place of a NUL within a string, since a NUL ends each.
_ESCAPE = 0x110000
_COLON = ord(":")


class Numbering:
    """Names, numbered in the order in which they first came."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names, self.hashes = list[str](), np.zeros(0, dtype=np.uint64)
        self.add(list(names))

    def add(self, names: list[str]) -> None:
        self.names += names
        self.hashes = np.append(self.hashes, Strings.of(names).whole())
        keys, numbers = np.unique(self.hashes, return_index=True)
        self.index, self.numbers = FeatureIndex(keys), np.append(numbers, -1).astype(np.int32)

    def find(self, hashes: Hashes) -> Ints:
        """-1 for a name that is not here."""
        return self.numbers.take(self.index.rows(hashes))


class Attributes(NamedTuple):
    """Word w of all sequences has the entries `bounds[w]` to `bounds[w + 1]` of `numbers` and `values`."""

    lengths: Ints
    bounds: Ints
    numbers: Ints
    values: Floats
    dense: list[int]  # the attributes that are dimensions of a vector

    @classmethod
    def of(cls, sequences: Iterable[Iterable[Any]], known: Numbering) -> "Attributes":
        """For training: new names are added to `known`."""
        numbered = ((number, words_of(sequence, number)) for number, sequence in enumerate(sequences))
        parts = [cls.of_chunk(chunk, known, grows=True) for chunk in chunks(numbered, lambda pair: len(pair[1]))]
        lengths, ends, numbers, values, dense = zip(*parts or [cls.of_chunk([], known)])
        bounds = np.concatenate([[0], *map(np.diff, ends)]).cumsum()
        return cls(
            np.concatenate(lengths),
            bounds,
            np.concatenate(numbers),
            np.concatenate(values),
            sorted(set().union(*dense)),
        )

    @classmethod
    def of_chunk(cls, numbered: Sequence[tuple[int, list[Any]]], known: Numbering, grows: bool = False) -> "Attributes":
        """Unless it `grows`, a name that is not `known` has the number -1."""
        spelled = Spelled.of(numbered)
        has_text, strengths = np.frombuffer(spelled.has_text, dtype=np.uint8), np.array(spelled.strengths, dtype=float)
        hashes, values = hash_names(_codes(spelled.keys), has_text, _codes(spelled.texts), strengths)
        numbers, dense = known.find(hashes), []
        if grows:
            new = np.flatnonzero(numbers < 0)
            known.add(spelled.names(new[np.sort(np.unique(hashes[new], return_index=True)[1])]))
            numbers[new], dense = known.find(hashes[new]), known.find(Strings.of(list(spelled.dense)).whole()).tolist()
        lengths = np.array([len(words) for _, words in numbered], dtype=np.int64)
        return cls(lengths, np.array([0, *spelled.sizes]).cumsum(), numbers, values, dense)


def _codes(strings: list[str]) -> Ints:
    """Code points, with a 0 between strings. That costs less than asking each for its length."""
    codes = code_points("\0".join(strings))
    if len(codes) - np.count_nonzero(codes) >= len(strings) > 0:
        codes[codes == 0] = _ESCAPE
        codes[np.cumsum([len(string) + 1 for string in strings[:-1]], dtype=np.int64) - 1] = 0
    return codes


@kernel
def hash_names(keys: Ints, has_text: Ints, texts: Ints, strengths: Floats) -> tuple[Hashes, Floats]:
    """What `Strings.whole` would give for each name, and each one's strength."""
    hashes, values = np.empty(len(has_text), dtype=np.uint64), np.empty(len(has_text))
    key = text = strength = 0
    for feature in range(len(has_text)):
        state = ODD
        while key < len(keys) and keys[key]:
            state, key = mix(state, np.uint64(keys[key] if keys[key] != _ESCAPE else 0)), key + 1
        if has_text[feature]:
            state = mix(state, np.uint64(_COLON))
            while text < len(texts) and texts[text]:
                state, text = mix(state, np.uint64(texts[text] if texts[text] != _ESCAPE else 0)), text + 1
            values[feature], text = 1.0, text + 1
        else:
            values[feature], strength = strengths[strength], strength + 1
        hashes[feature], key = state, key + 1
    return hashes, values
