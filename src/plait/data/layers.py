"""From what a format holds to what a task works on, so that any task reads any format that has what it needs."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from plait.data.conllu_rows import CONLLU_COLUMNS
from plait.data.doc import Doc
from plait.data.location import SourceLocation
from plait.data.options import ReadOptions
from plait.data.spans import are_meant_as_spans, is_span_tag
from plait.data.tree import Tree
from plait.data.treebanks.brackets import of_tree
from plait.data.treebanks.columns import column_names
from plait.data.treebanks.conllu import as_running_text, with_text, within_limit
from plait.errors import warn

_FILLERS = {"-X-", "_"}
_NEEDS_INTENT = (
    'a query needs a string "intent", such as {"text": …, "intent": …}; of several choices in Label Studio, name one so'
)


def _columns(docs: Iterable[Doc], options: ReadOptions) -> Iterator[Doc]:
    """Other formats than columns and CoNLL-U give two: the words, and their span tags or else parts of speech."""
    for doc in docs:
        if doc.location.width and ("column 1" in doc.columns or "form" in doc.columns):
            doc.tags = None
            yield doc
        elif doc.location.format == "conllu":
            yield _dependency_columns(doc)
        elif not doc.forms and doc.location.format == "columns":
            yield doc
        else:
            columns = doc.label_columns()
            labels = next((columns[name] for name in ("tags", "column 2", "upos", "xpos") if name in columns), None)
            doc = doc.tagged() if labels is None else doc
            rows = [doc.forms, labels or doc.tags or []] if options.gold or options.keep else [doc.forms]
            location = doc.location._replace(width=len(rows), lines=())
            yield doc.replace(columns=dict(zip(column_names(len(rows)), rows)), location=location)


def _texts(docs: Iterable[Doc], options: ReadOptions) -> Iterator[Doc]:
    """A file with a word a line is about its words with spaces between, and its last column of span tags."""

    def is_meant_for_spans(tag: str) -> bool:
        return all(map(is_span_tag, options.marks.options(tag)))

    words = tags = None
    for doc in docs:
        if not doc.location.width or not ("column 1" in doc.columns or "form" in doc.columns):
            if options.gold and doc.columns and not doc.tags and doc.label_columns():
                raise doc.location.fault("this has trees or parts of speech, but no spans")
            yield doc if options.gold or options.keep or not doc.forms else _text_alone(doc)
        elif doc.forms:
            if words is None:
                tags = _tag_column(doc) if options.gold else None
                words = _word_column(doc, [name for name in doc.columns if name not in (tags, "tags")])
            location = SourceLocation(doc.location.name, doc.location.line_of(0))
            if tags is None:
                yield Doc(with_text(doc).text if words == "form" else " ".join(doc.columns[words]), location=location)
            elif not (others := {tag for tag in set(doc.columns[tags]) if not is_meant_for_spans(tag)}):
                yield Doc(None, doc.columns[words], {"tags": doc.columns[tags]}, location)
            else:
                word, tag = next((word, tag) for word, tag in enumerate(doc.columns[tags]) if tag in others)
                raise doc.location.fault(f"{tag!r} is no span tag such as O, B-PER or I-PER", word)


def _text_alone(doc: Doc) -> Doc:
    return Doc(doc.text, location=doc.location, fields=doc.fields)


def _queries(docs: Iterable[Doc], options: ReadOptions) -> Iterator[Doc]:
    return with_intents(docs) if options.gold else _texts(docs, options)


def with_intents(docs: Iterable[Doc]) -> Iterator[Doc]:
    left_out = []
    for doc in docs:
        if doc.intent is None:
            raise doc.location.fault(_NEEDS_INTENT)
        if doc.intent:
            yield doc
        else:
            left_out.append(doc.location)
    if left_out:
        warn(left_out[0].fault(f"queries for which no intent was chosen are left out: {len(left_out):,}, from here"))


def _dependencies(docs: Iterable[Doc], options: ReadOptions) -> Iterator[Doc]:
    for doc in docs:
        if options.gold and "head" not in doc.columns and doc:
            raise doc.location.fault("this has no heads; dependencies are read from CoNLL-U")
        if "form" in doc.columns:
            yield within_limit(doc)
        else:
            yield from (within_limit(_dependency_columns(part)) for part in doc.tokenized().sentences or [doc])


def _dependency_columns(doc: Doc) -> Doc:
    columns = {name: doc.column(name) for name in CONLLU_COLUMNS}
    columns |= {"id": [str(word + 1) for word in range(len(doc))], "form": doc.forms}
    return doc.replace(columns=columns, location=doc.location._replace(lines=(), width=len(columns)))


def _running_text(docs: Iterable[Doc], options: ReadOptions) -> Iterator[Doc]:
    """Sentences whose words are given are laid out end to end. Other texts stay as they are."""
    if options.gold:
        yield from as_running_text(_dependencies(docs, options))
        return
    for doc in (docs := iter(docs)):
        if doc.location.format != "words" and (doc.forms or doc.location.width):
            yield from as_running_text(_dependencies(itertools.chain([doc], docs), options))
        else:
            yield doc


def _trees(docs: Iterable[Doc], options: ReadOptions) -> Iterator[Doc]:
    for doc in docs:
        if doc.tree is not None:
            yield doc
        elif doc.forms or doc.text:
            columns = doc.label_columns()
            tags = doc.columns["column 2"] if doc.location.width == 2 else columns.get("xpos") or columns.get("upos")
            if options.gold or tags is None:
                cause = "expected a tree in brackets, a sentence of word/TAG, or two columns of word and tag"
                raise doc.location.fault("this has no tree in brackets" if options.gold else cause)
            yield of_tree(Tree(doc.forms, tags), SourceLocation(doc.location.name, doc.location.line_of(0)))


def _everything(docs: Iterable[Doc], options: ReadOptions) -> Iterator[Doc]:
    """CoNLL-U gets its text. In plain columns the words are found, and the last column of span tags is the `tags`."""
    docs = list(docs)
    sentences = [doc for doc in docs if isinstance(doc, Doc) and doc.forms and doc.location.width]
    if sentences and "form" in sentences[0].columns:
        for sentence in sentences:
            with_text(sentence)
    elif sentences and "column 1" in sentences[0].columns:
        names = column_names(sentences[0].location.width)
        counts = {name: Counter(tag for doc in sentences for tag in doc.column(name)) for name in names[1:]}
        tags = next((name for name in reversed(counts) if are_meant_as_spans(counts[name])), None)
        words = _word_column(sentences[0], [name for name in names if name != tags])
        for sentence in sentences:
            sentence.forms, sentence.tags = sentence.columns[words], sentence.columns.get(tags or "")
    return iter(docs)


def _tag_column(first: Doc) -> str:
    if len(names := [name for name in first.columns if name != "tags"]) < 2:
        raise first.location.fault("there are no labels here; expected JSON, brat, or a word and its tag a line")
    return next((name for name in reversed(names) if all(map(is_span_tag, first.columns[name]))), names[-1])


def _word_column(first: Doc, names: Sequence[str]) -> str:
    """The first that holds neither IDs nor, unless it is the very first, span tags or fillers."""

    def has_words(name: str) -> bool:
        values = first.columns[name]
        if all(map(str.isdecimal, values)):
            return False
        return name == names[0] or not (all(map(is_span_tag, values)) or _FILLERS.issuperset(values))

    return "form" if "form" in names else next(filter(has_words, names), names[0])


LAYERS: dict[str | None, Callable[[Iterable[Doc], ReadOptions], Iterator[Doc]]] = {
    "columns": _columns,
    "spans": _texts,
    "intent": _queries,
    "dependencies": _dependencies,
    "text": _running_text,
    "tree": _trees,
    None: _everything,
}
