"""Which reader a source of texts needs. Every one gives `Document`s, for entities and for queries alike."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from plait.data.annotations.brat import brat_files, read_brat
from plait.data.annotations.exports import TAG_KEYS, from_records, to_predict
from plait.data.annotations.query_folder import is_query_folder, read_query_folder
from plait.data.annotations.rasa import rasa_files, read_rasa
from plait.data.annotations.sheets import read_sheet
from plait.data.annotations.tagged_columns import from_columns, texts_in_columns
from plait.data.doc import Document as Document
from plait.data.files import PathLike, extension, files_in, is_path, read_lines, read_text, source_name
from plait.data.options import ReadOptions
from plait.data.records import Place, holds_records, opens_json, parse_json, read_records, with_first_line
from plait.data.tokens import are_strings
from plait.data.treebanks.conll import read_columns
from plait.errors import InputError, warn

# A file or a folder; or records as a file of JSON would hold them, and to predict on, plain texts too.
Documents = PathLike | Iterable[Any]

_COLUMN_FILES = (".conll", ".iob", ".iob2", ".bio")
_TAGGED_WORD = re.compile(r"\S+([ \t]\S+){0,3}[ \t](O|B-\S+)\s*")


def is_sheet(path: Path) -> bool:
    return extension(path) in (".csv", ".tsv") and not path.is_dir()


class Reader(NamedTuple):
    """A format that is known by its path, with no need to open a pipe."""

    recognizes: Callable[[Path], object]
    read: Callable[[Path, ReadOptions], Iterator[Document]]
    has_intents: bool = True


# The first that recognizes a path reads it.
READERS = {
    "brat": Reader(brat_files, lambda path, _: read_brat(brat_files(path)), has_intents=False),
    "seq.in": Reader(is_query_folder, read_query_folder),
    "rasa": Reader(rasa_files, lambda path, options: from_records(read_rasa(path).examples, options)),
}


def reader_for(path: PathLike, of_queries: bool = False) -> Reader | None:
    readers = (reader for reader in READERS.values() if reader.has_intents or not of_queries)
    return next((reader for reader in readers if reader.recognizes(Path(path))), None)


def read_documents(source: Documents, options: ReadOptions) -> Iterator[Document]:
    """With their annotations, to train on or to score. A file of no other format holds JSON or columns."""
    if not is_path(source):
        tag_names = options.tag_names or _names_in(getattr(source, "features", None))
        return from_records(read_records(source, options.text_noun), options._replace(tag_names=tag_names))
    if reader := reader_for(path := Path(source), options.of_queries):
        return reader.read(path, options)
    if path.is_dir():
        wanted = "seq.in, seq.out and label" if options.of_queries else ".ann files of brat"
        raise InputError(f"the folder has no {wanted}, nor data of Rasa; for any other format, name a file", path)
    if options.of_queries and is_sheet(path):
        return from_records(read_sheet(read_lines(path), str(path)), options)
    (first, lines), name = with_first_line(source), source_name(source)
    if options.of_queries or holds_records(source) or opens_json(first):
        tag_names = options.tag_names or _names_beside(path)
        return from_records(parse_json(lines, name), options._replace(tag_names=tag_names))
    return from_columns(read_columns(lines, name), name)


def read_inputs(source: Documents, options: ReadOptions) -> Iterator[Document]:
    """To predict on, as they come: a text or a record a line, or a text for each file of a folder."""
    if not is_path(source):
        yield from to_predict(read_records(source, options.text_noun), options)
    elif Path(source).is_dir() and not options.of_queries and (paths := files_in(source, ".txt")):
        for path in paths:
            yield Document(read_text(path), place=Place(path), fields={"file": path.relative_to(source).as_posix()})
    elif rasa_files(source):
        yield from (example._replace(fields={}) for example in to_predict(read_rasa(source).examples, options))
    elif Path(source).is_dir():
        raise InputError(f"the folder has no {'data of Rasa' if options.of_queries else '.txt files'}", source)
    elif is_sheet(Path(source)):
        yield from to_predict(read_sheet(read_lines(source), str(source)), options)
    elif extension(source) in _COLUMN_FILES:
        yield from texts_in_columns(read_columns(read_lines(source), name := source_name(source)), name)
    else:
        for document in to_predict(read_records(source, options.text_noun, are_json=options.keep), options):
            if document.place.line == 1 and not document.fields and _TAGGED_WORD.fullmatch(document.text):
                advice = "each line is read as a text of its own; if these are columns, end the name in .conll"
                warn(document.place.fault(advice))
            yield document


def read_annotated(source: Documents, tag_names: Sequence[str] = ()) -> Iterator[Document]:
    return read_documents(source, ReadOptions(tag_names=tag_names))


def read_texts(source: Documents, whole: bool = False) -> Iterator[Document]:
    """With `whole`, a file is one text."""
    if whole and is_path(source) and not Path(source).is_dir():
        return iter([Document(read_text(source), place=Place(source_name(source)))])
    return read_inputs(source, ReadOptions())


def _names_in(features: Any) -> list[str]:
    """From the `features` of a Hugging Face data set: objects in Python, and dicts in its dataset_info.json."""
    node = next((features[key] for key in TAG_KEYS if key in features), None) if isinstance(features, Mapping) else None
    for step in ("feature", "names"):
        node = node.get(step) if isinstance(node, Mapping) else getattr(node, step, None)
    return node if are_strings(node) else []


def _names_beside(path: Path) -> list[str]:
    try:
        return _names_in(json.loads(read_text(path.with_name("dataset_info.json")))["features"])
    except (OSError, ValueError, LookupError, TypeError):
        return []
