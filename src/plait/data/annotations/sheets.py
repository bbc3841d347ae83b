"""A spreadsheet of texts as records: a row each, with one column for the "text" and the others as its fields."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from plait.data.files import extension
from plait.data.measurements.tables import read_table
from plait.data.records import Place
from plait.errors import InputError

_SAMPLE = 200
_KNOWN_NAMES = ("text", "intent", "label")
_USUAL_NAME = re.compile(r"(text|intent|label|id|query|utterance|sentence|message|body|address)s?", re.IGNORECASE)


def is_sheet(path: Path) -> bool:
    return extension(path) in (".csv", ".tsv") and not path.is_dir()


def read_sheet(path: Path) -> Iterator[tuple[dict[str, str], Place]]:
    """Without a header, the other columns are named by their numbers."""
    rows = (row for row in read_table(path).rows if row.filled)
    if not (sample := list(itertools.islice(rows, _SAMPLE))):
        return
    names = [name.lower() if name.lower() in _KNOWN_NAMES else name for name in map(str.strip, sample[0].cells)]
    columns = list(itertools.zip_longest(*(row.cells for row in sample), fillvalue=""))[: len(names)]
    top = 1 if _has_header(columns) else 0
    column = names.index("text") if "text" in names else _text_column([cells[top:] for cells in columns])
    if column is None:
        listed = ", ".join(repr(name[:30]) for name in names)
        raise InputError(f'nothing tells which column holds the text; head it "text". The first row has {listed}', path)
    names = [name if top and name and name not in names[:at] else f"column {at + 1}" for at, name in enumerate(names)]
    names[column] = "text"
    for line, cells in itertools.chain(sample[top:], rows):
        if any(map(str.strip, cells[len(names) :])):
            cause = f"{len(cells)} cells, but the first row has {len(names)}; put a text with a comma in quotes"
            raise InputError(cause, path, line)
        yield dict(itertools.zip_longest(names, map(str.strip, cells[: len(names)]), fillvalue="")), Place(path, line)


def _has_header(columns: Sequence[Sequence[str]]) -> bool:
    """A usual name, or a name above numbers. In doubt the row is a text, so that none is lost."""
    return any(
        _USUAL_NAME.fullmatch(top.strip()) or (top[:1].isalpha() and below and all(map(str.isdecimal, below)))
        for top, *below in columns
    )


def _text_column(columns: Sequence[Sequence[str]]) -> int | None:
    """The only one, or the only one whose cells have several words."""
    wordy = [
        at for at, cells in enumerate(columns) if len(columns) == 1 or any(len(cell.split()) > 1 for cell in cells)
    ]
    return wordy[0] if len(wordy) == 1 else None
