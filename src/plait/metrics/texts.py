"""Scores of spans of characters, be they entities or slots, and of intents."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plait.data.doc import Doc
from plait.data.spans import OUTSIDE, SCHEMES, AnnotatedSpan, Scheme, Span, write_tags
from plait.data.tokens import composed, over_characters, over_tokens
from plait.metrics import mistakes
from plait.metrics.report import Calibration, LabelCounts, Metric, Report, confusion_matrix, percent
from plait.metrics.tags import TagCounts


class SpanMetric(Metric):
    """A span is right if it has the gold's type and the very same characters, whatever it overlaps.

    If any gold span has a role, each span needs the gold's role too, or none where that has none. So too for groups.
    In the confusion matrix, O stands for no span with those bounds.
    """

    def __init__(self, confusion: bool = False, errors: bool = False) -> None:
        super().__init__(confusion, errors)
        self.pairs: list[tuple[Doc, Doc]] = []

    def add(self, gold: Doc, predicted: Doc) -> None:
        self.pairs.append((gold, predicted))

    def figures(self) -> Report:
        counts, calibration, confused = LabelCounts(), Calibration(), Counter[tuple[str, str]]()
        given = [span for gold, _ in self.pairs for span in gold.spans]
        details = [name for name in ("role", "group") if any(getattr(span, name, None) for span in given)]
        self.mistakes, self.all_right = [], 0
        for gold, predicted in self.pairs:
            wanted, found = (
                {_key(span, details) for span in gold.spans},
                [_key(span, details) for span in predicted.spans],
            )
            counts.add(found, wanted)
            probabilities = (span.probability for span in predicted.spans if span.probability is not None)
            calibration.add(probabilities, map(wanted.__contains__, found))
            if self.confusion:
                confused.update(_confused(set(found), wanted))
            of_text = self._mistakes_of_text(gold, predicted)
            if set(found) == wanted and not of_text:
                self.all_right += 1
            elif self.errors:
                sides = ([Span(*key[:3]) for key in keys] for keys in (found, wanted))
                self.mistakes += of_text + mistakes.of_spans(gold.text, next(sides), next(sides), gold.location)
        return {
            "texts": len(self.pairs),
            **counts.overall(),
            **calibration.report("span_calibration_error"),
            "labels": counts.by_label(),
            **({"confusion": confusion_matrix(confused)} if self.confusion else {}),
        }

    def _mistakes_of_text(self, gold: Doc, predicted: Doc) -> list[mistakes.Mistake]:
        return []


class IntentMetric(SpanMetric):
    """Intents, and slots as any spans. Where the answers have tags, slots are confused word by word."""

    def __init__(
        self, scheme: Scheme | None = None, strict: bool = False, confusion: bool = False, errors: bool = False
    ) -> None:
        super().__init__(confusion, errors)
        self.scheme = scheme or SCHEMES["IOB2"]
        self.tags, self.of_intents = TagCounts(self.scheme, strict), Calibration()
        self.intents: Counter[tuple[str, str]] = Counter()

    def add(self, gold: Doc, predicted: Doc) -> None:
        if self.tags.strict and gold.tags and gold.offsets:
            gold = gold.replace(spans=over_characters(gold.tags, gold.offsets, self.tags.strict))
        super().add(gold, predicted)
        wanted, found = composed(gold.intent or ""), composed(predicted.intent or "")
        self.intents[wanted, found] += 1
        if predicted.intent_probability is not None:
            self.of_intents.add([predicted.intent_probability], [found == wanted])
        if "tags" in predicted.predicted:
            outermost_first = sorted(gold.spans, key=lambda span: (span.start, -span.end))
            tags = write_tags(over_tokens(outermost_first, predicted.offsets or []), len(predicted), self.scheme)
            self.tags.add(tags, predicted, "tags")

    def figures(self) -> Report:
        of_slots, total = super().figures(), len(self.pairs)
        by_word = self.tags.report(self.confusion) if self.tags.pairs else {}
        right = sum(count for (wanted, found), count in self.intents.items() if wanted == found)
        in_scope = [predicted.in_scope for _, predicted in self.pairs if predicted.in_scope is not None]
        return {
            "queries": of_slots.pop("texts"),
            "intent_accuracy": percent(right, total),
            "joint_accuracy": percent(self.all_right, total),
            **({"in_scope": percent(in_scope.count(True), total)} if in_scope else {}),
            **by_word,
            **{key: figure for key, figure in of_slots.items() if key != "confusion" or not by_word},
            **self.of_intents.report("intent_calibration_error"),
            **({"intent_confusion": confusion_matrix(self.intents)} if self.confusion else {}),
        }

    def _mistakes_of_text(self, gold: Doc, predicted: Doc) -> list[mistakes.Mistake]:
        wanted, found = composed(gold.intent or ""), composed(predicted.intent or "")
        if wanted == found:
            return []
        return [mistakes.mistake("wrong intent", gold.text, 0, len(gold.text), wanted, found, gold.location)]


class _Key(NamedTuple):
    """`label` is the type with any role and group that count."""

    start: int
    end: int
    label: str
    type: str


def _key(span: AnnotatedSpan, details: Sequence[str]) -> _Key:
    more = ", ".join(f"{name} {getattr(span, name)}" for name in details if getattr(span, name, None))
    return _Key(span.start, span.end, composed(f"{span.type} ({more})" if more else span.type), composed(span.type))


def _confused(found: set[_Key], wanted: set[_Key]) -> Iterator[tuple[str, str]]:
    """Pairs of a gold and a predicted label with the same bounds."""
    yield from ((key.label, key.label) for key in found & wanted)
    for bounds in {key[:2] for key in found ^ wanted}:
        missed, spurious = (
            sorted(key.label for key in keys if key[:2] == bounds) for keys in (wanted - found, found - wanted)
        )
        yield from itertools.zip_longest(missed, spurious, fillvalue=OUTSIDE)
