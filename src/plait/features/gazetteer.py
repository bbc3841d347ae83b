"""Lists of names, matched against the words of a sentence whatever their letter case, punctuation and tokenisation."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plait.data.files import PathLike, read_lines, source_name
from plait.data.tokens import by_kind, composed
from plait.errors import InputError
from plait.features.hashing import ODD, Hashes, Strings, mix
from plait.features.index import FeatureIndex
from plait.features.normalizer import fold_case
from plait.kernels import Ints, kernel
from plait.store.model_file import ModelState

_MOST_WORDS = 20
# Shares of the matches that training hides.
_HIDDEN, _MOST_HIDDEN = 0.15, 0.9


class Gazetteer(NamedTuple):
    """`names` also has each start of a name, whose kind is -1, so that a search ends as soon as it cannot succeed."""

    names: FeatureIndex
    kinds: Ints
    types: list[str]  # of each kind. A name in several lists has all their types, joined

    @classmethod
    def read(cls, paths: Iterable[PathLike], tables: Mapping[str, Sequence[str]] = {}) -> "Gazetteer":
        """A name a line. Its type follows a tab, or is the name of the file. `tables` has more names, by type."""
        listed: dict[str, set[str]] = {}
        for kind, names in tables.items():
            for key in map(_key, names):
                listed.setdefault(key, set()).add(kind)
        for path in paths:
            count, stem = 0, Path(path).name.partition(".")[0]
            for number, line in enumerate(read_lines(path), 1):
                name, kind, *others = (*map(str.strip, line.split("\t")), "")
                if any(others):
                    raise InputError("expected a name, or a name, a tab and its type", source_name(path), number)
                if key := _key(name):
                    listed.setdefault(key, set()).add(kind or stem)
                    count += 1
            if not count:
                raise InputError("there are no names", source_name(path))
        types = {name: "|".join(sorted(lists)) for name, lists in listed.items()}
        numbers = {kind: number for number, kind in enumerate(sorted(set(types.values())))}
        starts = {name[: end + 1]: -1 for name in listed for end, character in enumerate(name) if character == " "}
        kinds = starts | {name: numbers[kind] for name, kind in types.items()}
        keys, firsts = np.unique(Strings.of(list(kinds)).whole(), return_index=True)
        return cls(FeatureIndex(keys), np.array(list(kinds.values()), np.int32)[firsts], list(numbers))

    @property
    def labels(self) -> list[str]:
        return [f"{role}-{kind}" for kind in self.types for role in "BIES"]

    def holds(self, names: Iterable[str]) -> bool:
        rows = self.names.rows(Strings.of(list(map(_key, names))).whole())
        return bool((rows >= 0).all() and (self.kinds[rows] >= 0).all())

    def of(self, words: Sequence[str], lengths: Ints) -> Ints:
        """For each word, which of `labels` it has in the longest name that holds it, or -1."""
        return self._match(words, lengths)[0]

    def in_training(self, words: Sequence[str], lengths: Ints) -> Ints:
        """As `of`, with some matches hidden, so that a model also learns to find names that the list lacks.

        A name that occurs once stands for those of new text. The more of the list that training holds, the likelier it
        was made from that data, and then few new names will be on it.
        """
        labels, rows = self._match(words, lengths)
        starts = np.flatnonzero((labels >= 0) & np.isin(labels % 4, (0, 3)))
        names, name, counts = np.unique(rows[starts], return_inverse=True, return_counts=True)
        if_once = np.clip((len(names) / (self.kinds >= 0).sum()) ** 3, _HIDDEN, _MOST_HIDDEN)
        is_hidden = np.random.default_rng(0).random(len(starts)) < np.where(counts[name] == 1, if_once, _HIDDEN)
        matched = np.flatnonzero(labels >= 0)
        labels[matched[is_hidden[np.searchsorted(starts, matched, "right") - 1]]] = -1
        return labels

    def _match(self, words: Sequence[str], lengths: Ints) -> tuple[Ints, Ints]:
        """Also the row of `names` that each match has, at its first word."""
        keys = {word: _key(word) for word in set(words)}
        text = Strings.of(list(map(keys.__getitem__, words)))
        return _longest_matches(text.codes, np.append(0, text.ends), lengths, self.names.keys, self.kinds)

    def to_saved(self) -> ModelState:
        return ModelState("", {"types": self.types}, {"names": self.names.keys, "kinds": self.kinds})

    @classmethod
    def from_saved(cls, saved: ModelState) -> "Gazetteer":
        index, types = FeatureIndex(saved.array("names", np.uint64)), saved.strings("types")
        if (kinds := saved.array("kinds", np.int32, (len(index),))).max() >= len(types):
            raise ValueError("a name has no type")
        return cls(index, kinds, types)


def _key(text: str) -> str:
    """Its words and numbers in one letter case, each with a space after it."""
    if text.isascii() and text.isalpha():
        return f"{text.lower()} "
    text = composed(fold_case(text))
    return "".join(f"{text[start:end]} " for start, end in by_kind(text) if text[start].isalnum())


@kernel
def _longest_matches(codes: Ints, bounds: Ints, lengths: Ints, keys: Hashes, kinds: Ints) -> tuple[Ints, Ints]:
    labels, rows, sentence_end = np.full(len(bounds) - 1, -1), np.full(len(bounds) - 1, -1), 0
    for length in lengths:
        first, sentence_end = sentence_end, sentence_end + length
        while first < sentence_end:
            state, last, kind = ODD, first, -1
            for word in range(first, min(first + _MOST_WORDS, sentence_end)):
                for code in codes[bounds[word] : bounds[word + 1]]:
                    state = mix(state, np.uint64(code))
                row = np.searchsorted(keys, state)
                if row == len(keys) or keys[row] != state:
                    break
                if kinds[row] >= 0 and bounds[word] < bounds[word + 1]:
                    last, kind, rows[first] = word, kinds[row], row
            if kind >= 0:
                labels[first:last], labels[last] = 4 * kind + 1, 4 * kind + 2
                labels[first] = 4 * kind + 3 * (first == last)
            first = last + 1
    return labels, rows
