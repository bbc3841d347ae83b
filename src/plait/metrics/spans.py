"""Scoring spans of characters, be they entities or slots. Overlapping ones are each right or wrong by themselves."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from plait.data.doc import Document
from plait.data.spans import OUTSIDE, AnnotatedSpan, Span
from plait.metrics import mistakes
from plait.metrics.report import Calibration, LabelCounts, Report, composed, confusion_matrix

_DETAILS = ("role", "group")


class _Key(NamedTuple):
    """`label` is the type with any role and group that count."""

    start: int
    end: int
    label: str
    type: str


class SpanScorer:
    """A span is right if it has the gold's type and the very same characters.

    If any gold span has a role, each span needs the gold's role too, or none where that has none. So too for groups.
    """

    def __init__(self, errors: bool = False) -> None:
        self.errors = errors
        self.answers: list[tuple[Document, Sequence[Mapping[str, Any]]]] = []

    def add(self, gold: Document, spans: Sequence[Mapping[str, Any]]) -> None:
        """`spans` are as `predict` gives them."""
        self.answers.append((gold, spans))

    def compared(self) -> Iterator[tuple[list[_Key], set[_Key]]]:
        """For each text, what was found and what is wanted."""
        given = [[as_answer(span) for span in gold.spans] for gold, _ in self.answers]
        details = [name for name in _DETAILS if any(span[name] for spans in given for span in spans)]
        for wanted, (_, found) in zip(given, self.answers):
            yield [_key(span, details) for span in found], {_key(span, details) for span in wanted}

    def report(self, confusion: bool = False) -> Report:
        """In the confusion matrix, O stands for no span with those bounds."""
        counts, calibration, pairs = LabelCounts(), Calibration(), Counter[tuple[str, str]]()
        errors: list[mistakes.Mistake] = []
        for (gold, spans), (found, wanted) in zip(self.answers, self.compared()):
            counts.add(found, wanted)
            probabilities = (span["probability"] for span in spans if "probability" in span)
            calibration.add(probabilities, map(wanted.__contains__, found))
            if confusion:
                pairs.update(_confused(set(found), wanted))
            if self.errors:
                errors += mistakes_in(gold, found, wanted)
        return {
            **mistakes.listed(errors if self.errors else None),
            "texts": len(self.answers),
            **counts.overall(),
            **calibration.report("span_calibration_error"),
            "labels": counts.by_label(),
            **({"confusion": confusion_matrix(pairs)} if confusion else {}),
        }


EntityScorer = SpanScorer


def as_answer(span: AnnotatedSpan) -> dict[str, Any]:
    return span._asdict() | {name: getattr(span, name, None) for name in _DETAILS}


def mistakes_in(gold: Document, found: Sequence[_Key], wanted: set[_Key]) -> list[mistakes.Mistake]:
    predicted, right = ([Span(*key[:3]) for key in keys] for keys in (found, wanted))
    return mistakes.of_spans(gold.text, predicted, right, gold.place)


def _key(span: Mapping[str, Any], details: Sequence[str]) -> _Key:
    more = ", ".join(f"{name} {span[name]}" for name in details if span.get(name))
    label = f"{span['type']} ({more})" if more else span["type"]
    return _Key(span["start"], span["end"], composed(label), composed(span["type"]))


def _confused(found: set[_Key], wanted: set[_Key]) -> Iterator[tuple[str, str]]:
    """Pairs of a gold and a predicted label with the same bounds."""
    yield from ((key.label, key.label) for key in found & wanted)
    for bounds in {key[:2] for key in found ^ wanted}:
        missed, spurious = (
            sorted(key.label for key in keys if key[:2] == bounds) for keys in (wanted - found, found - wanted)
        )
        yield from itertools.zip_longest(missed, spurious, fillvalue=OUTSIDE)
