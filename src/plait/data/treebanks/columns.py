"""CoNLL column files: a word a line, with its labels after it."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from plait.data.conllu_rows import as_fields, conllu_of
from plait.data.doc import Doc
from plait.data.files import source_name
from plait.data.given import as_inputs
from plait.data.location import SourceLocation
from plait.data.options import OneColumn, WriteOptions
from plait.data.spans import is_span_tag
from plait.data.tokens import split_on_spaces
from plait.data.treebanks.blocks import DOCSTART, MOST_WORDS, read_blocks
from plait.errors import InputError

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


@lru_cache(maxsize=64)
def column_names(width: int) -> list[str]:
    return [f"column {number}" for number in range(1, width + 1)]


def of_rows(rows: Sequence[Sequence[str]], location: SourceLocation) -> Doc:
    """The words are taken to be in the first column."""
    columns = list(map(list, zip(*rows))) or [[] for _ in range(location.width)]
    return Doc(None, columns[0] if columns else [], dict(zip(column_names(location.width), columns)), location)


def read_columns(lines: Iterable[str], name: str, is_one_column: OneColumn | None = None) -> Iterator[Doc]:
    """A first line that names the columns is not a word, nor are its copies in files that were joined."""
    top = list(itertools.islice(lines := iter(lines), 1))
    blocks = read_blocks(itertools.chain(top, lines), name, next(filter(is_heading, top), None), is_one_column)
    opening = []
    for block in blocks:
        opening.append(block)
        if block[2]:
            break
    width_line, first, size = opening[-1] if opening else (1, [], 0)
    text, rows = "\n".join([*first[:size], ""]), _split_lines(first[:size])
    for cause, start in _OTHER_FORMATS.items():
        if start.match(text):
            wanted = "expected one word a line, with any other columns after a tab or a space"
            raise InputError(f"{cause}; {wanted}", name, width_line)
    keeps_spaces = rows and is_one_column and not any("\t" in line.rstrip() for line in first[:size])
    keeps_spaces = keeps_spaces and is_one_column and is_one_column(rows)
    is_label_studio = rows and not keeps_spaces and "\t" not in text and _are_label_studio(rows)
    width = 1 if keeps_spaces else 4 if is_label_studio else len(rows[0]) if rows else 0
    for first_line, lines, size in itertools.chain(opening, blocks):
        words, location = lines[:size], SourceLocation(name, first_line, "columns", lines, range(size), width)
        rows = [line.strip(" \t").split("\t") for line in words] if keeps_spaces else _split_lines(words)
        for word, row in enumerate(rows if set(map(len, rows)) != {width} else ()):
            if is_label_studio and _has_spaced_type(row):
                row[3:] = [" ".join(row[3:])]
            if len(row) != width:
                cause = f"{len(row)} column{'' if len(row) == 1 else 's'}, but line {width_line} has {width}"
                hint = "" if "\t" in words[word] else "; each line must be one word and its columns, not running text"
                raise location.fault(cause + hint, word)
        yield of_rows(rows, location)


def given_rows(corpus: Iterable[Sequence[str | Sequence[str]]]) -> Iterator[Doc]:
    """Sentences that a program gives: lists of words, where a word is a string or its row of columns."""
    width, first_line, name = 0, 1, source_name(None)
    for number, words in enumerate(corpus):
        if isinstance(words, str):
            raise InputError(f"sentence {number} is one string; give a list of its words")
        rows = [
            word if type(word) in (list, tuple) else (word,) if isinstance(word, str) else _given_row(word, number)
            for word in as_inputs(words, f"words as sentence {number}")
        ]
        if len(rows) > MOST_WORDS:
            raise InputError(f"sentence {number} has more than {MOST_WORDS:,} words, the limit")
        width = width or (len(rows[0]) if rows else 0)
        if set(map(len, rows)) - {width or 1} or set(map(type, itertools.chain.from_iterable(rows))) - {str}:
            for row in rows:
                if len(row) != (width or 1) or not all(isinstance(value, str) for value in row):
                    raise InputError(
                        f"sentence {number} has the word {list(row)!r}, but each needs {width or 1} strings"
                    )
        yield of_rows(rows, SourceLocation(name, first_line, "columns", (), range(len(rows)), width))
        first_line += len(rows) + 1


def write_columns(docs: Iterable[Doc], options: WriteOptions) -> Iterator[str]:
    """The input's own lines where there are any. Predicted columns come after them, or in CoNLL-U take their fields."""
    fillers, added = list[Doc](), list[Sequence[str]]()
    for doc in docs:
        if doc.location.format == "conllu":
            yield conllu_of(doc, options.offsets, options.probabilities)
        elif not doc.predicted and doc.columns.keys() & {"lemma", "upos", "feats", "head"}:
            yield doc.to_conllu()
        elif doc.is_filler:
            # How many columns a heading gains shows in the next sentence.
            fillers.append(doc)
        else:
            for sentence in doc.sentences or [doc]:
                added = _predicted_columns(sentence, options.probabilities)
                yield from (_with_appended(filler, [[]] * len(added), options) for filler in fillers)
                fillers.clear()
                yield _with_appended(sentence, added, options) if _is_as_read(sentence) else _new_rows(sentence, added)
    yield from (_with_appended(filler, [[]] * len(added), options) for filler in fillers)


def _predicted_columns(doc: Doc, with_probabilities: bool) -> list[Sequence[str]]:
    names = [name for name in doc.predicted if name in doc.columns]
    probabilities = filter(None, map(doc.probabilities, names)) if with_probabilities else ()
    labels = [as_fields(doc.columns[name]) for name in names]
    return [*labels, *([f"{probability:.4f}" for probability in column] for column in probabilities)]


def _is_as_read(doc: Doc) -> bool:
    location = doc.location
    if location.format != "columns" or not location.lines:
        return False
    if doc.predicted:
        return "spans" not in doc.predicted
    rows = _split_lines([location.lines[place] for place in location.word_lines])
    return rows == list(map(list, zip(*map(doc.column, column_names(location.width)))))


def _new_rows(doc: Doc, added: Sequence[Sequence[str]]) -> str:
    if not added:
        doc = doc.tagged() if doc.spans or (not doc.forms and doc.location.format != "text") else doc.tokenized()
        added = [as_fields(labels) for labels in doc.label_columns().values()]
    return "\n".join([*map("\t".join, zip(as_fields(doc.forms), *added)), "", ""]) if doc.forms else ""


def _with_appended(doc: Doc, columns: Sequence[Sequence[str]], options: WriteOptions) -> str:
    """The columns are separated as the line's own are, unless the output is named TSV or a label has a space."""
    lines, places, width = list(doc.location.lines), doc.location.word_lines, doc.location.width
    needs_tabs = options.ending == ".tsv"
    if not (columns or needs_tabs):
        return "\n".join(lines) + "\n"
    for place, *labels in zip(places, *columns):
        line = lines[place].rstrip(" \t")
        if "\t" in line or width == 1:
            lines[place] = "\t".join([line, *labels])
        elif needs_tabs or " " in "".join(labels) or (line.count(" ") >= width and len(split_on_spaces(line)) > width):
            fields = split_on_spaces(line)
            lines[place] = "\t".join([*fields[: width - 1], " ".join(fields[width - 1 :]), *labels])
        else:
            lines[place] = " ".join([line, *labels])
    for place in [*range(places[0]), *range(places[-1] + 1, len(lines))] if places else range(len(lines)):
        if line := lines[place].rstrip():
            # conlleval wants as many columns in a heading or a -DOCSTART- line as in any other.
            fields, filler = split_columns(line), "O" if DOCSTART.match(line) else "predicted"
            missing = (width or len(fields)) + len(columns) - len(fields)
            gap = "\t" if "\t" in line or len(fields) == 1 or needs_tabs else " "
            lines[place] = gap.join([*(fields if needs_tabs else [line]), *[filler] * missing])
    return "\n".join(lines) + "\n"


def _given_row(word: Any, sentence: int) -> list[str]:
    return list(as_inputs(word, f"columns, or a string, for each word of sentence {sentence}"))


def split_columns(line: str) -> list[str]:
    line = line.rstrip(" \t")
    return [part.strip(" ") for part in line.split("\t") if part] if "\t" in line else split_on_spaces(line)


def _split_lines(lines: list[str]) -> list[list[str]]:
    """Nearly every sentence has single spaces or single tabs throughout, and needs no look at each line."""
    text = "\n".join(["", *lines, ""])
    gap, other = ("\t", " ") if "\t" in text else (" ", "\t")
    if any(mark in text for mark in (other, gap + gap, gap + "\n", "\n" + gap)):
        return list(map(split_columns, lines))
    return [line.split(gap) for line in lines]


def is_heading(line: str) -> bool:
    names = split_columns(line)
    others = [name for name in names if not _WORDS_HEADING.fullmatch(name)]
    return 0 < len(others) < len(names) and all(len(name) < 30 and _OTHER_HEADING.fullmatch(name) for name in others)


def _has_spaced_type(row: list[str]) -> bool:
    return len(row) > 4 and row[3].startswith(("B-", "I-"))


def _are_label_studio(rows: list[list[str]]) -> bool:
    """It writes `word -X- _ tag` with spaces between, and also any spaces of a type, as in `B-Port city`."""
    if not all(row[1:3] == ["-X-", "_"] for row in rows):
        return False
    return any(len(row) == 4 for row in rows) or all(_has_spaced_type(row) and not is_span_tag(row[4]) for row in rows)
