"""Scores of dependencies and of constituents, over given words."""

import itertools
from collections import Counter
from typing import Any

from plait.data.doc import Doc
from plait.data.spans import Span
from plait.data.tree import Node
from plait.metrics import mistakes
from plait.metrics.report import Calibration, LabelCounts, Metric, Report, confused_spans, confusion_matrix, percent

_UNSCORED_TAGS = (",", ":", "``", "''", ".")


def relation(label: str) -> str:
    """Subtypes are not scored."""
    return label.partition(":")[0]


class AttachmentMetric(Metric):
    """UAS and LAS as the CoNLL 2018 scorer has them, where punctuation counts. A word with no gold head does not."""

    def __init__(self, confusion: bool = False, errors: bool = False) -> None:
        super().__init__(confusion, errors)
        self.sentences = self.words = self.right_heads = 0
        self.counts, self.calibration = LabelCounts(), Calibration()
        self.pairs: Counter[tuple[str, str]] = Counter()

    def add(self, gold: Doc, predicted: Doc) -> None:
        gold_heads, heads, probabilities = gold.heads, predicted.heads, predicted.probabilities("head")
        if not (known := [word for word, head in enumerate(gold_heads) if head >= 0]):
            return
        self.sentences, self.words = self.sentences + 1, self.words + len(known)
        right = [heads[word] == gold_heads[word] for word in known]
        self.right_heads += right.count(True)
        self.calibration.add((probabilities[word] for word in known if probabilities), right)
        labels = (doc.column("deprel") for doc in (gold, predicted))
        wanted, answers = ([relation(side[word]) for word in known] for side in labels)
        self.counts.add(zip(known, right, answers), zip(known, itertools.repeat(True), wanted))
        self.pairs.update(zip(wanted, answers))
        for word, is_attached, gold_label, label in zip(known, right, wanted, answers) if self.errors else ():
            if not is_attached or label != gold_label:
                self.mistakes.append(mistakes.of_arc(gold, word, predicted, word, is_attached))

    def figures(self) -> Report:
        return {
            "sentences": self.sentences,
            "words": self.words,
            "uas": percent(self.right_heads, self.words),
            "las": percent(self.counts.correct.total(), self.words),
            **self.calibration.report(),
            "labels": self.counts.by_label(),
            **({"confusion": confusion_matrix(self.pairs)} if self.confusion else {}),
        }


class BracketMetric(Metric):
    """As EVALB with COLLINS.prm (Sekine and Collins 1997).

    The outer bracket and five tags of punctuation do not count, and PRT equals ADVP. In the confusion matrix, O stands
    for no phrase with those bounds.
    """

    def __init__(self, confusion: bool = False, errors: bool = False) -> None:
        super().__init__(confusion, errors)
        self.sentences = self.words = self.exact = 0
        self.counts, self.calibration = LabelCounts(), Calibration()
        self.pairs: Counter[tuple[str, str]] = Counter()

    def add(self, gold: Doc, predicted: Doc) -> None:
        tags = gold.tree.tags if gold.tree else []
        before = [0, *itertools.accumulate(0 if tag in _UNSCORED_TAGS else 1 for tag in tags)]
        wanted, answers = _brackets(gold, before), _brackets(predicted, before)
        self.counts.add(answers, wanted)
        self.sentences, self.words = self.sentences + 1, self.words + len(gold)
        if answers.keys() == wanted.keys():
            self.exact += 1
        if "tree" in predicted.predicted:
            self.calibration.add((node.probability for node in answers.values()), map(wanted.__contains__, answers))
        missed, spurious = wanted.keys() - answers.keys(), answers.keys() - wanted.keys()
        if self.confusion:
            self.pairs.update(confused_spans(set(answers), set(wanted)))
        if self.errors:
            offsets = gold.offsets or []
            ours, theirs = (
                [Span(offsets[nodes[key].first][0], offsets[nodes[key].last][1], key[-1]) for key in keys]
                for nodes, keys in ((answers, spurious), (wanted, missed))
            )
            self.mistakes += mistakes.of_spans(gold.text, ours, theirs, gold.location)

    def figures(self) -> Report:
        return {
            "sentences": self.sentences,
            "words": self.words,
            "exact_match": percent(self.exact, self.sentences),
            **self.counts.overall(),
            **self.calibration.report(),
            "labels": self.counts.by_label(),
            **({"confusion": confusion_matrix(self.pairs)} if self.confusion else {}),
        }


def _brackets(doc: Doc, before: list[int]) -> dict[tuple[Any, ...], Node]:
    """By (start, end, which copy, label). `before` has how many words that count come before each place."""
    brackets, copies = {}, Counter[tuple[int, int, str]]()
    for node in doc.tree.nodes if doc.tree else ():
        bracket = before[node.first], before[node.last + 1], "ADVP" if node.label == "PRT" else node.label
        if bracket[0] < bracket[1]:
            copies[bracket] += 1
            brackets[*bracket[:2], copies[bracket], bracket[2]] = node
    return brackets
