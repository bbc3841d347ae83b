"""From what the pipeline reads to sentences, and from those back to whole texts."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from plait.data.conllu_rows import document_comments
from plait.data.doc import Doc
from plait.data.files import LONGEST_PIECE, PathLike, is_path
from plait.data.formats import read
from plait.data.options import ReadOptions
from plait.data.streaming import chunks
from plait.data.treebanks.conllu import given_heads
from plait.data.universal import VALID
from plait.errors import InputError, warn
from plait.tasks.base.options import Options
from plait.tasks.pipeline.segmenter import Segmenter

_LONGEST_PATH = 255


def read_texts(source: Any, segmenter: Segmenter, options: Options) -> Iterator[tuple[Doc | None, Iterator[Doc]]]:
    """Each text with its sentences. A plain file or one of CoNLL-U is one text, which is never held: it is None."""
    if isinstance(source, str) and (len(source) > _LONGEST_PATH or " " in source) and not os.path.exists(source):  # noqa: PTH110
        raise InputError(f"there is no file {source[:60]!r}; a text goes in a list, or in a call of the model itself")
    docs = read(source, ReadOptions("text", gold=False, column=options.column))
    for number, doc in enumerate(docs, 1):
        if doc.location.format == "piece":
            blocks = _blocks((piece.text for piece in itertools.chain([doc], docs)), source)
            yield None, _numbered(segmenter.sentences_of(blocks, options, is_eager=not Path(source).is_file()))
        elif doc.location.format == "conllu" and is_path(source):
            yield None, map(_as_evidence, itertools.chain([doc], docs))
        elif doc.location.format in ("conllu", "words") and doc.forms:
            yield None, map(_as_evidence, [doc])
        else:
            blocks = _blocks(iter(partial(io.StringIO(doc.text).readline, LONGEST_PIECE), ""))
            sentences = _numbered(segmenter.sentences_of(blocks, options))
            doc.fields = {name: value for name, value in doc.fields.items() if name != "text"}
            yield doc, _of_record(doc, number, list(sentences)) if doc.fields or is_path(source) else sentences


def whole_text(given: Doc | None, sentences: list[Doc]) -> Doc:
    if given is not None:
        return Doc.of_sentences(given.text, sentences, fields=given.fields)
    pieces, at = list[str](), 0
    for sentence in sentences:
        # Between two sentences of CoNLL-U, offsets leave room for a blank line.
        pieces += sentence.spaces_before or "\n" * (sentence.start - at), sentence.text, sentence.spaces_after
        at = sentence.end + len(sentence.spaces_after)
    return Doc.of_sentences("".join(pieces), sentences)


def _blocks(pieces: Iterable[str], *source: PathLike) -> Iterator[str]:
    """A sentence at the edge of a block may be cut differently, so a string has the same blocks as its file."""
    return map("".join, chunks(pieces, lambda piece: len(piece) // 4, *source))


def _numbered(sentences: Iterable[Doc]) -> Iterator[Doc]:
    for number, sentence in enumerate(sentences, 1):
        sentence.id = str(number)
        yield sentence


def _of_record(record: Doc, number: int, sentences: list[Doc]) -> Iterator[Doc]:
    """For one file of several texts, in which each must end with a space and no ID may come twice."""
    if sentences:
        sentences[0].comments = document_comments({"id": number, **record.fields})
        sentences[-1].spaces_after = sentences[-1].spaces_after or " "
    for sentence in sentences:
        sentence.fields, sentence.id = record.fields, f"{number}-{sentence.id}"
    return iter(sentences)


def _as_evidence(sentence: Doc) -> Doc:
    """What is given is kept, so it must be what a valid answer could hold."""
    given_heads(sentence)
    for word, column, value, valid in list(_invalid(sentence)):
        if column != "feats" or len(value) != len(valid):
            cause = f"{column.upper()} is {value!r}, which Universal Dependencies does not allow"
            raise sentence.location.fault(f"{cause}; give one that it does, or _ for the model to choose", word)
        sentence.columns[column][word] = valid
    return sentence


def warn_of_invalid_labels(sentences: Sequence[Doc]) -> None:
    """Once for each column."""
    seen = set()
    for sentence in sentences:
        for word, column, value, valid in _invalid(sentence):
            if column not in seen:
                cause = f"Universal Dependencies does not allow the {column.upper()} {value!r}"
                warn(sentence.location.fault(f"{cause}; the model learns it, but writes {valid!r}", word))
                seen.add(column)


def _invalid(sentence: Doc) -> Iterator[tuple[int, str, str, str]]:
    for column, make_valid in VALID.items():
        for word, value in enumerate(sentence.column(column)):
            if value != "_" and (valid := make_valid(value)) != value:
                yield word, column, value, valid
