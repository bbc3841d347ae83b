"""Readers of texts and their spans: plain lines, folders, and records from JSON or a spreadsheet."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from plait.data.annotations.exports import TAG_KEYS, Records, from_records, to_predict, tokens_of
from plait.data.annotations.offsets import SPAN_KEYS
from plait.data.annotations.rasa import read_rasa
from plait.data.annotations.sheets import read_sheet
from plait.data.annotations.word_records import has_word_columns, of_word_record
from plait.data.doc import Doc
from plait.data.files import Source, files_in, read_text
from plait.data.location import SourceLocation
from plait.data.options import ReadOptions
from plait.data.records import given_records, parse_json, texts_or_objects
from plait.data.tokens import are_strings
from plait.errors import warn

TAGGED_WORD = re.compile(r"\S+([ \t]\S+){0,3}[ \t](O|B-\S+)\s*")


def of_records(records: Records, options: ReadOptions) -> Iterator[Doc]:
    if options.layer not in ("spans", "intent"):
        opening = list(itertools.islice(records := iter(records), 1))
        first, records = opening[0][0] if opening else None, itertools.chain(opening, records)
        has_tokens = isinstance(first, Mapping) and tokens_of(first) is not None and options.layer != "text"
        if (has_tokens and not options.gold) or (has_word_columns(first) and (has_tokens or options.gold)):
            return itertools.starmap(of_word_record, records)
    return from_records(records, options) if options.gold else to_predict(records, options)


def given_texts(texts: Iterable[Any], options: ReadOptions) -> Iterator[Doc]:
    """A program's texts or records. A Hugging Face data set names its tags."""
    tag_names = options.tag_names or names_in(getattr(texts, "features", None))
    records: Records = given_records(texts, options.text_noun)
    if options.layer is None:
        records = [
            ({"text": text}, place._replace(format="text")) if isinstance(text, str) else (text, place)
            for text, place in records
        ]
    return of_records(records, options._replace(tag_names=tag_names))


def given_strings(texts: Iterable[str], noun: str) -> Iterator[Doc]:
    for number, text in enumerate(texts, 1):
        yield Doc(text, None, None, SourceLocation(f"{noun} {number}", None, "text"))


def read_json(source: Source, options: ReadOptions) -> Iterator[Doc]:
    tag_names = options.tag_names or _names_beside(source.path)
    return of_records(parse_json(source.lines(), source.name), options._replace(tag_names=tag_names))


def read_table(source: Source, options: ReadOptions) -> Iterator[Doc]:
    records: Records = read_sheet(source.lines(), source.name, options.column, options.predicted)
    if options.gold and options.layer in ("spans", "columns"):
        records = _with_spans(records)
    elif options.gold:
        # An empty cell is an intent that nobody chose.
        records = (
            (row | {"intent": []} if row.get("intent", row.get("label")) == "" else row, at) for row, at in records
        )
    return of_records(records, options)


def read_rasa_examples(source: Source, options: ReadOptions) -> Iterator[Doc]:
    docs = of_records(read_rasa(source.path).examples, options)
    return docs if options.gold else (doc.replace(fields={}) for doc in docs)


def read_folder(source: Source, options: ReadOptions) -> Iterator[Doc]:
    for path in files_in(source.path, ".txt"):
        fields = {"file": path.relative_to(source.path).as_posix()}
        yield Doc(read_text(path), location=SourceLocation(path, format="text"), fields=fields)


def read_plain(source: Source, options: ReadOptions) -> Iterator[Doc]:
    """A text or a JSON object a line; or running text, in pieces; or one whole text."""
    if options.whole:
        yield Doc(read_text(source.path), location=SourceLocation(source.name))
    elif options.layer == "text":
        location = SourceLocation(source.name, format="piece")
        yield from (Doc(piece, [], location=location) for piece in source.pieces())
    else:
        for doc in to_predict(texts_or_objects(source.lines(), source.name), options):
            if doc.location.line == 1 and not doc.fields and TAGGED_WORD.fullmatch(doc.text):
                advice = "each line is read as a text of its own; if these are columns, end the name in .conll"
                warn(doc.location.fault(advice))
            yield doc


def names_in(features: Any) -> list[str]:
    """From the `features` of a Hugging Face data set: objects in Python, and dicts in its dataset_info.json."""
    if not isinstance(features, Mapping):
        return []
    node = next((features[key] for key in TAG_KEYS if key in features), None)
    for step in ("feature", "names"):
        node = node.get(step) if isinstance(node, Mapping) else getattr(node, step, None)
    return node if are_strings(node) else []


def _names_beside(path: Path) -> list[str]:
    try:
        return names_in(json.loads(read_text(path.with_name("dataset_info.json")))["features"])
    except (OSError, ValueError, LookupError, TypeError):
        return []


def _with_spans(records: Records) -> Records:
    """A sheet of bare texts would teach that there are no spans in them."""
    records = list(records)
    if records and not any(isinstance(row.get(key), list) for row, _ in records for key in (*SPAN_KEYS, "tokens")):
        raise records[0][1].fault('no column holds spans, as "entities" would with a JSON list in each cell')
    return records
