"""Scoring the answers to queries: their intents, their slots as any spans, and their tags if they have any."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from plait.data.annotations.offsets import tagged_spans
from plait.data.doc import Document
from plait.data.spans import SCHEMES, Scheme, write_tags
from plait.data.tokens import find_tokens, over_tokens
from plait.metrics import mistakes
from plait.metrics.report import Calibration, Report, TagScorer, composed, confusion_matrix, percent
from plait.metrics.spans import SpanScorer, mistakes_in


class QueryScorer:
    def __init__(self, scheme: Scheme | None = None, strict: bool = False, errors: bool = False) -> None:
        self.scheme, self.errors = scheme or SCHEMES["IOB2"], errors
        self.slots, self.tags, self.of_intents = SpanScorer(), TagScorer(self.scheme, strict), Calibration()
        self.in_scope: list[bool] = []
        self.intents: list[tuple[str, str]] = []

    def add(self, record: Mapping[str, Any], gold: Document) -> None:
        """`record` is as `predict` gives it, but needs only the "intent" and the "slots"."""
        if self.tags.strict and gold.tags and gold.offsets:
            gold = gold._replace(spans=tagged_spans(gold.tags, gold.offsets, self.tags.strict))
        self.slots.add(gold, record["slots"])
        wanted, found = composed(gold.intent or ""), composed(record["intent"])
        self.intents.append((wanted, found))
        if "intent_probability" in record:
            self.of_intents.add([record["intent_probability"]], [found == wanted])
        if "in_scope" in record:
            self.in_scope.append(record["in_scope"])
        if "tags" in record:
            tokens = find_tokens(gold.text, record["tokens"])
            outermost_first = sorted(gold.spans, key=lambda span: (span.start, -span.end))
            tags = write_tags(over_tokens(outermost_first, tokens), len(tokens), self.scheme)
            self.tags.add({key: record[key] for key in ("tags", "tag_probabilities") if key in record}, tags)

    def report(self, confusion: bool = False) -> Report:
        """Where the answers have tags, slots are confused word by word, as a tagger's spans are."""
        errors, all_right, total = [], 0, len(self.intents)
        for (gold, _), (found, wanted), (right, intent) in zip(self.slots.answers, self.slots.compared(), self.intents):
            if intent == right and set(found) == wanted:
                all_right += 1
            elif self.errors:
                errors += mistakes.of_intent(gold.text, intent, right, gold.place) + mistakes_in(gold, found, wanted)
        of_slots = self.slots.report(confusion)
        del of_slots["texts"]
        by_word = self.tags.report(confusion) if self.tags.pairs else {}
        return {
            **mistakes.listed(errors if self.errors else None),
            "queries": total,
            "intent_accuracy": percent(sum(right == intent for right, intent in self.intents), total),
            "joint_accuracy": percent(all_right, total),
            **({"in_scope": percent(sum(self.in_scope), total)} if self.in_scope else {}),
            **by_word,
            **{key: figure for key, figure in of_slots.items() if key != "confusion" or not by_word},
            **self.of_intents.report("intent_calibration_error"),
            **({"intent_confusion": confusion_matrix(Counter(self.intents))} if confusion else {}),
        }
