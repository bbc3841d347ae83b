"""What the aligner says of one pair."""

from dataclasses import dataclass

from plait.formats.drawing import draw_grid
from plait.formats.links import Link, write_pharaoh
from plait.kernels import Floats


@dataclass(frozen=True)
class Alignment:
    """`links` are 0-based (source, target), and `probabilities` has a row for each source word."""

    source: list[str]
    target: list[str]
    links: list[Link]
    probabilities: Floats

    def to_svg(self) -> str:
        return draw_grid(self.source, self.target, self.probabilities.tolist(), self.links)

    _repr_svg_ = to_svg


def as_line(links: list[Link], grid: Floats, with_probabilities: bool) -> str:
    return write_pharaoh(links, [grid[link] for link in links] if with_probabilities else None) + "\n"
