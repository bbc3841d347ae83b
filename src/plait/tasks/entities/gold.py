"""The annotator's spans of characters as spans of words, with a report of those that the model cannot give."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plait.errors import warn
from plait.formats.documents import Document
from plait.formats.metrics import composed
from plait.formats.spans import Span
from plait.tasks.entities.splitter import Passage, Sentences
from plait.tasks.sequences.answers import Answers

# The types of one span. A nested model may give the same words several.
Label = tuple[str, ...]

MOST_LENGTH = 100
_LEAST_LENGTH, _SHARE_WITHIN_LENGTH = 8, 0.9995
# Fewer nested spans than this share are slips.
_NESTED = 0.01

_INEXACT = "begin or end inside a word, and cannot be predicted; training takes the whole words"
_BETWEEN = "lie across a break between sentences, or hold no word, and are left out"


class Mention(NamedTuple):
    sentence: int
    first: int
    last: int
    label: Label
    given: tuple[Document, Span]


class GoldSpans:
    def __init__(self, passages: Sequence[Passage], sentences: Sentences) -> None:
        self.words, self.total = sentences.words, 0
        self.lost: dict[str, list[Mention]] = {}
        self.mentions = sorted(
            self._on_words(passages, sentences), key=lambda each: (*each[:2], -each.last, each.label)
        )

    def _on_words(self, passages: Sequence[Passage], sentences: Sentences) -> Iterator[Mention]:
        (starts, ends), bounds = sentences.offsets.T.tolist(), [*self.words.starts.tolist(), len(sentences.offsets)]
        lasts = [number + 1 for number, each in enumerate(passages) if each.is_last]
        for low, high in itertools.pairwise([0, *lasts]):
            for span in (document := passages[low].document).spans:
                first = bisect.bisect_right(ends, span.start, bounds[low], bounds[high])
                last = bisect.bisect_left(starts, span.end, bounds[low], bounds[high]) - 1
                sentence, self.total = bisect.bisect_right(bounds, first, low, high) - 1, self.total + 1
                at = bounds[sentence]
                mention = Mention(sentence, first - at, last - at, (composed(span.type),), (document, span))
                if not first <= last < bounds[sentence + 1]:
                    self._lose(_BETWEEN, mention)
                    continue
                if (starts[first], ends[last]) != span[:2]:
                    self._lose(_INEXACT, mention)
                yield mention

    def _lose(self, cause: str, mention: Mention) -> None:
        self.lost.setdefault(cause, []).append(mention)

    @property
    def is_nested(self) -> bool:
        """Two spans that only share a word, such as two parts of a compound, are not nested."""
        pairs = ((a.given, b.given) for a, b in itertools.pairwise(self.mentions))
        inner = sum(a is b and outer.start <= own.start and own.end <= outer.end for (a, outer), (b, own) in pairs)
        return inner > _NESTED * len(self.mentions)

    @property
    def longest(self) -> int:
        """A length in words that nearly every span is within. The time grows with it."""
        lengths = [_LEAST_LENGTH, *(each.last + 1 - each.first for each in self.mentions)]
        return int(np.clip(np.quantile(lengths, _SHARE_WITHIN_LENGTH, method="higher"), _LEAST_LENGTH, MOST_LENGTH))

    def keep_possible(self, longest: int, nested: bool) -> None:
        """Of two spans that cannot both be, the earlier or longer one stays."""
        kept, around = list[Mention](), list[Mention]()
        for each in self.mentions:
            while around and (around[-1].sentence != each.sentence or around[-1].last < each.first):
                around.pop()
            if each.last - each.first >= longest:
                self._lose(f"have more than {longest} words, and are left out", each)
            elif around and not (nested and each.last <= around[-1].last):
                self._lose(
                    f"overlap another{' in part' * nested}, and are left out{'; see --nested' * (not nested)}", each
                )
            elif around and each[:3] == around[-1][:3]:
                kept[-1] = kept[-1]._replace(label=tuple(sorted({*kept[-1].label, *each.label})))
            else:
                kept.append(each)
                around.append(each)
        self.mentions = kept

    def report(self) -> None:
        for cause, lost in self.lost.items():
            document, (start, end, _) = lost[0].given
            example = f"The first is {document.text[start:end][:60]!r}"
            warn(document.place.fault(f"{len(lost):,} of {self.total:,} spans {cause}. {example}"))

    def segments(self, labels: Sequence[Label]) -> np.ndarray:
        """(mentions, 4): the sentence, the first word in it, the length less 1, and the label counted from 1."""
        numbers = {label: number for number, label in enumerate(labels, 1)}
        rows = [(*each[:2], each.last - each.first, numbers[each.label]) for each in self.mentions]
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
        return Answers(codes, np.array([[state in each for state in range(1 + 4 * len(labels))] for each in numbers]))
