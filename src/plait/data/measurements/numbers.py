"""Tables of measurements: CSV files, arrays and data frames. A missing value is NaN."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.data.files import PathLike, is_path, source_name
from plait.data.measurements.dates import ORDERS, Fault, Times, forms_of, read_times
from plait.data.measurements.decimals import LARGEST, MISSING, as_number, decimal_mark, is_number
from plait.data.measurements.number_files import NumberFile, read_number_file
from plait.data.measurements.timeline import EACH_ROW, Step, Timeline, lay_out
from plait.errors import InputError, warn

_DATE_NAME = re.compile(r"date|period|(year_?)?month|year|yr|datum|jahr|année|año|fecha", re.IGNORECASE)
_TIME_NAME = re.compile(r"time(stamp|[ _]of[ _]day|[ _]\(?utc\)?)?|hour|(uhr)?zeit|heure|hora", re.IGNORECASE)
_SAMPLE = 20


class Reading(NamedTuple):
    """What a table may leave open. The fields are the flags of the same names."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    time: str | None = None
    date_order: str | None = None
    step: str | None = None

    def updated(self, settings: Mapping[str, Any]) -> "Reading":
        if unknown := set(settings) - set(self._fields):
            raise InputError(f"a table has no setting {min(unknown)!r}; it has {', '.join(self._fields)}")
        texts: dict[str, Any] = {
            name: value if value is None or name == "header" else str(value) for name, value in settings.items()
        }
        reading = self._replace(**texts)
        for name, choices in {"decimal": (".", ","), "date_order": ORDERS, "header": (True, False)}.items():
            if getattr(reading, name) not in (None, *choices):
                raise InputError(f"{name} must be one of {choices}, not {getattr(reading, name)!r}")
        if reading.step not in (None, EACH_ROW):
            Step.parse(reading.step)
        return reading._replace(delimiter="\t") if reading.delimiter in ("tab", "\\t") else reading


class Measurements(NamedTuple):
    values: np.ndarray  # (steps, columns): each series in the order of time, with NaN for an absent step
    names: list[str] | None
    lengths: np.ndarray  # of each series, whose steps are consecutive
    timeline: Timeline | None = None
    file: NumberFile | None = None
    series_column: int | None = None
    time_columns: Sequence[int] = ()

    def by_row(self, steps: np.ndarray) -> np.ndarray:
        """What is known of each step, for the rows as they were given."""
        return steps if self.timeline is None else steps[self.timeline.rows]

    def rows_ahead(self, series: int, count: int, is_named: bool) -> list[list[str]]:
        """The cells of the rows that would follow a series in its file."""
        assert self.file and self.timeline
        last = self.file.rows[self.timeline.last_rows[series]].cells
        rows = [[cell if at == self.series_column and is_named else "" for at, cell in enumerate(last)]] * count
        for ahead, time in enumerate(self.timeline.ahead(series, count) or ()):
            dated = dict(zip(self.time_columns, time.split("\t")))
            rows[ahead] = [dated.get(at, cell) for at, cell in enumerate(rows[ahead])]
        return rows


class _Request(NamedTuple):
    columns: Sequence[str] | None
    series: str | None
    reading: Reading
    is_ordered: bool


class _Roles(NamedTuple):
    """Columns by their numbers."""

    measured: list[int]
    series: int | None
    times: list[int]


def read_measurements(
    source: Any,
    columns: Sequence[str] | None = None,
    series: str | None = None,
    lengths: Any = None,
    reading: Reading | None = None,
    is_ordered: bool = True,
) -> Measurements:
    """`columns` are chosen by name, if the source has names. Rows with one value in the column `series` are a series.

    Dates are never measurements. If the rows are to be ordered, they give each its step.
    """
    request = _Request(columns, series, reading or Reading(), is_ordered)
    if is_path(source):
        return _from_file(source, request, lengths)
    if hasattr(source, "iloc"):
        return _from_frame(source, request, lengths)
    values = _as_array(source)
    if values.ndim == 3:
        sizes, values = np.full(len(values), values.shape[1]), np.concatenate(values)
        lengths = sizes if lengths is None else lengths
    return Measurements(values, None, _checked_lengths(lengths, len(values)))


def _checked_lengths(lengths: Any, rows: int) -> np.ndarray:
    sizes = np.asarray([rows] if lengths is None else lengths)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 1).any() or sizes.sum() != rows:
        raise InputError(f"lengths must be whole numbers from 1 up that add up to the {rows:,} rows")
    return sizes.astype(np.int64)


def _as_array(source: Any) -> np.ndarray:
    try:
        values = (
            source.to_numpy(np.float64, na_value=np.nan) if hasattr(source, "iloc") else np.array(source, np.float64)
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"the data must be a table of numbers ({error})") from None
    if values.ndim not in (1, 2, 3):
        raise InputError(f"the data must have shape (rows, columns) or (series, steps, columns), not {values.shape}")
    if not values.size:
        raise InputError("there are no numbers", source_name(source))
    values = np.ascontiguousarray(values[:, None] if values.ndim == 1 else values)
    if (is_huge := np.abs(rows := values.reshape(-1, values.shape[-1])) > LARGEST).any():
        row, column = np.argwhere(is_huge)[0].tolist()
        raise InputError(f"row {row}, column {column} is {rows[row, column]}; the limit is {LARGEST:g}")
    return values


def _roles(names: Sequence[str], top: Sequence[Sequence[str]], request: _Request, source: object) -> _Roles:
    """`top` has the first cells of each column. One with no name is pandas' index, or follows a stray delimiter."""
    columns, series, time = request.columns or (), request.series, request.reading.time
    for name in [*columns, *filter(None, [series, time])]:
        if names.count(name) != 1:
            how_many = "more than one" if name in names else "no"
            raise InputError(f"there is {how_many} column {name!r}; the names are {', '.join(names)}", source)
    free = [at for at, name in enumerate(names) if name not in (*columns, series)]
    kinds = {at: kind for at in free if (kind := _kind_of_time(names[at], top[at], at == 0))}
    times = [names.index(time)] if time else _time_columns(names, kinds, free, request.is_ordered, source)
    dates = {*times, *(at for at, kind in kinds.items() if kind != "year")}
    measured = list(map(names.index, columns)) or [at for at in free if names[at] and at not in dates]
    if not measured:
        raise InputError("there are no numbers", source)
    return _Roles(measured, names.index(series) if series else None, times)


def _kind_of_time(name: str, cells: Sequence[str], is_first: bool) -> str | None:
    """A year, or a time of day with no date, could as well be a measurement, so its name or place must agree."""
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    forms = [fitting[0] for fitting in map(forms_of, filled) if fitting] if any(map(forms_of, filled[:2])) else []
    if 2 * len(forms) <= len(filled):
        return None
    # Times that were measured, as in a race, come in no order.
    is_named = _DATE_NAME.fullmatch(name) or (_TIME_NAME.fullmatch(name) and sorted(filled) in (filled, filled[::-1]))
    if forms[0] == "":
        return "clock" if is_first or _TIME_NAME.fullmatch(name) else None
    if forms[0] in ("%Y", "%Y%m") and not is_named:
        return None
    return "year" if forms[0] == "%Y" else "date"


def _time_columns(
    names: Sequence[str], kinds: Mapping[int, str], free: Sequence[int], is_ordered: bool, source: object
) -> list[int]:
    """A date, or a year with any month and day beside it; and then any time of day."""
    if not is_ordered:
        return []
    dates, years, clocks = ([at for at in kinds if kinds[at] == kind] for kind in ("date", "year", "clock"))
    for rivals in (dates or years, clocks):
        if len(rivals) > 1:
            listed = " and ".join(repr(names[at]) for at in rivals)
            raise InputError(f"{listed} hold times; name the one that orders the rows with --time", source)
    if years and not dates:
        parts = {names[at].lower(): at for at in free}
        dates = years + [parts[part] for part in ("month", "day") if part in parts and "month" in parts]
    return dates + clocks


def _in_steps(
    table: Measurements, column: Callable[[int], list[str]], request: _Request, lengths: Any, fault: Fault
) -> Measurements:
    """From the rows as they were given to series of steps."""
    if not request.is_ordered:
        return table
    sizes, times = _checked_lengths(lengths, len(table.values)), None
    series = np.repeat(np.arange(len(sizes)), sizes)
    if table.series_column is not None and lengths is None:
        numbers: dict[str, int] = {}
        series = np.array([numbers.setdefault(key, len(numbers)) for key in column(table.series_column)])
        if "" in numbers and len(numbers) > 1:
            raise fault(
                f"this row has no {request.series!r}, so it is in no series", int((series == numbers[""]).argmax())
            )
    if table.time_columns:
        texts = list(map("\t".join, zip(*map(column, table.time_columns))))
        times = _times(texts, table.file.mark if table.file else ".", request.reading, fault)
    timeline = lay_out(series, times, request.reading.step, fault)
    values = np.full((timeline.lengths.sum(), table.values.shape[1]), np.nan)
    values[timeline.rows] = table.values
    return table._replace(values=values, lengths=timeline.lengths, timeline=timeline)


def _times(texts: list[str], mark: str, reading: Reading, fault: Fault) -> Times:
    """A column that the user names may count time in plain numbers."""
    if reading.time and is_number(texts[0]) and not all(set(forms_of(text)) - {"%Y"} for text in texts[:_SAMPLE]):
        numbers = np.array([as_number(text, mark) for text in texts], dtype=np.float64)
        if (is_wrong := ~(abs(numbers) < 4e12)).any():
            raise fault(f"{texts[is_wrong.argmax()]!r} is no time within ±4e12", int(is_wrong.argmax()))
        fractions, wholes = np.modf(numbers)
        local = wholes.astype(np.int64) * 1_000_000 + (fractions * 1e6).round().astype(np.int64)
        return Times(local, np.zeros_like(local), texts, None)
    return read_times(texts, reading.date_order, fault)


def _from_frame(given: Any, request: _Request, lengths: Any) -> Measurements:
    """An index of dates is one more column."""
    frame = given if given.ndim == 2 else given.to_frame("values")
    if given.ndim == 1:
        request = request._replace(columns=None, series=None)
    names, parts = list(map(str, frame.columns)), [frame.iloc[:, at] for at in range(frame.shape[1])]
    index_name = request.reading.time or "date"
    if request.is_ordered and hasattr(frame.index, "day_of_week") and not {index_name, frame.index.name} & set(names):
        names, parts = [*names, index_name], [*parts, frame.index.to_series()]

    def column(at: int, rows: int | None = None) -> list[str]:
        part = parts[at].iloc[:rows]
        return ["" if is_missing else str(value) for value, is_missing in zip(part.tolist(), part.isna())]

    roles = _roles(names, [column(at, _SAMPLE) for at in range(len(parts))], request, None)
    roles = roles._replace(measured=[at for at in roles.measured if at < frame.shape[1]])
    if wrong := [names[at] for at in roles.measured if parts[at].dtype.kind not in "biufO"]:
        raise InputError(f"the column {wrong[0]!r} does not hold numbers; choose the others as columns")
    values = _as_array(frame.iloc[:, roles.measured])
    measured = [names[at] for at in roles.measured] if given.ndim == 2 else None
    table = Measurements(values, measured, np.array([len(values)]), None, None, roles.series, roles.times)
    return _in_steps(table, column, request, lengths, lambda cause, row: InputError(_for_python(cause), f"row {row}"))


def _for_python(cause: str) -> str:
    return f"{cause} (in Python, `series` and the keys of `reading`)" if " --" in cause else cause


def _from_file(path: PathLike, request: _Request, lengths: Any) -> Measurements:
    reading = request.reading
    wanted = [name for name in (*(request.columns or ()), request.series, reading.time) if name]
    file = read_number_file(path, wanted, reading.delimiter, reading.decimal, reading.header)
    if not file.rows:
        raise InputError("there are no numbers", file.source)
    width = len(file.rows[0].cells)
    names = file.names or [str(at + 1) for at in range(width)]
    top = [[row.cells[at].strip() for row in file.rows[:_SAMPLE]] for at in range(width)]
    roles = _roles(names, top, request, file.source)
    file.check_no_total_row(range(width))
    if file.header and not (request.columns or reading.header) and all(names):
        text = next((name for name in names if not is_number(name)), None)
        if text and any(is_number(names[at]) for at in roles.measured):
            warn(
                InputError(f"this line is taken for a header, because {text!r} is not a number", path, file.header.line)
            )
    cells = [(line, row[at]) for line, row in file.rows for at in roles.measured]
    mark = decimal_mark(cells, file.delimiter, reading.decimal, file.source)
    numbers = [as_number(cell, mark) for _, cell in cells]
    if None in numbers:
        row, at = divmod(numbers.index(None), len(roles.measured))
        cell, name = file.rows[row].cells[roles.measured[at]], names[roles.measured[at]]
        cause = f"{cell!r} in column {repr(name) if file.header else name} is not a number within ±{LARGEST:g}"
        raise file.fault(f"{cause}; correct it, or name the columns to read", row)
    values = np.array(numbers).reshape(len(file.rows), -1)
    file.check_last_is_no_sum(values)
    file = file._replace(mark=mark, delimiter=file.delimiter if width > 1 else ";" if mark == "," else ",")
    measured = [names[at] for at in roles.measured] if file.header else None
    table = Measurements(values, measured, np.array([len(values)]), None, file, roles.series, roles.times)
    return _in_steps(table, file.column, request, lengths, file.fault)
