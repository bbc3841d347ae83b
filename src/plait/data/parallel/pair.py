"""A sentence with its translation, and the links between their words."""

from dataclasses import dataclass, field
from typing import Any

from plait.data.doc import Doc
from plait.data.location import SourceLocation
from plait.data.views import as_record
from plait.display.drawing import draw_grid

Link = tuple[int, int]

_NOWHERE = SourceLocation()


@dataclass(slots=True)
class DocPair:
    """One with no words stands for a blank line.

    Attributes:
        links: 0-based (source, target), in order. A pair with none is not yet aligned.
        uncertain: those of the gold's `links` that are only possible.
        probabilities: of every link, with a row for each source word. A model's are calibrated.
        marginals: the model's own, by which it chose the links.
        number: by which NAACL links name it, if not by its line.
    """

    source: Doc
    target: Doc
    links: list[Link] = field(default_factory=list)
    uncertain: frozenset[Link] = frozenset()
    location: SourceLocation = field(default=_NOWHERE, compare=False)
    probabilities: Any = field(default=None, compare=False, repr=False)
    marginals: Any = field(default=None, compare=False, repr=False)
    number: int | None = None

    def __len__(self) -> int:
        return len(self.source.forms) + len(self.target.forms)

    @property
    def sides(self) -> tuple[Doc, Doc]:
        return self.source, self.target

    @property
    def sure(self) -> set[Link]:
        return set(self.links) - self.uncertain

    @property
    def is_filler(self) -> bool:
        return self.target.is_filler

    def replace(self, **changes: Any) -> "DocPair":
        """A copy, with no probabilities, that can be annotated without changing this one."""
        kept = {"source": self.source.replace(predicted={}), "target": self.target.replace(predicted={})}
        kept |= {name: getattr(self, name) for name in ("links", "uncertain", "location", "number")}
        return DocPair(**kept | changes)  # type: ignore[arg-type]

    def pharaoh(self, with_probabilities: bool = False) -> str:
        """Its links, as in "0-1 2?3" or "0-1:0.9812"."""
        links = [f"{i}{'?' if (i, k) in self.uncertain else '-'}{k}" for i, k in self.links]
        if with_probabilities and self.probabilities is not None:
            links = [f"{text}:{self.probabilities[link]:.4f}" for text, link in zip(links, self.links)]
        return " ".join(links)

    def to_dict(self) -> dict[str, Any]:
        """As JSON has it: with a probability for each of the `links`, and the record of each side that is parsed."""
        record: dict[str, Any] = {"source": self.source.forms, "target": self.target.forms}
        record["links"] = [list(link) for link in self.links]
        if self.uncertain:
            record["uncertain"] = sorted(map(list, self.uncertain))
        if self.marginals is not None:
            record["probabilities"] = [round(float(self.probabilities[link]), 4) for link in self.links]
            record["score"] = round(translation_score(self.marginals), 4)
        parsed = zip(("source_parse", "target_parse"), self.sides)
        return record | {name: as_record(side) for name, side in parsed if side.predicted}

    def to_svg(self) -> str:
        shades = [] if self.probabilities is None else self.probabilities.tolist()
        return draw_grid(self.source.forms, self.target.forms, shades, self.links)

    def _repr_html_(self) -> str:
        pictures = [*(side.to_svg() for side in self.sides if side.predicted), self.to_svg()] if self else []
        return "".join(f'<div style="overflow-x:auto">{picture}</div>\n' for picture in pictures)


@dataclass(frozen=True)
class Alignment:
    """What `predict` shows of a `DocPair`, with its sides as lists of words."""

    source: list[str]
    target: list[str]
    links: list[Link]
    probabilities: Any
    marginals: Any

    @classmethod
    def of(cls, pair: DocPair) -> "Alignment":
        return cls(pair.source.forms, pair.target.forms, pair.links, pair.probabilities, pair.marginals)

    @property
    def score(self) -> float:
        """From 0 to 1, and low for a pair that is no translation."""
        return translation_score(self.marginals)

    def to_svg(self) -> str:
        return draw_grid(self.source, self.target, self.probabilities.tolist(), self.links)

    _repr_svg_ = to_svg


def translation_score(marginals: Any) -> float:
    """Each word's likeliest link, averaged over the side that has the worse ones."""
    return float(min(marginals.max(axis=axis).mean() for axis in (0, 1))) if marginals.size else 0.0
