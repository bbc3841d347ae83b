"""Scores of word alignments (Och and Ney 2003), and of the trees that they join."""

from plait.data.parallel.pair import DocPair
from plait.metrics.mistakes import mistake
from plait.metrics.report import Calibration, Metric, Report, percent
from plait.metrics.trees import AttachmentMetric, BracketMetric


class LinkMetric(Metric):
    """Precision and calibration are against the possible links P, and recall against the sure ones S.

    AER = 1 - (|A ∩ S| + |A ∩ P|) / (|A| + |S|)
    """

    def __init__(self, confusion: bool = False, errors: bool = False) -> None:
        super().__init__(confusion, errors)
        self.pairs = self.predicted = self.sure = self.right_sure = self.right_possible = 0
        self.calibration = Calibration()

    def add(self, gold: DocPair, predicted: DocPair) -> None:
        links, sure, possible = set(predicted.links), gold.sure, set(gold.links)
        if gold or possible or links:
            self.pairs += 1
        self.predicted, self.sure = self.predicted + len(links), self.sure + len(sure)
        self.right_sure += len(links & sure)
        self.right_possible += len(links & possible)
        if predicted.probabilities is not None:
            probabilities = (float(predicted.probabilities[link]) for link in predicted.links)
            self.calibration.add(probabilities, map(possible.__contains__, predicted.links))
        for i, k in sorted((sure - links) | (links - possible)) if self.errors else ():
            source, partner = gold.source, f"{gold.target.forms[k]} ({i}-{k})"
            kind, labels = ("missed link", (partner, None)) if (i, k) in sure else ("spurious link", (None, partner))
            start, end = (source.offsets or [])[i]
            self.mistakes.append(mistake(kind, source.text, start, end, labels[0], labels[1], gold.location))

    def figures(self) -> Report:
        precision, recall = percent(self.right_possible, self.predicted), percent(self.right_sure, self.sure)
        return {
            "pairs": self.pairs,
            "aer": 100 - percent(self.right_sure + self.right_possible, self.predicted + self.sure),
            "precision": precision,
            "recall": recall,
            "f1": 2 * precision * recall / (precision + recall or 1),
            **self.calibration.report(),
        }


class _ParsedPairMetric(Metric):
    """The links of the pairs that have gold ones, beside the metrics of their sides."""

    def __init__(self, confusion: bool, errors: bool, **sides: Metric) -> None:
        super().__init__(confusion, errors)
        self.links, self.sides = LinkMetric(errors=errors), sides
        for metric in (*sides.values(), self.links):
            metric.mistakes = self.mistakes

    def add(self, gold: DocPair, predicted: DocPair) -> None:
        for side, metric in self.sides.items() if gold else ():
            metric.add(getattr(gold, side), getattr(predicted, side))
        if gold.links:
            self.links.add(gold, predicted)

    def with_links(self, figures: Report) -> Report:
        links = self.links.figures()
        return {"links": links, **figures, "links_f1": links["f1"]} if links["pairs"] else figures


class DependencyPairMetric(_ParsedPairMetric):
    """The attachment scores are the target's."""

    def __init__(self, confusion: bool = False, errors: bool = False) -> None:
        super().__init__(confusion, errors, target=AttachmentMetric(confusion, errors))

    def figures(self) -> Report:
        return self.with_links(self.sides["target"].figures())


class TreePairMetric(_ParsedPairMetric):
    """Each side's brackets, and their mean F1."""

    def __init__(self, confusion: bool = False, errors: bool = False) -> None:
        source, target = (BracketMetric(confusion, errors) for _ in range(2))
        super().__init__(confusion, errors, source=source, target=target)

    def figures(self) -> Report:
        sides = {side: metric.figures() for side, metric in self.sides.items()}
        mean = (sides["source"]["f1"] + sides["target"]["f1"]) / 2
        return sides | self.with_links({"pairs": sides["source"]["sentences"], "parsing_f1": mean})
