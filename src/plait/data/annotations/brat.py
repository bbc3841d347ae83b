"""brat's standoff format: a text in X.txt, and its annotations in X.ann."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from plait.data.annotations.offsets import GivenSpan, checked_spans, same_text
from plait.data.doc import Doc
from plait.data.files import files_in, read_lines, read_text
from plait.data.location import SourceLocation
from plait.data.spans import AnnotatedSpan
from plait.errors import InputError, warn

_TEXT_BOUND = re.compile(r"T\S*\t(\S+) ([0-9]{1,12} [0-9]{1,12}(?:;[0-9]{1,12} [0-9]{1,12})*)(?:\t(.*))?")
# Relations, events, attributes, normalisations, equivalences and notes.
_OTHER_ANNOTATION = re.compile(r"[REAMN*#]\S*\t")


class _Mention(NamedTuple):
    type: str
    fragments: list[tuple[int, ...]]
    text: str | None
    location: SourceLocation

    def fits(self, text: str) -> bool:
        covered = " ".join(text[start:end] for start, end in self.fragments)
        return self.text is None or (same_text(self.text, covered) and len(covered.strip()) == len(self.text.strip()))


def brat_files(path: Path) -> list[Path]:
    """The .ann files of a folder, or that of either file of a pair. None if this is not brat's data."""
    if path.is_dir():
        return files_in(path, ".ann")
    is_pair = path.suffix == ".ann" or (path.suffix == ".txt" and path.with_suffix(".ann").is_file())
    return [path.with_suffix(".ann")] if is_pair else []


def read_brat(source: Path) -> Iterator[Doc]:
    """One for each .ann file, whose ID is its name within the folder."""
    broken: list[_Mention] = []
    for path in brat_files(source):
        if not (beside := path.with_suffix(".txt")).is_file():
            raise InputError(f"its text, {beside.name}, is not beside it", path)
        mentions, spans = list(_mentions(path)), set[AnnotatedSpan]()
        text = _as_annotated(read_text(beside), mentions)
        for mention in mentions:
            (start, _), (_, end) = mention.fragments[0], mention.fragments[-1]
            # brat cuts a span at each line break.
            if any(text[a[1] : b[0]].strip() for a, b in itertools.pairwise(mention.fragments)):
                broken.append(mention)
                continue
            given = GivenSpan(AnnotatedSpan(start, end, mention.type), mention.text)
            spans.update(checked_spans([given], text, mention.location, "span"))
        name = path.relative_to(source).with_suffix("").as_posix() if source.is_dir() else None
        yield Doc(text, spans=sorted(spans), location=SourceLocation(path), text_id=name)
    if broken:
        warn(broken[0].location.fault(f"discontinuous spans are left out: {len(broken):,}, from here"))


def _mentions(path: Path) -> Iterator[_Mention]:
    for number, line in enumerate(read_lines(path), 1):
        if match := _TEXT_BOUND.fullmatch(line.strip(" ")):
            fragments = sorted(tuple(map(int, fragment.split())) for fragment in match[2].split(";"))
            # A tab within the span's length is part of its text. One after that starts a further field.
            length, rest = sum(end - start + 1 for start, end in fragments) - 1, match[3] or ""
            text = rest[:length] + rest[length:].partition("\t")[0]
            yield _Mention(match[1], fragments, text or None, SourceLocation(path, number))
        elif line.strip() and not _OTHER_ANNOTATION.match(line):
            raise InputError("expected an ID, a tab, a type with its offsets, a tab and the text", path, number)


def _as_annotated(text: str, mentions: list[_Mention]) -> str:
    """Git and editors change line endings and marks, which offsets count. The spans' own texts tell how it was."""
    with_lf = text.replace("\r\n", "\n").replace("\r", "\n")
    versions = (mark + version for mark in ("", "\ufeff") for version in (text, with_lf, with_lf.replace("\n", "\r\n")))
    return next((version for version in versions if all(mention.fits(version) for mention in mentions)), text)
