"""What the pipeline reads: running text, or CoNLL-U with some of its columns."""

import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from plait.data.analysis import AnalysedSentence, Word, document_comments
from plait.data.documents import Document, read_texts
from plait.data.files import LONGEST_PIECE, PathLike, extension, is_path, read_pieces, source_name
from plait.data.given import as_inputs
from plait.data.streaming import chunks
from plait.data.treebanks.conll import Sentence, opens_conllu
from plait.data.treebanks.dependencies import Treebank, read_given_heads, read_treebank, read_trees
from plait.data.treebanks.running_text import as_analysed
from plait.data.universal import VALID
from plait.errors import InputError, warn

# From the blocks of a text to lists of its sentences.
Segment = Callable[..., Iterator[list[AnalysedSentence]]]
_MOST_COMMENTS, _LONGEST_PATH = 1_000, 255


def read_sentences(inputs: Any, segment: Segment) -> Iterator[list[tuple[int, AnalysedSentence]]]:
    """Chunks of sentences, each with the number of its text. `inputs` are as for `Pipeline.predict`."""
    if holds_documents(inputs) or not is_path(inputs):
        yield from chunks(_of_texts(as_texts(inputs), segment), _size)
    else:
        pieces, trees = _text_or_trees(inputs)
        if pieces is None:
            yield from chunks(((0, each) for each in _as_evidence(trees, source_name(inputs))), _size, inputs)
            return
        blocks, ids = _blocks(pieces, inputs), itertools.count(1)
        for sentences in segment(blocks, is_eager=not Path(inputs).is_file()):
            yield [(0, _with_id(each, next(ids))) for each in sentences]


def holds_documents(inputs: Any) -> bool:
    """Whether it is a folder or a file of several texts."""
    if isinstance(inputs, str) and (len(inputs) > _LONGEST_PATH or " " in inputs) and not os.path.exists(inputs):  # noqa: PTH110
        raise InputError(f"there is no file {inputs[:60]!r}; a text goes in a list, or in a call of the model itself")
    return is_path(inputs) and (Path(inputs).is_dir() or extension(inputs) in (".json", ".jsonl"))


def as_texts(inputs: Any) -> Iterator[Any]:
    """Each a string, a `Document`, or a list of words."""
    for text in read_texts(inputs) if is_path(inputs) else as_inputs(inputs, "texts"):
        if isinstance(text, Mapping | Document):
            [text] = read_texts([text])
            text = text._replace(fields={name: value for name, value in text.fields.items() if name != "text"})
        yield text


def _blocks(pieces: Iterable[str], *source: PathLike) -> Iterator[str]:
    """A sentence at the edge of a block may be cut differently, so a string has the same blocks as its file."""
    return map("".join, chunks(pieces, lambda piece: len(piece) // 4, *source))


def _of_texts(texts: Iterable[Any], segment: Segment) -> Iterator[tuple[int, AnalysedSentence]]:
    for number, text in enumerate(texts):
        if isinstance(text, str):
            sentences = _of_text(text, segment)
        elif isinstance(text, Document):
            sentences = _of_document(text, number + 1, segment)
        else:
            sentences = _as_evidence(read_treebank([text]), f"sentence {number}")
        yield from ((number, sentence) for sentence in sentences)


def _of_text(text: str, segment: Segment) -> Iterator[AnalysedSentence]:
    blocks = _blocks(iter(partial(io.StringIO(text).readline, LONGEST_PIECE), ""))
    return map(_with_id, itertools.chain.from_iterable(segment(blocks)), itertools.count(1))


def _of_document(document: Document, number: int, segment: Segment) -> Iterator[AnalysedSentence]:
    """For one file of several texts, in which each must end with a space and no ID may come twice."""
    if sentences := list(_of_text(document.text, segment)):
        sentences[0].comments = document_comments({"id": number, **document.fields})
        sentences[-1].tokens[-1].spaces_after = sentences[-1].tokens[-1].spaces_after or " "
    for sentence in sentences:
        sentence.document = document.fields
        yield _with_id(sentence, f"{number}-{sentence.id}")


def _with_id(sentence: AnalysedSentence, name: object) -> AnalysedSentence:
    sentence.id = str(name)
    return sentence


def _size(numbered: tuple[int, AnalysedSentence]) -> int:
    return len(numbered[1].tokens)


def _text_or_trees(path: PathLike) -> tuple[Iterator[str] | None, Iterator[Sentence]]:
    """The pieces of a text; or None, and the sentences of CoNLL-U, which is known by its name or by its first row."""
    if extension(path) == ".conllu":
        return None, read_treebank(path)
    pieces, opening = read_pieces(path), []
    for piece in itertools.islice(pieces, _MOST_COMMENTS):
        opening.append(piece)
        if piece.strip() and not piece.startswith("#"):
            break
    whole = itertools.chain(opening, pieces)
    if opens_conllu("".join(opening[-1:]), is_expected=True):
        return None, read_trees((each.rstrip("\r\n") for each in whole), source_name(path))
    return whole, iter(())


def _as_evidence(sentences: Iterable[Sentence], name: str) -> Iterator[AnalysedSentence]:
    """What is given is kept, so it must be what a valid answer could hold."""
    for given, sentence in as_analysed(sentences, name):
        read_given_heads(given, name)
        for at, column, value, valid in _invalid(sentence.words):
            if column != "feats" or len(value) != len(valid):
                cause = f"{column.upper()} is {value!r}, which Universal Dependencies does not allow"
                raise InputError(
                    f"{cause}; give one that it does, or _ for the model to choose", name, given.line_of(at)
                )
            sentence.words[at].feats = valid
        yield sentence


def read_gold(treebank: Treebank, purpose: str) -> list[tuple[Sentence, AnalysedSentence]]:
    pairs = list(as_analysed(read_treebank(treebank), name := source_name(treebank)))
    if not any(word.head >= 0 for _, sentence in pairs for word in sentence.words):
        raise InputError(f"there are no sentences with a HEAD to {purpose}", name)
    return pairs


def warn_of_invalid_labels(pairs: Sequence[tuple[Sentence, AnalysedSentence]], name: str) -> None:
    """Once for each column."""
    seen = set()
    for given, sentence in pairs:
        for at, column, value, valid in _invalid(sentence.words):
            if column not in seen:
                cause = f"Universal Dependencies does not allow the {column.upper()} {value!r}"
                warn(InputError(f"{cause}; the model learns it, but writes {valid!r}", name, given.line_of(at)))
                seen.add(column)


def _invalid(words: Sequence[Word]) -> Iterator[tuple[int, str, str, str]]:
    for column, make_valid in VALID.items():
        for at, word in enumerate(words):
            if (value := getattr(word, column)) != "_" and (valid := make_valid(value)) != value:
                yield at, column, value, valid
