"""How a file says that a label is not known, or is one of several."""

from collections.abc import Collection
from typing import NamedTuple

from plait.errors import InputError


class Marks(NamedTuple):
    unknown: tuple[str, ...] = ()
    either: str | None = None
    literal: Collection[str] = ()  # labels that only look like marks

    @classmethod
    def for_training(cls, unknown: str | None, either: str | None) -> "Marks":
        """There are no defaults, because some tag sets hold "?" or "|"."""
        if "" in (unknown, either):
            raise InputError("a mark for partial labels cannot be empty")
        return cls(() if unknown is None else (unknown,), either)

    @classmethod
    def for_keeping(cls, labels: Collection[str] = ()) -> "Marks":
        return cls(("_", "?"), "|", labels)

    def options(self, text: str) -> tuple[str, ...]:
        """The labels that it allows, or none if it allows all."""
        if text in self.literal:
            return (text,)
        if text in self.unknown:
            return ()
        return tuple(filter(None, text.split(self.either))) or (text,) if self.either else (text,)
