"""Data that a program gives in place of a file."""

from collections.abc import Iterable, Mapping
from typing import Any

from plait.errors import InputError


class FilePart(list[Any]):
    """Some of the examples that were read from a file, which messages still name."""

    def __init__(self, examples: Iterable[Any], source: str) -> None:
        super().__init__(examples)
        self.source = source


def as_inputs(inputs: Any, what: str) -> Iterable[Any]:
    """`inputs` itself, unless a loop over it would take column names, keys or letters for `what`, which is a plural."""
    if type(inputs) in (list, tuple):
        return inputs
    if hasattr(inputs, "columns"):
        given = "a data frame, which yields the names of its columns; take one column, or its rows"
    elif isinstance(inputs, Mapping):
        given = "a mapping"
    elif isinstance(inputs, str | bytes):
        given = "one string"
    elif not (isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")) or getattr(inputs, "ndim", 1) == 0:
        given = repr(inputs)
    else:
        return inputs
    raise InputError(f"expected a list of {what}, not {given}")


def as_strings(inputs: Any, what: str) -> list[str]:
    strings = list(as_inputs(inputs, what))
    for item in strings:
        if not isinstance(item, str):
            raise InputError(f"{what} must be strings, not {item!r}")
    return strings
