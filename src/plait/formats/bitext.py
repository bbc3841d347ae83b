"""Sentence pairs: `source ||| target`, tab-separated, or two parallel files. One line is one pair, even if blank."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from plait.errors import InputError
from plait.formats.conll import split_on_spaces
from plait.formats.files import PathLike, read_lines, source_name

MOST_WORDS = 1_000

# A file, or pairs whose sides are strings or lists of words, with their links as a third part if they have any.
Bitext = PathLike | Iterable[Sequence[Any]]

_BARS = re.compile(r"(?<![^ \t])\|\|\|(?![^ \t])")


@dataclass(slots=True)
class Pair:
    line: int
    source: list[str]
    target: list[str]
    links: str | None = None  # the third field, as it was written

    def __len__(self) -> int:
        return len(self.source) + len(self.target)

    @property
    def is_too_long(self) -> bool:
        return max(len(self.source), len(self.target)) > MOST_WORDS


def read_bitext(bitext: Bitext, target_text: PathLike | None = None) -> Iterator[Pair]:
    """With `target_text`, `bitext` is a file of source sentences alone."""
    if not isinstance(bitext, str | os.PathLike):
        return itertools.starmap(_given_pair, enumerate(bitext, 1))
    return _read_joined(bitext) if target_text is None else _read_parallel(bitext, target_text)


def _given_pair(number: int, parts: Sequence[Any]) -> Pair:
    if isinstance(parts, str) or len(parts) not in (2, 3):
        raise InputError(f"pair {number} must be (source, target) or (source, target, links)")
    source, target = (split_on_spaces(side) if isinstance(side, str) else list(side) for side in parts[:2])
    links = parts[2] if len(parts) == 3 else None
    if links is not None and not isinstance(links, str):
        links = " ".join(f"{i}-{k}" for i, k in links)
    return Pair(number, source, target, links)


def _read_joined(path: PathLike) -> Iterator[Pair]:
    """The first line that has any text decides between bars and tabs, so that the other may occur in a sentence."""
    has_bars = None
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            yield Pair(number, [], [], "")
            continue
        if has_bars is None:
            has_bars = bool(_BARS.search(line))
        fields = _BARS.split(line) if has_bars else line.split("\t")
        while len(fields) > 3 and not fields[-1].strip():
            fields.pop()
        if len(fields) not in (2, 3):
            separator = '" ||| "' if has_bars else "a tab" if number > 1 else '" ||| " or a tab'
            found = "none" if len(fields) == 1 else len(fields) - 1
            cause = f"a pair has {separator} between its sides, and one more before any links, but this has {found}"
            raise InputError(cause, source_name(path), number)
        yield Pair(number, split_on_spaces(fields[0]), split_on_spaces(fields[1]), *fields[2:])


def _read_parallel(*paths: PathLike) -> Iterator[Pair]:
    for number, (source, target) in enumerate(itertools.zip_longest(*map(read_lines, paths)), 1):
        if source is not None and target is not None:
            yield Pair(number, split_on_spaces(source), split_on_spaces(target))
        elif (source or target or "").strip():
            short, long = map(source_name, paths if source is None else paths[::-1])
            raise InputError(f"this sentence has no partner, because {short} has ended", long, number)
