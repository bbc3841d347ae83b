"""Texts with entities, from whichever tool: JSON, brat, tokens with tags, or columns."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from plait.errors import InputError, warn
from plait.formats import queries
from plait.formats.brat import read_brat
from plait.formats.conll import Sentence, read_columns
from plait.formats.files import PathLike, extension, files_in, is_path, read_text, source_name
from plait.formats.offsets import SPAN_KEYS, read_offsets, tagged_spans
from plait.formats.rasa import read_rasa
from plait.formats.records import Place, accepted, holds_records, opens_json, parse_json, read_records, with_first_line
from plait.formats.spans import AnnotatedSpan, is_span_tag
from plait.formats.tokens import are_strings, with_offsets

# A file or a folder; or records as a file of JSON would hold them, and to predict on, plain texts too.
Documents = PathLike | Iterable[Any]

_TAG_KEYS = ("ner_tags", "tags", "labels")
_COLUMN_FILES = (".conll", ".iob", ".iob2", ".bio")
_TAGGED_WORD = re.compile(r"\S+([ \t]\S+){0,3}[ \t](O|B-\S+)\s*")
_NEEDS_TEXT = 'a record needs a string "text", or "tokens" that are a list of strings'


class Document(NamedTuple):
    """`fields` are those of its record that a prediction carries along, such as an ID."""

    text: str
    spans: Sequence[AnnotatedSpan] = ()
    place: Place = Place()
    fields: Mapping[str, Any] = {}


def read_annotated(source: Documents, tag_names: Sequence[str] = ()) -> Iterator[Document]:
    """To train on or to score. `tag_names` stand for tags that are numbers."""
    if not is_path(source):
        return _from_records(read_records(source, "text"), tag_names or _names_in(getattr(source, "features", None)))
    annotations = files_in(path, ".ann") if (path := Path(source)).is_dir() else []
    if not annotations and queries.holds_rasa(path):
        return _from_records(read_rasa(path).examples, ())
    if path.is_dir() and not annotations:
        if not queries.is_query_folder(path):
            raise InputError("the folder has no .ann files of brat; for any other format, name a file", path)
        return (Document(each.text, each.spans, each.place) for each in queries.read_labelled(path))
    if path.is_dir() or path.suffix == ".ann" or (path.suffix == ".txt" and path.with_suffix(".ann").is_file()):
        return (Document(*each) for each in read_brat(annotations if path.is_dir() else [path.with_suffix(".ann")]))
    (first, lines), name = with_first_line(source), source_name(source)
    if holds_records(source) or opens_json(first):
        return _from_records(parse_json(lines, name), tag_names or _names_beside(path))
    return from_columns(read_columns(lines, name), name)


def read_texts(source: Documents, whole: bool = False) -> Iterator[Document]:
    """To predict on: a text or a record a line, or a text for each file of a folder, or with `whole` for the file."""
    if is_path(source) and Path(source).is_dir():
        if not (paths := files_in(source, ".txt")):
            raise InputError("the folder has no .txt files", source)
        for path in paths:
            yield Document(read_text(path), (), Place(path), {"file": path.relative_to(source).as_posix()})
    elif is_path(source) and whole:
        yield Document(read_text(source), (), Place(source_name(source)))
    elif is_path(source) and extension(source) in _COLUMN_FILES:
        words = None
        for sentence in filter(len, read_columns(with_first_line(source)[1], name := source_name(source))):
            words = _word_column(sentence, range(sentence.width)) if words is None else words
            yield Document(" ".join(sentence.column(words)), (), Place(name, sentence.line_of(0)))
    else:
        yield from (_unlabelled(*each) for each in read_records(source, "text", are_json=False))


def from_columns(sentences: Iterable[Sentence], name: str) -> Iterator[Document]:
    """The tags are in the last column that holds span tags, and the words in the first other that does not count."""
    columns = None
    for sentence in filter(len, sentences):
        words, tags = columns = columns or _word_and_tag_columns(sentence, name)
        for word, tag in enumerate(sentence.column(tags)):
            if not is_span_tag(tag):
                raise InputError(f"{tag!r} is no span tag such as O, B-PER or I-PER", name, sentence.line_of(word))
        text, offsets = with_offsets(sentence.column(words))
        yield Document(text, tagged_spans(sentence.column(tags), offsets), Place(name, sentence.line_of(0)))


def _word_and_tag_columns(first: Sentence, name: str) -> tuple[int, int]:
    columns = range(width := len(first.rows[0]))
    if width < 2:
        raise InputError(
            "there are no labels here; expected JSON, brat, or a word and its tag a line", name, first.line_of(0)
        )
    tags = max((each for each in columns if all(map(is_span_tag, first.column(each)))), default=width - 1)
    return _word_column(first, [each for each in columns if each != tags]), tags


def _word_column(first: Sentence, columns: Sequence[int]) -> int:
    """The first that holds neither IDs nor, unless it is the very first, span tags."""

    def has_words(at: int) -> bool:
        values = first.column(at)
        return not all(map(str.isdecimal, values)) and (at == columns[0] or not all(map(is_span_tag, values)))

    return next(filter(has_words, columns), columns[0])


def _unlabelled(record: Any, place: Place) -> Document:
    if isinstance(record, Document):
        return record
    if isinstance(record, str):
        if place.line == 1 and _TAGGED_WORD.fullmatch(record):
            warn(place.fault("each line is read as a text of its own; if these are columns, end the name in .conll"))
        return Document(record, (), place)
    text = _text_of(record, place)
    return Document(
        text, (), place, {key: record[key] for key in record if key not in (*SPAN_KEYS, *_TAG_KEYS, "answer")}
    )


def _text_of(record: Any, place: Place) -> str:
    text, tokens = (record.get(key) if isinstance(record, Mapping) else None for key in ("text", "tokens"))
    if not isinstance(text, str) and not are_strings(tokens):
        raise place.fault(_NEEDS_TEXT)
    return text if isinstance(text, str) else " ".join(tokens or ())


def _from_records(records: Iterable[tuple[Any, Place]], tag_names: Sequence[str]) -> Iterator[Document]:
    for record, place in accepted(records):
        if isinstance(record, Document):
            yield record
            continue
        text = _text_of(record, place)
        spans, key = read_offsets(record, text, place.fault, "span"), next(filter(record.get, _TAG_KEYS), None)
        if spans is None and key and are_strings(tokens := record.get("tokens")):
            text, offsets = with_offsets(tokens, text)
            spans = tagged_spans(_tags(record[key], len(tokens), tag_names, place), offsets)
        yield Document(text, spans or [], place)


def _tags(tags: Any, count: int, names: Sequence[str], place: Place) -> list[str]:
    if not isinstance(tags, list) or len(tags) != count:
        raise place.fault(f"{len(tags) if isinstance(tags, list) else 'no list of'} tags for {count} tokens")
    if all(isinstance(each, Integral) for each in tags):
        if not names:
            raise place.fault("the tags are numbers; name them in order with --labels, such as O,B-PER,I-PER")
        if wrong := [each for each in tags if not 0 <= each < len(names)]:
            raise place.fault(f"the tag {wrong[0]} has no name: the labels are 0 to {len(names) - 1}")
        tags = [names[each] for each in tags]
    if wrong := [each for each in tags if not (isinstance(each, str) and is_span_tag(each))]:
        raise place.fault(f"{wrong[0]!r} is no span tag such as O, B-PER or I-PER")
    return tags


def _names_in(features: Any) -> list[str]:
    """From the `features` of a Hugging Face data set: objects in Python, and dicts in its dataset_info.json."""
    node = (
        next((features[key] for key in _TAG_KEYS if key in features), None) if isinstance(features, Mapping) else None
    )
    for step in ("feature", "names"):
        node = node.get(step) if isinstance(node, Mapping) else getattr(node, step, None)
    return node if are_strings(node) else []


def _names_beside(path: Path) -> list[str]:
    try:
        return _names_in(json.loads(read_text(path.with_name("dataset_info.json")))["features"])
    except (OSError, ValueError, LookupError, TypeError):
        return []
