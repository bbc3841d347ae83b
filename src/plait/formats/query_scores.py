"""Scoring the answers to queries. A slot is right if it has the gold's type and the very same characters."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from plait.formats import mistakes
from plait.formats.metrics import Calibration, Report, TagScorer, composed, confusion_matrix, percent
from plait.formats.queries import Query
from plait.formats.spans import SCHEMES, Scheme, Span, write_tags
from plait.formats.tokens import find_tokens, over_characters, over_tokens


class QueryScorer:
    def __init__(self, scheme: Scheme | None, strict: bool = False, errors: bool = False) -> None:
        self.mistakes: list[mistakes.Mistake] | None = [] if errors else None
        self.scheme = scheme or SCHEMES["IOB2"]
        self.slots, self.of_intents, self.all_right = TagScorer(self.scheme, strict), Calibration(), 0
        self.in_scope: list[bool] = []
        self.intents: Counter[tuple[str, str]] = Counter()

    def add(self, record: Mapping[str, Any], gold: Query) -> None:
        slots, tokens = gold.slots, find_tokens(gold.text, record["tokens"])
        if gold.tags and gold.offsets:
            slots = over_characters(gold.tags, gold.offsets, self.slots.strict)
        are_right = self.slots.add(record, write_tags(over_tokens(slots, tokens), len(tokens), self.scheme), slots)
        wanted, found = composed(gold.intent or ""), composed(record["intent"])
        self.intents[wanted, found] += 1
        self.in_scope += [record["in_scope"]] if "in_scope" in record else []
        self.of_intents.add([record["intent_probability"]], [found == wanted])
        self.all_right += are_right and found == wanted
        if self.mistakes is not None:
            ours = [Span(each["start"], each["end"], each["type"]) for each in record["slots"]]
            self.mistakes += mistakes.of_intent(gold.text, found, wanted, gold.place)
            self.mistakes += mistakes.of_spans(gold.text, ours, slots, gold.place)

    def report(self, confusion: bool = False) -> Report:
        total = self.intents.total()
        return {
            **mistakes.listed(self.mistakes),
            "queries": total,
            "intent_accuracy": percent(sum(count for (a, b), count in self.intents.items() if a == b), total),
            "joint_accuracy": percent(self.all_right, total),
            **({"in_scope": percent(sum(self.in_scope), total)} if self.in_scope else {}),
            **self.slots.report(confusion),
            **self.of_intents.report("intent_calibration_error"),
            **({"intent_confusion": confusion_matrix(self.intents)} if confusion else {}),
        }
