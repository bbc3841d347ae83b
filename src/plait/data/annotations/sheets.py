"""Spreadsheets: a text a row, with the other columns as its fields; or a word a row, with its sentence's number."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from plait.data.annotations.offsets import SPAN_KEYS
from plait.data.conllu_rows import CONLLU_COLUMNS
from plait.data.doc import Doc
from plait.data.location import SheetRow, SourceLocation
from plait.data.measurements.tables import Row, parse_table
from plait.data.options import WriteOptions
from plait.data.spans import Span
from plait.data.tokens import over_characters
from plait.data.views import as_record
from plait.display.showing import as_text_cell, from_text_cell
from plait.errors import InputError

_SAMPLE, _PREDICTED = 200, "predicted_"
# A table that was copied from Markdown ends with its fence.
_NO_ROWS = ("", "```")
_KNOWN_NAMES = ("text", "intent", *SPAN_KEYS, *(_PREDICTED + key for key in ("intent", *SPAN_KEYS)))
_USUAL_NAME = re.compile(r"(text|intent|label|id|query|utterance|sentence|message|body|address)s?", re.IGNORECASE)
_SENTENCE_NAME = re.compile(r"(sent|sentence)([ _]?(#|id|number))?", re.IGNORECASE)
_WORD_NAME = re.compile("word|token|form", re.IGNORECASE)
# Of a record's keys, those that are no more than the steps to its spans or its tree.
_NOT_CELLS = ("tokens", "tags", "tag_probabilities", "nodes")

Records = Iterator[tuple[dict[str, Any], SourceLocation]]


def read_sheet(lines: Iterable[str], name: str, column: str | None = None, predicted: bool = False) -> Records:
    """A record for each text. Without a header, the other columns are named by their numbers."""
    table = parse_table(lines, name)
    rows = (
        Row(line, list(map(from_text_cell, cells)))
        for line, cells in table.rows
        if "".join(cells).strip() not in _NO_ROWS
    )
    if not (sample := list(itertools.islice(rows, _SAMPLE))):
        return
    top = [cell.strip() for cell in sample[0].cells]
    if column is None and _SENTENCE_NAME.fullmatch(top[0]) and any(map(_WORD_NAME.fullmatch, top)):
        yield from _sentences(top, itertools.chain(sample[1:], rows), name)
        return
    columns = list(itertools.zip_longest(*(row.cells for row in sample), fillvalue=""))[: len(top)]
    has_header = _has_header(columns) or (column is not None and not column.isdecimal())
    text_column = _text_column(top, [cells[1:] for cells in columns] if has_header else columns, column, name)
    keys = [key.lower() if key.lower() in _KNOWN_NAMES else key for key in top]
    keys = [key if has_header and key and key not in keys[:at] else f"column {at + 1}" for at, key in enumerate(keys)]
    header = sample[0].cells if has_header else ["text"] if len(top) == 1 else keys
    keys = [f"column {at + 1}" if key == "text" else key for at, key in enumerate(keys)]
    keys[text_column] = "text"
    if predicted:
        keys = [key.removeprefix(_PREDICTED) for key in keys]
    for line, cells in itertools.chain(sample[1:] if has_header else sample, rows):
        cells = _fitted(cells, len(keys), name, line)
        record: dict[str, Any] = dict(zip(keys, map(str.strip, cells)))
        for key in SPAN_KEYS:
            if record.get(key, "").startswith("["):
                with suppress(ValueError, RecursionError):
                    # Offsets count the spaces before the text.
                    record |= {key: json.loads(record[key]), "text": cells[text_column]}
        yield record, SourceLocation(name, line, "table", row=SheetRow(header, cells, table.delimiter))


def write_sheet(items: Iterable[Any], options: WriteOptions) -> Iterator[str]:
    """A cell that a spreadsheet would take for a formula gets an apostrophe. Lists, such as spans, are JSON."""
    items = (item for item in items if not item.is_filler)
    if (first := next(items, None)) is None:
        return
    items, given, absent = itertools.chain([first], items), first.location.row, ""
    header: Sequence[str] = ()
    rows: Iterator[dict[str, Any]]
    if not isinstance(first, Doc):
        rows = map(_pair_row, items)
    elif {*(first.predicted or first.label_columns())} - {"tags", "spans", "intent", "tree"}:
        rows, absent = _word_rows(items), "_"
    elif given and (first.predicted or all(map(_is_as_read, items := list(items)))):
        rows, header = map(_given_row, items), given.header
    else:
        rows = map(_text_row, items)
    # Records may each have their own fields, and then the header must wait for the last.
    is_uniform = header or not isinstance(first, Doc) or (first.predicted and not first.fields)
    opening = list(itertools.islice(rows, 1) if is_uniform else rows)
    keys = list(dict.fromkeys(key for row in opening for key in row))
    delimiter = "\t" if options.ending == ".tsv" else ";" if given and given.delimiter == ";" else ","
    yield _line([*header, *keys[len(header) :]], delimiter)
    for row in itertools.chain(opening, rows):
        yield _line([row.get(key, absent) for key in keys], delimiter)


def write_fields(docs: Iterable[Doc], options: WriteOptions) -> Iterator[str]:
    """A row for each text, with a column for each type and then any intent. A type's several spans share a cell."""
    docs, delimiter = (doc for doc in docs if not doc.is_filler), "\t" if options.ending == ".tsv" else ","
    opening = list(itertools.islice(docs, 1) if options.types else docs)
    types = options.types or sorted({span.type for doc in opening for span in doc.spans})
    has_intent = any(doc.intent is not None for doc in opening)
    yield _line(["text", *types, *(["intent"] if has_intent else [])], delimiter)
    for doc in itertools.chain(opening, docs):
        cells: dict[str, list[str]] = {kind: [] for kind in types}
        for start, end, kind in _spans_of(doc):
            cells.get(kind, []).append(doc.text[start:end])
        yield _line([doc.text, *map("; ".join, cells.values()), *([doc.intent] if has_intent else [])], delimiter)


def _spans_of(doc: Doc) -> Sequence[Span]:
    """A tagger's are in the first column that it filled."""
    column = None if {"spans", "intent"} & doc.predicted.keys() else next(iter(doc.predicted), None)
    return over_characters(doc.column(column), doc.offsets or []) if column else doc.spans


def _is_as_read(doc: Doc) -> bool:
    cells = {None, "", *map(str.strip, doc.location.row.cells)} if doc.location.row else set()
    said = doc.text.strip(), doc.intent, *(value for value in doc.fields.values() if value != [])
    return not doc.spans and all(isinstance(value, str | None) and value in cells for value in said)


def _pair_row(pair: Any) -> dict[str, Any]:
    return pair.to_dict() | {"source": pair.source.text, "target": pair.target.text, "links": pair.pharaoh()}


def _text_row(doc: Doc) -> dict[str, Any]:
    return {key: value for key, value in as_record(doc).items() if key not in _NOT_CELLS}


def _given_row(doc: Doc) -> dict[Any, Any]:
    """Its own cells by their places, and then any answers."""
    header, cells, _ = doc.location.row or SheetRow((), (), "")
    taken, row = {name.strip().lower() for name in header}, dict[Any, Any](enumerate(cells))
    answers = _text_row(doc.replace(fields={})) if doc.predicted else {}
    return row | {_PREDICTED + key if key in taken else key: value for key, value in answers.items() if key != "text"}


def _word_rows(docs: Iterable[Doc]) -> Iterator[dict[str, Any]]:
    for number, sentence in enumerate((sentence for doc in docs for sentence in doc.sentences), 1):
        fields = {f"document_{key}": value for key, value in sentence.fields.items() if key not in ("text", "tokens")}
        columns = sentence.to_columns()
        yield from ({"sentence": number, **dict(zip(columns, cells)), **fields} for cells in zip(*columns.values()))


def _line(cells: Sequence[Any], delimiter: str) -> str:
    texts = ("" if cell is None else cell if isinstance(cell, str) else _as_json(cell) for cell in cells)
    # With both CR and LF in its terminator, the writer quotes a cell that holds either.
    csv.writer(line := io.StringIO(), delimiter=delimiter).writerow(map(as_text_cell, texts))
    return line.getvalue().removesuffix("\r\n") + "\n"


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _fitted(cells: list[str], width: int, name: str, line: int) -> list[str]:
    if any(map(str.strip, cells[width:])):
        raise InputError(
            f"{len(cells)} cells, but the first row has {width}; put a text with a comma in quotes", name, line
        )
    return cells[:width] + [""] * (width - len(cells))


def _sentences(header: list[str], rows: Iterable[Row], name: str) -> Records:
    """Records of tokens and their columns. A sentence's number may stand beside its first word only."""
    keys = ["tokens" if _WORD_NAME.fullmatch(key) else key.lower() for key in header]
    if keys[-1] not in ("tokens", *CONLLU_COLUMNS) and not {"tags", "head", "upos"}.intersection(keys):
        keys[-1] = "tags"
    number, sentence = "", list[Row]()

    def record() -> tuple[dict[str, Any], SourceLocation]:
        columns: Mapping[str, Any] = dict(zip(keys, map(list, zip(*(row.cells for row in sentence)))))
        return {key: columns[key] for key in keys[1:]}, SourceLocation(name, sentence[0].line, "table")

    for line, cells in rows:
        if cells[0].strip() not in ("", number) and sentence:
            yield record()
            sentence = []
        number = cells[0].strip() or number
        sentence.append(Row(line, _fitted(cells, len(keys), name, line)))
    if sentence:
        yield record()


def _has_header(columns: Sequence[Sequence[str]]) -> bool:
    """A usual name, or a name above numbers. In doubt the row is a text, so that none is lost."""
    return any(
        _USUAL_NAME.fullmatch(top.strip()) or (top[:1].isalpha() and below and all(map(str.isdecimal, below)))
        for top, *below in columns
    )


def _text_column(top: list[str], columns: Sequence[Sequence[str]], wanted: str | None, name: str) -> int:
    """The one that is named; or the one headed "text", the only one, or the only one whose cells have several words."""
    names, listed = [cell.lower() for cell in top], ", ".join(repr(cell[:30]) for cell in top)
    if wanted in top or (wanted or "text").lower() in names:
        return top.index(wanted) if wanted in top else names.index((wanted or "text").lower())
    if wanted is not None:
        if wanted.isdecimal() and 0 < int(wanted[:9]) <= len(top):
            return int(wanted) - 1
        raise InputError(f"there is no column {wanted!r}. The first row has {listed}", name)
    wordy = [
        at
        for at, cells in enumerate(columns)
        if len(columns) == 1 or (names[at] not in _KNOWN_NAMES and any(len(cell.split()) > 1 for cell in cells))
    ]
    if len(wordy) != 1:
        cause = "nothing tells which column holds the text; name it with --column"
        raise InputError(f"{cause}. The first row has {listed}", name)
    return wordy[0]
