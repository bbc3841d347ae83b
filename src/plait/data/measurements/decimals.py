"""Numbers as spreadsheets spell them, with a decimal point or a decimal comma, and perhaps in groups of three."""

import math
import re
from collections.abc import Sequence

from plait.errors import InputError

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
# Squares of larger numbers, summed over a long table, could overflow.
LARGEST = 1e100
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9][0-9]{{0,2}}([{other} \u00a0\u202f'’])[0-9]{{3}}(\1[0-9]{{3}})*([{mark}][0-9]*)?")
    for mark, other in (".,", ",.")
}


def as_number(cell: str, mark: str) -> float | None:
    """NaN for a missing value, and None for what is no number with this decimal mark."""
    text = cell.strip().replace("−", "-")
    if text.lower() in MISSING:
        return math.nan
    if grouped := _GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    if "_" in text or (mark == "," and "." in text):
        return None
    try:
        value = float(text.replace(mark, "."))
    except ValueError:
        return None
    return None if abs(value) > LARGEST else value


def is_number(cell: str) -> bool:
    return any(as_number(cell, mark) is not None for mark in ".,")


def decimal_mark(cells: Sequence[tuple[int, str]], delimiter: str, given: str | None, name: str) -> str:
    """The one that all the cells, each with its line, agree with. `given` decides where both would do."""
    point, comma = (next((cell for cell in cells if mark in cell[1] and is_number(cell[1])), None) for mark in ".,")
    if not comma and (delimiter == "," or (delimiter != ";" and given != ",")):
        return "."
    if not (example := point or comma):
        return given or "."
    numbers = [text for _, text in cells if "." in text or "," in text]
    fits = [mark for mark in ".," if not any(as_number(text, mark) is None and is_number(text) for text in numbers)]
    if given in fits:
        return str(given)
    if point and comma and (not fits or (fits == [","] and not any("." in text and "," in text for text in numbers))):
        advice = "if points group the digits, say --decimal ','" if fits else "use one decimal mark"
        raise InputError(f"{point[1]!r} has a point, but line {comma[0]} has a decimal comma; {advice}", name, point[0])
    if len(fits) < 2:
        return fits[0] if fits else "."
    if delimiter == ";" and not point:
        return ","
    readings = " or ".join(f"{as_number(example[1], mark):g}" for mark in ".,")
    raise InputError(f"{example[1]!r} may be {readings}; say --decimal '.' or --decimal ','", name, example[0])
