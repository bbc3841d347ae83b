"""What the aligner says of one pair."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from plait.data.parallel.links import Gold, Link, score_links, write_pharaoh
from plait.display.drawing import draw_grid
from plait.kernels import Floats
from plait.metrics.report import Calibration, Report, composed


@dataclass(frozen=True)
class Alignment:
    """`links` are 0-based (source, target), and `probabilities` has a row for each source word.

    Those are calibrated. The links are chosen by the model's own `marginals`, which come in the same order.
    """

    source: list[str]
    target: list[str]
    links: list[Link]
    probabilities: Floats
    marginals: Floats

    @property
    def score(self) -> float:
        """From 0 to 1, and low for a pair that is no translation."""
        return pair_score(self.marginals)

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


def as_line(links: list[Link], probabilities: Floats | None, score: float | None = None) -> str:
    line = write_pharaoh(links, None if probabilities is None else [probabilities[link] for link in links])
    return line + "\n" if score is None else f"{score:.4f}\t{line}\n"


def score_alignments(alignments: Iterable[Alignment], golds: Sequence[Gold]) -> Report:
    """With the calibration error of the links that were chosen. A possible link counts as right."""
    chosen, calibration = [], Calibration()
    for alignment, gold in zip(alignments, golds):
        chosen.append(links := alignment.links)
        shares = (float(alignment.probabilities[link]) for link in links)
        calibration.add(shares, (link in gold.possible for link in links))
    return score_links(chosen, golds) | calibration.report()
