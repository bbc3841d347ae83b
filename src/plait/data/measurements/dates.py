"""Columns of dates and times. One spelling must fit a whole column, so that no cell is guessed at by itself."""

import re
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from plait.errors import InputError

ORDERS = ("dmy", "mdy", "ymd")
# Makes the error for a cause and a row.
Fault = Callable[[str, int], InputError]

# strptime's forms, with the order that each implies where there is a choice. %q is a quarter, and a tab joins columns.
_FORMS = {
    **dict.fromkeys(("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y年%m月%d日", "%Y\t%m\t%d", "%Y\t%b\t%d"), ""),
    **dict.fromkeys(("%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"), ""),
    **dict.fromkeys(("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y"), ""),
    **dict.fromkeys(("%Y-%m", "%Y/%m", "%YM%m", "%Y%m", "%m/%Y", "%m-%Y", "%Y年%m月", "%G-W%V"), ""),
    **dict.fromkeys(("%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%Y %b", "%Y-%b", "%Y\t%m", "%Y\t%b", "%Y\t%B"), ""),
    **dict.fromkeys(("%YQ%q", "%Y-Q%q", "%Y Q%q", "Q%q %Y", "Q%q-%Y", "%Y\tQ%q", "%Y", ""), ""),
    **{
        gap.join(f"%{field}" for field in fields): fields.lower()
        for fields in ("dmY", "mdY", "dmy", "mdy", "ymd")
        for gap in "/-"
    },
}
_CLOCK = re.compile(
    r"(?P<gap>^|T|,? +|\t)(?P<hours>[01]?[0-9]|2[0-4]):(?P<minutes>[0-5][0-9])"
    r"(:(?P<seconds>[0-5][0-9])(?P<fraction>\.[0-9]{1,9})?)?(?P<half>\s?[AP]M)?"
    r"(?P<zone> ?(Z|UTC|GMT|(?P<sign>[+-])(?P<zone_hours>[0-9]{2}):?(?P<zone_minutes>[0-9]{2})?))?$",
    re.IGNORECASE,
)
# Plain digits are a date only within these years.
_DIGITS = {
    "%Y": re.compile(r"(1[0-9]|2[01])[0-9]{2}"),
    "%Y%m": re.compile(r"(1[89]|2[01])[0-9]{4}"),
    "%Y%m%d": re.compile(r"(1[89]|2[01])[0-9]{6}"),
}
_OTHER_NUMBER = re.compile(r"[+-]?[0-9]*[.,][0-9]+|[+-]?[0-9]{1,3}")
DAY = 86_400_000_000
_EPOCH = date(1970, 1, 1)


class Times(NamedTuple):
    """In microseconds from 1970, or for a column of plain numbers, in millionths."""

    local: np.ndarray
    offsets: np.ndarray  # from UTC
    texts: Sequence[str]
    form: str | None  # of the date; empty for times of day alone, and None for numbers

    def spelled(self, time: int, like: int) -> str:
        """As the row `like` is."""
        if self.form is None:
            return f"{time / 1e6:.6f}".rstrip("0").rstrip(".")
        moment, clock = datetime(1970, 1, 1) + timedelta(microseconds=time), _CLOCK.search(self.texts[like])
        text = moment.strftime(self.form.replace("%q", str((moment.month + 2) // 3)))
        if not clock:
            return text + moment.strftime(" %H:%M:%S" if time % DAY else "")
        text += clock["gap"] + moment.strftime("%I:%M" if clock["half"] else "%H:%M")
        if clock["seconds"] or moment.second:
            text += moment.strftime(":%S.%f")[: 10 if moment.microsecond else 3 + len(clock["fraction"] or "")]
        return text + (moment.strftime(" %p") if clock["half"] else "") + (clock["zone"] or "")


@lru_cache(maxsize=4096)
def _day(text: str, form: str) -> int | None:
    """Counted from 1970."""
    if not form:
        return None if text else 0
    if form in _DIGITS and not _DIGITS[form].fullmatch(text):
        return None
    if "%q" in form:
        text, form = (
            re.sub("Q([1-4])", lambda quarter: f"Q{3 * int(quarter[1]) - 2:02}", text),
            form.replace("%q", "%m"),
        )
    elif "%V" in form:
        text, form = f"{text} 1", f"{form} %u"
    try:
        return (datetime.strptime(text, form).date() - _EPOCH).days
    except ValueError:
        return None


def _parts(text: str) -> tuple[str, int, int]:
    """The date as it is spelt, the time of day, and the offset from UTC."""
    if not (clock := _CLOCK.search(text)):
        return text, 0, 0
    hours = int(clock["hours"])
    if clock["half"]:
        hours = hours % 12 + (12 if "P" in clock["half"].upper() else 0)
    seconds = 3600 * hours + 60 * int(clock["minutes"]) + int(clock["seconds"] or 0) + float(clock["fraction"] or 0)
    offset = 60_000_000 * (60 * int(clock["zone_hours"] or 0) + int(clock["zone_minutes"] or 0))
    return text[: clock.start()], round(seconds * 1e6), -offset if clock["sign"] == "-" else offset


def forms_of(text: str) -> list[str]:
    """The spellings of a date or a time that this fits."""
    if not 0 < len(text) < 60 or _OTHER_NUMBER.fullmatch(text) or not any(map(str.isdigit, text)):
        return []
    day = _parts(text)[0]
    return [
        form
        for form in (_DIGITS if day.isdecimal() else _FORMS)
        if form.count("\t") == day.count("\t") and _day(day, form) is not None
    ]


def read_times(texts: Sequence[str], order: str | None, fault: Fault) -> Times:
    """`order` is that of day, month and year, for dates that could be read in more than one."""
    spellings, clocks, offsets = zip(*map(_parts, texts))
    readings: dict[str, list[int]] = {}
    furthest = 0
    for form in forms_of(texts[0]):
        days: list[int] = []
        for spelling, text in zip(spellings, texts):
            if not text or (day := _day(spelling, form)) is None:
                break
            days.append(day)
        furthest = max(furthest, len(days))
        if len(days) == len(texts) and days not in readings.values():
            readings[form] = days
    if not readings:
        like = f" that is spelt like {texts[0]!r}" if furthest else ""
        raise fault(f"{texts[furthest]!r} is no date or time{like}; correct it, or remove the row", furthest)
    forms = [form for form in readings if _FORMS[form] == order] or list(readings)
    # A year of two digits comes first only if the user says so, or if nothing else fits.
    forms = [form for form in forms if _FORMS[form] != "ymd"] or forms
    if len(forms) > 1:
        pairs = zip(*(readings[form] for form in forms))
        row, pair = next((row, pair) for row, pair in enumerate(pairs) if len(set(pair)) > 1)
        meanings = " or ".join(str(_EPOCH + timedelta(day)) for day in pair)
        flags = " or ".join(_FORMS[form] for form in forms)
        raise fault(f"{texts[row]!r} may be {meanings}; say --date-order {flags}", row)
    return Times(np.array(readings[forms[0]]) * DAY + clocks, np.array(offsets), texts, forms[0])
