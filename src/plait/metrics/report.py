"""Accuracy, and precision, recall and F1 by label, in percent."""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from plait.data.spans import OUTSIDE

Report = dict[str, Any]

_BINS = 10


class Metric(ABC):
    """Counts over pairs of a gold and a predicted `Doc`.

    Args:
        confusion: also count what each label is taken for.
        errors: also list each mistake, with the words around it.
    """

    def __init__(self, confusion: bool = False, errors: bool = False) -> None:
        self.confusion, self.errors = confusion, errors
        self.mistakes: list[dict[str, Any]] = []

    @abstractmethod
    def add(self, gold: Any, predicted: Any) -> None: ...

    @abstractmethod
    def figures(self) -> Report: ...

    def report(self) -> Report:
        figures = self.figures()
        return {"errors": self.mistakes, **figures} if self.errors else figures

    def over(self, pairs: Iterable[tuple[Any, Any]]) -> Report:
        for gold, predicted in pairs:
            self.add(gold, predicted)
        return self.report()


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
        answers, wanted = set(predicted), set(gold)
        for counter, things in [(self.predicted, answers), (self.gold, wanted), (self.correct, answers & wanted)]:
            counter.update(thing[-1] for thing in things)

    def overall(self) -> Report:
        return precision_recall(self.correct.total(), self.predicted.total(), self.gold.total())

    def by_label(self) -> Report:
        labels = sorted(self.gold | self.predicted)
        return {
            label: precision_recall(self.correct[label], self.predicted[label], self.gold[label]) for label in labels
        }


class Calibration:
    """The expected calibration error: the gap between probability and accuracy, averaged over ten equal bins."""

    def __init__(self) -> None:
        self.gaps, self.count = [0.0] * _BINS, 0

    def add(self, probabilities: Iterable[float], right: Iterable[bool]) -> None:
        for probability, is_right in zip(probabilities, right):
            self.gaps[min(int(probability * _BINS), _BINS - 1)] += probability - is_right
            self.count += 1

    def report(self, name: str = "calibration_error") -> Report:
        return {name: percent(sum(map(abs, self.gaps)), self.count)} if self.count else {}


def confused_spans(predicted: Set[tuple[Any, ...]], gold: Set[tuple[Any, ...]]) -> Iterator[tuple[str, str]]:
    """Pairs of a gold and a predicted label with the same bounds, from (start, end, ..., label). O stands for none."""
    yield from ((span[-1], span[-1]) for span in predicted & gold)
    for bounds in {span[:2] for span in predicted ^ gold}:
        sides = (
            sorted(span[-1] for span in side if span[:2] == bounds) for side in (gold - predicted, predicted - gold)
        )
        yield from itertools.zip_longest(*sides, fillvalue=OUTSIDE)


def confusion_matrix(pairs: Mapping[tuple[str, str], int]) -> Report:
    """{gold: {predicted: count}}, from counts of (gold, predicted)."""
    matrix: Report = {}
    for (gold, predicted), count in sorted(pairs.items()):
        matrix.setdefault(gold, {})[predicted] = count
    return matrix
