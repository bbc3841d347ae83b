"""Whole files as lists of `Doc`s, and back."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from plait.data import formats
from plait.data.doc import Doc
from plait.data.files import PathLike, Source, extension, is_path, writing
from plait.data.options import ReadOptions, WriteOptions
from plait.data.outputs import check_ending
from plait.data.tokens import over_characters
from plait.errors import InputError, warn

# Two sides with bars between, two trees, or two sides and their links. Tabs alone may as well part a sheet's cells.
_PAIR = re.compile(r"[^{\[].* \|\|\| .*|\(.*\)\t\(.*|(?=[^\t]* )[^\t]*\t[^\t]*\t([0-9]+[-?p][0-9]+ ?)+")


def read(source: Any, format: str | None = None, column: str | None = None, labels: Sequence[str] = ()) -> list[Doc]:
    """The texts or sentences of a file or a folder, or of a list of texts or records, with all their annotations.

    Args:
        format: its name, where the ending and the first line of the file would mislead.
        column: of a spreadsheet, the one with the texts.
        labels: the names of tags that are numbers.

    Raises:
        InputError: the file is not well formed.
    """
    if format is None and column is None and is_path(source) and Path(source).is_file():
        format = "bitext" if _PAIR.fullmatch(Source(source).first_line()) else None
    return _without_fillers(formats.read(source, ReadOptions(column=column, tag_names=labels, format=format)))


def write(docs: Doc | Iterable[Doc], output: PathLike, format: str | None = None) -> None:
    """In the format that the name's ending tells, or else as JSON Lines. A warning names what that cannot hold.

    Raises:
        InputError: the format cannot be written, or needs what the texts lack.
    """
    items = [docs] if isinstance(docs, Doc) else list(docs)
    name = format or formats.format_named_by(output) or ("text" if extension(output) == ".txt" else "jsonl")
    if format is None and extension(output) == ".tsv" and not all(item.location.width for item in items):
        name = "table" if isinstance(items[0], Doc) else "bitext"
    target = formats.writable(name)
    check_ending(output, target.content)
    with writing(output) as out:
        formats.write_chunks([items], out, name, WriteOptions(ending=extension(output)))
    layers = (layer for item in items if isinstance(item, Doc) for layer in _layers(item, name))
    if lost := [layer for layer in dict.fromkeys(layers) if layer not in target.holds]:
        warn(InputError(f"left out, since {target.content.name} cannot hold them: {'; '.join(lost)}", output))


def _layers(doc: Doc, target: str) -> Iterator[str]:
    """What it has, as `Format.holds` names it."""
    if doc.location.format == "conllu" and target == "columns":
        return
    if doc.spans:
        yield formats.SPANS
        tagged = doc.tagged()
        if target == "columns" and over_characters(tagged.tags or [], tagged.offsets or []) != list(doc.spans):
            yield "spans that overlap or cut a word"
    if any(span.value or span.role or span.group for span in doc.spans):
        yield formats.DETAILS
    if doc.intent:
        yield formats.INTENTS
    for name in doc.label_columns().keys() - {"tags"}:
        yield formats.COLUMNS if name.startswith("column") else formats.XPOS if name == "xpos" else formats.TREEBANK
    if doc.tree is not None and doc.tree.nodes:
        yield formats.TREES
    if doc.multiwords or doc.empty_nodes or doc.comments:
        yield formats.COMMENTS
    if doc.fields.keys() - {"text", "tokens", "words", "intent"}:
        yield formats.FIELDS


def _without_fillers(items: Iterable[Any]) -> list[Any]:
    """Lines that hold no sentence go with the next one, or with the last, so that they are written back."""
    kept, spare = list[Any](), list[str]()
    for item in items:
        if isinstance(item, Doc) and item.is_filler:
            spare += item.location.lines
            continue
        if spare:
            location, shift = item.location, len(spare)
            places = [place + shift for place in location.word_lines]
            item.location = location._replace(
                line=location.line - shift, lines=[*spare, *location.lines], word_lines=places
            )
        kept.append(item)
        spare = []
    if spare and kept:
        kept[-1].location = kept[-1].location._replace(lines=[*kept[-1].location.lines, *spare])
    return kept
