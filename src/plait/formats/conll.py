"""CoNLL column files and CoNLL-U. A sentence keeps its lines, so that output differs from input only where it must."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from plait.errors import InputError
from plait.formats.files import PathLike, extension, read_lines, source_name

CONLLU_FIELDS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
MOST_WORDS = 50_000

_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")
_FIRST_CONLLU_ROW = re.compile(r"(1|1-[0-9]+|0\.1)\t")


@dataclass(slots=True)
class Sentence:
    """The lines up to and including a sentence break. A second blank line makes a sentence with no words."""

    first_line: int
    lines: list[str] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # which of `lines` are words
    rows: list[list[str]] = field(default_factory=list)  # the words' columns

    def __len__(self) -> int:
        return len(self.rows)

    def line_of(self, word: int) -> int:
        return self.first_line + self.places[word]

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def with_appended(self, columns: Sequence[Sequence[str]]) -> str:
        """The text, with more columns after each word, separated as the line's own are."""
        lines = self.lines.copy()
        for place, row, *values in zip(self.places, self.rows, *columns):
            line = lines[place].rstrip(" \t")
            lines[place] = ("\t" if "\t" in line or len(row) == 1 else " ").join([line, *values])
        return "\n".join(lines) + "\n"

    def with_fields(self, columns: Mapping[int, Sequence[str]]) -> str:
        """The text, with these CoNLL-U fields replaced."""
        lines = self.lines.copy()
        for word, (place, row) in enumerate(zip(self.places, self.rows)):
            row = row.copy()
            for index, values in columns.items():
                row[index] = values[word]
            lines[place] = "\t".join(row)
        return "\n".join(lines) + "\n"


class ConllFile:
    """The sentences of a file, to go through once.

    It is CoNLL-U if its name says so, or if its first row is word 1 with ten tab-separated fields. With
    `expect_conllu`, that row's number is enough, so that a damaged first row is reported as such.
    """

    def __init__(self, path: PathLike, expect_conllu: bool = False) -> None:
        self.name = source_name(path)
        lines, opening = read_lines(path), []
        for line in lines:
            opening.append(line)
            if line.strip() and not line.startswith("#"):
                break
        first = opening[-1].rstrip() if opening else ""
        looks_like_conllu = bool(_FIRST_CONLLU_ROW.match(first)) and (expect_conllu or first.count("\t") == 9)
        self.is_conllu = extension(path) == ".conllu" or looks_like_conllu
        self._lines = itertools.chain(opening, lines)

    def __iter__(self) -> Iterator[Sentence]:
        return (read_conllu if self.is_conllu else read_columns)(self._lines, self.name)


def _blocks(lines: Iterable[str], name: str) -> Iterator[Sentence]:
    sentence = Sentence(1)
    for line in lines:
        sentence.lines.append(line)
        if not line or line.isspace() or line.startswith("-DOCSTART-"):
            yield sentence
            sentence = Sentence(sentence.first_line + len(sentence.lines))
        elif len(sentence.lines) > MOST_WORDS:
            cause = f"this sentence has more than {MOST_WORDS:,} lines, the limit; put a blank line between sentences"
            raise InputError(cause, name, sentence.first_line)
        else:
            sentence.places.append(len(sentence.lines) - 1)
    if sentence.lines:
        yield sentence


def split_on_spaces(line: str) -> list[str]:
    """Split on ASCII spaces and tabs only: a no-break space is part of its word."""
    parts = line.replace("\t", " ").split(" ")
    return [part for part in parts if part] if "" in parts else parts


def _split_columns(line: str) -> list[str]:
    line = line.rstrip(" \t")
    return [part.strip(" ") for part in line.split("\t") if part] if "\t" in line else split_on_spaces(line)


def _split_lines(lines: list[str]) -> list[list[str]]:
    """Nearly every sentence has single spaces or single tabs throughout, and needs no look at each line."""
    text = "\n".join(["", *lines, ""])
    gap, other = ("\t", " ") if "\t" in text else (" ", "\t")
    if any(each in text for each in (other, gap + gap, gap + "\n", "\n" + gap)):
        return list(map(_split_columns, lines))
    return [line.split(gap) for line in lines]


def read_columns(lines: Iterable[str], name: str) -> Iterator[Sentence]:
    width = width_line = 0
    for sentence in _blocks(lines, name):
        sentence.rows = _split_lines(sentence.lines[: len(sentence.places)])
        for word, row in enumerate(sentence.rows if set(map(len, sentence.rows)) != {width} else ()):
            if not width:
                width, width_line = len(row), sentence.line_of(word)
            elif len(row) != width:
                cause = f"{len(row)} column{'s' * (len(row) != 1)}, but line {width_line} has {width}"
                raise InputError(cause, name, sentence.line_of(word))
        yield sentence


def read_conllu(lines: Iterable[str], name: str) -> Iterator[Sentence]:
    for sentence in _blocks(lines, name):
        candidates, sentence.places = sentence.places, []
        for place in candidates:
            line = sentence.lines[place]
            if line[0] == "#":
                continue
            row, number = line.split("\t"), sentence.first_line + place
            if len(row) != 10 and (len(row) < 10 or "".join(row[10:]).strip()):
                raise InputError(f"CoNLL-U has 10 tab-separated fields, but this row has {len(row)}", name, number)
            if row[0] == str(len(sentence.rows) + 1):
                sentence.places.append(place)
                sentence.rows.append(row)
            elif not _RANGE_OR_EMPTY_NODE.fullmatch(row[0]):
                hint = "; is a blank line missing?" if row[0] == "1" else ""
                raise InputError(f"ID is {row[0]!r}, but word {len(sentence.rows) + 1} is next{hint}", name, number)
        yield sentence


def in_memory(corpus: Iterable[Sequence[str | Sequence[str]]]) -> Iterator[Sentence]:
    """Sentences that a program gives: lists of words, where a word is a string or its row of columns."""
    width, first_line = 0, 1
    for number, words in enumerate(corpus):
        if isinstance(words, str):
            raise InputError(f"sentence {number} is one string; give a list of its words")
        # Copies of the rows would cost more in garbage collection than tagging them does.
        rows = [word if type(word) is list else [word] if isinstance(word, str) else list(word) for word in words]
        if len(rows) > MOST_WORDS:
            raise InputError(f"sentence {number} has more than {MOST_WORDS:,} words, the limit")
        width = width or (len(rows[0]) if rows else 0)
        if set(map(len, rows)) - {width or 1} or set(map(type, itertools.chain.from_iterable(rows))) - {str}:
            for row in rows:
                if len(row) != (width or 1) or not all(isinstance(value, str) for value in row):
                    raise InputError(f"sentence {number} has the word {row!r}, but each needs {width or 1} strings")
        yield Sentence(first_line, places=list(range(len(rows))), rows=rows)
        first_line += len(rows) + 1
