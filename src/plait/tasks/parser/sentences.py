"""Sentences as arrays. Each begins with the root, as if it were a word."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from plait.data.doc import Doc
from plait.features.hashing import ABSENT, Hashes, Strings
from plait.features.matrix import FeatureMatrix
from plait.features.normalizer import Normalizer
from plait.features.words import Words
from plait.kernels import Ints
from plait.kernels.threads import ordered_map
from plait.learning import batches

INPUT_FIELDS = ("FORM", "LEMMA", "UPOS", "XPOS", "FEATS")
# Words of these kinds make an arc that passes over them more or less likely.
LANDMARKS = {"verbs": ("VERB", "AUX"), "marks": ("PUNCT",), "joins": ("CCONJ", "SCONJ"), "nouns": ("NOUN", "PROPN")}
ROOT = "\troot"


@lru_cache(maxsize=65536)
def morphology(feats: str) -> dict[str, str]:
    return {name: value for name, _, value in (pair.partition("=") for pair in feats.split("|")) if value}


def common_features(feats: Iterable[str], most: int = 6) -> list[str]:
    """The names in FEATS, such as Case, that most words have."""
    counts = Counter(chain.from_iterable(map(morphology, feats)))
    return [name for name, _ in counts.most_common() if name.isalnum()][:most]


def column_of(docs: Iterable[Doc], name: str) -> list[str]:
    """Of all their words, end to end."""
    return list(chain.from_iterable(doc.forms if name == "form" else doc.column(name) for doc in docs))


def present_fields(docs: Sequence[Doc]) -> list[str]:
    def is_filled(name: str) -> bool:
        return any(label != "_" for doc in docs for label in doc.column(name))

    return [field for field in INPUT_FIELDS if field == "FORM" or is_filled(field.lower())]


def input_words(docs: Sequence[Doc], fields: Sequence[str], normalizer: Normalizer) -> Words:
    """FORM comes first."""
    forms, *others = (column_of(docs, field.lower()) for field in fields)
    lengths = np.array(list(map(len, docs)), dtype=np.int64)
    return Words([normalizer.words(forms), *map(normalizer.column, others)], lengths)


def with_roots(column: Sequence[str], words: Words) -> list[str]:
    return np.insert(np.array(column, dtype=object), words.starts, ROOT).tolist()


@dataclass
class Sentences:
    """The words and roots of many sentences end to end.

    Attributes:
        lengths: in words, without the root.
        attributes: (words, names), as the templates name them.
        landmarks: (words, kinds), how many there are up to and including each word.
        words: what the attributes were made from, to spell features by. A selection has none.
        columns: each sentence's, for an encoder. It leaves its `states` here once it has read them.
        vectors: (words, D), from an embedder.
    """

    lengths: Ints
    attributes: Hashes
    tags: Hashes
    landmarks: Ints
    words: Words | None = None
    user_features: FeatureMatrix | None = None
    columns: Sequence[Sequence[Sequence[str]]] = ()
    states: Any = None
    vectors: Any = None

    def __post_init__(self) -> None:
        # Where each root is.
        self.starts = np.cumsum(self.lengths + 1) - self.lengths - 1

    @classmethod
    def of(cls, rooted: Words, names: Sequence[str]) -> "Sentences":
        """From words that have their roots, and an attribute "tag"."""
        tags = rooted.attribute("tag")
        kinds = [np.isin(tags, Strings.of(members).whole()) for members in LANDMARKS.values()]
        landmarks = np.stack(kinds, axis=1).cumsum(axis=0, dtype=np.int32)
        return cls(rooted.lengths - 1, rooted.attributes(names), tags, landmarks, rooted)

    @classmethod
    def for_encoder(cls, words: Words) -> "Sentences":
        size, columns = (words.lengths + 1).sum(), list(map(words.sentence, range(len(words.lengths))))
        no_features = np.zeros((size, 0), np.uint64), np.zeros(size, np.uint64), np.zeros((size, 0), np.int32)
        return cls(words.lengths, *no_features, columns=columns)

    def add_user_features(self, features: FeatureMatrix) -> None:
        """Those of the words. A root has none."""
        assert features.strengths is not None
        firsts = self.starts - np.arange(len(self.starts))
        self.user_features = FeatureMatrix(
            np.insert(features.keys, firsts, ABSENT, axis=0),
            np.insert(features.strengths, firsts, 0, axis=0),
            lambda word, column: features.spelled(word - int(np.searchsorted(self.starts, word)), column),
        )

    def places(self, chosen: Ints) -> Ints:
        """(B, n + 1): where each position of these sentences is, and -1 for padding."""
        steps = np.arange(self.lengths[chosen].max() + 1)
        return np.where(steps <= self.lengths[chosen, None], self.starts[chosen, None] + steps, -1)

    def select(self, chosen: Ints) -> "Sentences":
        places = self.places(chosen)
        kept = places[places >= 0]
        batch = Sentences(self.lengths[chosen], self.attributes[kept], self.tags[kept], self.landmarks[kept])
        if (features := self.user_features) and features.strengths is not None:
            batch.user_features = FeatureMatrix(features.keys[kept], features.strengths[kept])
        if self.vectors is not None:
            batch.vectors = self.vectors[kept]
        if self.columns:
            batch.columns = [self.columns[sentence] for sentence in chosen]
        return batch

    def pad(self, by_word: Ints, chosen: Ints) -> Ints:
        """(B, n + 1, ...) from an array with an entry for each word and root, with -1 for padding."""
        places = self.places(chosen)
        padded = by_word[places]
        padded[places < 0] = -1
        return padded

    def gather(self, padded_for: Callable[[Ints], np.ndarray]) -> np.ndarray:
        """The reverse of `pad`: an entry for each word and root, from a function of batches."""
        groups, result = batches.in_order(self.lengths**2), np.empty(0)
        for chosen, padded in zip(groups, ordered_map(padded_for, groups)):
            if not len(result):
                result = np.empty((len(self.tags), *padded.shape[2:]), dtype=padded.dtype)
            places = self.places(chosen)
            result[places[places >= 0]] = padded[places >= 0]
        return result
