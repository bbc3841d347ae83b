"""Accuracy, and precision, recall and F1 by label, in percent."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from plait.formats.spans import Scheme, read_spans

Report = dict[str, Any]


def percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0.0


def precision_recall(correct: int, predicted: int, gold: int) -> Report:
    return {
        "precision": percent(correct, predicted),
        "recall": percent(correct, gold),
        "f1": percent(2 * correct, predicted + gold),
        "gold": gold,
        "predicted": predicted,
        "correct": correct,
    }


class LabelCounts:
    """Tallies things that end in their label, such as (start, end, type)."""

    def __init__(self) -> None:
        self.correct: Counter[str] = Counter()
        self.predicted: Counter[str] = Counter()
        self.gold: Counter[str] = Counter()

    def add(self, predicted: Iterable[tuple[Any, ...]], gold: Iterable[tuple[Any, ...]]) -> None:
        found, wanted = set(predicted), set(gold)
        for counter, things in [(self.predicted, found), (self.gold, wanted), (self.correct, found & wanted)]:
            counter.update(thing[-1] for thing in things)

    def overall(self) -> Report:
        return precision_recall(self.correct.total(), self.predicted.total(), self.gold.total())

    def by_label(self) -> Report:
        labels = sorted(self.gold | self.predicted)
        return {
            label: precision_recall(self.correct[label], self.predicted[label], self.gold[label]) for label in labels
        }


class TagScorer:
    """Scores one column of tags: by spans, as conlleval does, if it has a scheme, and otherwise word by word."""

    def __init__(self, scheme: Scheme | None, strict: bool = False) -> None:
        self.scheme, self.strict = scheme, scheme if strict else None
        self.counts = LabelCounts()
        self.words = self.right = 0

    def add(self, predicted: Sequence[str], gold: Sequence[str]) -> None:
        self.words += len(gold)
        self.right += sum(map(str.__eq__, predicted, gold))
        if self.scheme:
            self.counts.add(read_spans(predicted, self.strict), read_spans(gold, self.strict))
        else:
            self.counts.add(enumerate(predicted), enumerate(gold))

    def report(self) -> Report:
        spans = self.counts.overall() if self.scheme else {}
        return {"accuracy": percent(self.right, self.words), **spans, "labels": self.counts.by_label()}
