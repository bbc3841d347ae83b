"""Columns of words and span tags as documents, whose text is the words with spaces between."""

from collections.abc import Iterable, Iterator, Sequence

from plait.data.doc import Document
from plait.data.records import Place
from plait.data.spans import is_span_tag
from plait.data.tokens import with_offsets
from plait.data.treebanks.conll import Sentence
from plait.errors import InputError

_FILLERS = {"-X-", "_"}


def from_columns(sentences: Iterable[Sentence], name: str) -> Iterator[Document]:
    """The tags are in the last column that holds span tags, and the words in the first other that does not count."""
    columns = None
    for sentence in filter(len, sentences):
        word_column, tag_column = columns = columns or _word_and_tag_columns(sentence, name)
        for word, tag in enumerate(tags := sentence.column(tag_column)):
            if not is_span_tag(tag):
                raise InputError(f"{tag!r} is no span tag such as O, B-PER or I-PER", name, sentence.line_of(word))
        text, offsets = with_offsets(sentence.column(word_column))
        yield Document(text, location=Place(name, sentence.line_of(0)), offsets=offsets, tags=tags)


def texts_in_columns(sentences: Iterable[Sentence], name: str) -> Iterator[Document]:
    column = None
    for sentence in filter(len, sentences):
        column = _word_column(sentence, range(sentence.width)) if column is None else column
        yield Document(" ".join(sentence.column(column)), place=Place(name, sentence.line_of(0)))


def _word_and_tag_columns(first: Sentence, name: str) -> tuple[int, int]:
    columns = range(width := len(first.rows[0]))
    if width < 2:
        raise InputError(
            "there are no labels here; expected JSON, brat, or a word and its tag a line", name, first.line_of(0)
        )
    tags = max((column for column in columns if all(map(is_span_tag, first.column(column)))), default=width - 1)
    return _word_column(first, [column for column in columns if column != tags]), tags


def _word_column(first: Sentence, columns: Sequence[int]) -> int:
    """The first that holds neither IDs nor, unless it is the very first, span tags or fillers."""

    def has_words(column: int) -> bool:
        values = first.column(column)
        if all(map(str.isdecimal, values)):
            return False
        return column == columns[0] or not (all(map(is_span_tag, values)) or _FILLERS.issuperset(values))

    return next(filter(has_words, columns), columns[0])
