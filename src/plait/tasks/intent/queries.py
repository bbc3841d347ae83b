"""Queries on their way into the intent model, and out of it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from plait.errors import InputError
from plait.formats.files import PathLike, is_path, source_name
from plait.formats.highlighting import Prediction
from plait.formats.marks import Marks
from plait.formats.queries import Query, Tokenized, from_record, read_queries
from plait.tasks.features.words import Words

# A folder, a JSON Lines file, or the objects that such a file would hold.
Corpus = PathLike | Iterable[Mapping[str, Any]]


def as_record(query: Tokenized, reading: dict[str, Any]) -> Prediction:
    record = Prediction(text=query.text, tokens=query.tokens, **reading)
    record["slots"] = record.pop("spans")
    for slot in record["slots"]:
        start, end = query.offsets[slot["start"]][0], query.offsets[slot["end"] - 1][1]
        slot.update(start=start, end=end, text=query.text[start:end])
    return record


def query_fault(source: str | None, before: int, cause: str, query: int, _: int) -> InputError:
    return InputError(f"query {before + query + 1}: {cause}", source)


def file_name(corpus: object) -> str | None:
    return source_name(corpus) if is_path(corpus) else None


def read_corpus(corpus: Corpus, purpose: str, marks: Marks | None = None) -> list[Query]:
    marks = marks or Marks()
    if isinstance(corpus, str | os.PathLike):
        queries = list(read_queries(corpus, marks))
    else:
        queries = [from_record(record, marks) for record in corpus]
    if not any(query.tokens for query in queries):
        raise InputError(f"there are no queries to {purpose}", file_name(corpus))
    return queries


def as_words(queries: Sequence[Sequence[str]]) -> Words:
    return Words([[token for tokens in queries for token in tokens]], np.array([len(tokens) for tokens in queries]))
