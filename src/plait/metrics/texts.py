"""Scores of spans of characters, be they entities or slots, and of intents."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from plait.data.doc import Doc
from plait.data.spans import SCHEMES, AnnotatedSpan, Scheme, Span, write_tags
from plait.data.tokens import composed, over_characters, over_tokens
from plait.metrics import mistakes
from plait.metrics.report import Calibration, LabelCounts, Metric, Report, confused_spans, confusion_matrix, percent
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
            wanted, answers = (
                {_key(span, details) for span in gold.spans},
                [_key(span, details) for span in predicted.spans],
            )
            counts.add(answers, wanted)
            probabilities = (span.probability for span in predicted.spans if span.probability is not None)
            calibration.add(probabilities, map(wanted.__contains__, answers))
            if self.confusion:
                confused.update(confused_spans({key[:3] for key in answers}, {key[:3] for key in wanted}))
            of_text = self._mistakes_of_text(gold, predicted)
            if set(answers) == wanted and not of_text:
                self.all_right += 1
            elif self.errors:
                sides = ([Span(*key[:3]) for key in keys] for keys in (answers, wanted))
                self.mistakes += of_text + mistakes.of_spans(gold.text, next(sides), next(sides), gold.location)
        return {
            "texts": len(self.pairs),
            **counts.overall(),
            "record_accuracy": percent(self.all_right, len(self.pairs)),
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
        wanted, answer = composed(gold.intent or ""), composed(predicted.intent or "")
        self.intents[wanted, answer] += 1
        if predicted.intent_probability is not None:
            self.of_intents.add([predicted.intent_probability], [answer == wanted])
        if "tags" in predicted.predicted:
            outermost_first = sorted(gold.spans, key=lambda span: (span.start, -span.end))
            tags = write_tags(over_tokens(outermost_first, predicted.offsets or []), len(predicted), self.scheme)
            self.tags.add(tags, predicted, "tags")

    def figures(self) -> Report:
        of_slots, total = super().figures(), len(self.pairs)
        by_word = self.tags.report(self.confusion) if self.tags.pairs else {}
        for figures in (of_slots, by_word):
            # A query is wholly right only with its intent, which is the joint accuracy.
            figures.pop("record_accuracy", None)
        right = sum(count for (wanted, answer), count in self.intents.items() if wanted == answer)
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
        wanted, answer = composed(gold.intent or ""), composed(predicted.intent or "")
        if wanted == answer:
            return []
        return [mistakes.mistake("wrong intent", gold.text, 0, len(gold.text), wanted, answer, gold.location)]


class _Key(NamedTuple):
    """`label` is the type with any role and group that count."""

    start: int
    end: int
    label: str
    type: str


def _key(span: AnnotatedSpan, details: Sequence[str]) -> _Key:
    more = ", ".join(f"{name} {getattr(span, name)}" for name in details if getattr(span, name, None))
    return _Key(span.start, span.end, composed(f"{span.type} ({more})" if more else span.type), composed(span.type))
