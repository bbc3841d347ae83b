"""From the text of a query to the words that the intent model reads, alike in training, scoring and prediction."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import regex

from plait.errors import warn
from plait.formats.marks import Marks
from plait.formats.queries import Query, with_tags
from plait.formats.spans import OUTSIDE, SCHEMES, read_spans, write_tags
from plait.formats.tokens import RULES, between_spaces, over_tokens
from plait.tasks.features.normalizer import MARK, Normalizer

MOST_TOKENS = 2_000

_CLOSING = regex.compile(r"[\p{Terminal_Punctuation}…]")
# A mark that is never outside a slot draws in its neighbours, so it must begin or end one in this share of queries.
_OFTEN = 1e-3


class Tokenized(NamedTuple):
    """A query with the offsets of its tokens, and what the model reads of them."""

    query: Query
    words: Sequence[str]
    owners: Sequence[int]  # each word's token. A token that the user gave may be several words, and a mark none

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
    """By default, that of a model of format 1, which reads every token.

    Attributes:
        rule: how text is cut.
        marks: the punctuation and symbols that are read. Those that close a query never are.
        endings: exceptions to both: a word and the mark after it, where the two ended a slot in training, as in "D.C."
    """

    rule: str = "at-ends"
    marks: frozenset[str] | None = None
    endings: frozenset[str] = frozenset()

    @classmethod
    def fit(cls, queries: Sequence[Query], normalizer: Normalizer, label_marks: Marks) -> "Tokenizer":
        reads_all, outside, at_edges, endings = cls("by-kind"), set[str](), Counter[str](), set[str]()
        for query in queries:
            _, words, _ = tokenized = reads_all.read(reads_all.with_tokens(query), normalizer)
            if all(map(str.isalnum, words)):
                continue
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
        return cls(reads_all.rule, frozenset(filter(MARK.match, outside | often)), frozenset(endings))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Tokenizer":
        if fields["rule"] not in RULES:
            raise ValueError(f"unknown tokenizer {fields['rule']!r}")
        marks = None if fields["marks"] is None else frozenset(map(str, fields["marks"]))
        return cls(fields["rule"], marks, frozenset(map(str, fields["endings"])))

    def to_json(self) -> dict[str, Any]:
        marks = None if self.marks is None else sorted(self.marks)
        return {"rule": self.rule, "marks": marks, "endings": sorted(self.endings)}

    def with_tokens(self, query: Query, on_spaces: bool = False, keep: bool = False) -> Query:
        """With offsets and, if it is labelled, tags. A slot that starts or ends inside a token takes all of it.

        With `keep` the token is cut there instead, and the tokens outside the slots are left open.
        """
        if query.offsets is None:
            rule = between_spaces if on_spaces and not query.slots else RULES[self.rule]
            cuts = [0, *(cut for slot in query.slots for cut in slot[:2] if keep), len(query.text)]
            parts = ((start, rule(query.text[start:end])) for start, end in itertools.pairwise(cuts))
            query = query._replace(offsets=[(start + a, start + b) for start, part in parts for a, b in part])
        offsets = query.offsets or []
        _check_length(query, len(offsets))
        if query.tags is not None:
            return with_tags(query, query.tags)
        if query.intent is None:
            return query
        tags = write_tags(over_tokens(query.slots, offsets), len(offsets), SCHEMES["BIOES" if keep else "IOB2"])
        return query._replace(tags=["?" if keep and tag == OUTSIDE else tag for tag in tags])

    def read(self, query: Query, normalizer: Normalizer, keep: bool = False) -> Tokenized:
        """For a query `with_tokens`. With `keep`, a mark that it puts in a slot is read, whatever the mark."""
        words, owners = list[str](), list[int]()
        for number, token in enumerate(query.tokens):
            is_whole = self.rule == "at-ends" or (token.isascii() and token.isalpha())
            pieces = [token] if is_whole else [token[start:end] for start, end in RULES[self.rule](token)]
            words += pieces
            owners += [number] * len(pieces)
        _check_length(query, len(words))
        forms = normalizer.words(words)
        if (known := self.marks) is None or all(map(str.isalnum, forms)):
            return Tokenized(query, forms, owners)
        places = [
            place
            for place, word in enumerate(forms)
            if word in known or not MARK.match(word) or _CLOSING.match(word) or _ending(forms, place) in self.endings
        ]
        body = places[: _body([forms[place] for place in places])]
        chosen = {place for place in body if forms[place] in known or not _CLOSING.match(forms[place])}
        chosen.update(place for place in places if _ending(forms, place) in self.endings)
        if keep and query.tags:
            chosen.update(place for place, token in enumerate(owners) if read_spans(query.tags[token : token + 1]))
        places = sorted(chosen)
        return Tokenized(query, [forms[place] for place in places], [owners[place] for place in places])


def warn_of_unreachable(corpus: Sequence[Tokenized]) -> None:
    """Of slots given by offsets that no span of words equals."""
    missed = []
    for query, _, owners in corpus:
        starts, ends = ({(query.offsets or [])[token][side] for token in owners} for side in (0, 1))
        missed += [(query, slot) for slot in query.slots if slot.start not in starts or slot.end not in ends]
    if missed:
        (query, first), total = missed[0], sum(len(each.query.slots) for each in corpus)
        cause = f"{len(missed):,} of {total:,} slots begin or end inside a word, or with a mark too rare to be read"
        example = f"{query.text[first.start : first.end]!r} is the first; training takes the nearest whole words"
        warn(query.fault(f"{cause}, and cannot be predicted. {example}"))


def _check_length(query: Query, tokens: int) -> None:
    if tokens > MOST_TOKENS:
        raise query.fault(f"this query has {tokens:,} tokens, and the limit is {MOST_TOKENS:,}")


def _body(words: Sequence[str]) -> int:
    """How many words come before the closing punctuation. A query of nothing else is all body."""
    return next((end for end in range(len(words), 0, -1) if not _CLOSING.match(words[end - 1])), len(words))


def _ending(words: Sequence[str], place: int) -> str:
    return f"{words[place - 1].lower()} {words[place]}" if place else ""


def _split_tag(tag: str, count: int, inside: str) -> list[str]:
    if tag == OUTSIDE:
        return [tag] * count
    first, last = "B" if tag[0] in "BSU" else inside, {"S": "E", "E": "E", "U": "L", "L": "L"}.get(tag[0], inside)
    return [prefix + tag[1:] for prefix in (first, *[inside] * (count - 2), last)]
