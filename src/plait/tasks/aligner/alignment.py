"""What the aligner says of one pair."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from plait.formats.drawing import draw_grid
from plait.formats.links import Link, write_pharaoh
from plait.formats.metrics import composed
from plait.kernels import Floats


@dataclass(frozen=True)
class Alignment:
    """`links` are 0-based (source, target), and `probabilities` has a row for each source word."""

    source: list[str]
    target: list[str]
    links: list[Link]
    probabilities: Floats

    @property
    def score(self) -> float:
        """From 0 to 1, and low for a pair that is no translation."""
        return pair_score(self.probabilities)

    def to_svg(self) -> str:
        return draw_grid(self.source, self.target, self.probabilities.tolist(), self.links)

    _repr_svg_ = to_svg


class Entry(NamedTuple):
    source: str
    target: str
    links: int
    of_source: float  # the share of the source word's links
    of_target: float


def pair_score(grid: Floats) -> float:
    """Each word's likeliest link, averaged over the side that has the worse ones."""
    return float(min(grid.max(axis=axis).mean() for axis in (0, 1))) if grid.size else 0.0


def entries_of(alignments: Iterable[Alignment]) -> list[Entry]:
    counts, by_side = Counter[tuple[str, str]](), (Counter[str](), Counter[str]())
    for each in alignments:
        counts.update((composed(each.source[i].lower()), composed(each.target[k].lower())) for i, k in each.links)
    for words, count in counts.items():
        for word, totals in zip(words, by_side):
            totals[word] += count
    entries = (Entry(a, b, count, count / by_side[0][a], count / by_side[1][b]) for (a, b), count in counts.items())
    return sorted(entries, key=lambda each: (each.source, -each.links, each.target))


def as_line(links: list[Link], grid: Floats, with_probabilities: bool, with_score: bool) -> str:
    line = write_pharaoh(links, [grid[link] for link in links] if with_probabilities else None)
    return f"{pair_score(grid):.4f}\t{line}\n" if with_score else line + "\n"
