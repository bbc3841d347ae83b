"""A user's regular expressions, matched against the text that words came from."""

import bisect
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import regex

from plait.data.location import SourceLocation
from plait.data.tokens import Offsets
from plait.features.words import LookedUp
from plait.kernels import Ints
from plait.store.model_file import ModelState

# For one pattern on a text of up to so many characters. Only one that backtracks without end comes near it.
MOST_SECONDS, _LONG_TEXT = 1.0, 100_000
# Compiling writes out each counted repeat, and has no time limit.
_MOST_REPEATS = 10_000
_COUNTED = regex.compile(r"([\w.\]])?\{\s*(\d[\d\s]*)[,}]")
_NOWHERE = SourceLocation()
_BEGIN, _INSIDE, _END, _SINGLE, _PART = range(5)


class SentenceText(NamedTuple):
    """A sentence as it was typed, with the offsets of the words that are read."""

    text: str
    offsets: Offsets
    location: SourceLocation


class Patterns:
    """Each name gives words an attribute: their place in a match of one of its patterns."""

    def __init__(self, named: Mapping[str, Sequence[str]]) -> None:
        self.named = {str(name): list(map(str, texts)) for name, texts in named.items()}
        self._compiled = [list(map(compiled, texts)) for texts in self.named.values()]

    @property
    def attributes(self) -> list[str]:
        return [f"@regex{number}" for number in range(1, len(self.named) + 1)]

    def of(self, sentences: Iterable[SentenceText], words: int) -> dict[str, LookedUp]:
        """For this many words. Any that follow those of the sentences match nothing."""
        roles, done = np.full((len(self.named), words), -1), 0
        for sentence in sentences:
            self._mark(sentence, roles[:, done : done + len(sentence.offsets)])
            done += len(sentence.offsets)
        labels = ([f"{role}-{name}" for role in ("B", "I", "E", "S", "part")] for name in self.named)
        return dict(zip(self.attributes, map(LookedUp, roles, labels)))

    def _mark(self, sentence: SentenceText, roles: Ints) -> None:
        """Fill in `roles` (names, words)."""
        starts, ends = [start for start, _ in sentence.offsets], [end for _, end in sentence.offsets]
        for row, patterns in zip(roles, self._compiled):
            for start, end in (
                match for pattern in patterns for match in matches(pattern, sentence.text, sentence.location)
            ):
                first, last = bisect.bisect_right(ends, start), bisect.bisect_left(starts, end) - 1
                if first > last or start == end:
                    continue
                if starts[first] < start or ends[last] > end:
                    row[first : last + 1][row[first : last + 1] < 0] = _PART
                else:
                    row[first:last], row[last] = _INSIDE, _END
                    row[first] = _SINGLE if first == last else _BEGIN

    def to_saved(self) -> ModelState:
        return ModelState("", {"named": list(self.named.items())}, {})

    @classmethod
    def from_saved(cls, saved: ModelState) -> "Patterns":
        return cls(dict(saved.settings["named"]))


def compiled(text: str, location: SourceLocation = _NOWHERE) -> regex.Pattern:
    counts = [(atom, int("".join(count.split())[:9])) for atom, count in _COUNTED.findall(text)]
    of_groups = math.prod(max(count, 1) for atom, count in counts if not atom)
    if of_groups * max([1, *(count for atom, count in counts if atom)]) > _MOST_REPEATS:
        raise location.fault(
            f"the counted repeats of the regex {text!r} come to over {_MOST_REPEATS:,}, which is the limit"
        )
    try:
        return regex.compile(text)
    except (regex.error, RecursionError) as error:
        raise location.fault(f"{text!r} is no regular expression: {error}") from None


def matches(pattern: regex.Pattern, text: str, location: SourceLocation) -> Offsets:
    seconds = MOST_SECONDS * max(len(text) // _LONG_TEXT, 1)
    try:
        return [match.span() for match in pattern.finditer(text, timeout=seconds)]
    except TimeoutError:
        cause = f"the regex {pattern.pattern!r} takes over {seconds:g} s on this text"
        raise location.fault(f"{cause}; write it so that it backtracks less, and train again") from None
