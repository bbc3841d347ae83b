"""From the annotations of texts to hidden chains, and back to the probability of each span and intent."""

import bisect
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array

from plait.data.sources import GOLD, AnnotatedText, Source
from plait.data.spans import Span
from plait.data.tokens import TOKEN_OR_ADDRESS
from plait.features.words import Words
from plait.kernels import Bools, Ints
from plait.tasks.labels.chain import HiddenChain, likely_spans
from plait.tasks.labels.views import Marked, Views, numbered, ranges, tally

# The features of a word overlap, and the sources have read them too, so each counts for less than a whole view.
_TEXT_WEIGHT = 0.5
# All the words of a text together count as this many.
_MOST_WORDS = 5
_LEAST_PROBABILITY = 0.01

# What each source says of one text.
Said = Mapping[Source, Sequence[Span]]


class Layer:
    """Spans of which no source has two that overlap. Tokens are cut wherever any source's span starts or ends."""

    def __init__(self, texts: Sequence[str], said: Sequence[Said], sources: Sequence[str], whole: bool = False) -> None:
        """With `whole` the spans are intents, and each text is one position."""
        self.texts, self.whole = texts, whole
        self.types = sorted({span.type for by_source in said for spans in by_source.values() for span in spans})
        type_numbers = {name: number for number, name in enumerate(self.types, 1)}
        source_numbers = {name: number for number, name in enumerate(sources)}
        self.offsets, lengths = list[tuple[int, int]](), list[int]()
        annotations, marked, known = list[tuple[int, int]](), list[tuple[int, ...]](), list[int]()
        for number, (text, by_source) in enumerate(zip(texts, said)):
            tokens, done = [(0, 1)] if whole else list(_tokens(text, by_source)), len(self.offsets)
            known += [0 if GOLD in by_source else -1] * len(tokens)
            for source, spans in by_source.items():
                for start, end, kind in sorted(spans):
                    first, stop = (done + bisect.bisect_left(tokens, (edge,)) for edge in (start, end))
                    if source is not GOLD and first < stop:
                        marked.append((len(annotations), first, stop, type_numbers[kind]))
                    elif first < stop:
                        inside = [type_numbers[kind] + len(self.types)] * (stop - first - 1)
                        known[first:stop] = [type_numbers[kind], *inside]
                if source is not GOLD:
                    annotations.append((number, source_numbers[source]))
            self.offsets += tokens
            lengths.append(len(tokens))
        columns = np.array(annotations, dtype=np.int64).reshape(-1, 2).T
        table = Marked(*np.array(marked, dtype=np.int64).reshape(-1, 4).T)
        self.views = Views(np.array(lengths), columns[0], columns[1], table, len(sources), len(self.types))
        self.known = np.array(known, dtype=np.int64)
        places = zip(self.views.text_at.tolist(), self.offsets)
        by_text = [TOKEN_OR_ADDRESS.findall(text) for text in texts] if whole else []
        forms = [form for part in by_text for form in part] if whole else [texts[at][a:b] for at, (a, b) in places]
        self.words = Words([forms], np.array(list(map(len, by_text)) if whole else lengths, dtype=np.int64))

    def attribute(self, name: str) -> Ints:
        return np.unique(self.words.attributes([name])[:, 0], return_inverse=True)[1]

    def _features(self) -> csr_array:
        words, size = self.attribute("word"), len(self.known)
        if not self.whole:
            columns = np.r_[words, size + self.attribute("shape")]
            return tally(np.tile(np.arange(size), 2), columns, (size, 2 * size), _TEXT_WEIGHT)
        texts = ranges(np.zeros(size, dtype=np.int64), self.words.lengths)[1]
        once = np.unique(numbered(texts, words), return_index=True)[1]
        weights = _TEXT_WEIGHT * _MOST_WORDS / np.maximum(self.words.lengths, _MOST_WORDS)
        return tally(texts[once], words[once], (size, len(words)), weights[texts[once]])

    def posterior(self, is_rule: Bools) -> Iterator[tuple[int, Span, float]]:
        """Each span that may be true, with the number of its text and its probability."""
        marginals = HiddenChain(self.views, is_rule, self.known, self.whole).marginals(self._features())
        for (first, stop, kind), probability in likely_spans(marginals, _LEAST_PROBABILITY).items():
            span = Span(self.offsets[first][0], self.offsets[stop - 1][1], self.types[kind - 1])
            yield int(self.views.text_at[first]), span, round(probability, 4)


def _tokens(text: str, said: Said) -> Iterator[tuple[int, int]]:
    cuts = sorted({edge for spans in said.values() for span in spans for edge in span[:2]})
    for match in TOKEN_OR_ADDRESS.finditer(text):
        start, end = match.span()
        for cut in cuts[bisect.bisect_right(cuts, start) : bisect.bisect_left(cuts, end)]:
            yield start, cut
            start = cut
        yield start, end


def in_layers(text: AnnotatedText) -> list[Said]:
    """A span lies one layer below each longer span that it overlaps in any one annotation. Most texts have one."""
    docs, depths = text.annotations, dict[Span, int]()
    overlapped: dict[Span, list[Span]] = {}
    for doc in docs.values():
        still_open = list[Span]()
        for span in sorted(set(doc.spans)):
            still_open = [other for other in still_open if other.end > span.start]
            for other in still_open:
                outer, inner = sorted((span, other), key=_outermost)
                overlapped.setdefault(inner, []).append(outer)
            still_open.append(span)
    for inner in sorted(overlapped, key=_outermost):
        depths[inner] = 1 + max(depths.get(outer, 0) for outer in overlapped[inner])
    return [
        {source: [span for span in set(doc.spans) if depths.get(span, 0) == depth] for source, doc in docs.items()}
        for depth in range(1 + max(depths.values(), default=0))
    ]


def _outermost(span: Span) -> tuple[int, Span]:
    return span.start - span.end, span


def intents_said(text: AnnotatedText) -> Said:
    """A source that gives no intent has not been asked, or is a rule whose silence does not count."""
    return {source: [Span(0, 1, doc.intent)] for source, doc in text.annotations.items() if doc.intent}
