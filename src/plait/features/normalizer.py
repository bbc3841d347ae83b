"""The form in which a model sees words, so that a way of typing that training never had changes no answer."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import regex

# Punctuation, emoji and other symbols, and what cannot be seen. A currency sign is more like a word.
MARK = regex.compile(r"(?=[\p{P}\p{So}\p{Sk}\p{Sm}\p{Extended_Pictographic}\p{Cf}])\X")
# In a corpus where fewer words than this share differ from the rest in their case, those are slips.
_STRAY_CASE = 0.002
# Each plain mark, with the other ways to type it. A longer run of hyphens is a rule, and no dash.
_STYLES = {
    '"': "[“”„‟«»″＂]|[`'‘’]{2}",
    "'": "[`‘‚‛‹›′ʼ]",
    "-": "(?<![-‐-―−])[-‐-―−]{1,3}(?![-‐-―−])",
    "...": r"\.{0,2}…[.…]*|\.{3}[.…]*",
}
STYLED_MARK = regex.compile("|".join(f"({styles})" for styles in _STYLES.values()))
_PLAIN_MARKS = list(_STYLES)


class Normalizer(NamedTuple):
    """By default it changes nothing.

    Attributes:
        composes: to NFC, and a typographic apostrophe to a plain one.
        folds_case: to lower case.
        marks: the marks that are read, or None for all. Others are deleted, which may leave nothing of a word.
        folds_marks: every style of quote, dash and ellipsis to the plain one.
    """

    composes: bool = False
    folds_case: bool = False
    marks: frozenset[str] | None = None
    folds_marks: bool = False

    @classmethod
    def fit(cls, words: Sequence[str], drops_marks: bool = False) -> "Normalizer":
        lower, upper, sample = 0, 0, words[:: len(words) // 100_000 + 1]
        for word in sample:
            lower, upper = lower + (word != word.upper()), upper + (word != word.lower())
        fitted = cls(composes=True, folds_case=min(lower, upper) <= _STRAY_CASE * max(lower, upper), folds_marks=True)
        marks = MARK.findall("\n".join(fitted.words(list(set(words))))) if drops_marks else None
        return fitted._replace(marks=None if marks is None else frozenset(marks))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Normalizer":
        marks = None if fields["marks"] is None else frozenset(map(str, fields["marks"]))
        return cls(bool(fields["composes"]), bool(fields["folds_case"]), marks, bool(fields["folds_marks"]))

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"marks": None if self.marks is None else sorted(self.marks)}

    def column(self, values: Sequence[str]) -> Sequence[str]:
        """For what comes beside the words, such as lemmas and tags."""
        if not self.composes or "".join(values).isascii():
            return values
        return [text if text.isascii() else unicodedata.normalize("NFC", text).replace("’", "'") for text in values]

    def words(self, words: Sequence[str]) -> Sequence[str]:
        if (letters := "".join(words)).isascii() and letters.isalnum():
            return list(map(str.lower, words)) if self.folds_case else words
        words = self.column([fold_case(word) for word in words] if self.folds_case else words)
        if self.marks is None and not self.folds_marks:
            return words
        marked = (word for word in set(words) if not word.isalnum() or "ʼ" in word)
        changed = {word: read for word in marked if (read := self._with_marks_read(word)) != word}
        return [changed.get(word, word) for word in words] if changed else words

    def _with_marks_read(self, word: str) -> str:
        if self.folds_marks:
            word = STYLED_MARK.sub(lambda mark: _PLAIN_MARKS[mark.lastindex - 1], word)
        known = self.marks
        return word if known is None else MARK.sub(lambda mark: mark[0] if mark[0] in known else "", word)


def fold_case(word: str) -> str:
    """By way of capitals, since those cannot tell ß from ss, or Turkish ı from i."""
    return word.lower() if word.isascii() else word.upper().lower().replace("i\N{COMBINING DOT ABOVE}", "i")
