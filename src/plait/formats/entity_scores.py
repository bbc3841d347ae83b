"""Scoring entities. One is right if it has the gold's type and the very same characters."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from plait.formats import mistakes
from plait.formats.documents import Document
from plait.formats.metrics import Calibration, LabelCounts, Report, composed, confusion_matrix
from plait.formats.spans import OUTSIDE, Span


class EntityScorer:
    def __init__(self, errors: bool = False) -> None:
        self.texts, self.counts, self.calibration = 0, LabelCounts(), Calibration()
        self.pairs: Counter[tuple[str, str]] = Counter()
        self.mistakes: list[mistakes.Mistake] | None = [] if errors else None

    def add(self, gold: Document, entities: Sequence[Mapping[str, Any]]) -> bool:
        """Returns whether all of it is right."""
        found = [Span(each["start"], each["end"], composed(each["type"])) for each in entities]
        wanted = {Span(start, end, composed(kind)) for start, end, kind in gold.spans}
        self.texts += 1
        self.counts.add(found, wanted)
        self.calibration.add(
            (each["probability"] for each in entities if "probability" in each), map(wanted.__contains__, found)
        )
        missed, spurious = (
            {each[:2]: each.type for each in sorted(part)} for part in (wanted - {*found}, {*found} - wanted)
        )
        self.pairs.update((each.type, each.type) for each in wanted.intersection(found))
        self.pairs.update((missed.get(each, OUTSIDE), spurious.get(each, OUTSIDE)) for each in missed | spurious)
        if self.mistakes is not None:
            self.mistakes += mistakes.of_spans(gold.text, found, wanted, gold.place)
        return wanted == set(found)

    def report(self, confusion: bool = False) -> Report:
        """In the confusion matrix, O stands for no entity with those bounds."""
        return {
            **mistakes.listed(self.mistakes),
            "texts": self.texts,
            **self.counts.overall(),
            **self.calibration.report("span_calibration_error"),
            "labels": self.counts.by_label(),
            **({"confusion": confusion_matrix(self.pairs)} if confusion else {}),
        }
