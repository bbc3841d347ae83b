"""Between the user's tokens and the words that a model reads. `owners` has each word's token."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.data.doc import Predicted
from plait.data.marks import Marks
from plait.data.spans import OUTSIDE, Scheme, Span, read_spans, write_tags
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.tasks.base.words import EncodedWords
from plait.tasks.labeller.beliefs import Tagging


def labels_on_words(labels: Sequence[str], owners: Sequence[int], marks: Marks, inside: str = "I") -> list[str]:
    """The tokens' labels, shared out among their words. `inside` is the prefix of a span's inner words."""
    shared = list[str]()
    for token, words in itertools.groupby(owners):
        count, options = len(list(words)), marks.options(labels[token])
        if count == 1 or not options:
            shared += [labels[token]] * count
        else:
            shared += map((marks.either or "").join, zip(*(_split_tag(tag, count, inside) for tag in options)))
    return shared


def _split_tag(tag: str, count: int, inside: str) -> list[str]:
    if tag == OUTSIDE:
        return [tag] * count
    first, last = "B" if tag[0] in "BSU" else inside, {"S": "E", "E": "E", "U": "L", "L": "L"}.get(tag[0], inside)
    return [prefix + tag[1:] for prefix in (first, *[inside] * (count - 2), last)]


def on_tokens(of_words: Sequence[Any], owners: Sequence[int], others: Sequence[Any]) -> list[Any]:
    """For each token, the value of its first word, or if it has none its value in `others`."""
    by_token = dict(zip(reversed(owners), reversed(of_words)))
    return [by_token.get(token, other) for token, other in enumerate(others)]


def tagging_on_tokens(tagging: Tagging, owners: Sequence[int], scheme: Scheme | None, unread: Tagging) -> Tagging:
    """A token with no word is in a span if its neighbours are, and else outside. Without spans it is as in `unread`."""

    def spans(tags: Sequence[str]) -> list[Span]:
        return [Span(owners[start], owners[end - 1] + 1, kind) for start, end, kind in read_spans(tags)]

    def moved(tags: Sequence[str]) -> list[str]:
        return write_tags(spans(tags), len(unread[0]), scheme) if scheme else on_tokens(tags, owners, unread[0])

    tags, (of_tags, of_spans, n_best) = tagging
    certainty = [1.0] * len(unread[0]) if scheme and of_spans is not None else list(unread[1].probabilities)
    for (start, end, _), share in zip(spans(tags), of_spans) if of_spans else ():
        certainty[start:end] = [share] * (end - start)
    ranked = n_best and [{**reading, "tags": moved(reading["tags"])} for reading in n_best]
    return moved(tags), Predicted(on_tokens(of_tags, owners, certainty), of_spans, ranked)


def graph_on_tokens(graph: FactorGraph, encoded: EncodedWords) -> FactorGraph:
    """Each chain is named by a variable for each token: that of its first word, or padding if it has none."""
    places = np.full((len(encoded.docs), max(map(len, encoded.docs))), -1)
    for item, row in enumerate(places):
        tokens, firsts = np.unique(np.array(encoded.owners_of(item), dtype=np.int64), return_index=True)
        row[tokens] = firsts
    items = np.arange(len(places))[:, None]
    parts = {
        name: part[:, 0] if isinstance(part, Variables) else part.variables[items, places].where(places >= 0)
        for name, part in graph.parts.items()
    }
    return graph._named(parts, graph.labels)
