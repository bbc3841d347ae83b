"""CSV and TSV as spreadsheets save them: which delimiter, and where the table starts below any title."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from plait.data.files import PathLike, read_lines, source_name
from plait.data.measurements.decimals import is_number
from plait.errors import InputError

# In the order that settles a tie, since a comma may also be a decimal mark.
_DELIMITERS = "\t;|,"
_SAMPLE = 200
# Excel's own way to name the delimiter.
_SEP = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
_COMMENT = re.compile(r'"?#(?!N/A)')


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in map(str.strip, self.cells) if cell]


class Table(NamedTuple):
    delimiter: str
    rows: Iterator[Row]  # from the header on, or from the first row if there is none. A blank line has no cells


def read_table(path: PathLike, delimiter: str | None = None) -> Table:
    """Streams the rows. Titles, `#` comments and `sep=` above the header are left out."""
    return parse_table(read_lines(path), source_name(path), delimiter)


def parse_table(lines: Iterable[str], name: str, delimiter: str | None = None) -> Table:
    sample = list(itertools.islice(lines := iter(lines), _SAMPLE))
    start = 0
    if sample and (named := _SEP.fullmatch(sample[0])):
        delimiter, start = delimiter or named[1], 1
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"a delimiter must be one character, and no quote or line break, not {delimiter!r}", name)
    notes = list(itertools.takewhile(lambda line: not line.strip() or _COMMENT.match(line), sample[start:]))
    body = start + len(notes)
    delimiter = delimiter or max(_DELIMITERS, key=lambda mark: (_fit(sample[body:], mark), mark == ","))
    rows = [row for row in _leniently(sample[body:], delimiter, body) if row.filled]
    top = _top_row(rows).line - 1 if rows else len(sample)
    # NumPy writes its header as a comment, and a first column may be named #.
    if notes and top == body and rows and _is_header(notes[-1], rows, delimiter):
        top -= 1
    return Table(delimiter, _strictly(itertools.chain(sample[top:], lines), delimiter, top, name))


def _width(rows: list[Row]) -> int:
    """That of most rows, or in a tie, of the later ones."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0] if rows else 0


def _fit(lines: list[str], delimiter: str) -> tuple[int, int]:
    """How many rows the delimiter cuts alike, and how far up it is preferred."""
    width = _width(rows := [row for row in _leniently(lines, delimiter, 0) if row.filled])
    return (sum(len(row.cells) == width for row in rows), -_DELIMITERS.index(delimiter)) if width > 1 else (0, 0)


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


def _could_be_names(row: Row) -> bool:
    return all(_has_letter(cell) and not is_number(cell) for cell in row.filled)


def _top_row(rows: list[Row]) -> Row:
    """A title is one cell, perhaps padded to the table's width. Several cells are a title only above a header."""
    width = _width(rows)
    first = next(row for row in rows if len(row.cells) == width)
    if width == 1:
        # The commonest width is no guide if the first row has more cells and the others fall short of it.
        return first if _could_be_names(first) else rows[0]
    full = next((row for row in rows if len(row.cells) == width and len(row.filled) > 1), first)
    above = rows[: rows.index(full)]
    if _could_be_names(full) and all(len(row.cells) == 1 or _has_letter("".join(row.cells)) for row in above):
        return full
    return next((row for row in above if not _is_title(row)), full)


def _is_title(row: Row) -> bool:
    text = row.cells[0].strip()
    return row.filled == [text] and _has_letter(text) and not is_number(text)


def _is_header(comment: str, rows: list[Row], delimiter: str) -> bool:
    names = next(_leniently([comment], delimiter, 0), Row(0, [])).cells
    if len(names) != _width(rows) or len(names) < 2:
        return False
    return names[0].strip() == "#" or not (_could_be_names(rows[0]) or any(map(str.isdigit, comment.split()[-1:])))


def _leniently(lines: list[str], delimiter: str, skipped: int) -> Iterator[Row]:
    reader, line = csv.reader((text + "\n" for text in lines), delimiter=delimiter), skipped
    try:
        for cells in reader:
            yield Row(line + 1, cells)
            line = skipped + reader.line_num
    except csv.Error:
        yield Row(line + 1, ["?"])


def _strictly(lines: Iterable[str], delimiter: str, skipped: int, name: str) -> Iterator[Row]:
    reader, line = csv.reader((text + "\n" for text in lines), delimiter=delimiter, strict=True), skipped
    try:
        for cells in reader:
            yield Row(line + 1, cells)
            line = skipped + reader.line_num
    except csv.Error as error:
        raise InputError(f"this is not CSV: {error}", name, line + 1) from None
