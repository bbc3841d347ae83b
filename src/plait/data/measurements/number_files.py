"""The cells of a CSV file of measurements: its header, if it has one, and its rows."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import IO, NamedTuple

import numpy as np

from plait.data.files import PathLike, read_lines, source_name
from plait.data.measurements.dates import forms_of
from plait.data.measurements.decimals import MISSING, is_number
from plait.data.measurements.tables import Row, parse_table
from plait.display.showing import as_text_cell
from plait.errors import InputError

_ONE_NUMBER = re.compile(r"[+−-]?[0-9][0-9.]*(,[0-9]+)*(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_TWO_NUMBERS = re.compile(r"[+−-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")
_YEAR = re.compile(r"(19|20)[0-9]{2}")
_TOTAL = re.compile(
    r"(grand |sub-? ?)?total[es]?|sum(me|ma)?|gesamt|totaal|average|mean|итого|合计|合計", re.IGNORECASE
)


class NumberFile(NamedTuple):
    source: str
    header: Row | None
    rows: list[Row]
    delimiter: str
    mark: str = "."

    @property
    def names(self) -> list[str] | None:
        if self.header is None:
            return None
        first, *others = map(str.strip, self.header.cells)
        return [first.removeprefix("# "), *others]

    def column(self, at: int) -> list[str]:
        return [row.cells[at].strip() for row in self.rows]

    def fault(self, cause: str, row: int) -> InputError:
        return InputError(cause, self.source, self.rows[row].line)

    def check_no_total_row(self, others: Iterable[int]) -> None:
        """By its label, in one of the columns that hold no measurements."""
        for labels in map(self.column, others):
            subtotals = (row for row, label in enumerate(labels) if label[:3].lower() == "sub")
            for row in (len(labels) - 1, 0, *subtotals):
                label = labels[row].rstrip(":")
                if _TOTAL.fullmatch(label) and (label[:3].lower() == "sub" or labels.count(labels[row]) == 1):
                    raise self.fault(f"the row {label!r} sums up the others, and is no measurement; remove it", row)

    def check_last_is_no_sum(self, values: np.ndarray) -> None:
        """For a total with any label, or none."""
        above, last = np.nan_to_num(values[:-1, is_given := ~np.isnan(values[-1])]), values[-1, is_given]
        stands_out = len(above) > 3 and (abs(last) > 2 * abs(above).max(axis=0)).any()
        if stands_out and np.allclose(above.sum(axis=0), last, rtol=1e-4):
            raise self.fault("this row is the total of those above it, and is no measurement; remove it", -1)

    def write(self, out: IO[str], added: dict[str, np.ndarray], more: Iterable[list[str]], tabs: bool | None) -> None:
        """The file's own rows and then `more`, with these columns after them. `tabs` may overrule its delimiter."""
        delimiter = "\t" if tabs else self.delimiter
        if tabs is False and delimiter not in ",;":
            delimiter = ";" if self.mark == "," else ","
        writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
        if self.header:
            writer.writerow([*self.header.cells, *map(as_text_cell, added)])
        rows = itertools.chain((row.cells for row in self.rows), more)
        for cells, *numbers in zip(rows, *(column.tolist() for column in added.values())):
            writer.writerow([*cells, *(f"{number:.10g}".replace(".", self.mark) for number in numbers)])


def read_number_file(
    path: PathLike, wanted: Collection[str], delimiter: str | None, decimal: str | None, has_header: bool | None
) -> NumberFile:
    """`wanted` are names that a header must have. The other settings decide what the file leaves open."""
    lines, name = list(read_lines(path)), source_name(path)
    while lines and not lines[-1].strip(" \t,;"):
        lines.pop()
    if delimiter is None and _is_one_column(lines, decimal, name):
        delimiter = "\t"
    delimiter, stream = parse_table(lines, name, delimiter)
    if not (rows := _below_titles(list(stream), wanted)):
        raise InputError("there are no numbers", name)
    width = len(rows[0].cells)
    # In a single column, a blank line is a missing value.
    rows = [Row(line, cells or [""]) for line, cells in rows if width == 1 or len(cells) > 1 or "".join(cells).strip()]
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(f"{len(cells)} cells, but line {rows[0].line} has {width}", name, line)
    if has_header or _is_header(rows, wanted, has_header is None, name):
        return NumberFile(name, rows[0], rows[1:], delimiter)
    if wanted:
        raise InputError("the first line must name the columns, as it did in training or as the flags do", name)
    return NumberFile(name, None, rows, delimiter)


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(forms_of(cell.strip()))


def _is_one_column(lines: Sequence[str], decimal: str | None, name: str) -> bool:
    """Whether the commas of lines such as `1,5` are inside numbers."""
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip().lower() not in MISSING]
    above = list(itertools.takewhile(lambda line: not _ONE_NUMBER.fullmatch(line[1]), filled))
    body = filled[len(above) :]
    with_comma = [(number, line) for number, line in body if "," in line]
    if not with_comma or not all(_ONE_NUMBER.fullmatch(line) and is_number(line) for _, line in body):
        return False
    if above and (above[-1][1].lower().startswith("sep=") or len(next(csv.reader([above[-1][1][:10_000]]))) > 1):
        return False
    has_name = bool(above) and not above[-1][1].startswith("#")
    if has_name or len(with_comma) < len(body):
        return True
    if decimal or not all(_TWO_NUMBERS.fullmatch(line) for _, line in body):
        return decimal == ","
    cause = f"{body[0][1]!r} may be one number or two; say --decimal ',' for one, or --delimiter ',' for two"
    raise InputError(cause, name, body[0][0])


def _below_titles(rows: list[Row], wanted: Collection[str]) -> list[Row]:
    """A title that has as many cells as the table shows itself by the header below it."""
    texts = [at for at, row in enumerate(rows[:50]) if row.filled]
    start = 0
    for above, below in itertools.pairwise(texts):
        if any(map(_is_value, rows[below].filled)) or (wanted and set(wanted) <= set(rows[above].filled)):
            break
        is_prose = (
            " " in rows[above].filled[0] or below > above + 1 or (wanted and set(wanted) <= set(rows[below].filled))
        )
        if not is_prose or is_number(rows[above].filled[0]):
            break
        start = below
    return rows[start:]


def _is_header(rows: list[Row], wanted: Collection[str], may_ask: bool, name: str) -> bool:
    top = [cell.strip() for cell in rows[0].cells]
    is_index = len(top) > 1 and top == ["", *map(str, range(len(top) - 1))]
    if is_index or not all(map(_is_value, top)) or (wanted and set(wanted) <= set(top)):
        return True
    if may_ask and len(rows) > 1 and _are_labels(rows[0].filled, [cell for row in rows[1:4] for cell in row.filled]):
        cause = f"this line, which starts with {rows[0].filled[0]!r}, may be names or data; say --header or --no-header"
        raise InputError(cause, name, rows[0].line)
    return False


def _are_labels(top: list[str], below: list[str]) -> bool:
    """Years or dates above other numbers, or whole numbers in even steps above fractions."""
    if not top or not below or len(set(top)) < len(top):
        return False
    for is_time in (_YEAR.fullmatch, lambda cell: not is_number(cell)):
        if all(map(is_time, top)):
            return not any(map(is_time, below[: len(top)]))
    if not all(cell.isdecimal() and len(cell) < 9 for cell in top) or all(map(str.isdecimal, below)):
        return False
    gaps = set(np.diff(list(map(int, top))).tolist())
    return top == ["0", "1"] or (len(top) > 2 and len(gaps) == 1 and min(gaps) > 0)
