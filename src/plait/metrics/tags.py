"""Scores of a label for each word."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from plait.data.conllu_rows import CONLLU_COLUMNS
from plait.data.doc import Doc
from plait.data.spans import OUTSIDE, Scheme, parse_tag, read_spans
from plait.data.tokens import composed
from plait.metrics import mistakes
from plait.metrics.report import Calibration, LabelCounts, Metric, Report, confusion_matrix, percent


class TagCounts:
    """Of one column: by spans, as conlleval has them, if it has a scheme, and otherwise word by word."""

    def __init__(self, scheme: Scheme | None, strict: bool = False) -> None:
        self.scheme, self.strict = scheme, scheme if strict else None
        self.counts, self.of_tags, self.of_spans = LabelCounts(), Calibration(), Calibration()
        self.pairs: Counter[tuple[str, str]] = Counter()
        self.sentences: Counter[bool] = Counter()

    def add(self, gold: list[str], predicted: Doc, column: str) -> bool:
        """Returns whether all of it is right."""
        tags, gold = (list(map(composed, side)) for side in (predicted.column(column), gold))
        self.pairs.update(zip(gold, tags))
        answers: list[Any] = read_spans(tags) if self.scheme else list(enumerate(tags))
        wanted = set[Any](read_spans(gold, self.strict) if self.scheme else enumerate(gold))
        self.counts.add(answers, wanted)
        if confidence := predicted.predicted.get(column):
            self.of_tags.add(confidence.probabilities, map(str.__eq__, tags, gold))
            self.of_spans.add(confidence.span_probabilities or (), map(wanted.__contains__, answers))
        self.sentences[is_right := set(answers) == wanted] += 1
        return is_right

    def report(self, confusion: bool = False) -> Report:
        """Spans are confused word by word, by their types."""
        right = sum(count for (gold, predicted), count in self.pairs.items() if gold == predicted)
        kinds = Counter[tuple[str, str]]()
        for (gold, predicted), count in self.pairs.items():
            kinds[self._kind(gold), self._kind(predicted)] += count
        return {
            "accuracy": percent(right, self.pairs.total()),
            **(self.counts.overall() if self.scheme else {}),
            **({"record_accuracy": percent(self.sentences[True], self.sentences.total())} if self.scheme else {}),
            **self.of_tags.report(),
            **self.of_spans.report("span_calibration_error"),
            "labels": self.counts.by_label(),
            **({"confusion": confusion_matrix(kinds)} if confusion else {}),
        }

    def _kind(self, tag: str) -> str:
        return (parse_tag(tag)[1] or tag) if self.scheme and tag != OUTSIDE else tag


class TagMetric(Metric):
    """`schemes` has the columns to score, each with its scheme if it holds span tags.

    With `strict`, a gold span counts only if it is well formed.
    """

    def __init__(
        self, schemes: Mapping[str, Scheme | None], strict: bool = False, confusion: bool = False, errors: bool = False
    ) -> None:
        super().__init__(confusion, errors)
        self.columns = {name: TagCounts(scheme, strict) for name, scheme in schemes.items()}
        self.sentences = self.words = self.all_right = 0

    def add(self, gold: Doc, predicted: Doc) -> None:
        if not gold.forms:
            return
        self.sentences, self.words = self.sentences + 1, self.words + len(gold)
        for name, counts in self.columns.items():
            if not counts.add(gold.column(name), predicted, name) and self.errors:
                tags = predicted.column(name), gold.column(name)
                self.mistakes += mistakes.of_tags(predicted.forms, *tags, bool(counts.scheme), gold.location)
        if len(self.columns) > 1:
            wanted, answers = (zip(*map(doc.column, self.columns)) for doc in (gold, predicted))
            self.all_right += sum(map(tuple.__eq__, wanted, answers))

    def figures(self) -> Report:
        sizes = {"sentences": self.sentences, "words": self.words}
        targets = {
            name.upper() if name in CONLLU_COLUMNS else name: counts.report(self.confusion)
            for name, counts in self.columns.items()
        }
        if len(targets) == 1:
            return sizes | targets.popitem()[1]
        return {**sizes, "joint_accuracy": percent(self.all_right, self.words), "targets": targets}
