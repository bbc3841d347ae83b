"""What is checked of an output's name before the work: that it is no input, and that its ending will be true."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from plait.data.files import PathLike, extension, files_in, is_gzipped, is_path
from plait.errors import InputError


class Content(NamedTuple):
    name: str
    endings: tuple[str, ...]
    is_text: bool = True


MODEL = Content("a model", (".plait", ".safetensors"), is_text=False)
SVG = Content("SVG", (".svg",))
HTML = Content("HTML", (".html", ".htm"))
JSON = Content("one JSON array", (".json",))
JSON_LINES = Content("JSON Lines", (".jsonl", ".ndjson"))
CONLLU = Content("CoNLL-U", (".conllu", ".conll", ".tsv"))
COLUMNS = Content("columns", (".conll", ".iob", ".iob2", ".bio", ".tsv"))
TREES = Content("trees in brackets", (".ptb", ".mrg"))
TSV = Content("text with tabs", (".tsv",))
TABLE = Content("a table", (".csv", ".tsv"))
PLAIN = Content("plain text", (".txt",))

# The endings that promise a format. Any other, such as .out or .fr, is the user's own and may hold anything.
_TELLING = {
    f".{ending}"
    for family in (
        "txt csv tsv json jsonl ndjson yaml yml xml html htm md conll conllu ann ptb mrg uai dot",
        "xls xlsx ods doc docx pdf parquet feather arrow sqlite db",
        "svg svgz png jpg jpeg gif bmp tif tiff webp eps",
        "zip tar tgz bz2 xz zst 7z",
        "plait safetensors pkl pickle joblib pth onnx h5 npy npz spacy crfsuite",
    )
    for ending in family.split()
}
_BRAT = (".txt", ".ann")
# What is read from a folder: brat's files, Rasa's, and seq.in, seq.out and label.
_ENDINGS_IN_FOLDERS = (*_BRAT, ".yml", ".yaml", ".json")
_NAMES_IN_FOLDERS = ("seq.in", "seq.out", "label")


def check_ending(output: PathLike, content: Content) -> None:
    ending = extension(output)
    if is_gzipped(output) and not content.is_text:
        ending = ".gz"
    elif ending in content.endings or ending not in _TELLING or (ending == ".txt" and content.is_text):
        return
    cause = f"the output is {content.name}, which is not what {ending} says"
    raise InputError(f"{cause}; end the name in {' or '.join(content.endings)}", output)


def check_not_input(output: PathLike, *inputs: object) -> None:
    """Those of `inputs` that are paths stand for every file that is read through them, under any name or link."""
    for source in filter(is_path, inputs):
        if is_among(output, [source]):
            raise InputError("the output would replace this input; choose another name", output)
        if is_among(output, _read_with(Path(source))):
            raise InputError(f"the output would replace a part of the input {source}; choose another name", output)


def is_among(output: PathLike, paths: Iterable[PathLike]) -> bool:
    if str(output) == "-" or (Path(output).exists() and not Path(output).is_file()):
        return False
    target = os.path.realpath(output)
    for path in paths:
        if str(path) != "-" and os.path.realpath(path) == target:
            return True
        with suppress(OSError):
            status = os.fstat(sys.stdin.fileno()) if str(path) == "-" else Path(path).stat()
            if os.path.samestat(status, Path(output).stat()):
                return True
    return False


def is_brat(path: PathLike) -> bool:
    return Path(path).suffix in _BRAT and all(Path(path).with_suffix(ending).is_file() for ending in _BRAT)


def _read_with(source: Path) -> Iterator[Path]:
    if source.is_dir():
        yield from files_in(source, *_ENDINGS_IN_FOLDERS)
        for name in _NAMES_IN_FOLDERS:
            # A new file would be read in place of its gzipped twin.
            if any(path.exists() for path in (source / name, source / f"{name}.gz")):
                yield from (source / name, source / f"{name}.gz")
    elif is_brat(source):
        yield from map(source.with_suffix, _BRAT)
