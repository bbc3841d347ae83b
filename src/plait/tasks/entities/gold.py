"""The annotator's spans of characters as spans of words, in the layers that will learn them."""

import bisect
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from plait.data.doc import Doc
from plait.data.marks import Marks
from plait.data.spans import OUTSIDE, Span, parse_tag
from plait.data.spellings import check_spellings
from plait.data.tokens import composed
from plait.errors import InputError, warn
from plait.kernels import Bools, Ints
from plait.tasks.base.words import EncodedWords
from plait.tasks.entities.splitter import length_limit
from plait.tasks.labeller.constraints import LabelConstraints
from plait.tasks.labeller.layers import deal, flat_part

# The types of one span. In a tree, the same words may have several.
Label = tuple[str, ...]

_LEAST_LENGTH = 8


class Segments(NamedTuple):
    """For training. `segments` is (spans, 4): the sentence, the first word in it, the length less 1, and the label."""

    segments: Ints
    by_sentence: Sequence[Ints]
    is_partial: Bools
    further: list[list[Span]]

    def of_items(self, items: Ints) -> Ints:
        """(4, spans), with each sentence numbered by its place among these."""
        chosen = [self.by_sentence[item] for item in items.tolist()]
        spans = np.concatenate(chosen).T
        spans[0] = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
        return spans


class GoldSpans:
    """Its spans count the words of all sentences end to end.

    Attributes:
        first, further: after `deal`, the label of each span that the model's structure holds, and the other layers.
        open: for each word whose label is partial, the types that it may have. O is among them, and none means any.
    """

    def __init__(self, encoded: EncodedWords) -> None:
        self.first: dict[tuple[int, int], Label] = {}
        self.further: list[list[Span]] = []
        self.open: dict[int, set[str]] = {}
        self._given: dict[Span, tuple[Doc, Span]] = {}
        self._starts, self._ends = ([word[side] for word in encoded.offsets] for side in (0, 1))
        self._bounds = [*encoded.words.starts.tolist(), len(self._starts)]
        firsts = np.flatnonzero(opens_text(encoded.docs)).tolist()
        self._texts = list(itertools.pairwise(self._bounds[first] for first in [*firsts, -1]))
        for doc, words in zip((encoded.docs[first] for first in firsts), self._texts):
            for span in doc.spans:
                if not (covered := self._words_in(span.start, span.end, *words)):
                    raise doc.location.fault(f"the span from {span.start} to {span.end} holds no word")
                self._given[Span(covered.start, covered.stop, composed(span.type))] = doc, span

    def _words_in(self, start: int, end: int, low: int, high: int) -> range:
        return range(
            bisect.bisect_right(self._ends, start, low, high), bisect.bisect_left(self._starts, end, low, high)
        )

    def open_partial_tags(self, docs: Sequence[Doc], marks: Marks) -> None:
        """A span beside such a tag may go on into it, so only the type of its words is known."""
        for doc, words in zip(docs, self._texts) if marks != Marks() else ():
            for tag, (start, end) in zip(doc.tags or (), doc.offsets or ()):
                if (options := marks.options(tag)) != (tag,):
                    kinds = {OUTSIDE if option == OUTSIDE else composed(parse_tag(option)[1]) for option in options}
                    self.open |= dict.fromkeys(self._words_in(start, end, *words), kinds)
        beside = [span for span in self._given if span.start - 1 in self.open or span.end in self.open]
        self.open |= {word: {span.type} for span in beside for word in range(span.start, span.end)}

    @property
    def is_partial(self) -> Bools:
        """For each sentence."""
        return np.isin(np.arange(len(self._bounds) - 1), list(map(self._sentence_of, self.open)))

    @property
    def whole_answers(self) -> int:
        """How many spans of the first layer are in sentences that are wholly labelled."""
        return int((~self.is_partial)[[self._sentence_of(start) for start, _ in self.first]].sum())

    @property
    def labels(self) -> set[Label]:
        return {*self.first.values(), *((kind,) for kinds in self.open.values() for kind in kinds - {OUTSIDE})}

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
        doc, given = self._given[span]
        return doc.location.fault(f"{cause}. The first is {doc.text[given.start : given.end][:60]!r}")

    def _sentence_of(self, word: int) -> int:
        return bisect.bisect_right(self._bounds, word) - 1

    def _is_in_one_sentence(self, span: Span) -> bool:
        return span.end <= self._bounds[self._sentence_of(span.start) + 1]

    def numbered(self, labels: Sequence[Label]) -> Segments:
        """Labels count from 1."""
        numbers, rows = {label: number for number, label in enumerate(labels, 1)}, []
        for (start, end), label in self.first.items():
            sentence = self._sentence_of(start)
            rows.append((sentence, start - self._bounds[sentence], end - start - 1, numbers[label]))
        segments = np.array(rows, dtype=np.int64).reshape(-1, 4)
        by_sentence = np.split(segments, np.searchsorted(segments[:, 0], np.arange(1, len(self._bounds) - 1)))
        return Segments(segments, by_sentence, self.is_partial, self.further)

    def by_word(self, labels: Sequence[Label]) -> LabelConstraints:
        """Each word's states, as O and then B, I, E and S for each label. Under nested spans it has several."""
        of_label = {label: range(1 + 4 * number, 5 + 4 * number) for number, label in enumerate(labels)}
        states: dict[int, frozenset[int]] = {}
        for (start, end), label in self.first.items():
            roles = [0, *[1] * (end - start - 2), 2] if end - start > 1 else [3]
            for word, role in enumerate(roles if label in of_label else (), start):
                states[word] = states.get(word, frozenset()) | {of_label[label][role]}
        for word, kinds in self.open.items():
            allowed = ([0] if kind == OUTSIDE else of_label[kind,] for kind in kinds)
            states[word] = frozenset(itertools.chain(*allowed) if kinds else range(1 + 4 * len(labels)))
        numbers = {choice: number for number, choice in enumerate(dict.fromkeys([frozenset({0}), *states.values()]))}
        codes, table = np.zeros(self._bounds[-1], dtype=np.int64), np.zeros((len(numbers), 1 + 4 * len(labels)), bool)
        codes[list(states)] = [numbers[choice] for choice in states.values()]
        for row, choice in zip(table, numbers):
            row[list(choice)] = True
        return LabelConstraints(codes, table)

    def to_keep(self, labels: Sequence[Label]) -> LabelConstraints:
        """Words outside the spans are left open."""
        constraints = self.by_word(labels)
        constraints.allowed[0] = True
        return constraints


def opens_text(sentences: Sequence[Doc]) -> Bools:
    """Which are the first of a text."""
    return np.array([sentence.id == "1" for sentence in sentences])


def check_types(docs: Sequence[Doc], known: Sequence[str]) -> None:
    def fault(kind: str, cause: str) -> InputError:
        return next(doc for doc in docs if any(composed(span.type) == kind for span in doc.spans)).location.fault(cause)

    check_spellings(Counter(composed(span.type) for doc in docs for span in doc.spans), fault, known)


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
