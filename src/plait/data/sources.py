"""Several sources' annotations, gathered by the text that they are about."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from plait.data.doc import Doc
from plait.data.files import is_path, source_name
from plait.data.formats import read
from plait.data.options import ReadOptions
from plait.errors import InputError

# The source whose annotations are known to be right.
GOLD = None
Source = str | None


@dataclass
class AnnotatedText:
    """`doc` is the first record of it."""

    doc: Doc
    annotations: dict[Source, Doc] = field(default_factory=dict)

    def add(self, source: Source, doc: Doc) -> None:
        """A source's records of one text add up."""
        if earlier := self.annotations.get(source):
            doc = earlier.replace(spans=sorted({*earlier.spans, *doc.spans}), intent=doc.intent or earlier.intent)
        self.annotations[source] = doc


def read_sources(given: Any, options: ReadOptions) -> Iterator[Doc]:
    """From a file, a folder or records; a list of files; or a dict of any of those by the name of their source.

    A record that names no `annotator` is by its file, unless nothing in the file is labelled.
    """
    if not isinstance(given, Mapping):
        parts = [given] if is_path(given) else list(given)
        are_files = is_path(given) or any(map(_is_file, parts[:1]))
        given = {source_name(part): part for part in parts} if are_files else {"the records": parts}
    for name, part in given.items():
        docs = [doc for doc in read(part, options) if doc or doc.annotator or doc.text_id is not None]
        if not docs:
            raise InputError("there are no texts", source_name(part))
        is_labelled = any(doc.spans or doc.intent for doc in docs)
        for doc in docs:
            doc.annotator = doc.annotator or (str(name) if is_labelled else None)
        yield from docs


def _is_file(item: Any) -> bool:
    """In a list, a string that names no file is a text."""
    return isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.exists(item))  # noqa: PTH110


def _key(doc: Doc) -> Any:
    return doc.text_id if doc.text_id is None or isinstance(doc.text_id, tuple) else str(doc.text_id)


def shown_id(doc: Doc, number: int) -> Any:
    """That of its record, or else its number from 1."""
    given = doc.fields.get("id", doc.text_id[0] if isinstance(doc.text_id, tuple) else doc.text_id)
    return number + 1 if given is None else given


def gathered(docs: Iterable[Doc], gold: Iterable[Doc] = ()) -> list[AnnotatedText]:
    """In order of first appearance. Records are of one text if they have one ID, or else if their texts are the same.

    Raises:
        InputError: two records of one ID have different texts.
    """
    records = [*((doc.annotator or "", doc) for doc in docs), *((GOLD, doc) for doc in gold)]
    sources_of_id = Counter(name for name, _ in {(_key(doc), source) for source, doc in records} if name)
    # IDs that no two sources share may number the records, and not the texts.
    ids_link = any(count > 1 for count in sources_of_id.values())
    texts, by_id, by_text = list[AnnotatedText](), dict[Any, AnnotatedText](), dict[str, list[AnnotatedText]]()
    looked_at = Counter[tuple[Source, str]]()
    for source, doc in records:
        text, alike = by_id.get(key := _key(doc)), by_text.setdefault(doc.text, [])
        if text and text.doc.text != doc.text:
            at = len(os.path.commonprefix([doc.text, text.doc.text]))  # noqa: RUF071
            cause = f"the text of ID {doc.text_id} differs from that at {text.doc.location}, from character {at}"
            raise doc.location.fault(f"{cause}: {doc.text[at : at + 20]!r} and {text.doc.text[at : at + 20]!r}")
        # A source's second record of the same words is about the second such text.
        if not text and (number := looked_at[source, doc.text]) < len(alike):
            is_other = ids_link and key and alike[number].doc.location.name == doc.location.name
            text = None if is_other or source in alike[number].annotations else alike[number]
        looked_at[source, doc.text] += 1
        if not text:
            texts.append(text := AnnotatedText(doc))
            alike.append(text)
        if key:
            by_id[key] = text
        if source != "":
            text.add(source, doc)
    return texts
