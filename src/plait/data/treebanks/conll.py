"""CoNLL column files and CoNLL-U. A sentence keeps its lines, so that output differs from input only where it must."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from plait.data.files import PathLike, extension, read_lines, source_name
from plait.data.given import as_inputs
from plait.data.spans import is_span_tag
from plait.errors import InputError

CONLLU_FIELDS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
MOST_WORDS = 50_000

# Whether some lines, which are given split at their spaces, are each one word. It is asked of a file's first sentence,
# and of any line of white space beyond ASCII's.
OneColumn = Callable[[list[list[str]]], bool]

_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")
_FIRST_CONLLU_ROW = re.compile(r"(1|1-[0-9]+|0\.1)\t")
_CONLLU_FIELDS_WITH_HEAD = re.compile(r"([^\t]*\t){6}[0-9_ -]*(\t[^\t]*){3}")
_DOCSTART = re.compile(r"-DOCSTART-(?![^ \t])")
_WORDS_HEADING = re.compile(r"(word|token|form|text)s?", re.IGNORECASE)
_OTHER_HEADING = re.compile(
    r"((sent|sentence|doc|word|token|[ux]?pos|ner?|chunk|entity|slot|bio|iob|gold|lemma|class|tag|label|id)s?[ _#-]*)+",
    re.IGNORECASE,
)
# How a file starts that would split into columns, but into the wrong ones.
_OTHER_FORMATS = {
    "this is JSON": re.compile(r'[\[\s]*\{\s*"[^"\n]*" ?:|\s*\[[\[\s]*"[^"\n]*"[,\]]'),
    "this is a brat annotation file": re.compile(r"T[0-9]+\t\S+ [0-9]+ [0-9; ]+\t"),
    "the fields are in quotes": re.compile(r'("[^\t\n]+"[ \t,;]+"[^\n]+"[ \t]*\n)+\Z'),
    "the fields are separated by commas or semicolons": re.compile(r"\S+([,;])[^\W\d]\S*\n((?=.*\1)[^\t\n]+\n)+\Z"),
}


@dataclass(slots=True)
class Sentence:
    """The lines up to and including a sentence break. A second blank line makes a sentence with no words."""

    first_line: int
    lines: list[str] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # which of `lines` are words
    rows: list[list[str]] = field(default_factory=list)  # the words' columns
    width: int = 0  # of the rows of its column file

    def __len__(self) -> int:
        return len(self.rows)

    def line_of(self, word: int) -> int:
        return self.first_line + self.places[word]

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def with_appended(self, columns: Sequence[Sequence[str]]) -> str:
        """The text, with more columns after each word, separated as the line's own are."""
        lines = self.lines.copy()
        for place, row, *values in zip(self.places, self.rows, *(map(_as_field, each) for each in columns)):
            line = lines[place].rstrip(" \t")
            if "\t" in line or len(row) == 1:
                lines[place] = "\t".join([line, *values])
            else:
                lines[place] = (
                    "\t".join([*row, *values]) if " " in "".join([row[-1], *values]) else " ".join([line, *values])
                )
        if len(lines) > len(self) and (line := lines[-1].rstrip()):
            # conlleval wants as many columns in a heading or a -DOCSTART- line as in any other.
            fields, filler = _split_columns(line), "O" if _DOCSTART.match(line) else "predicted"
            missing = (self.width or len(fields)) + len(columns) - len(fields)
            lines[-1] = ("\t" if "\t" in line or len(fields) == 1 else " ").join([line, *[filler] * missing])
        return "\n".join(lines) + "\n"

    def with_fields(self, columns: Mapping[int, Sequence[str]]) -> str:
        """The text, with these CoNLL-U fields replaced."""
        lines = self.lines.copy()
        for word, place in enumerate(self.places):
            row = lines[place].split("\t")
            for index, values in columns.items():
                row[index] = _as_field(values[word])
            lines[place] = "\t".join(row)
        return "\n".join(lines) + "\n"


@lru_cache(maxsize=4096)
def _as_field(label: str) -> str:
    """A program may train on labels that no field of a file can hold."""
    return re.sub(r"[\t\n\r\0]", " ", label) if label.strip() else "_"


class ConllFile:
    """The sentences of a file, to go through once.

    It is CoNLL-U if its name says so, or if its first row is word 1 with ten tab-separated fields and a possible HEAD.
    With `expect_conllu`, half of the fields are enough, so that a damaged first row is reported as such.
    """

    def __init__(self, path: PathLike, expect_conllu: bool = False, is_one_column: OneColumn | None = None) -> None:
        self.name, self._is_one_column = source_name(path), is_one_column
        lines, opening = read_lines(path), []
        for line in lines:
            opening.append(line)
            if line.strip() and not line.startswith("#"):
                break
        self.is_conllu = extension(path) == ".conllu" or opens_conllu("".join(opening[-1:]), expect_conllu)
        self._lines = itertools.chain(opening, lines)

    def __iter__(self) -> Iterator[Sentence]:
        if self.is_conllu:
            return read_conllu(self._lines, self.name)
        return read_columns(self._lines, self.name, self._is_one_column)

    def blocks(self) -> Iterator[Sentence]:
        """The sentences with their lines, not split into rows."""
        return _blocks(self._lines, self.name)


def opens_conllu(row: str, is_expected: bool) -> bool:
    has_fields = row.rstrip().count("\t") >= 4 if is_expected else _CONLLU_FIELDS_WITH_HEAD.fullmatch(row.rstrip())
    return bool(_FIRST_CONLLU_ROW.match(row) and has_fields)


def _blocks(
    lines: Iterable[str], name: str, heading: str | None = None, is_one_column: OneColumn | None = None
) -> Iterator[Sentence]:
    sentence = Sentence(1)
    for line in lines:
        sentence.lines.append(line)
        is_blank = not line or (line.isspace() and not (is_one_column and is_one_column([split_on_spaces(line)])))
        if is_blank or line == heading or (line[0] == "-" and _DOCSTART.match(line)):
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


def _is_heading(line: str) -> bool:
    names = _split_columns(line)
    others = [name for name in names if not _WORDS_HEADING.fullmatch(name)]
    return 0 < len(others) < len(names) and all(len(name) < 30 and _OTHER_HEADING.fullmatch(name) for name in others)


def _has_spaced_type(row: list[str]) -> bool:
    return len(row) > 4 and row[3].startswith(("B-", "I-"))


def _are_label_studio(rows: list[list[str]]) -> bool:
    """It writes `word -X- _ tag` with spaces between, and also any spaces of a type, as in `B-Port city`."""
    if not all(row[1:3] == ["-X-", "_"] for row in rows):
        return False
    return any(len(row) == 4 for row in rows) or all(_has_spaced_type(row) and not is_span_tag(row[4]) for row in rows)


def read_columns(lines: Iterable[str], name: str, is_one_column: OneColumn | None = None) -> Iterator[Sentence]:
    """A first line that names the columns is not a word, nor are its copies in files that were joined."""
    top = list(itertools.islice(lines := iter(lines), 1))
    blocks, opening = (
        _blocks(itertools.chain(top, lines), name, next(filter(_is_heading, top), None), is_one_column),
        [],
    )
    for first in blocks:
        opening.append(first)
        if first.places:
            break
    else:
        yield from opening
        return
    own, width_line = first.lines[: len(first.places)], first.line_of(0)
    text, rows = "\n".join([*own, ""]), _split_lines(own)
    for cause, start in _OTHER_FORMATS.items():
        if start.match(text):
            wanted = "expected one word a line, with any other columns after a tab or a space"
            raise InputError(f"{cause}; {wanted}", name, width_line)
    keeps_spaces = is_one_column and not any("\t" in line.rstrip() for line in own) and is_one_column(rows)
    is_label_studio = not keeps_spaces and "\t" not in text and _are_label_studio(rows)
    width = 1 if keeps_spaces else 4 if is_label_studio else len(rows[0])
    for sentence in itertools.chain(opening, blocks):
        own, sentence.width = sentence.lines[: len(sentence.places)], width
        sentence.rows = [line.strip(" \t").split("\t") for line in own] if keeps_spaces else _split_lines(own)
        for word, row in enumerate(sentence.rows if set(map(len, sentence.rows)) != {width} else ()):
            if is_label_studio and _has_spaced_type(row):
                row[3:] = [" ".join(row[3:])]
            if len(row) != width:
                cause = f"{len(row)} column{'s' * (len(row) != 1)}, but line {width_line} has {width}"
                hint = "" if "\t" in own[word] else "; each line must be one word and its columns, not running text"
                raise InputError(cause + hint, name, sentence.line_of(word))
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
            if " " in line:  # MISC is free text, and goes back out with notes added
                row[3:9] = [each.strip(" ") for each in row[3:9]]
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
    for number, words in enumerate(as_inputs(corpus, "sentences")):
        if isinstance(words, str):
            raise InputError(f"sentence {number} is one string; give a list of its words")
        # Copies of the rows would cost more in garbage collection than tagging them does.
        rows = [
            word if type(word) is list else [word] if isinstance(word, str) else _given_row(word, number)
            for word in as_inputs(words, f"words as sentence {number}")
        ]
        if len(rows) > MOST_WORDS:
            raise InputError(f"sentence {number} has more than {MOST_WORDS:,} words, the limit")
        width = width or (len(rows[0]) if rows else 0)
        if set(map(len, rows)) - {width or 1} or set(map(type, itertools.chain.from_iterable(rows))) - {str}:
            for row in rows:
                if len(row) != (width or 1) or not all(isinstance(value, str) for value in row):
                    raise InputError(f"sentence {number} has the word {row!r}, but each needs {width or 1} strings")
        yield Sentence(first_line, places=list(range(len(rows))), rows=rows)
        first_line += len(rows) + 1


def _given_row(word: Any, sentence: int) -> list[str]:
    if type(word) is tuple:
        return list(word)
    return list(as_inputs(word, f"columns, or a string, for each word of sentence {sentence}"))
