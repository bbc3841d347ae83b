"""From the text of a query to the words that the intent model reads, alike in training, scoring and prediction."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import regex

from plait.data.doc import Document
from plait.data.marks import Marks
from plait.data.queries import with_tags
from plait.data.spans import OUTSIDE, SCHEMES, Span, read_spans, write_tags
from plait.data.tokens import RULES, Offsets, between_spaces, over_tokens, with_offsets
from plait.features.normalizer import MARK, Normalizer
from plait.features.patterns import SentenceText
from plait.tasks.spans.compounds import Compounds
from plait.tasks.spans.layers import deal, flat_part

MOST_TOKENS = 2_000

_CLOSING = regex.compile(r"[\p{Terminal_Punctuation}…]")
# A mark that is never outside a slot draws in its neighbours, so it must begin or end one in this share of queries.
_OFTEN = 1e-3


class Tokenized(NamedTuple):
    """A query with the offsets of its tokens, and what the model reads of them."""

    query: Document
    words: Sequence[str]
    owners: Sequence[int]  # each word's token. A token that the user gave may be several words, and a mark none

    @property
    def offsets(self) -> Offsets:
        """Of each word's token."""
        return [(self.query.offsets or [])[token] for token in self.owners]

    def over_words(self, span: Span) -> Span:
        """The words that a span of characters touches."""
        first = bisect.bisect_right(offsets := self.offsets, span.start, key=lambda word: word[1])
        return Span(first, bisect.bisect_left(offsets, span.end, key=lambda word: word[0]), span.type)

    def word_tags(self, marks: Marks, inside: str = "I") -> list[str]:
        """The tokens' tags, shared out among their words."""
        tags, shared = self.query.tags or [], list[str]()
        for token, own in itertools.groupby(self.owners):
            count, options = len(list(own)), marks.options(tags[token])
            if count == 1 or not options:
                shared += [tags[token]] * count
            else:
                shared += map((marks.either or "").join, zip(*(_split_tag(each, count, inside) for each in options)))
        return shared


class Tokenizer(NamedTuple):
    """By default it reads every token.

    Attributes:
        rule: how text is cut.
        marks: the punctuation and symbols that are read. Those that close a query never are.
        endings: exceptions to both: a word and the mark after it, where the two ended a slot in training, as in "D.C."
        pairs: exceptions for a rare mark at the edge of a slot: it is read beside the word that it stood beside there.
        compounds: where words are cut.
        types: of slots, the commonest first. Of two slots that overlap, the tags have the outer or else the commoner.
    """

    rule: str = "at-ends"
    marks: frozenset[str] | None = None
    endings: frozenset[str] = frozenset()
    pairs: frozenset[str] = frozenset()
    compounds: Compounds = Compounds()
    types: Sequence[str] = ()

    def having_seen(self, queries: Sequence[Document], normalizer: Normalizer, label_marks: Marks) -> "Tokenizer":
        """One that can give every slot of these queries."""
        counts = Counter(slot.type for query in queries for slot in query.spans)
        types = list(dict.fromkeys([*self.types, *sorted(counts, key=lambda kind: (-counts[kind], kind))]))
        texts = [(query.text, RULES[self.rule](query.text), query.spans) for query in queries]
        reads_all = Tokenizer(self.rule, compounds=self.compounds.having_seen(texts), types=types)
        if self.marks is None:
            return reads_all
        corpus = (reads_all.read(reads_all.with_tokens(query), normalizer) for query in queries)
        with_marks = [tokenized for tokenized in corpus if not all(map(str.isalnum, tokenized.words))]
        outside, at_edges, endings = set[str](), Counter[str](), set[str]()
        for tokenized in with_marks:
            words = tokenized.words
            spans = read_spans([(*label_marks.options(each), OUTSIDE)[0] for each in tokenized.word_tags(label_marks)])
            inside = {place for start, end, _ in spans for place in range(start, end)}
            outside.update(word for place, word in enumerate(words[: _body(words)]) if place not in inside)
            for start, end, _ in spans:
                if end - start > 1 and _CLOSING.match(words[end - 1]):
                    endings.add(_ending(words, end - 1))
                    at_edges[words[start]] += 1
                else:
                    at_edges.update({words[start], words[end - 1]})
        often = {word for word, count in at_edges.items() if count >= _OFTEN * len(queries)}
        marks = self.marks.union(filter(MARK.match, outside | often))
        fitted = reads_all._replace(marks=marks, endings=self.endings | endings, pairs=self.pairs)
        pairs = {pair for tokenized in with_marks for pair in fitted._pairs_at_unread_edges(tokenized)}
        return fitted._replace(pairs=self.pairs | pairs)

    def _pairs_at_unread_edges(self, tokenized: Tokenized) -> Iterator[str]:
        """`tokenized` has all of a query's words. A pair with the query's own edge would hold in too many others."""
        words, read = tokenized.words, self._places_read(tokenized.words)
        for start, end, _ in map(tokenized.over_words, tokenized.query.spans):
            for place in {start, end - 1} - read if start < end else ():
                before, after = _pairs(words, place)
                # A closing mark follows all sorts of words, so it is known by the rest of its slot.
                is_known_by_next = _CLOSING.match(words[place]) and place < end - 1
                if (place > 0 and not is_known_by_next) or len(words) == 1:
                    yield before
                if place + 1 < len(words):
                    yield after

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Tokenizer":
        if fields["rule"] not in RULES:
            raise ValueError(f"unknown tokenizer {fields['rule']!r}")
        marks = None if fields["marks"] is None else frozenset(map(str, fields["marks"]))
        endings, pairs = frozenset(map(str, fields["endings"])), frozenset(map(str, fields["pairs"]))
        compounds, types = Compounds.from_json(fields["compounds"]), list(map(str, fields["types"]))
        return cls(fields["rule"], marks, endings, pairs, compounds, types)

    def to_json(self) -> dict[str, Any]:
        marks = None if self.marks is None else sorted(self.marks)
        sets = {"marks": marks, "endings": sorted(self.endings), "pairs": sorted(self.pairs)}
        return self._asdict() | sets | {"compounds": self.compounds._asdict()}

    def further_slots(self, query: Document) -> list[Span]:
        """Those that overlap the slots of its tags."""
        return flat_part(query.spans, self.types)[1]

    def with_tokens(self, query: Document, on_spaces: bool = False, keep: bool = False) -> Document:
        """With offsets and, if it is labelled, tags for its first layer of slots.

        With `keep` a token is cut wherever a slot starts or ends, and the tokens outside the slots are left open.
        """
        if query.offsets is None:
            rule = between_spaces if on_spaces and not query.spans else self._tokens
            cuts = [0, *sorted(cut for slot in query.spans for cut in slot[:2] if keep), len(query.text)]
            parts = ((start, rule(query.text[start:end])) for start, end in itertools.pairwise(cuts))
            query = query._replace(offsets=[(start + a, start + b) for start, part in parts for a, b in part])
        offsets = query.offsets or []
        _check_length(query, len(offsets))
        if query.tags is not None:
            return with_tags(query, query.tags)
        if query.intent is None:
            return query
        slots, _ = flat_part(query.spans, self.types)
        tags = write_tags(over_tokens(slots, offsets), len(offsets), SCHEMES["BIOES" if keep else "IOB2"])
        return query._replace(tags=["?" if keep and tag == OUTSIDE else tag for tag in tags])

    def _tokens(self, text: str) -> Offsets:
        return self.compounds.cut(text, RULES[self.rule](text))

    def read(self, query: Document, normalizer: Normalizer, keep: bool = False) -> Tokenized:
        """For a query `with_tokens`. With `keep`, a mark that it puts in a slot is read, whatever the mark."""
        words, owners = list[str](), list[int]()
        for number, token in enumerate(query.forms):
            is_whole = self.rule == "at-ends" or (token.isascii() and token.isalpha())
            pieces = [token] if is_whole else [token[start:end] for start, end in RULES[self.rule](token)]
            words += pieces
            owners += [number] * len(pieces)
        if self.compounds.cuts:
            text, offsets = with_offsets(words)
            cut = [
                (piece, token) for parts, token in zip(self.compounds.pieces(text, offsets), owners) for piece in parts
            ]
            words, owners = [text[start:end] for (start, end), _ in cut], [token for _, token in cut]
        _check_length(query, len(words))
        forms = normalizer.words(words)
        if self.marks is None or all(map(str.isalnum, forms)):
            return Tokenized(query, forms, owners)
        chosen = self._places_read(forms)
        if keep and query.tags:
            chosen.update(place for place, token in enumerate(owners) if read_spans(query.tags[token : token + 1]))
        places = sorted(chosen)
        return Tokenized(query, [forms[place] for place in places], [owners[place] for place in places])

    def _places_read(self, forms: Sequence[str]) -> set[int]:
        known = self.marks or frozenset()
        places = [
            place
            for place, word in enumerate(forms)
            if word in known or not MARK.match(word) or _CLOSING.match(word) or _ending(forms, place) in self.endings
        ]
        body = places[: _body([forms[place] for place in places])]
        chosen = {place for place in body if forms[place] in known or not _CLOSING.match(forms[place])}
        chosen.update(place for place in places if _ending(forms, place) in self.endings)
        if self.pairs:
            marks = (place for place, word in enumerate(forms) if MARK.match(word))
            chosen.update(place for place in marks if not self.pairs.isdisjoint(_pairs(forms, place)))
        return chosen


# For a new model.
UNTRAINED = Tokenizer("by-kind", frozenset())


def further_layers(corpus: Sequence[Tokenized], tokenizer: Tokenizer) -> list[list[Span]]:
    """The slots that the tags leave out, over the words of all queries end to end."""
    queries, done = dict[Span, Document](), 0
    for tokenized in corpus:
        for start, end, kind in map(tokenized.over_words, tokenizer.further_slots(tokenized.query)):
            if start < end:
                queries[Span(done + start, done + end, kind)] = tokenized.query
        done += len(tokenized.words)
    return deal(list(queries), lambda slot, cause: queries[slot].place.fault(cause))


def texts_of(corpus: Sequence[Tokenized]) -> Iterator[SentenceText]:
    return (SentenceText(tokenized.query.text, tokenized.offsets, tokenized.query.place) for tokenized in corpus)


def _check_length(query: Document, tokens: int) -> None:
    if tokens > MOST_TOKENS:
        raise query.place.fault(f"this query has {tokens:,} tokens, and the limit is {MOST_TOKENS:,}")


def _body(words: Sequence[str]) -> int:
    """How many words come before the closing punctuation. A query of nothing else is all body."""
    return next((end for end in range(len(words), 0, -1) if not _CLOSING.match(words[end - 1])), len(words))


def _ending(words: Sequence[str], place: int) -> str:
    return f"{words[place - 1].lower()} {words[place]}" if place else ""


def _pairs(words: Sequence[str], place: int) -> tuple[str, str]:
    """A mark with the word before it, and with the word after."""
    before, after = (words[at].lower() if 0 <= at < len(words) else "" for at in (place - 1, place + 1))
    return f"{before} [{words[place]}]", f"[{words[place]}] {after}"


def _split_tag(tag: str, count: int, inside: str) -> list[str]:
    if tag == OUTSIDE:
        return [tag] * count
    first, last = "B" if tag[0] in "BSU" else inside, {"S": "E", "E": "E", "U": "L", "L": "L"}.get(tag[0], inside)
    return [prefix + tag[1:] for prefix in (first, *[inside] * (count - 2), last)]
