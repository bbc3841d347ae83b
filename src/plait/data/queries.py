"""Queries are documents that have an intent."""

from collections.abc import Iterable, Iterator

from plait.data.doc import Document
from plait.data.documents import READERS, Documents, read_documents, read_inputs, reader_for
from plait.data.files import PathLike
from plait.data.marks import Marks
from plait.data.options import ReadOptions
from plait.errors import warn

_NO_MARKS = Marks()
_NEEDS_INTENT = (
    'a query needs a string "intent", such as {"text": …, "intent": …}; of several choices in Label Studio, name one so'
)


def holds_rasa(path: PathLike) -> bool:
    return reader_for(path, of_queries=True) is READERS["rasa"]


def read_labelled(queries: Documents, marks: Marks = _NO_MARKS) -> Iterator[Document]:
    """To train on or to score."""
    return with_intents(read_documents(queries, ReadOptions("intent", marks=marks)))


def with_intents(documents: Iterable[Document]) -> Iterator[Document]:
    left_out = []
    for document in documents:
        if document.intent is None:
            raise document.place.fault(_NEEDS_INTENT)
        if document.intent:
            yield document
        else:
            left_out.append(document.place)
    if left_out:
        warn(left_out[0].fault(f"queries for which no intent was chosen are left out: {len(left_out):,}, from here"))


def read_to_predict(queries: Documents, keep: bool = False) -> Iterator[Document]:
    """Each is a text, or a record. Only with `keep` are a record's labels read."""
    return read_inputs(queries, ReadOptions("intent", marks=Marks.for_keeping(), keep=keep))


def with_tags(query: Document, tags: list[str]) -> Document:
    if len(tags) != len(query.offsets or ()):
        raise query.place.fault(f"{len(tags)} tags for {len(query.offsets or ())} tokens")
    return query._replace(tags=tags)
