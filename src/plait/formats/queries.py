"""Queries with an intent and slots: a folder of seq.in, seq.out and label, JSON, Rasa's YAML, or a text a line."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from plait.errors import InputError
from plait.formats.conll import split_on_spaces
from plait.formats.files import PathLike, is_path, read_lines
from plait.formats.marks import Marks
from plait.formats.offsets import read_offsets, tagged_spans
from plait.formats.rasa import rasa_files, read_rasa
from plait.formats.records import Place, accepted, read_records
from plait.formats.spans import AnnotatedSpan, is_span_tag
from plait.formats.tokens import Offsets, are_strings, between_spaces, with_offsets

# A file or a folder; or what the lines of a file would hold.
Queries = PathLike | Iterable[Any]

_NO_MARKS = Marks()


class Query(NamedTuple):
    """Its labels are `slots` over characters, or `tags` for its tokens. What the input does not give is None."""

    text: str
    offsets: Offsets | None = None
    tags: list[str] | None = None
    slots: Sequence[AnnotatedSpan] = ()
    intent: str | None = None
    place: Place = Place()

    @property
    def tokens(self) -> list[str]:
        return [self.text[start:end] for start, end in self.offsets or ()]

    @property
    def spans(self) -> Sequence[AnnotatedSpan]:
        """Over characters, however they were given."""
        return tagged_spans(self.tags, self.offsets) if self.tags and self.offsets else self.slots

    def fault(self, cause: str) -> InputError:
        return self.place.fault(cause)


def is_query_folder(path: Path) -> bool:
    return any((path / f"{name}{ending}").exists() for name in ("seq.in", "seq.out") for ending in ("", ".gz"))


def holds_rasa(path: PathLike) -> bool:
    return not is_query_folder(Path(path)) and bool(rasa_files(path))


def read_labelled(queries: Queries, marks: Marks = _NO_MARKS) -> Iterator[Query]:
    """To train on or to score."""
    if is_path(queries) and Path(queries).is_dir() and not holds_rasa(queries):
        yield from _read_folder(Path(queries), marks)
        return
    for record, place in accepted(_records(queries, are_json=True)):
        if isinstance(record, Query):
            yield record
            continue
        if not isinstance(record, Mapping) or not isinstance(record.get("intent"), str) or not record["intent"].strip():
            raise place.fault('a query must be an object with a string "intent", such as {"text": …, "intent": …}')
        yield _with_labels(record, _text_of(record, place, with_tokens="tags" in record), marks)


def read_to_predict(queries: Queries, keep: bool = False) -> Iterator[Query]:
    """Each is a text, or a record. Only with `keep` are a record's labels read."""
    for record, place in _records(queries, are_json=keep):
        if isinstance(record, str):
            yield Query(record, place=place)
        elif keep:
            yield _with_labels(record, _text_of(record, place, with_tokens=True), Marks.for_keeping(), False)
        else:
            yield _text_of(record, place, with_tokens=False)


def _records(queries: Queries, are_json: bool) -> Iterator[tuple[Any, Place]]:
    if not (is_path(queries) and holds_rasa(queries)):
        return read_records(queries, "query", are_json)
    return iter(read_rasa(queries).examples)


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
        yield _with_labels(record, _text_of(record, Place(paths[1], number), True), marks)


def _text_of(record: Any, place: Place, with_tokens: bool) -> Query:
    text, tokens = (record.get(key) if isinstance(record, Mapping) else None for key in ("text", "tokens"))
    if not isinstance(text, str) and not are_strings(tokens):
        raise place.fault('a query needs a string "text", or "tokens" and "tags" that are lists of strings')
    if not are_strings(tokens) or (isinstance(text, str) and not with_tokens):
        return Query(str(text), place=place)
    text, offsets = with_offsets(tokens, text if isinstance(text, str) else None)
    return Query(text, offsets if with_tokens else None, place=place)


def _with_labels(record: Mapping[str, Any], query: Query, marks: Marks, on_spaces: bool = True) -> Query:
    """With `on_spaces`, tags that come with no tokens are for the words between the text's spaces."""
    intent = record.get("intent", "?")
    if not isinstance(intent, str):
        raise query.fault('"intent" must be a string')
    query = query._replace(intent=intent.strip())
    if "tags" not in record:
        slots = read_offsets(record, query.text, query.fault, "slot") or []
        return query._replace(slots=slots, offsets=None if slots else query.offsets)
    if not are_strings(record["tags"]):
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
