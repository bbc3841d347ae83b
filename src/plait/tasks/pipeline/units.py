"""The pieces of text that tokens are made of, and what the segmenter knows of each."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import regex

from plait.data.tokens import LINE_BREAK, UNITS
from plait.features.normalizer import STYLED_MARK, Normalizer
from plait.features.words import LookedUp, Words
from plait.kernels import Bools, Ints
from plait.tasks.pipeline.typography import markdown_blocks, quotation_marks

# What follows a unit.
NOTHING, SPACE, LINE, PARAGRAPH = range(4)
ATTRIBUTES = ("@gap", "@kind", "@address", "@opens", "@closes", "@within", "@alone")
_LONGEST_KNOWN = 8
_ADDRESS = re.compile(r"(?<!\S)\S{0,64}?(?:://|www\.|@)\S{1,500}")
# Between two numbers, an en dash is that of a range.
_DASH = re.compile(r"(?<!-)-{2,3}(?!-)|[—―]|(?<!\d)–|–(?!\d)")
_ENDS_SENTENCES = regex.compile(r"\p{STerm}")


class Units(NamedTuple):
    text: str
    starts: Ints
    ends: Ints
    gaps: Ints  # after each; the end of the text is that of a paragraph
    forms: Sequence[str]
    looks_spaced: Bools  # for features: the gaps as they would be in one style of quotes and dashes
    in_marker: Bools  # of a heading or a list's item

    @classmethod
    def of(cls, text: str, rule: str, normalizer: Normalizer) -> "Units":
        spans = [match.span() for match in UNITS[rule].finditer(text)]
        starts, ends = np.array(spans, dtype=np.int64).reshape(-1, 2).T
        if normalizer.folds_marks:
            is_joined = within(starts, (match.span() for match in STYLED_MARK.finditer(text)))
            starts, ends = starts[~np.roll(is_joined, 1)], ends[~is_joined]
        # A new page or a paragraph separator counts as two line breaks.
        breaks = [
            match.start() for match in LINE_BREAK.finditer(text) for _ in range(2 if match[0] in "\f\u2029" else 1)
        ]
        lines, gaps = np.diff(np.searchsorted(breaks, starts)), np.full(len(starts), PARAGRAPH)
        gaps[:-1] = np.where(lines > 0, np.minimum(SPACE + lines, PARAGRAPH), starts[1:] > ends[:-1])
        in_marker = np.zeros(len(starts), dtype=bool)
        for first, last in np.searchsorted(starts, list(markdown_blocks(text))).tolist() if len(starts) else ():
            gaps[first - 1], in_marker[first:last] = PARAGRAPH, True
        forms = normalizer.words([text[start:end] for start, end in zip(starts.tolist(), ends.tolist())])
        units = cls(text, starts, ends, gaps, forms, gaps > NOTHING, in_marker)
        return units._in_one_style() if normalizer.folds_marks else units

    def _in_one_style(self) -> "Units":
        """A quotation is in double quotes with spaces outside and none inside, and a dash has a space on each side."""
        forms, is_spaced, looks_spaced = list(self.forms), self.looks_spaced.tolist(), self.looks_spaced.copy()
        for first, last in bounds_of(self.gaps == PARAGRAPH):
            for place, opens in quotation_marks(forms[first:last], is_spaced[first:last]):
                at = first + place
                forms[at], looks_spaced[at - 1], looks_spaced[at] = '"', opens, not opens
        for at in np.searchsorted(self.starts, [match.start() for match in _DASH.finditer(self.text)], "right") - 1:
            looks_spaced[[at - 1, at]] = True
        return self._replace(forms=forms, looks_spaced=looks_spaced | (self.gaps == PARAGRAPH))

    def words(self, is_last: Bools, known: "KnownTokens", token_ends: Bools | None = None) -> Words:
        """As sequences that end where `is_last`. In training, `token_ends` keeps a token from vouching for itself."""
        words = Words([self.forms], np.diff(np.flatnonzero(is_last), prepend=-1))
        in_address = np.zeros(len(self.forms), dtype=np.int64)
        for match in _ADDRESS.finditer(self.text):
            first, last = np.searchsorted(self.starts, match.span())
            in_address[first:last], in_address[last - 1] = 1, 2
        kinds = np.fromiter((_kind(form[0]) for form in self.forms), np.int64, len(self.forms))
        values = self.looks_spaced, kinds, in_address, *known.matches(self.keys(), token_ends)
        words.looked_up |= {name: LookedUp(column.astype(np.int64)) for name, column in zip(ATTRIBUTES, values)}
        return words

    def keys(self) -> list[str]:
        """Each unit in lower case, with a space before it if the text has one."""
        is_spaced = [False, *self.looks_spaced.tolist()]
        return [" " + form.lower() if spaced else form.lower() for form, spaced in zip(self.forms, is_spaced)]


@dataclass(eq=False)
class KnownTokens:
    """How often training had each token, up to 3."""

    counts: dict[str, int]

    def __post_init__(self) -> None:
        if not set(self.counts.values()) <= {1, 2, 3}:
            raise ValueError("a token's count is out of range")
        self._starts = {token[:size] for token in self.counts for size in range(1, len(token))}

    def joined(self, keys: Sequence[str], bounds: Iterable[tuple[int, int]]) -> "KnownTokens":
        tokens = ("".join(keys[first:last]).lstrip() for first, last in bounds if last - first <= _LONGEST_KNOWN)
        return KnownTokens({token: min(count, 3) for token, count in (Counter(self.counts) + Counter(tokens)).items()})

    def matches(self, keys: Sequence[str], token_ends: Bools | None) -> Ints:
        """(4, units): the longest known token that opens, closes or passes each unit, and its own count."""
        opens, closes, within, alone = columns = [[0] * len(keys) for _ in range(4)]
        gold_ends = {} if token_ends is None else dict(bounds_of(token_ends))

        def count(token: str, first: int, last: int) -> int:
            return self.counts.get(token, 0) - (1 if gold_ends.get(first) == last else 0)

        for first, key in enumerate(keys):
            token, last = key.lstrip(), first + 1
            alone[first] = min(count(token, first, last), 2)
            while token in self._starts and last < min(first + _LONGEST_KNOWN, len(keys)):
                token, last = token + keys[last], last + 1
                if count(token, first, last) > 0:
                    opens[first] = size = min(last - first, 4)
                    closes[last - 1] = max(closes[last - 1], size)
                    within[first + 1 : last - 1] = [1] * (last - first - 2)
        return np.array(columns, dtype=np.int64)


def within(starts: Ints, spans: Iterable[tuple[int, int]]) -> Bools:
    """Whether each unit starts in one of these spans of the text, and the next unit does too."""
    is_within = np.zeros(len(starts), dtype=bool)
    for first, last in np.searchsorted(starts, np.array(list(spans), dtype=np.int64).reshape(-1, 2)).tolist():
        is_within[first : max(last - 1, 0)] = True
    return is_within


def bounds_of(is_last: Bools) -> list[tuple[int, int]]:
    ends = (np.flatnonzero(is_last) + 1).tolist()
    return list(zip([0, *ends], ends))


@lru_cache(maxsize=65536)
def _kind(character: str) -> int:
    """Its general category, so that a quotation mark or a full stop that training never had is like those it had."""
    category = "St" if _ENDS_SENTENCES.match(character) else unicodedata.category(character)
    return 128 * ord(category[0]) + ord(category[1])
