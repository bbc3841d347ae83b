"""The form in which a model sees words, so that a way of typing that training never had changes no answer."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import regex

# Punctuation, emoji and other symbols, and what cannot be seen. A currency sign is more like a word.
MARK = regex.compile(r"(?=[\p{P}\p{So}\p{Sk}\p{Sm}\p{Extended_Pictographic}\p{Cf}])\X")
# In a corpus where fewer words than this share differ from the rest in their case, those are slips.
_STRAY_CASE = 0.002


class Normalizer(NamedTuple):
    """By default it changes nothing, as a model of format 1 needs.

    Attributes:
        composes: to NFC, and a typographic apostrophe to a plain one.
        folds_case: to lower case.
        marks: the marks that are read, or None for all. Others are deleted, which may leave nothing of a word.
    """

    composes: bool = False
    folds_case: bool = False
    marks: frozenset[str] | None = None

    @classmethod
    def fit(cls, words: Sequence[str], drops_marks: bool = False) -> "Normalizer":
        lower, upper, sample = 0, 0, words[:: len(words) // 100_000 + 1]
        for word in sample:
            lower, upper = lower + (word != word.upper()), upper + (word != word.lower())
        fitted = cls(composes=True, folds_case=min(lower, upper) <= _STRAY_CASE * max(lower, upper))
        marks = MARK.findall("\n".join(fitted.words(list(set(words))))) if drops_marks else None
        return fitted._replace(marks=None if marks is None else frozenset(marks))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Normalizer":
        marks = None if fields["marks"] is None else frozenset(map(str, fields["marks"]))
        return cls(bool(fields["composes"]), bool(fields["folds_case"]), marks)

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"marks": None if self.marks is None else sorted(self.marks)}

    def column(self, values: Sequence[str]) -> Sequence[str]:
        """For what comes beside the words, such as lemmas and tags."""
        if not self.composes or "".join(values).isascii():
            return values
        return [each if each.isascii() else unicodedata.normalize("NFC", each).replace("’", "'") for each in values]

    def words(self, words: Sequence[str]) -> Sequence[str]:
        words = self.column([fold_case(word) for word in words] if self.folds_case else words)
        if (known := self.marks) is None:
            return words
        changed = {
            word: kept
            for word in set(words)
            if not word.isalnum() and (kept := MARK.sub(lambda mark: mark[0] * (mark[0] in known), word)) != word
        }
        return [changed.get(word, word) for word in words] if changed else words


def fold_case(word: str) -> str:
    """By way of capitals, since those cannot tell ß from ss, or Turkish ı from i."""
    return word.lower() if word.isascii() else word.upper().lower().replace("i\N{COMBINING DOT ABOVE}", "i")
