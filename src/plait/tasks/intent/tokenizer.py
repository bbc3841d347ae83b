"""From the text of a query to the words that the intent model reads, alike in training, scoring and prediction."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from plait.data.doc import Doc
from plait.data.marks import Marks
from plait.data.spans import OUTSIDE, SCHEMES, Span, read_spans, write_tags
from plait.data.tokens import RULES, Offsets, between_spaces, over_tokens, with_offsets
from plait.features.normalizer import MARK, Normalizer
from plait.tasks.labeller.compounds import Compounds
from plait.tasks.labeller.layers import flat_part
from plait.tasks.labeller.tokens import labels_on_words

MOST_TOKENS = 2_000

_ONE_WORD = re.compile(r"[A-Za-z]+|[0-9]+|[!-~]")
_CLOSING = regex.compile(r"[\p{Terminal_Punctuation}…]")
# A mark that is never outside a slot draws in its neighbours, so it must begin or end one in this share of queries.
_OFTEN = 1e-3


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

    def having_seen(self, queries: Sequence[Doc], normalizer: Normalizer, label_marks: Marks) -> "Tokenizer":
        """One that can give every slot of these queries."""
        counts = Counter(slot.type for query in queries for slot in query.spans)
        types = list(dict.fromkeys([*self.types, *sorted(counts, key=lambda kind: (-counts[kind], kind))]))
        texts = [(query.text, RULES[self.rule](query.text), query.spans) for query in queries]
        reads_all = Tokenizer(self.rule, compounds=self.compounds.having_seen(texts), types=types)
        if self.marks is None:
            return reads_all
        corpus = ((query, *reads_all.read(query, normalizer)) for query in map(reads_all.add_tags, queries))
        with_marks = [(query, words, owners) for query, words, owners in corpus if not all(map(str.isalnum, words))]
        outside, at_edges, endings = set[str](), Counter[str](), set[str]()
        for query, words, owners in with_marks:
            tags = labels_on_words(query.column("tags"), owners, label_marks)
            spans = read_spans([(*label_marks.options(tag), OUTSIDE)[0] for tag in tags])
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
        pairs = {pair for reading in with_marks for pair in fitted._pairs_at_unread_edges(*reading)}
        return fitted._replace(pairs=self.pairs | pairs)

    def _pairs_at_unread_edges(self, query: Doc, words: Sequence[str], owners: Sequence[int]) -> Iterator[str]:
        """Of all of a query's words. A pair with the query's own edge would hold in too many others."""
        read, offsets = self._places_read(words), [(query.offsets or [])[token] for token in owners]
        for start, end, _ in (over_words(slot, offsets) for slot in query.spans):
            for place in {start, end - 1} - read if start < end else ():
                before, after = _pairs(words, place)
                # A closing mark follows all sorts of words, so it is known by the rest of its slot.
                is_known_by_next = _CLOSING.match(words[place]) and place < end - 1
                if (place > 0 and not is_known_by_next) or len(words) == 1:
                    yield before
                if place + 1 < len(words):
                    yield after

    def check(self) -> None:
        if self.rule not in RULES:
            raise ValueError(f"unknown tokenizer {self.rule!r}")

    def further_slots(self, query: Doc) -> list[Span]:
        """Those that overlap the slots of its tags."""
        return flat_part(query.spans, self.types)[1]

    def tokenize(self, query: Doc, on_spaces: bool = False, cuts: Sequence[int] = ()) -> None:
        """Give it tokens, unless it has them. None goes across any of the `cuts`."""
        if query.offsets is None:
            text = query.text
            if cuts:
                parts = ((at, self._tokens(text[at:end])) for at, end in itertools.pairwise([0, *cuts, len(text)]))
                query.offsets = [(at + start, at + end) for at, part in parts for start, end in part]
            else:
                query.offsets = between_spaces(text) if on_spaces else self._tokens(text)
            query.forms = [text[start:end] for start, end in query.offsets]
        _check_length(query, len(query))

    def add_tags(self, query: Doc, on_spaces: bool = False, keep: bool = False) -> Doc:
        """Give it tokens, and tags for its first layer of slots unless it has them.

        With `keep` a token is cut wherever a slot starts or ends, and the tokens outside the slots are left open.
        """
        slots = query.spans = [] if query.tags and query.offsets is None else query.spans
        self.tokenize(query, on_spaces, sorted(cut for slot in slots for cut in slot[:2] if keep))
        if query.tags is None:
            first_layer = over_tokens(flat_part(slots, self.types)[0], query.offsets or [])
            tags = write_tags(first_layer, len(query), SCHEMES["BIOES" if keep else "IOB2"])
            query.tags = ["?" if keep and tag == OUTSIDE else tag for tag in tags]
        elif len(query.tags) != len(query):
            raise query.location.fault(f"{len(query.tags)} tags for {len(query)} tokens")
        return query

    def _tokens(self, text: str) -> Offsets:
        return self.compounds.cut(text, RULES[self.rule](text))

    def read(self, query: Doc, normalizer: Normalizer, keep: bool = False) -> tuple[Sequence[str], list[int]]:
        """The words that a model reads, and each one's token. With `keep`, a mark in a slot is read, whatever it is."""
        words, owners = query.forms, list(range(len(query)))
        if self.rule != "at-ends" and not all(map(_ONE_WORD.fullmatch, words)):
            parts = [(token[start:end], at) for at, token in enumerate(words) for start, end in RULES[self.rule](token)]
            words, owners = [word for word, _ in parts], [token for _, token in parts]
        if self.compounds.cuts:
            text, offsets = with_offsets(words)
            cut = [
                (piece, token) for parts, token in zip(self.compounds.pieces(text, offsets), owners) for piece in parts
            ]
            words, owners = [text[start:end] for (start, end), _ in cut], [token for _, token in cut]
        _check_length(query, len(words))
        forms = normalizer.words(words)
        if self.marks is None or all(map(str.isalnum, forms)):
            return forms, owners
        chosen = self._places_read(forms)
        if keep and query.tags:
            chosen.update(place for place, token in enumerate(owners) if read_spans(query.tags[token : token + 1]))
        places = sorted(chosen)
        return [forms[place] for place in places], [owners[place] for place in places]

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


def over_words(span: Span, offsets: Offsets) -> Span:
    """The words that a span of characters touches."""
    first = bisect.bisect_right(offsets, span.start, key=lambda word: word[1])
    return Span(first, bisect.bisect_left(offsets, span.end, key=lambda word: word[0]), span.type)


def _check_length(query: Doc, tokens: int) -> None:
    if tokens > MOST_TOKENS:
        raise query.location.fault(f"this query has {tokens:,} tokens, and the limit is {MOST_TOKENS:,}")


def _body(words: Sequence[str]) -> int:
    """How many words come before the closing punctuation. A query of nothing else is all body."""
    return next((end for end in range(len(words), 0, -1) if not _CLOSING.match(words[end - 1])), len(words))


def _ending(words: Sequence[str], place: int) -> str:
    return f"{words[place - 1].lower()} {words[place]}" if place else ""


def _pairs(words: Sequence[str], place: int) -> tuple[str, str]:
    """A mark with the word before it, and with the word after."""
    before, after = (words[at].lower() if 0 <= at < len(words) else "" for at in (place - 1, place + 1))
    return f"{before} [{words[place]}]", f"[{words[place]}] {after}"
