"""CoNLL-U sentences as arrays. Each begins with the root, as if it were a word."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from plait.data.treebanks.conll import CONLLU_FIELDS, Sentence
from plait.features.hashing import Hashes, Strings
from plait.features.normalizer import Normalizer
from plait.features.resources import Resources
from plait.features.words import Words
from plait.kernels import Ints

INPUT_FIELDS = ("FORM", "LEMMA", "UPOS", "XPOS", "FEATS")
# Words of these kinds make an arc that passes over them more or less likely.
LANDMARKS = {"verbs": ("VERB", "AUX"), "marks": ("PUNCT",), "joins": ("CCONJ", "SCONJ"), "nouns": ("NOUN", "PROPN")}
ROOT = "\troot"


@lru_cache(maxsize=65536)
def morphology(feats: str) -> dict[str, str]:
    return {key: value for key, _, value in (each.partition("=") for each in feats.split("|")) if value}


def present_fields(sentences: Sequence[Sentence]) -> list[str]:
    def is_filled(at: int) -> bool:
        return any(row[at] != "_" for sentence in sentences for row in sentence.rows)

    return [field for field in INPUT_FIELDS if field == "FORM" or is_filled(CONLLU_FIELDS.index(field))]


def common_features(feats: Iterable[str], most: int = 6) -> list[str]:
    """The names in FEATS, such as Case, that most words have."""
    counts = Counter(key for each in feats for key in morphology(each))
    return [key for key, _ in counts.most_common() if key.isalnum()][:most]


def input_columns(rows: Sequence[Sequence[str]], fields: Sequence[str], normalizer: Normalizer) -> list[Sequence[str]]:
    """FORM comes first."""
    forms, *others = (list(map(itemgetter(CONLLU_FIELDS.index(field)), rows)) for field in fields)
    return [normalizer.words(forms), *map(normalizer.column, others)]


@dataclass
class EncoderInput:
    """Each sentence's columns, for an encoder, and its `states` once that has read them."""

    sentences: Sequence[Sequence[Sequence[str]]]
    states: Any = None


class Encoded(NamedTuple):
    """The words of many sentences end to end."""

    lengths: Ints  # words, without the root
    starts: Ints  # where each root is
    attributes: Hashes  # (words, names)
    tags: Hashes
    landmarks: Ints  # (words, kinds): how many there are up to and including each word
    text: EncoderInput | None = None

    @classmethod
    def of(
        cls,
        sentences: Sequence[Sentence],
        fields: Sequence[str],
        names: Sequence[str],
        normalizer: Normalizer,
        resources: Resources,
    ) -> "Encoded":
        """`names` are those of `Words`, fields in lower case, `tag` (UPOS or else XPOS), and such as `feat:Case`.

        With no names, the text is kept for an encoder.
        """
        lengths = np.array([len(each) for each in sentences], dtype=np.int64)
        rows = [row for sentence in sentences for row in ([ROOT] * 10, *sentence.rows)]
        columns = dict(zip(map(str.lower, fields), input_columns(rows, fields, normalizer)))
        columns["tag"] = columns.get("upos") or columns.get("xpos") or [form[-2:] for form in columns["form"]]
        for key in {name[5:].partition("[")[0] for name in names if name.startswith("feat:")}:
            values = {feats: morphology(feats).get(key, "") for feats in set(columns["feats"])}
            columns[f"feat:{key}"] = list(map(values.__getitem__, columns["feats"]))
        words = resources.look_up(Words([columns.pop("form")], lengths + 1, columns))
        tags = words.attribute("tag")
        kinds = [np.isin(tags, Strings.of(each).whole()) for each in LANDMARKS.values()]
        landmarks = np.stack(kinds, axis=1).cumsum(axis=0, dtype=np.int32)
        text = None if names else EncoderInput([input_columns(each.rows, fields, normalizer) for each in sentences])
        return cls(lengths, words.starts, words.attributes(names), tags, landmarks, text)

    def places(self, chosen: Ints) -> Ints:
        """(B, n + 1): where each position of these sentences is, and -1 for padding."""
        steps = np.arange(self.lengths[chosen].max() + 1)
        return np.where(steps <= self.lengths[chosen, None], self.starts[chosen, None] + steps, -1)

    def select(self, chosen: Ints) -> "Encoded":
        places, lengths = self.places(chosen), self.lengths[chosen]
        kept, starts = places[places >= 0], np.cumsum(lengths + 1) - lengths - 1
        text = self.text and EncoderInput([self.text.sentences[each] for each in chosen])
        return Encoded(lengths, starts, self.attributes[kept], self.tags[kept], self.landmarks[kept], text)

    def pad(self, by_word: Ints, chosen: Ints) -> Ints:
        """(B, n + 1, ...) from an array with an entry for each word and root, with -1 for padding."""
        places = self.places(chosen)
        padded = by_word[places]
        padded[places < 0] = -1
        return padded
