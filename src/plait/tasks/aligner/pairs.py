"""The pairs that the aligner reads."""

import warnings
from collections.abc import Iterable, Iterator

from plait.data.files import PathLike, source_name
from plait.data.parallel.bitext import MOST_WORDS, Bitext, Pair, read_bitext
from plait.errors import InputWarning


def read_pairs(bitext: Bitext, target_text: PathLike | None = None) -> Iterator[Pair]:
    return warning_if_long(read_bitext(bitext, target_text), source_name(bitext))


def warning_if_long(pairs: Iterable[Pair], name: str) -> Iterator[Pair]:
    for pair in pairs:
        if pair.is_too_long:
            cause = f"a side has more than {MOST_WORDS:,} words, the limit, so the pair gets no links"
            warnings.warn(f"{name}, line {pair.line}: {cause}", InputWarning, stacklevel=2)
        yield pair


def with_missing(text: Iterable[Pair], gold: list[Pair]) -> Iterator[Pair]:
    """The text, then the gold pairs that it lacks. One seen twice would look surer than the pairs to be aligned."""
    missing = {pair_key(pair): pair for pair in gold}
    for pair in text:
        missing.pop(pair_key(pair), None)
        yield pair
    yield from missing.values()


def pair_key(pair: Pair) -> str:
    return " ".join([*pair.source, "\t", *pair.target]).lower()
