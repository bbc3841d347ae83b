"""The features of some parts, in the one form that every linear scorer takes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.features.attributes import Attributes, Numbering
from plait.features.hashing import ABSENT, ODD, Hashes, Strings
from plait.features.index import FeatureIndex
from plait.kernels import Bools, Floats, Ints, inline, kernel

# What a feature is about, or 0 for a weight that all parts share, and its value. Both broadcast over the parts.
Feature = tuple[Hashes | Ints | int, Floats | float]


class FeatureMatrix(NamedTuple):
    """A row of M features for each part: a word, an arc, a span or a link.

    Attributes:
        keys: (..., M) hashes, with `ABSENT` for none. For a `HashedScorer` they may be its rows, with -1 for none.
        strengths: like `keys`, where features have values other than 1.
        spell: the text of a feature, from the number of its part and its column. Explanations need it.
        lengths: where the parts are the words of sentences end to end, how many each has.
    """

    keys: np.ndarray
    strengths: Floats | None = None
    spell: Callable[[int, int], str] | None = None
    lengths: Ints | None = None

    @classmethod
    def of(cls, sentences: Iterable[Iterable[Any]]) -> "FeatureMatrix":
        """From each word's features in any form that `plait.CRF` takes, such as a list of strings or a dict."""
        numbering = Numbering()
        attributes = Attributes.of(sentences, numbering)
        counts = np.diff(attributes.bounds)
        filled = np.arange(counts.max(initial=0)) < counts[:, None]
        numbers, strengths = np.full(filled.shape, -1, dtype=np.int32), np.zeros(filled.shape, dtype=np.float32)
        numbers[filled], strengths[filled] = attributes.numbers, attributes.values
        keys = np.append(numbering.hashes, ABSENT)[numbers]
        return cls(keys, strengths, lambda word, column: numbering.names[numbers[word, column]], attributes.lengths)

    def spelled(self, part: int, column: int) -> str:
        return self.spell(part, column) if self.spell else f"feature {column + 1}"

    def beside(self, other: "FeatureMatrix | None") -> "FeatureMatrix":
        """With more features of the same parts."""
        if other is None:
            return self
        width, strengths = self.keys.shape[-1], None
        if self.strengths is not None or other.strengths is not None:
            strengths = np.concatenate([self._values(), other._values()], axis=-1)

        def spell(part: int, column: int) -> str:
            return self.spelled(part, column) if column < width else other.spelled(part, column - width)

        return FeatureMatrix(np.concatenate([self.keys, other.keys], axis=-1), strengths, spell, self.lengths)

    def in_role(self, role: str, words: Ints, context: Hashes | Ints | Bools | None = None) -> "FeatureMatrix":
        """Turn features of words into those of the P parts in which these `words` fill a role, such as "head".

        Each is joined with the part's `context` (P,), such as the tag of its other word, so that parts can differ.
        """
        keys, salt = self.keys[words], Strings.of([role]).whole()
        joined = conjoin(keys, salt if context is None else conjoin(salt, context)[:, None])
        return FeatureMatrix(
            np.where(keys == ABSENT, ABSENT, joined * ODD),
            None if self.strengths is None else self.strengths[words],
            lambda part, column: f"{role}.{self.spelled(words[part], column)}",
        )

    def names(self, keys: Hashes) -> dict[str, str]:
        """The text of those of these sorted hashes that occur, under each in hexadecimal."""
        # Their leading bits rule out nearly all features at a tenth of the cost of a look-up.
        may_occur, every = np.zeros(2**16, dtype=bool), self.keys.reshape(-1)
        may_occur[keys >> np.uint64(48)] = True
        likely = _places_among(every, may_occur)
        rows, places = FeatureIndex(keys).rows(every[likely]), np.full(len(keys), -1)
        places[rows[rows >= 0]] = likely[rows >= 0]
        occurring = zip(keys[places >= 0].tolist(), places[places >= 0].tolist())
        return {f"{key:x}": self.spelled(*divmod(place, self.keys.shape[-1])) for key, place in occurring}

    def _values(self) -> Floats:
        return np.ones(self.keys.shape, dtype=np.float32) if self.strengths is None else self.strengths


@kernel
def _places_among(keys: Hashes, by_leading_bits: Bools) -> Ints:
    places, count = np.empty(len(keys), dtype=np.int64), 0
    for place, key in enumerate(keys):
        places[np.uint64(count)], count = place, count + (1 if by_leading_bits[key >> np.uint64(48)] else 0)
    return places[:count]


def conjoin(*keys: Hashes | Ints | Bools) -> Hashes:
    joined = keys[0].astype(np.uint64)
    for key in keys[1:]:
        joined = (joined + np.uint64(1)) * ODD + key.astype(np.uint64)
    return joined


@inline
def conjoined(first: np.uint64, second: np.uint64 | int) -> np.uint64:
    """`conjoin` for two numbers, in a kernel."""
    return (first + np.uint64(1)) * ODD + np.uint64(second)


def hashed(group: int, features: Sequence[Feature], shape: tuple[int, ...], bits: int) -> FeatureMatrix:
    """Real values over whole arrays of parts, (*shape, features), for a `HashedScorer` of 2**bits rows.

    A feature's row depends on its key, its place in the list, and the `group` of the list.
    """
    rows, strengths = np.empty((len(features), *shape), np.int32), np.empty((len(features), *shape), np.float32)
    for number, (key, value) in enumerate(features):
        keys = np.array(key, dtype=np.uint64, order="C")
        _to_rows(keys.reshape(-1), 1000 * group + number, bits)
        rows[number], strengths[number] = keys, value
    return FeatureMatrix(np.moveaxis(rows, 0, -1), np.moveaxis(strengths, 0, -1))


@kernel
def _to_rows(keys: Hashes, place: int, bits: int) -> None:
    salt = np.uint64(place) * np.uint64(0x632BE59BD9B4E019)
    for i in range(len(keys)):
        salted = keys[i] + salt
        keys[i] = (salted ^ (salted >> np.uint64(29))) * ODD >> np.uint64(64 - bits)
