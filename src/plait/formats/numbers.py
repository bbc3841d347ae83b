"""Tables of measurements: CSV files, arrays and data frames. A missing value is NaN."""

import csv
import math
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from plait.errors import InputError, warn
from plait.formats.files import PathLike, is_path, read_lines, source_name
from plait.formats.showing import as_text_cell

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
# Squares of larger numbers, summed over a long table, could overflow.
LARGEST = 1e100


class Measurements(NamedTuple):
    values: np.ndarray  # (rows, columns)
    names: list[str] | None
    lengths: np.ndarray  # of each series, whose rows are consecutive
    # From a file: its rows as they were, with any header first, and its delimiter.
    cells: Sequence[list[str]] = ()
    delimiter: str = ","

    def write(self, out: IO[str], added: dict[str, Any]) -> None:
        """The file's own rows, with these columns after them."""
        writer, has_header = csv.writer(out, delimiter=self.delimiter, lineterminator="\n"), self.names is not None
        if has_header:
            writer.writerow([*self.cells[0], *map(as_text_cell, added)])
        mark = (
            ","
            if self.delimiter == ";" and any("," in cell for row in self.cells[has_header:] for cell in row)
            else "."
        )
        for row, *more in zip(self.cells[has_header:], *(each.tolist() for each in added.values())):
            writer.writerow([*row, *(f"{each:.10g}".replace(".", mark) for each in more)])


def read_measurements(
    source: Any, columns: Sequence[str] | None = None, series: str | None = None, lengths: Any = None
) -> Measurements:
    """`columns` are chosen by name, if the source has names. A change in the column `series` starts a new series."""
    table = _from_file(source, columns, series) if is_path(source) else _from_memory(source, columns, series)
    if lengths is not None:
        sizes = np.asarray(lengths)
        if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 1).any() or sizes.sum() != len(table.values):
            raise InputError(f"lengths must be whole numbers from 1 up that add up to the {len(table.values):,} rows")
        table = table._replace(lengths=sizes)
    if not table.values.size:
        raise InputError("there are no numbers", source_name(source))
    return table


def _chosen(names: Sequence[str], columns: Sequence[str] | None, series: str | None, source: object) -> list[int]:
    """A column with no name is an index that pandas wrote, or follows a stray delimiter."""
    for name in [*(columns or ()), *([series] if series else [])]:
        if names.count(name) != 1:
            how_many = "more than one" if name in names else "no"
            raise InputError(f"there is {how_many} column {name!r}; the names are {', '.join(names)}", source)
    if columns:
        return list(map(names.index, columns))
    return [at for at, name in enumerate(names) if name and name != series]


def _runs(keys: Sequence[Any]) -> np.ndarray:
    return np.diff([0, *(at for at in range(1, len(keys)) if keys[at] != keys[at - 1]), len(keys)])


def _from_memory(source: Any, columns: Sequence[str] | None, series: str | None) -> Measurements:
    names, lengths = list(map(str, source.columns)) if hasattr(source, "iloc") and source.ndim == 2 else None, None
    if names is not None:
        chosen = _chosen(names, columns, series, None)
        lengths = _runs(source.iloc[:, names.index(series)].tolist()) if series else None
        source, names = source.iloc[:, chosen], [names[each] for each in chosen]
        if wrong := [name for name, kind in zip(names, source.dtypes) if kind.kind not in "biufO"]:
            raise InputError(f"the column {wrong[0]!r} does not hold numbers; choose the others as columns")
    try:
        values = (
            source.to_numpy(np.float64, na_value=np.nan) if hasattr(source, "iloc") else np.array(source, np.float64)
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"the data must be a table of numbers ({error})") from None
    if values.ndim not in (1, 2, 3):
        raise InputError(f"the data must have shape (rows, columns) or (series, steps, columns), not {values.shape}")
    if values.ndim == 3:
        lengths, values = np.full(len(values), values.shape[1]), np.concatenate([values[:0, 0], *values])
    values = np.ascontiguousarray(values[:, None] if values.ndim == 1 else values)
    if (is_huge := np.abs(values) > LARGEST).any():
        row, column = np.argwhere(is_huge)[0].tolist()
        raise InputError(f"row {row}, column {column} is {values[row, column]}; the limit is {LARGEST:g}")
    return Measurements(values, names, np.array([len(values)]) if lengths is None else lengths)


def _number(cell: str, delimiter: str) -> float | None:
    """Where the decimal mark is a comma, spreadsheets put semicolons between cells."""
    text = cell.strip().replace("−", "-")
    try:
        value = math.nan if text.lower() in _MISSING else float(text.replace(",", ".") if delimiter == ";" else text)
    except ValueError:
        return None
    return None if abs(value) > LARGEST or "_" in text else value


def _require_one_decimal_mark(cells: Sequence[tuple[int, str]], name: str) -> None:
    point, comma = (next(((line, cell) for line, cell in cells if mark in cell), None) for mark in ".,")
    if point and comma:
        cause = f"{point[1]!r} has a point, but line {comma[0]} has a decimal comma; write numbers without grouping"
        raise InputError(cause, name, point[0])


def _from_file(path: PathLike, columns: Sequence[str] | None, series: str | None) -> Measurements:
    lines, name = list(read_lines(path)), source_name(path)
    while lines and not lines[-1].strip(" \t,;"):
        lines.pop()
    first = next(filter(str.strip, lines), "")
    delimiter = next((each for each in "\t;" if len(next(csv.reader([first[:10_000]], delimiter=each), ())) > 1), ",")
    reader, width, rows = csv.reader((line + "\n" for line in lines), delimiter=delimiter, strict=True), 0, []
    try:
        for row in reader:
            # In a single column, a blank line is a missing value.
            if len(row) > 1 or "".join(row).strip() or width == 1:
                width = width or len(row)
                rows.append((reader.line_num, row or [""]))
    except csv.Error as error:
        raise InputError(f"this is not CSV: {error}", name, reader.line_num) from None
    top = [each.strip() for each in rows[0][1]] if rows else []
    has_header = any(_number(each, delimiter) is None for each in top) or top == ["", *map(str, range(width - 1))]
    if not has_header and (columns or series):
        raise InputError("the first line must name the columns, as it did in training or as the flags do", name)
    chosen = _chosen(top, columns, series, name) if has_header else list(range(width))
    if has_header and all(top) and any(_number(top[at], delimiter) is not None for at in chosen) and not columns:
        text = next(each for each in top if _number(each, delimiter) is None)
        warn(InputError(f"this line is taken for a header, because {text!r} is not a number", name, rows[0][0]))
    if delimiter == ";":
        _require_one_decimal_mark(
            [(line, row[at]) for line, row in rows[has_header:] for at in chosen if at < len(row)], name
        )
    values = np.empty((len(rows) - has_header, len(chosen)))
    for own, (line, row) in zip(values, rows[has_header:]):
        if len(row) != width:
            raise InputError(f"{len(row)} cells, but line {rows[0][0]} has {width}", name, line)
        if None in (numbers := [_number(row[at], delimiter) for at in chosen]):
            at = chosen[numbers.index(None)]
            cause = (
                f"{row[at]!r} in column {repr(top[at]) if has_header else at + 1} is not a number within ±{LARGEST:g}"
            )
            raise InputError(f"{cause}; correct it, or name the columns to read", name, line)
        own[:] = numbers
    lengths = _runs([row[top.index(series)] for _, row in rows[1:]]) if series else np.array([len(values)])
    names = [top[each] for each in chosen] if has_header else None
    return Measurements(values, names, lengths, [row for _, row in rows], delimiter)
