"""Queries with an intent and slots: a folder of seq.in, seq.out and label, JSON Lines, or a text a line."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from plait.errors import InputError
from plait.formats.conll import split_on_spaces
from plait.formats.files import PathLike, extension, is_path, read_lines, source_name
from plait.formats.given import as_inputs
from plait.formats.marks import Marks
from plait.formats.spans import Span, is_span_tag
from plait.formats.tokens import Offsets, between_spaces, find_tokens

# A file or a folder; or what the lines of a file would hold.
Queries = PathLike | Iterable[str | Mapping[str, Any]]

# What annotation tools call a record's slots, and the start, the end and the type of one.
_SLOTS = ("slots", "entities", "spans")
_SLOT_FIELDS = (("start", "start_offset"), ("end", "end_offset"), ("type", "entity", "label"))
_NO_MARKS = Marks()


class Query(NamedTuple):
    """Its labels are `slots` over characters, or `tags` for its tokens. What the input does not give is None."""

    text: str
    offsets: Offsets | None = None
    tags: list[str] | None = None
    slots: Sequence[Span] = ()
    intent: str | None = None
    source: object = None
    line: int = 0

    @property
    def tokens(self) -> list[str]:
        return [self.text[start:end] for start, end in self.offsets or ()]

    def fault(self, cause: str) -> InputError:
        return InputError(cause, self.source, self.line) if self.source else InputError(f"query {self.line}: {cause}")


def read_labelled(queries: Queries, marks: Marks = _NO_MARKS) -> Iterator[Query]:
    """To train on or to score."""
    if is_path(queries) and Path(queries).is_dir():
        yield from _read_folder(Path(queries), marks)
        return
    for record, place in _records(queries, are_json=True):
        if not isinstance(record, Mapping) or not isinstance(record.get("intent"), str) or not record["intent"].strip():
            raise place.fault('a query must be an object with a string "intent", such as {"text": …, "intent": …}')
        yield _with_labels(record, _text_of(record, place, with_tokens="tags" in record), marks)


def read_to_predict(queries: Queries, keep: bool = False) -> Iterator[Query]:
    """Each is a text, or a record. Only with `keep` are a record's labels read."""
    for record, place in _records(queries, are_json=keep):
        if isinstance(record, str):
            yield place._replace(text=record)
        elif keep:
            yield _with_labels(record, _text_of(record, place, with_tokens=True), Marks.for_keeping(), False)
        else:
            yield _text_of(record, place, with_tokens=False)


def holds_records(path: PathLike) -> bool:
    return extension(path) in (".jsonl", ".ndjson", ".json")


def _records(queries: Any, are_json: bool) -> Iterator[tuple[Any, Query]]:
    """Each with an empty query that knows its place. Unless they `are_json`, a line that is no record is a text."""
    if not is_path(queries):
        yield from ((record, Query("", line=number)) for number, record in enumerate(as_inputs(queries, "queries"), 1))
        return
    are_json = are_json or holds_records(queries)
    for number, line in enumerate(read_lines(queries), 1):
        place, record = Query("", source=source_name(queries), line=number), None
        if are_json and not line.strip():
            continue
        try:
            record = json.loads(line) if are_json or line.lstrip().startswith("{") else None
        except (ValueError, RecursionError) as error:
            if are_json:
                cause = getattr(error, "msg", "too deep or too long")
                raise place.fault(f"not JSON ({cause}); each line must be one whole object") from None
        yield record if are_json or record else line, place


def _read_folder(folder: Path, marks: Marks) -> Iterator[Query]:
    paths = []
    for name in ("seq.in", "seq.out", "label"):
        present = [path for path in (folder / name, folder / f"{name}.gz") if path.exists()]
        if not present:
            raise InputError(f"the folder has no {name}; it needs seq.in, seq.out and label", folder)
        paths.append(present[0])
    for number, lines in enumerate(itertools.zip_longest(*map(read_lines, paths)), 1):
        texts = [(line or "").strip() for line in lines]
        if not any(texts):
            continue
        for path, line, text in zip(paths, lines, texts):
            if not text:
                fault = "the file has ended" if line is None else "the line is empty"
                raise InputError(f"{fault}, but the other files have a query here", path, number)
        record = {"tokens": split_on_spaces(texts[0]), "tags": texts[1].split(), "intent": texts[2]}
        yield _with_labels(record, _text_of(record, Query("", source=paths[1], line=number), True), marks)


def _text_of(record: Any, place: Query, with_tokens: bool) -> Query:
    text, tokens = (record.get(key) if isinstance(record, Mapping) else None for key in ("text", "tokens"))
    if not isinstance(text, str) and not _are_strings(tokens):
        raise place.fault('a query needs a string "text", or "tokens" and "tags" that are lists of strings')
    if not _are_strings(tokens) or (isinstance(text, str) and not with_tokens):
        return place._replace(text=str(text))
    if isinstance(text, str):
        # Tokens that were lower-cased, say, are not in the text, and then they stand for it.
        with suppress(ValueError):
            return place._replace(text=text, offsets=find_tokens(text, tokens))
    text = " ".join(tokens)
    ends = itertools.accumulate(len(token) + 1 for token in tokens)
    offsets = [(end - 1 - len(token), end - 1) for token, end in zip(tokens, ends)]
    return place._replace(text=text, offsets=offsets if with_tokens else None)


def _with_labels(record: Mapping[str, Any], query: Query, marks: Marks, on_spaces: bool = True) -> Query:
    """With `on_spaces`, tags that come with no tokens are for the words between the text's spaces."""
    intent = record.get("intent", "?")
    if not isinstance(intent, str):
        raise query.fault('"intent" must be a string')
    query = query._replace(intent=intent.strip())
    if "tags" not in record:
        slots = _slots(record, query)
        return query._replace(slots=slots, offsets=None if slots else query.offsets)
    if not _are_strings(record["tags"]):
        raise query.fault('"tokens" and "tags" must be lists of strings')
    tags = [tag.strip() for tag in record["tags"]]
    for tag in (tag for text in tags for tag in marks.options(text)):
        if not is_span_tag(tag):
            raise query.fault(f"{tag!r} is not a slot tag such as O, B-city or I-city")
    if query.offsets is None and on_spaces:
        query = query._replace(offsets=between_spaces(query.text))
    return query._replace(tags=tags) if query.offsets is None else with_tags(query, tags)


def with_tags(query: Query, tags: list[str]) -> Query:
    if len(tags) != len(query.offsets or ()):
        raise query.fault(f"{len(tags)} tags for {len(query.offsets or ())} tokens")
    return query._replace(tags=tags)


def _are_strings(values: Any) -> TypeGuard[list[str]]:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _slots(record: Mapping[str, Any], query: Query) -> list[Span]:
    key = next((key for key in _SLOTS if record.get(key)), None)
    if key is None:
        for other, value in record.items():
            if other != "tokens" and isinstance(value, list) and value and None not in _fields(value[0])[:2]:
                raise query.fault(f'"{other}" seems to hold slots; name it "slots", "entities" or "spans"')
        return []
    if not isinstance(record[key], list):
        raise query.fault(f'"{key}" must be a list')
    slots = sorted({_slot(each, query) for each in record[key]})
    for first, second in itertools.pairwise(slots):
        if second.start < first.end:
            raise query.fault(f"two slots overlap at character {second.start}")
    return slots


def _fields(slot: Any) -> list[Any]:
    if isinstance(slot, Mapping):
        return [next((slot[name] for name in names if name in slot), None) for names in _SLOT_FIELDS]
    return list(slot) if isinstance(slot, list | tuple) and len(slot) == 3 else [None] * 3


def _slot(slot: Any, query: Query) -> Span:
    """Without the white space that a drag of the mouse takes in."""
    start, end, slot_type = _fields(slot)
    if not (isinstance(start, int) and isinstance(end, int) and isinstance(slot_type, str) and slot_type.strip()):
        raise query.fault('a slot needs a string "type", and character offsets "start" and "end"')
    text = query.text[start:end]
    if not 0 <= start < end <= len(query.text) or text.isspace():
        raise query.fault(f"the slot from {start} to {end} covers no word of a text of {len(query.text)} characters")
    if isinstance(slot, Mapping) and slot.get("text", text) != text:
        raise query.fault(f"the slot's text is {slot['text']!r}, but its offsets give {text!r}")
    return Span(end - len(text.lstrip()), start + len(text.rstrip()), slot_type.strip())
