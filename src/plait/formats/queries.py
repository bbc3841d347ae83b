"""Queries with an intent and slots: a folder of seq.in, seq.out and label, or JSON Lines."""

import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard, TypeVar

from plait.errors import InputError
from plait.formats.conll import split_on_spaces
from plait.formats.files import PathLike, read_lines, source_name
from plait.formats.marks import Marks
from plait.formats.spans import OUTSIDE, SCHEMES, Span, is_span_tag, write_tags

MOST_TOKENS = 2_000

_Record = TypeVar("_Record")
_NO_MARKS = Marks()
_CHUNK = re.compile(r"\S+")
_BETWEEN_SPACES = re.compile(r"[^ \t]+")


class Query(NamedTuple):
    tokens: list[str]
    tags: list[str]
    intent: str


@dataclass(slots=True)
class Tokenized:
    text: str
    tokens: list[str]
    offsets: list[tuple[int, int]]
    given: Query | None = None  # labels to keep

    def __len__(self) -> int:
        return len(self.tokens)


def tokenize(texts: Iterable[str], on_spaces: bool, source: object = None) -> Iterator[Tokenized]:
    for number, text in enumerate(texts, 1):
        offsets = token_offsets(text, on_spaces)
        _check_length(len(offsets), source, number)
        yield Tokenized(text, [text[start:end] for start, end in offsets], offsets)


def token_offsets(text: str, tokenized: bool = False) -> list[tuple[int, int]]:
    """Split on white space, then split punctuation off both ends of each piece, so that 7:30 and it's stay whole."""
    if tokenized:
        return [match.span() for match in _BETWEEN_SPACES.finditer(text)]
    cuts: list[tuple[int, int]] = []
    for match in _CHUNK.finditer(text):
        first, last = start, end = match.span()
        while first < last and unicodedata.category(text[first]).startswith("P"):
            first += 1
        while first < last and unicodedata.category(text[last - 1]).startswith("P"):
            last -= 1
        cuts += itertools.pairwise(sorted({*range(start, first + 1), *range(last, end + 1)}))
    return cuts


def _check_length(tokens: int, source: object = None, line: int | None = None) -> None:
    if tokens > MOST_TOKENS:
        raise InputError(f"this query has {tokens:,} tokens, and the limit is {MOST_TOKENS:,}", source, line)


def read_queries(path: PathLike, marks: Marks = _NO_MARKS) -> Iterator[Query]:
    if Path(path).is_dir():
        return _read_folder(Path(path), marks)
    return _read_json_lines(path, lambda record: from_record(record, marks))


def read_to_keep(path: PathLike, on_spaces: bool) -> Iterator[Tokenized]:
    return _read_json_lines(path, lambda record: to_keep(record, on_spaces))


def _checked(query: Query, marks: Marks) -> Query:
    _check_length(len(query.tokens))
    if len(query.tags) != len(query.tokens):
        raise InputError(f"{len(query.tags)} tags for {len(query.tokens)} tokens")
    for tag in (tag for text in query.tags for tag in marks.options(text)):
        if not is_span_tag(tag):
            raise InputError(f"{tag!r} is not a slot tag such as O, B-city or I-city")
    return query


def _read_folder(folder: Path, marks: Marks) -> Iterator[Query]:
    paths = []
    for name in ("seq.in", "seq.out", "label"):
        present = [path for path in (folder / name, folder / f"{name}.gz") if path.exists()]
        if not present:
            raise InputError(f"the folder has no {name}; it needs seq.in, seq.out and label", folder)
        paths.append(present[0])
    for number, lines in enumerate(itertools.zip_longest(*map(read_lines, paths)), 1):
        texts = [(line or "").strip(" \t") for line in lines]
        if not any(texts):
            continue
        for path, line, text in zip(paths, lines, texts):
            if not text:
                fault = "the file has ended" if line is None else "the line is empty"
                raise InputError(f"{fault}, but the other files have a query here", path, number)
        try:
            yield _checked(Query(split_on_spaces(texts[0]), split_on_spaces(texts[1]), texts[2]), marks)
        except InputError as error:
            raise InputError(str(error), paths[1], number) from None


def _read_json_lines(path: PathLike, parse: Callable[[Any], _Record]) -> Iterator[_Record]:
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            try:
                yield parse(json.loads(line))
            except (json.JSONDecodeError, RecursionError) as error:
                cause = f"not JSON ({getattr(error, 'msg', 'nested too deeply')}); each line must be one whole object"
                raise InputError(cause, source_name(path), number) from None
            except ValueError as error:
                raise InputError(str(error), source_name(path), number) from None


def from_record(record: Any, marks: Marks = _NO_MARKS) -> Query:
    """From `intent` with `tokens` and `tags`, or `intent` with `text` and `slots`."""
    if not isinstance(record, dict) or not isinstance(record.get("intent"), str) or not record["intent"]:
        raise InputError('a query must be an object with a string "intent"')
    if "tags" in record:
        tokens = record.get("tokens", split_on_spaces(record["text"]) if isinstance(record.get("text"), str) else None)
        if not _are_strings(tokens) or not _are_strings(record["tags"]):
            raise InputError('"tokens" and "tags" must be lists of strings')
        return _checked(Query(tokens, record["tags"], record["intent"]), marks)
    if not isinstance(record.get("text"), str) or not isinstance(record.get("slots", []), list):
        raise InputError('a query needs "tokens" and "tags", or a string "text" and a list of "slots"')
    offsets, spans = _cut_at_slots(record["text"], record.get("slots", []))
    tokens, tags = [record["text"][a:b] for a, b in offsets], write_tags(spans, len(offsets), SCHEMES["IOB2"])
    return _checked(Query(tokens, tags, record["intent"]), marks)


def to_keep(record: Any, on_spaces: bool) -> Tokenized:
    """A query from its `text` or `tokens`, with whichever of `intent`, `tags` and `slots` it has."""
    tokens = record.get("tokens") if isinstance(record, dict) else None
    text = record.get("text", " ".join(tokens) if _are_strings(tokens) else None) if isinstance(record, dict) else None
    if not isinstance(text, str) or not isinstance(intent := record.get("intent", "?"), str):
        raise InputError('a query must be an object with a string "text" or a list of "tokens"')
    if "tags" not in record and isinstance(record.get("slots"), list):
        offsets, spans = _cut_at_slots(text, record["slots"])
        tags = ["?" if tag == OUTSIDE else tag for tag in write_tags(spans, len(offsets), SCHEMES["BIOES"])]
    else:
        offsets = _find_tokens(text, tokens) if _are_strings(tokens) else token_offsets(text, on_spaces)
        tags = record.get("tags", ["?"] * len(offsets))
    if not _are_strings(tags):
        raise InputError('"tags" must be a list of strings')
    query = _checked(Query([text[a:b] for a, b in offsets], tags, intent), Marks.for_keeping())
    return Tokenized(text, query.tokens, offsets, query)


def _find_tokens(text: str, tokens: list[str]) -> list[tuple[int, int]]:
    offsets, end = [], 0
    for token in tokens:
        if (start := text.find(token, end)) < 0:
            raise InputError(f"the token {token!r} is not in the text")
        offsets.append((start, end := start + len(token)))
    return offsets


def _are_strings(values: Any) -> TypeGuard[list[str]]:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _cut_at_slots(text: str, slots: Iterable[Any]) -> tuple[list[tuple[int, int]], list[Span]]:
    """The tokens' offsets, and the slots as spans of them. A token that a slot begins or ends inside is cut there."""
    pieces: list[tuple[int, int]] = []
    spans, done = [], 0

    def take(end: int) -> None:
        pieces.extend((done + a, done + b) for a, b in token_offsets(text[done:end]))

    for start, end, slot_type in sorted(_slot(slot, text) for slot in slots):
        if start < done:
            raise InputError(f"two slots overlap at character {start}")
        take(start)
        first, done = len(pieces), start
        take(end)
        spans.append(Span(first, len(pieces), slot_type))
        done = end
    take(len(text))
    return pieces, spans


def _slot(slot: Any, text: str) -> Span:
    start, end, slot_type = (slot.get(key) if isinstance(slot, dict) else None for key in ("start", "end", "type"))
    if not (isinstance(start, int) and isinstance(end, int) and isinstance(slot_type, str) and slot_type):
        raise InputError('a slot needs a string "type", and character offsets "start" and "end"')
    if not 0 <= start < end <= len(text) or text[start:end].isspace():
        raise InputError(f"the slot from {start} to {end} covers no word of a text of {len(text)} characters")
    if slot.get("text", text[start:end]) != text[start:end]:
        raise InputError(f"the slot's text is {slot['text']!r}, but its offsets give {text[start:end]!r}")
    return Span(start, end, slot_type)
