"""Cutting text into tokens, with offsets. A model file names its rule, so what a rule does must never change."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeGuard

import regex

from plait.data.spans import AnnotatedSpan, Scheme, Span, read_spans

Offsets = list[tuple[int, int]]

# In these scripts a word may end after any letter. Korean has spaces, but its particles join the word before.
_UNSPACED = "".join(
    rf"\p{{scx={script}}}" for script in ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
)
_LETTER = rf"[\p{{L}}--{_UNSPACED}]\p{{M}}*"
_BY_KIND = rf"""
    {_LETTER} (?: [\u00ad\u200c\u200d]* {_LETTER} )*    # a word, which a soft hyphen or a joiner does not end
    | \d+ (?: [.,:] \d+ )* (?! \p{{M}} )                # a number or a time, but not the digit of a keycap emoji
    | (?! \s ) \X                                       # any other single character, as a reader would count them
"""
_ADDRESS = rf"""
    [A-Za-z]++ (?! [^ ] )                                                            # for speed, the usual token
    | (?: https?:// | www\. ) [^\s<>"{_UNSPACED}]+ (?<! [\p{{Terminal_Punctuation}})\]'’”] )  # a link
    | [A-Za-z0-9] [\w.+-]{{0,63}} @ [A-Za-z0-9-]{{1,63}} (?: \. [A-Za-z0-9-]{{1,63}} )+     # an e-mail address
    | (?<= [@\#] ) [A-Za-z0-9_]++ (?! [\p{{L}}\p{{M}}] )                                   # a user's name or a hashtag
"""
# No piece holds white space or is very long, and none starts with a mark that would compose with the one before.
_CHARACTER = r"(?= \p{GCB=Prepend} ) \S | (?! [\s\x1c-\x1f] ) \X"
_RUN = rf"[A-Za-z]{{1,50}}+ (?! [^ -~] ) | (?: {_LETTER} ){{1,50}} | \d{{1,50}} (?! \p{{M}} ) | {_CHARACTER}"
# What a learnt segmentation is made of: runs of letters or of digits and single other characters, or characters alone.
UNITS = {
    name: regex.compile(pattern, regex.VERBOSE | regex.VERSION1)
    for name, pattern in [("runs", _RUN), ("characters", _CHARACTER)]
}
LINE_BREAK = regex.compile(r"\r\n|[\n\r\f\x85\u2028\u2029]")
_TOKEN = regex.compile(_BY_KIND, regex.VERBOSE | regex.VERSION1)
# The same for printable ASCII, in a third of the time.
_PLAIN_TOKEN = re.compile(r"[A-Za-z]+|[0-9]+(?:[.,:][0-9]+)*|[^ ]")
TOKEN_OR_ADDRESS = regex.compile(f"{_ADDRESS} | {_BY_KIND}", regex.VERBOSE | regex.VERSION1)
_NOT_WHITE_SPACE, _BETWEEN_SPACES = regex.compile(r"[^\s\x1c-\x1f]+"), regex.compile(r"[^ \t]+")


def composed(label: str) -> str:
    """Two files may spell one accented label in two ways."""
    return label if label.isascii() else unicodedata.normalize("NFC", label)


def split_on_spaces(line: str) -> list[str]:
    """Split on ASCII spaces and tabs only: a no-break space is part of its word."""
    parts = line.replace("\t", " ").split(" ")
    return [part for part in parts if part] if "" in parts else parts


def by_kind(text: str) -> Offsets:
    """A cut wherever the kind of character changes, so that a span can be any part of `Adele's`, `$20` or `7pm`."""
    if text.isascii() and text.isprintable():
        return list(map(re.Match.span, _PLAIN_TOKEN.finditer(text)))
    return [match.span() for match in _TOKEN.finditer(text)]


def at_ends(text: str) -> Offsets:
    """Split on white space, then split punctuation off both ends of each piece."""
    offsets: Offsets = []
    for match in _NOT_WHITE_SPACE.finditer(text):
        first, last = start, end = match.span()
        while first < last and unicodedata.category(text[first]).startswith("P"):
            first += 1
        while first < last and unicodedata.category(text[last - 1]).startswith("P"):
            last -= 1
        offsets += itertools.pairwise(sorted({*range(start, first + 1), *range(last, end + 1)}))
    return offsets


def between_spaces(text: str) -> Offsets:
    """For text that is already tokenised."""
    return [match.span() for match in _BETWEEN_SPACES.finditer(text)]


RULES: dict[str, Callable[[str], Offsets]] = {"by-kind": by_kind, "at-ends": at_ends}


def find_tokens(text: str, tokens: Iterable[str]) -> Offsets:
    """Raises ValueError if they are not all in the text, in this order."""
    offsets, end = [], 0
    for token in tokens:
        offsets.append((start := text.index(token, end), end := start + len(token)))
    return offsets


def are_strings(values: Any) -> TypeGuard[list[str]]:
    return isinstance(values, list) and all(map(isinstance, values, itertools.repeat(str)))


def with_offsets(tokens: Sequence[str], text: str | None = None) -> tuple[str, Offsets]:
    """The text of these tokens. If they were lower-cased, say, they are not in the given one, and stand for it."""
    if text not in (None, joined := " ".join(tokens)):
        with suppress(ValueError):
            return str(text), find_tokens(str(text), tokens)
    offsets, end = [], -1
    for token in tokens:
        offsets.append((end + 1, end := end + 1 + len(token)))
    return joined, offsets


def over_characters(tags: Sequence[str], offsets: Offsets, strict: Scheme | None = None) -> list[AnnotatedSpan]:
    return [
        AnnotatedSpan(offsets[start][0], offsets[end - 1][1], kind) for start, end, kind in read_spans(tags, strict)
    ]


def over_tokens(spans: Iterable[Span], offsets: Offsets) -> list[Span]:
    """Spans of characters as spans of the tokens that they touch. Of two in one token, the first has it."""
    moved, done = [], 0
    for start, end, span_type in spans:
        first = max(bisect.bisect_right(offsets, start, key=lambda token: token[1]), done)
        if first < (done := max(bisect.bisect_left(offsets, end, key=lambda token: token[0]), done)):
            moved.append(Span(first, done, span_type))
    return moved
