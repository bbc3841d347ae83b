"""From a document to the sentences that are read. An entity is harder to find across a cut, so none is doubtful."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from plait.data.documents import Document
from plait.data.tokens import LINE_BREAK, TOKEN_OR_ADDRESS, Offsets
from plait.features.normalizer import Normalizer
from plait.features.patterns import SentenceText
from plait.features.words import Words
from plait.kernels import Bools, Ints
from plait.tasks.spans.compounds import Compounds

MOST_WORDS = 200
# Bounds on the length of the spans that are found within a sentence, whose cost grows with it.
_LEAST_LIMIT, MOST_LENGTH = 20, 100
# A type is made of sentences if its spans have a new word before a stop this often.
_OFTEN_CROSSES = 0.3

_CLOSERS = r"[\p{STerm}\p{Pe}\p{Pf}\"']{0,9}"
_BREAK = regex.compile(rf"\p{{STerm}}{_CLOSERS}(?=\s)|[。！？]{_CLOSERS}|(?:{LINE_BREAK.pattern})\s*")
_WORD_BEFORE, _GOES_ON = regex.compile(r"(?r)(\p{L}{0,20}) ?"), regex.compile(r"[ \t]*[\p{Ll}\d]")
# A line that was broken only to fit a page is longer than this.
_SHORT_LINE = 50


class Passage(NamedTuple):
    """One sentence of a document, as the offsets of its tokens."""

    document: Document
    offsets: Offsets
    is_last: bool


class Splitter(NamedTuple):
    """`unbroken` has the words whose full stop was inside an entity of training, and "\\n" if a line break was."""

    unbroken: frozenset[str] = frozenset()
    compounds: Compounds = Compounds()

    def having_seen(self, documents: Sequence[Document]) -> "Splitter":
        texts = [
            (document.text, [token.span() for token in TOKEN_OR_ADDRESS.finditer(document.text)], document.spans)
            for document in documents
        ]
        return Splitter(self.unbroken | _unbroken(documents), self.compounds.having_seen(texts))

    def passages(self, document: Document) -> Iterator[Passage]:
        """At least one, so that a text with no words has an answer too."""
        text, waiting = document.text, Offsets()
        cuts = (cut for cut, key in _breaks(text, 0, len(text)) if key not in self.unbroken)
        for start, end in itertools.pairwise(itertools.chain([0], cuts, [len(text)])):
            for offsets in _within_limit(text, start, end):
                if waiting:
                    yield Passage(document, waiting, False)
                waiting = self.compounds.cut(text, offsets)
        yield Passage(document, waiting, True)


class Sentences(NamedTuple):
    """Passages as the model reads them: without the marks that training never had."""

    words: Words
    offsets: Ints  # (words, 2)

    @classmethod
    def of(cls, passages: Sequence[Passage], normalizer: Normalizer) -> "Sentences":
        forms = normalizer.words(tokens_of(passages))
        bounds = (bound for each in passages for token in each.offsets for bound in token)
        offsets = np.fromiter(bounds, np.int64).reshape(-1, 2)
        lengths = np.array([len(each.offsets) for each in passages], dtype=np.int64)
        if not all(forms):
            is_read = np.fromiter(map(bool, forms), bool)
            lengths = np.bincount(np.repeat(np.arange(len(lengths)), lengths)[is_read], minlength=len(lengths))
            forms, offsets = list(filter(None, forms)), offsets[is_read]
        return cls(Words([forms], lengths), offsets)

    def texts(self, passages: Sequence[Passage]) -> Iterator[SentenceText]:
        for passage, read in zip(passages, np.split(self.offsets, self.words.starts[1:])):
            start, end = (passage.offsets[0][0], passage.offsets[-1][1]) if passage.offsets else (0, 0)
            yield SentenceText(passage.document.text[start:end], (read - start).tolist(), passage.document.place)


def length_limit(lengths: Sequence[int]) -> int:
    """In words, for spans of these lengths. The few that are far longer than the rest are past it."""
    return int(np.clip(5 * np.quantile(lengths or [0], 0.95, method="lower"), _LEAST_LIMIT, MOST_LENGTH))


def opens_text(passages: Sequence[Passage]) -> Bools:
    return np.array([True, *(passage.is_last for passage in passages)][:-1])


def tokens_of(passages: Iterable[Passage]) -> list[str]:
    return [document.text[start:end] for document, offsets, _ in passages for start, end in offsets]


def held_out(passage: Passage) -> Document:
    """As a document of its own."""
    document, offsets, _ = passage
    text, spans = document.text, document.spans
    start, end = (offsets[0][0], offsets[-1][1]) if offsets else (0, 0)
    own = spans[bisect.bisect_left(spans, (start,)) : bisect.bisect_left(spans, (end,))]
    moved = [span.moved(span.start - start, span.end - start) for span in own]
    return Document(text[start:end], spans=moved, place=document.place)


def _unbroken(documents: Sequence[Document]) -> set[str]:
    """The stops inside names. One inside a long span, or between the sentences of a quotation, still cuts."""
    spans = [(document.text, span) for document in documents for span in document.spans]
    lengths = [len(TOKEN_OR_ADDRESS.findall(text, span.start, span.end)) for text, span in spans]
    limit, counts = length_limit(lengths), Counter(span.type for _, span in spans)
    keys = defaultdict[str, set[str]](set)
    for (text, span), length in zip(spans, lengths):
        if length <= limit:
            inside = _breaks(text, span.start, min(span.end + 1, len(text)))
            keys[span.type].update(key for cut, key in inside if cut < span.end and key is not None)
    of_names = (stops for kind, stops in keys.items() if len(stops) <= max(1, _OFTEN_CROSSES * counts[kind]))
    return set().union(*of_names)


def _breaks(text: str, start: int, end: int) -> Iterator[tuple[int, str | None]]:
    """Where a sentence may end, each with the entry of `unbroken` that would forbid it."""
    for match in _BREAK.finditer(text, start, end):
        at = match.start()
        if lines := len(LINE_BREAK.findall(match[0])):
            if lines > 1 or at < _SHORT_LINE or LINE_BREAK.search(text, at - _SHORT_LINE, at):
                yield match.end(), None if lines > 1 else "\n"
        elif not _GOES_ON.match(text, match.end()):
            word = _WORD_BEFORE.match(text, 0, at)[1]
            is_abbreviation = text[at] == "." and (len(word) == 1 or (len(word) <= 3 and word.istitle()))
            if not is_abbreviation:
                yield match.end(), word.lower() + text[at]


def _within_limit(text: str, start: int, end: int) -> Iterator[Offsets]:
    """A long sentence is cut, if possible, between two words in lower case."""
    tokens, offsets = (match.span() for match in TOKEN_OR_ADDRESS.finditer(text, start, end)), Offsets()
    while offsets := offsets + list(itertools.islice(tokens, MOST_WORDS + 1 - len(offsets))):
        size = MOST_WORDS
        if len(offsets) > size:
            lower = [text[first].islower() for first, _ in offsets]
            size = next((at for at in range(size, size // 2, -1) if lower[at - 1] and lower[at]), size)
        yield offsets[:size]
        offsets = offsets[size:]
