"""From the times of rows to the steps of series, in which an absent step keeps its place."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from plait.data.measurements.dates import DAY, Fault, Times
from plait.errors import InputError

EACH_ROW = "row"
# Each unit that a user may name, as so many of one of four scales. Clock time is in microseconds.
_UNITS = {
    "year": ("months", 12),
    "quarter": ("months", 3),
    "month": ("months", 1),
    "business day": ("business days", 1),
    "week": ("clock", 7 * DAY),
    "day": ("clock", DAY),
    "hour": ("clock", DAY // 24),
    "minute": ("clock", 60_000_000),
    "second": ("clock", 1_000_000),
    "": ("numbers", 1_000_000),
}
_STEP = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?)? *([a-z ]*?)s?")
# A mistyped year must not fill the memory with absent steps.
_MOST_ABSENT, _MOST_ABSENT_FOR_A_ROW = 10_000, 50


class Step(NamedTuple):
    scale: str
    size: int

    @classmethod
    def parse(cls, text: str) -> "Step":
        match = _STEP.fullmatch(text.strip().lower().replace("business-", "business "))
        if match and match[2] in _UNITS and any(match.groups()):
            scale, size = _UNITS[match[2]]
            if 0 < (size := round(size * float(match[1] or 1))) < 2**62:
                return cls(scale, size)
        raise InputError(
            f"a step is {EACH_ROW}, a number, or so many of: {', '.join(filter(None, _UNITS))}; not {text!r}"
        )

    def __str__(self) -> str:
        units = [(unit, size) for unit, (scale, size) in _UNITS.items() if scale == self.scale]
        unit, size = next(((unit, size) for unit, size in units if self.size % size == 0), units[-1])
        count = f"{self.size / size:.6f}".rstrip("0").rstrip(".")
        return f"{count} {unit}s" if unit and count != "1" else f"{count} {unit}".strip()


class _Scaled(NamedTuple):
    """One series on a scale: where its rows are, and the local time at any place."""

    places: np.ndarray
    time_at: Callable[[np.ndarray], np.ndarray]


class Timeline(NamedTuple):
    rows: np.ndarray  # each row's step, with the series end to end
    lengths: np.ndarray
    last_rows: list[int]  # of each series
    step: Step | None = None
    times: Times | None = None
    scaled: Sequence[_Scaled] = ()

    def ahead(self, series: int, count: int) -> list[str] | None:
        """The times of the steps that follow, if they can be told."""
        if not (self.step and self.times):
            return None
        places, time_at = self.scaled[series]
        if float(places[-1]) + self.step.size * count < 2**62:
            times = time_at(places[-1] + self.step.size * np.arange(1, count + 1))
            with suppress(OverflowError):
                return [self.times.spelled(time, self.last_rows[series]) for time in times.tolist()]
        raise InputError(f"{count:,} steps of {self.step} run past the last time that can be written")


def lay_out(series: np.ndarray, times: Times | None, step: str | None, fault: Fault) -> Timeline:
    """`series` numbers each row's series from 0. Without a `step`, it is the commonest gap between times."""
    lengths = np.bincount(series)
    if times and times.form == "":
        times = times._replace(local=_past_midnight(times.local, series))
    order = np.lexsort((times.local - times.offsets, series)) if times else np.argsort(series, kind="stable")
    groups = np.split(order, lengths.cumsum()[:-1])
    timeline = Timeline(np.argsort(order), lengths, [int(group[-1]) for group in groups])
    if times is None or step == EACH_ROW:
        return timeline
    unit, scaled = _on_scale(times, groups, Step.parse(step) if step else None, fault)
    gaps = np.concatenate([np.diff(on_scale.places, prepend=on_scale.places[0] - 1) for on_scale in scaled])
    is_first = np.isin(np.arange(len(order)), lengths.cumsum() - lengths)

    def fault_at(position: int, relation: str, advice: str) -> InputError:
        this, before = (times.texts[order[at]].replace("\t", " ") for at in (position, position - 1))
        return fault(f"{this!r} {relation.replace('{}', repr(before))}; {advice}", int(order[position]))

    each_row = f"say --step {EACH_ROW} to take each row as one step"
    if (is_repeated := gaps == 0).any():
        advice = f"name the column that tells series apart with --series, or {each_row}"
        raise fault_at(int(is_repeated.argmax()), "is the time of an earlier row too", advice)
    if not unit.size:
        if is_first.all():
            return timeline
        sizes, counts = np.unique(gaps[~is_first], return_counts=True)
        unit = unit._replace(size=int(sizes[counts.argmax()]))
    if (is_uneven := ~is_first & (gaps % unit.size != 0)).any():
        advice = f"the steps are uneven: name a shorter one with --step, or {each_row}"
        raise fault_at(int(is_uneven.argmax()), f"is not a whole number of steps of {unit} after {{}}", advice)
    steps = np.where(is_first, 1, gaps // unit.size)
    if (steps - 1).sum(dtype=float) > (most := _MOST_ABSENT + _MOST_ABSENT_FOR_A_ROW * len(order)):
        relation = f"is {steps.max():,} steps of {unit} after {{}}, and at most {most:,} may be absent"
        raise fault_at(int(steps.argmax()), relation, f"correct it, or {each_row}")
    rows, lengths = (steps.cumsum() - 1)[timeline.rows], np.add.reduceat(steps, np.flatnonzero(is_first))
    return Timeline(rows, lengths, timeline.last_rows, unit, times, scaled)


def _past_midnight(clock: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Times of day with no date go on into the next day, if that puts a series in order."""
    times = clock.copy()
    for rows in np.split(np.argsort(series, kind="stable"), np.bincount(series).cumsum()[:-1]):
        gaps = np.diff(unwrapped := np.unwrap(clock[rows], period=DAY))
        if (gaps > 0).all() or (gaps < 0).all():
            times[rows] = unwrapped
    return times


def _on_scale(times: Times, groups: list[np.ndarray], step: Step | None, fault: Fault) -> tuple[Step, list[_Scaled]]:
    """The coarsest scale that all of the series lie on. The step has size 0 if that is yet to be found."""
    scales: dict[str, Callable[[np.ndarray, np.ndarray], _Scaled]] = {"numbers": _by_clock}
    if times.form is not None:
        scales = {"months": _by_month, "business days": _by_business_day, "clock": _by_clock}
    for scale in [name for name in scales if step is None or name == step.scale]:
        if scale == "business days" and step is None and not _skips_weekends(times, groups):
            continue
        scaled = [scales[scale](times.local[rows], times.offsets[rows]) for rows in groups]
        misfits = np.concatenate(
            [rows[on_scale.time_at(on_scale.places) != times.local[rows]] for rows, on_scale in zip(groups, scaled)]
        )
        if scale in ("clock", "numbers") or not len(misfits):
            return step or Step(scale, 0), scaled
        if step:
            row = int(misfits.min())
            raise fault(f"{times.texts[row]!r} does not fall on a step of {step}; name another with --step", row)
    raise fault(f"{times.texts[0]!r} cannot be counted in steps of {step}; name another with --step", 0)


def _by_clock(local: np.ndarray, offsets: np.ndarray) -> _Scaled:
    """When the clocks change, hours keep their length, and days keep their time of day."""
    if (local % DAY == local[0] % DAY).all():
        return _Scaled(local, lambda places: places)
    return _Scaled(local - offsets, lambda places: places + offsets[-1])


def _dates(local: np.ndarray) -> np.ndarray:
    return (local // DAY).astype("datetime64[D]")


def _skips_weekends(times: Times, groups: list[np.ndarray]) -> bool:
    """Weekly rows skip them too, but never come on consecutive working days."""
    days = [times.local[rows] // DAY for rows in groups]
    gaps = np.concatenate(list(map(np.diff, days)))
    # Day 4 is a Monday.
    return bool((gaps == 1).any()) and any((series[0] - 4) // 7 != (series[-1] - 4) // 7 for series in days)


def _by_business_day(local: np.ndarray, _: np.ndarray) -> _Scaled:
    monday = np.datetime64(4, "D")
    places = np.busday_count(monday, np.busday_offset(_dates(local), 0, "forward"))
    return _Scaled(places, lambda places: np.busday_offset(monday, places).astype(np.int64) * DAY + local[0] % DAY)


def _by_month(local: np.ndarray, _: np.ndarray) -> _Scaled:
    """Rows fall on the last day of their month or on one day of it, or on the working day next to that."""
    months = (dates := _dates(local)).astype("datetime64[M]")

    def on_day(day: int, roll: str | None) -> _Scaled:
        def time_at(places: np.ndarray) -> np.ndarray:
            first, following = (month.astype("datetime64[M]").astype("datetime64[D]") for month in (places, places + 1))
            days = np.minimum(first + day, following - 1)
            return (np.busday_offset(days, 0, roll) if roll else days).astype(np.int64) * DAY + local[0] % DAY  # type: ignore[call-overload]

        return _Scaled(months.astype(np.int64), time_at)

    usual = on_day(int((dates - months).astype(np.int64).max()), None)
    choices = (on_day(30, None), usual, on_day(30, "backward"), on_day(0, "forward"))
    return next((choice for choice in choices if (choice.time_at(choice.places) == local).all()), usual)
