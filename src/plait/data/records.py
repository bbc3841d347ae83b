"""Records in JSON, a line each or in one array."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeGuard

from plait.data.files import PathLike, read_lines, source_name
from plait.data.location import SourceLocation
from plait.errors import InputError

_OPENS_JSON = re.compile(r'\s*(\{\s*("[^"]*"\s*:|$)|\[\s*(\{|$|\[\s*("|$)|"[^\t]*",\s*\{))')


def is_record(value: Any) -> TypeGuard[Mapping[str, Any]]:
    """A dict is known ten times faster than any other mapping."""
    return type(value) is dict or (type(value) is not str and isinstance(value, Mapping))


def opens_json(line: str) -> bool:
    return bool(_OPENS_JSON.match(line))


def read_records(path: PathLike) -> Iterator[tuple[Any, SourceLocation]]:
    return parse_json(read_lines(path), source_name(path))


def given_records(records: Iterable[Any], noun: str) -> Iterator[tuple[Any, SourceLocation]]:
    return ((_plain(record), SourceLocation(f"{noun} {number}")) for number, record in enumerate(records, 1))


def json_array(records: Iterable[Any]) -> Iterator[str]:
    """With a record on each line."""
    yield "["
    for number, record in enumerate(records):
        yield (",\n" if number else "\n") + json.dumps(record, ensure_ascii=False, default=str)
    yield "\n]\n"


def parse_json(lines: Iterable[str], name: str) -> Iterator[tuple[Any, SourceLocation]]:
    """JSON Lines are streamed. One value that spreads over several lines is read whole."""
    is_first, lines = True, iter(lines)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            if is_first and _goes_on(line):
                line = "\n".join([line, *lines])
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause, row = getattr(error, "msg", "too deep or too long"), number + getattr(error, "lineno", 1) - 1
            advice = "each line must be one whole object, or the file one array of them"
            raise InputError(f"not JSON ({cause}); {advice}", name, row) from None
        if is_first and (records := _listed(value)) is not None:
            yield from (
                (_plain(record), SourceLocation(f"{name}, record {count}")) for count, record in enumerate(records, 1)
            )
        else:
            yield _plain(value), SourceLocation(name, number)
        is_first = False


def texts_or_objects(lines: Iterable[str], name: str) -> Iterator[tuple[Any, SourceLocation]]:
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line) if line.lstrip().startswith("{") else None
        except (ValueError, RecursionError):
            record = None
        yield _plain(record) if record else line, SourceLocation(name, number)


def _goes_on(line: str) -> bool:
    return line.strip() == "{" or (line.lstrip().startswith("[") and not line.rstrip().endswith("]"))


def _is_pair(value: Any) -> bool:
    """spaCy's (text, {"entities": …})."""
    return (
        isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict)
    )


def _listed(value: Any) -> list[Any] | None:
    return value if isinstance(value, list) and not _is_pair(value) else None


def _plain(record: Any) -> Any:
    """With its text and labels at the top, wherever its tool puts them."""
    if not is_record(record) and _is_pair(record):
        return {"text": record[0], **record[1]}
    if is_record(record) and isinstance(record.get("data"), str) and "text" not in record:
        # Some versions of doccano call the text so.
        return {("text" if key == "data" else key): value for key, value in record.items()}
    return record
