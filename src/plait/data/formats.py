"""The one registry of readers and writers. Every reader gives `Doc`s, and every writer takes them."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

from plait.data import outputs, texts
from plait.data.annotations import label_studio
from plait.data.annotations.brat import brat_files, read_brat
from plait.data.annotations.query_folder import is_query_folder, read_query_folder
from plait.data.annotations.rasa import rasa_files
from plait.data.annotations.sheets import write_fields, write_sheet
from plait.data.doc import Doc
from plait.data.files import PathLike, Source, extension, files_in, is_path
from plait.data.given import as_inputs
from plait.data.layers import LAYERS
from plait.data.options import ReadOptions, WriteOptions
from plait.data.outputs import Content
from plait.data.parallel.bitext import write_bitext
from plait.data.parallel.links import write_links
from plait.data.parallel.reading import PAIR_LAYERS, read_pairs
from plait.data.parallel.treebanks import write_tree_rows
from plait.data.records import json_array, opens_json
from plait.data.tokens import are_strings
from plait.data.treebanks import brackets, columns, conllu
from plait.data.views import as_record
from plait.display.pages import PAGE_OPENING
from plait.errors import InputError


class Format(NamedTuple):
    """`write` gives the text of each `Doc` before it takes the next. `holds` names the layers that it keeps."""

    content: Content
    read: Callable[[Source, ReadOptions], Iterator[Any]] | None = None
    write: Callable[[Iterable[Any], WriteOptions], Iterable[str]] | None = None
    holds: tuple[str, ...] = ()


def _records(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if not item.is_filler:
            yield from map(as_record, item.sentences if isinstance(item, Doc) and len(item.sentences) > 1 else [item])


def _write_json_lines(items: Iterable[Any], options: WriteOptions) -> Iterator[str]:
    return (json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in _records(items))


def _write_page(items: Iterable[Any], options: WriteOptions) -> Iterator[str]:
    yield PAGE_OPENING
    yield from (item._repr_html_() for item in items if not item.is_filler)


def _write_lines(docs: Iterable[Doc], options: WriteOptions) -> Iterator[str]:
    return (" ".join(doc.text.splitlines()) + "\n" for doc in docs if not doc.is_filler)


_SHEET_HEADER = re.compile(r"\b(sent|sentence|entities|slots|spans|text)\b", re.IGNORECASE)
_WORD_AND_LABELS = re.compile(rf"\S+\t.*|-DOCSTART-.*|{texts.TAGGED_WORD.pattern}")
# What a `Doc` may have that a format cannot hold, as a message names it.
SPANS, DETAILS, INTENTS, FIELDS = "spans", "the values and roles of spans", "intents", "other fields, such as IDs"
COLUMNS, XPOS, TREEBANK = "columns with no name", "parts of speech", "the fields of a treebank"
TREES, COMMENTS = "constituents", "comments, multiword tokens and empty nodes"
_OF_TEXTS, _OF_WORDS = (SPANS, DETAILS, INTENTS, FIELDS), (COLUMNS, XPOS, TREEBANK)
_ALL = (*_OF_TEXTS, *_OF_WORDS, TREES)
# These hold any answer of any task.
GENERAL = ("jsonl", "json", "html", "table")
_OF_PAIRS = ("bitext", "tree pairs", "links", "target conllu")

FORMATS = {
    "text": Format(outputs.PLAIN, texts.read_plain, _write_lines),
    "jsonl": Format(outputs.JSON_LINES, texts.read_json, _write_json_lines, _ALL),
    "json": Format(outputs.JSON, texts.read_json, lambda items, _: json_array(_records(items)), _ALL),
    "table": Format(outputs.TABLE, texts.read_table, write_sheet, (*_OF_TEXTS, *_OF_WORDS)),
    "fields": Format(outputs.TABLE, None, write_fields),
    "html": Format(outputs.HTML, None, _write_page, (*_ALL, COMMENTS)),
    "columns": Format(
        outputs.COLUMNS,
        lambda source, options: columns.read_columns(source.lines(), source.name, options.is_one_column),
        columns.write_columns,
        (SPANS, *_OF_WORDS),
    ),
    "conllu": Format(
        outputs.CONLLU,
        lambda source, _: conllu.read_conllu(source.lines(), source.name),
        conllu.write_conllu,
        (XPOS, TREEBANK, COMMENTS, FIELDS),
    ),
    "trees": Format(
        outputs.TREES,
        lambda source, _: brackets.read_brackets(source.lines(), source.name),
        lambda docs, _: brackets.write_brackets(docs),
        (TREES, XPOS),
    ),
    "tagged": Format(
        Content("word/TAG", ()), lambda source, _: brackets.read_tagged_lines(source.lines(), source.name)
    ),
    "label-studio": Format(
        outputs.JSON,
        texts.read_json,
        lambda docs, _: json_array(label_studio.to_task(doc) for doc in docs if not doc.is_filler),
        (SPANS, INTENTS, FIELDS),
    ),
    "brat": Format(Content("brat", (".ann",)), lambda source, _: read_brat(source.path)),
    "rasa": Format(Content("Rasa's data", (".yml", ".yaml")), texts.read_rasa_examples),
    "seq.in": Format(
        Content("a folder of queries", ()), lambda source, options: read_query_folder(source.path, options)
    ),
    "folder": Format(Content("a folder of texts", ()), texts.read_folder),
    # These hold `DocPair`s, which `read_pairs` reads.
    "bitext": Format(outputs.TSV, None, write_bitext),
    "tree pairs": Format(outputs.TSV, None, write_tree_rows),
    "links": Format(outputs.TSV, None, write_links),
    "target conllu": Format(
        outputs.CONLLU, None, lambda pairs, options: conllu.write_conllu((pair.target for pair in pairs), options)
    ),
}


def format_named_by(path: PathLike) -> str | None:
    """The first whose endings have that of the name. Any text may end in .txt, so that names none."""
    ending = extension(path)
    return next((name for name, known in FORMATS.items() if ending in known.content.endings and name != "text"), None)


def read(source: Any, options: ReadOptions) -> Iterator[Any]:
    """The Docs of a file, a folder or a program's list, as they come, with the layer that `options` asks for.

    Raises:
        InputError: the source is not well formed, or lacks that layer.
    """
    if options.layer in PAIR_LAYERS or options.format == "bitext":
        yield from read_pairs(source, options)
        return
    if is_path(source):
        opened = Source(source, in_pieces=options.layer == "text" and not options.gold)
        name = options.format or format_of(opened, options)
        if name not in FORMATS or (reader := FORMATS[name].read) is None:
            readable = ", ".join(name for name, known in FORMATS.items() if known.read)
            raise InputError(f"{name} cannot be read; the formats are {readable}", opened.name)
        if options.column is not None and name != "table":
            raise InputError("--column is for a spreadsheet, whose name ends in .csv or .tsv", opened.name)
        docs = reader(opened, options)
    else:
        docs = _given(source, options)
    docs = LAYERS[options.layer](docs, options)
    has_sentences = options.layer in ("columns", "dependencies", "tree")
    yield from filter(len, docs) if options.gold and has_sentences else docs


def write_chunks(chunks: Iterable[Iterable[Any]], out: IO[str], format: str, options: WriteOptions) -> None:
    """What a chunk gives is passed on before the next is asked for, so that a pipe gets its answers."""

    def flushing() -> Iterator[Any]:
        for chunk in chunks:
            for item in chunk:
                if format not in GENERAL and isinstance(item, Doc) == (format in _OF_PAIRS):
                    raise InputError(f"{format} cannot hold {'single texts' if format in _OF_PAIRS else 'pairs'}")
                yield item
            out.flush()

    writer = writable(format).write
    for text in writer(flushing(), options) if writer else ():
        out.write(text)


def writable(name: str) -> Format:
    if name not in (names := [name for name, known in FORMATS.items() if known.write]):
        raise InputError(f"{name} cannot be written; the formats are {', '.join(names)}")
    return FORMATS[name]


def format_of(source: Source, options: ReadOptions) -> str:
    """By what a folder holds, by a file's ending, by its first line, or else the usual one for the layer."""
    path, layer, named = source.path, options.layer, format_named_by(source.path)
    is_text_to_predict = layer in ("spans", "intent") and not options.gold
    if options.whole and not path.is_dir():
        return "text"
    if (options.gold and layer != "intent" and brat_files(path)) or (named == "brat" and layer != "intent"):
        return "brat"
    if path.is_dir():
        return _format_of_folder(source, options)
    if rasa_files(path):
        return "rasa"
    if named in ("jsonl", "json", "conllu", "trees"):
        return named
    if named == "table" and _is_sheet(source, options):
        return "table"
    if options.column is not None and named is None:
        return "table"
    if is_text_to_predict and named != "columns":
        # No look at the content, since a query from a pipe must not wait for the next.
        return "jsonl" if options.keep else "text"
    return _format_by_content(source, options, named)


def _format_of_folder(source: Source, options: ReadOptions) -> str:
    path = source.path
    if not options.gold and not options.of_queries and files_in(path, ".txt"):
        return "folder"
    if is_query_folder(path):
        return "seq.in"
    if rasa_files(path):
        return "rasa"
    if files_in(path, ".txt") and (options.layer is None or not options.gold):
        return "folder"
    if not options.gold:
        raise InputError(f"the folder has no {'data of Rasa, nor ' if options.of_queries else ''}.txt files", path)
    wanted = "seq.in, seq.out and label" if options.of_queries else ".ann files of brat"
    raise InputError(f"the folder has no {wanted}, nor data of Rasa; for any other format, name a file", path)


def _is_sheet(source: Source, options: ReadOptions) -> bool:
    """TSV may also be a word a line, which is how a task over words takes it unless the header says otherwise."""
    if options.column is not None or options.of_queries:
        return True
    if extension(source.path) == ".csv":
        # Words and tags with commas between get the message of the columns' reader, which says what is expected.
        return options.layer != "columns" or not options.gold or bool(_SHEET_HEADER.search(source.first_line()))
    if options.layer in ("spans", "text") and not options.gold:
        return not conllu.opens_conllu(source.first_row(), is_expected=False)
    names = source.first_line().lower().split("\t")
    if columns.is_heading(source.first_line()) or conllu.opens_conllu(source.first_row(), is_expected=False):
        return False
    return len(names) > 1 and ("text" in names or names[0] == "sentence" or (options.layer is None and " " in names[0]))


def _format_by_content(source: Source, options: ReadOptions, named: str | None) -> str:
    layer, first = options.layer, source.first_line()
    if layer == "tree" and not options.gold and brackets.is_tagged_line(first):
        return "tagged"
    may_be_word = layer in ("columns", "tree") and len(first.strip()) == 1
    if opens_json(first) and not may_be_word and (options.gold or layer != "text"):
        return "jsonl"
    if (options.gold or layer != "text") and brackets.opens_tree(first, is_expected=layer == "tree"):
        return "trees"
    if conllu.opens_conllu(source.first_row(), options.expect_conllu or layer in ("dependencies", "text")):
        return "conllu"
    if layer == "dependencies" or (layer == "text" and options.gold):
        return "conllu"
    if layer == "text" or layer is None:
        has_columns = (
            named is not None or options.expect_columns or (layer is None and _WORD_AND_LABELS.fullmatch(first))
        )
        return "columns" if has_columns else "text"
    if options.gold and layer in ("intent", "tree"):
        return "jsonl" if layer == "intent" else "trees"
    return "columns"


def _given(source: Any, options: ReadOptions) -> Iterator[Any]:
    """Docs are copied, so that a task may annotate them. Anything else is read as the first item suggests."""
    layer, of_texts = options.layer, options.layer in ("spans", "intent", "text", None)
    if layer in ("spans", "intent") and not options.gold and are_strings(source):
        return texts.given_strings(source, options.text_noun)
    items = iter(as_inputs(source, ("queries" if options.of_queries else "texts") if of_texts else "sentences"))
    opening = list(itertools.islice(items, 1))
    items = itertools.chain(opening, items)
    if opening and isinstance(opening[0], Doc):
        return (_copy(item, options) for item in items)
    if layer in ("spans", "intent", None) or (opening and isinstance(opening[0], dict) and "text" in opening[0]):
        tag_names = options.tag_names or texts.names_in(getattr(source, "features", None))
        return texts.given_texts(items, options._replace(tag_names=tag_names))
    if layer == "text" and not options.gold:
        return (doc for item in items for doc in _given_text(item, options))
    return {"columns": columns.given_rows, "tree": brackets.given_trees}.get(layer, conllu.given_words)(items)


def _copy(item: Any, options: ReadOptions) -> Doc:
    if not isinstance(item, Doc):
        raise InputError(f"the first of these is a Doc, so all must be, but one is {item!r}")
    return item.replace(predicted={})


def _given_text(item: Any, options: ReadOptions) -> Iterator[Doc]:
    """A list of words is a text of one sentence."""
    if isinstance(item, str | dict | Doc):
        return texts.given_texts([item], options)
    return iter([sentence.replace(location=sentence.location._replace(format="words")) for sentence in _laid_out(item)])


def _laid_out(words: Any) -> list[Doc]:
    return list(conllu.as_running_text(conllu.read_treebank([words]))) or [Doc("")]
