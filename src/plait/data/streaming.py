"""Taking a stream of records in chunks: large for speed, but never waiting on a pipe while there is work in hand."""

import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

_Record = TypeVar("_Record")

_CHUNK = 20_000
_END = object()


def chunks(
    records: Iterable[_Record], size_of: Callable[[_Record], int], source: object = None
) -> Iterator[list[_Record]]:
    """Consecutive lists of about 20,000 words. `source` is where the records come from, which may be a file."""
    may_stall = type(source) is not list and isinstance(source, str | os.PathLike) and not Path(source).is_file()
    chunk: list[_Record] = []
    size = 0
    for record, more_is_ready in _read_ahead(records) if may_stall else zip(records, itertools.repeat(True)):
        chunk.append(record)
        size += size_of(record) + 1
        if size >= _CHUNK or not more_is_ready:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _read_ahead(records: Iterable[_Record]) -> Iterator[tuple[_Record, bool]]:
    ready: queue.Queue[Any] = queue.Queue(maxsize=1000)

    def read() -> None:
        try:
            for record in records:
                ready.put(record)
            ready.put(_END)
        except Exception as error:
            ready.put(error)

    threading.Thread(target=read, daemon=True).start()
    while (record := ready.get()) is not _END:
        if isinstance(record, Exception):
            raise record
        yield record, not ready.empty()
