"""A folder of queries: their tokens in seq.in, their tags in seq.out and their intents in label, one a line in each."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from plait.data.annotations.exports import with_given_tags
from plait.data.doc import Doc
from plait.data.files import read_lines
from plait.data.location import SourceLocation
from plait.data.options import ReadOptions
from plait.data.tokens import split_on_spaces
from plait.errors import InputError


def is_query_folder(path: Path) -> bool:
    return any((path / f"{name}{ending}").exists() for name in ("seq.in", "seq.out") for ending in ("", ".gz"))


def read_query_folder(folder: Path, options: ReadOptions) -> Iterator[Doc]:
    paths = []
    for name in ("seq.in", "seq.out", "label"):
        present = [path for path in (folder / name, folder / f"{name}.gz") if path.exists()]
        if not present:
            raise InputError(f"the folder has no {name}; it needs seq.in, seq.out and label", folder)
        paths.append(present[0])
    for number, lines in enumerate(itertools.zip_longest(*map(read_lines, paths)), 1):
        texts = [(line or "").strip() for line in lines]
        if not any(texts):
            continue
        for path, line, text in () if all(texts) else zip(paths, lines, texts):
            if not text:
                fault = "the file has ended" if line is None else "the line is empty"
                raise InputError(f"{fault}, but the other files have a query here", path, number)
        tokens = split_on_spaces(texts[0])
        query = Doc(" ".join(tokens), tokens, location=SourceLocation(paths[1], number))
        query.intent = texts[2]
        yield with_given_tags(query, tokens, texts[1].split(), options)
