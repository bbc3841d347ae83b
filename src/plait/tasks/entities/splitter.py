"""From a document to the sentences that are read. An entity is harder to find across a cut, so none is doubtful."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from plait.data.doc import Doc
from plait.data.tokens import LINE_BREAK, TOKEN_OR_ADDRESS, Offsets
from plait.tasks.labeller.compounds import Compounds
from plait.tasks.labeller.fields import is_word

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
# In characters.
_LONGEST_RECORD = 1_000


class Splitter(NamedTuple):
    """`unbroken` has the words whose full stop was inside an entity of training, and "\\n" if a line break was.

    It has "*" if the texts are records, such as citations, which only a blank line cuts.
    """

    unbroken: frozenset[str] = frozenset()
    compounds: Compounds = Compounds()

    def having_seen(self, docs: Sequence[Doc]) -> "Splitter":
        texts = [(doc.text, [token.span() for token in TOKEN_OR_ADDRESS.finditer(doc.text)], doc.spans) for doc in docs]
        return Splitter(self.unbroken | _unbroken(docs), self.compounds.having_seen(texts))

    def _cuts_at(self, key: str | None) -> bool:
        return key is None or self.unbroken.isdisjoint((key, "*"))

    def sentences(self, doc: Doc) -> Iterator[Doc]:
        """Each has the whole text and all of its spans, and its own tokens. A text with no words has one sentence."""
        text, count = doc.text, 0
        cuts = (cut for cut, key in _breaks(text, 0, len(text)) if self._cuts_at(key))
        parts = itertools.pairwise(itertools.chain([0], cuts, [len(text)]))
        for count, tokens in enumerate((part for start, end in parts for part in _within_limit(text, start, end)), 1):
            offsets = self.compounds.cut(text, tokens)
            yield Doc(text, None, None, doc.location, offsets=offsets, spans=doc.spans, id=str(count))
        if not count:
            yield Doc(text, [], None, doc.location, offsets=[], spans=doc.spans)


def length_limit(lengths: Sequence[int]) -> int:
    """In words, for spans of these lengths. The few that are far longer than the rest are past it."""
    return int(np.clip(5 * np.quantile(lengths or [0], 0.95, method="lower"), _LEAST_LIMIT, MOST_LENGTH))


def on_its_own(sentence: Doc) -> Doc:
    """As a text, with the spans that start in it."""
    offsets, spans = sentence.offsets, sentence.spans
    start, end = (offsets[0][0], offsets[-1][1]) if offsets else (0, 0)
    within = spans[bisect.bisect_left(spans, (start,)) : bisect.bisect_left(spans, (end,))]
    moved = [span.moved(span.start - start, span.end - start) for span in within]
    return Doc(sentence.text[start:end], location=sentence.location, spans=moved)


def _unbroken(docs: Sequence[Doc]) -> set[str]:
    """The stops inside names. One inside a long span, or between the sentences of a quotation, still cuts."""
    if all(map(_is_record, docs)) and sum(len(doc.spans) for doc in docs) > len(docs):
        return {"*"}
    spans = [(doc.text, span) for doc in docs for span in doc.spans]
    lengths = [len(TOKEN_OR_ADDRESS.findall(text, span.start, span.end)) for text, span in spans]
    limit, counts = length_limit(lengths), Counter(span.type for _, span in spans)
    keys = defaultdict[str, set[str]](set)
    for (text, span), length in zip(spans, lengths):
        if length <= limit:
            inside = _breaks(text, span.start, min(span.end + 1, len(text)))
            keys[span.type].update(key for cut, key in inside if cut < span.end and key is not None)
    of_names = (stops for kind, stops in keys.items() if len(stops) <= max(1, _OFTEN_CROSSES * counts[kind]))
    return set().union(*of_names)


def _is_record(doc: Doc) -> bool:
    """Short, and with every word in a span."""
    starts, ends = [span.start for span in doc.spans], itertools.accumulate((span.end for span in doc.spans), max)
    gaps = (doc.text[end:start] for end, start in zip([0, *ends], [*starts, len(doc.text)]))
    return len(doc.text) <= _LONGEST_RECORD and not any(map(is_word, gaps))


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
