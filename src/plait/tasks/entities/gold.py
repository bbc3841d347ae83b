"""The annotator's spans of characters as spans of words, in the layers that will learn them."""

import bisect
import itertools
from collections.abc import Collection, Sequence

import numpy as np

from plait.data.documents import Document
from plait.data.spans import Span
from plait.errors import InputError, warn
from plait.metrics.report import composed
from plait.tasks.entities.splitter import Passage, Sentences, length_limit
from plait.tasks.sequences.answers import Answers
from plait.tasks.spans.layers import deal, flat_part

# The types of one span. In a tree, the same words may have several.
Label = tuple[str, ...]

_LEAST_LENGTH = 8


class GoldSpans:
    """Its spans count the words of all sentences end to end.

    Attributes:
        first, further: after `deal`, the label of each span that the model's structure holds, and the other layers.
    """

    def __init__(self, passages: Sequence[Passage], sentences: Sentences) -> None:
        self.words = sentences.words
        self.first: dict[tuple[int, int], Label] = {}
        self.further: list[list[Span]] = []
        self._given: dict[Span, tuple[Document, Span]] = {}
        starts, ends = sentences.offsets.T.tolist()
        self._bounds = bounds = [*self.words.starts.tolist(), len(starts)]
        lasts = [number + 1 for number, passage in enumerate(passages) if passage.is_last]
        for low, high in itertools.pairwise([0, *lasts]):
            for span in (document := passages[low].document).spans:
                start = bisect.bisect_right(ends, span.start, bounds[low], bounds[high])
                end = bisect.bisect_left(starts, span.end, bounds[low], bounds[high])
                if end <= start:
                    raise document.place.fault(f"the span from {span.start} to {span.end} holds no word")
                self._given[Span(start, end, composed(span.type))] = document, span

    @property
    def longest(self) -> int:
        """Of the spans that the first layer takes, in words. Its time grows with that."""
        lengths = [span.end - span.start for span in self._given if self._is_in_one_sentence(span)]
        limit = length_limit(lengths)
        return max([_LEAST_LENGTH, *(length for length in lengths if length <= limit)])

    @property
    def share_overlapping(self) -> float:
        return len(flat_part(self._given)[1]) / max(len(self._given), 1)

    def deal(self, longest: int, in_tree: bool, may_overlap: bool, later_types: Collection[str]) -> None:
        spans = list(self._given) if may_overlap else self._without_overlaps()
        short = {span for span in spans if span.end - span.start <= longest and self._is_in_one_sentence(span)}
        # A model that goes on keeps each type in the layers that have it.
        preferred = sorted({span.type for span in short}.difference(later_types)) if later_types else []
        first, rest = _nested_part(short) if in_tree else flat_part(short, preferred)
        for start, end, kind in (span[:3] for span in sorted(first)):
            self.first[start, end] = (*self.first.get((start, end), ()), kind)
        self.further = deal([*rest, *(span for span in spans if span not in short)], self._fault)

    def _without_overlaps(self) -> list[Span]:
        kept, lost = flat_part(self._given)
        if lost:
            cause = f"{len(lost):,} of {len(self._given):,} spans overlap another, and a flat model leaves them out"
            warn(self._fault(min(lost), cause))
        return kept

    def _fault(self, span: Span, cause: str) -> InputError:
        document, given = self._given[span]
        return document.place.fault(f"{cause}. The first is {document.text[given.start : given.end][:60]!r}")

    def _sentence_of(self, word: int) -> int:
        return bisect.bisect_right(self._bounds, word) - 1

    def _is_in_one_sentence(self, span: Span) -> bool:
        return span.end <= self._bounds[self._sentence_of(span.start) + 1]

    def segments(self, labels: Sequence[Label]) -> np.ndarray:
        """(spans, 4): the sentence, the first word in it, the length less 1, and the label counted from 1."""
        numbers, rows = {label: number for number, label in enumerate(labels, 1)}, []
        for (start, end), label in self.first.items():
            sentence = self._sentence_of(start)
            rows.append((sentence, start - self._bounds[sentence], end - start - 1, numbers[label]))
        return np.array(rows, dtype=np.int64).reshape(-1, 4)

    def by_word(self, labels: Sequence[Label]) -> Answers:
        """Each word's states, as O and then B, I, E and S for each label. Under nested spans it has several."""
        states: dict[int, frozenset[int]] = {}
        for sentence, first, more, label in self.segments(labels).tolist():
            for word, role in enumerate(
                [0, *[1] * (more - 1), 2] if more else [3], self.words.starts[sentence] + first
            ):
                states[word] = states.get(word, frozenset()) | {4 * label - 3 + role}
        numbers = {each: number for number, each in enumerate(dict.fromkeys([frozenset({0}), *states.values()]))}
        codes = np.zeros(self.words.lengths.sum(), dtype=np.int64)
        codes[list(states)] = [numbers[each] for each in states.values()]
        allowed = np.zeros((len(numbers), 1 + 4 * len(labels)), dtype=bool)
        for row, right in zip(allowed, numbers):
            row[list(right)] = True
        return Answers(codes, allowed)


def _nested_part(spans: Collection[Span]) -> tuple[list[Span], list[Span]]:
    """Spans of which no two cross, and the rest."""
    kept, rest, around = list[Span](), list[Span](), list[Span]()
    for span in sorted(spans, key=lambda span: (span.start, -span.end, span.type)):
        while around and around[-1].end <= span.start:
            around.pop()
        if around and around[-1].end < span.end:
            rest.append(span)
        else:
            kept.append(span)
            around.append(span)
    return kept, rest
