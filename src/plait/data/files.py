"""Text in and out: UTF-8, gzipped if the name ends in .gz, and "-" for the standard streams."""

import gzip
import io
import itertools
import os
import re
import secrets
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TypeGuard

from plait.data.given import FilePart
from plait.display.showing import printable_lines
from plait.errors import InputError

PathLike = str | os.PathLike[str]

LONGEST_PIECE = 50_000
_MOST_SKIPPED = 1_000
_NOT_TEXT = "not UTF-8 text; save the file as UTF-8, or end its name in .gz if it is gzipped"
# `cat` and `paste` leave a file's mark at the start of a line or field. One that is a whole word stays.
_INNER_MARK = re.compile(r"(?<![^\t])\ufeff+(?![ \t\ufeff])")
_NOT_A_CHARACTER = re.compile(r"[\0\udc80-\udcff]")


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def source_name(source: object) -> str:
    """For a message about a file, or about data that a program gave in place of one."""
    if not is_path(source):
        return source.source if isinstance(source, FilePart) else "the given data"
    return "standard input" if str(source) == "-" else str(source)


def extension(path: PathLike) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def files_in(folder: PathLike, *extensions: str) -> list[Path]:
    """At any depth, in order, without the hidden ones that an editor or a Mac leaves."""
    paths = (path for path in Path(folder).rglob("*") if extension(path) in extensions and path.is_file())
    return sorted(path for path in paths if not any(part[0] == "." for part in path.relative_to(folder).parts))


def is_gzipped(path: PathLike) -> bool:
    return str(path).lower().endswith(".gz")


def read_lines(path: PathLike, damaged: re.Pattern[str] | None = None) -> Iterator[str]:
    """The lines without their endings or byte-order marks. A CR ends a line only in a file that has no other ending.

    A line that `damaged` matches is let through even if it is not UTF-8, with its bad bytes as surrogate escapes.
    """
    number, name = 0, source_name(path)
    try:
        with _opened(path) as file:
            for number, line in enumerate(_with_first_split(file), 1):
                line = line.rstrip("\r\n")
                # UTF-16 without a mark may be valid UTF-8, but has a NUL on one side of its first line break.
                if number <= 2 and "\0" in line:
                    raise InputError(f"{_NOT_TEXT} (this line holds a NUL byte)", name, number)
                if not line.isascii() and not (damaged and damaged.match(line)):
                    line.encode()
                    line = _INNER_MARK.sub("", line) if "\ufeff" in line else line
                # `paste` leaves the CR of a CRLF file before its tab.
                if "\r" in line and "\r" in (line := line.replace("\r\t", "\t")):
                    raise InputError("a carriage return (CR) is inside this line; remove it", name, number)
                yield line
    except UnicodeEncodeError:
        raise InputError(_NOT_TEXT, name, number) from None


def read_text(path: PathLike) -> str:
    """The whole file but for a byte-order mark. Line endings stay as they are, since offsets count them."""
    return "".join(read_pieces(path))


def read_pieces(path: PathLike) -> Iterator[str]:
    """`read_text` a line at a time, with a very long line in several pieces."""
    number = 1
    with _opened(path) as file:
        while piece := file.readline(LONGEST_PIECE):
            if _NOT_A_CHARACTER.search(piece):
                raise InputError(_NOT_TEXT, source_name(path), number)
            number += piece[-1] == "\n"
            yield piece


class Source:
    """A file to be read once, as a pipe must be, though its first lines may be looked at before.

    With `in_pieces` it may be running text, in which line endings count and a line may have any length.
    """

    def __init__(self, path: PathLike, in_pieces: bool = False) -> None:
        self.path, self.name, self._in_pieces = Path(path), source_name(path), in_pieces
        self._rest, self._opening = read_pieces(path) if in_pieces else read_lines(path), list[str]()

    def first_line(self) -> str:
        """That is not blank."""
        return self._first(str.strip)

    def first_row(self) -> str:
        """That is neither blank nor a comment."""
        return self._first(lambda line: line.strip() and not line.startswith("#"))

    def pieces(self) -> Iterator[str]:
        return itertools.chain(self._opening, self._rest)

    def lines(self) -> Iterator[str]:
        if not self._in_pieces:
            return self.pieces()
        return (piece.rstrip("\r\n") for piece in self.pieces()) if self._opening else read_lines(self.path)

    def _first(self, is_wanted: Callable[[str], object]) -> str:
        if not any(map(is_wanted, self._opening)):
            for line in itertools.islice(self._rest, _MOST_SKIPPED):
                self._opening.append(line)
                if is_wanted(line):
                    break
        return next(filter(is_wanted, self._opening), "")


@contextmanager
def _opened(path: PathLike) -> Iterator[IO[str]]:
    # Bad bytes are let through the decoder, which works on whole blocks, so that the error can name their line.
    text: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "surrogateescape", "newline": "\n"}
    if str(path) == "-":
        file = open(sys.stdin.fileno(), closefd=False, **text)  # noqa: SIM115
    else:
        file = gzip.open(path, "rt", **text) if is_gzipped(path) else Path(path).open(**text)  # noqa: SIM115
    try:
        with file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"not a complete gzip file, which its name says it is ({error})", path) from None


def _with_first_split(file: Iterator[str]) -> Iterator[str]:
    """A file with CR endings comes as one line."""
    opening = list(itertools.islice(file, 1))
    if opening and "\r" in opening[0].rstrip("\r\n").replace("\r\t", ""):
        opening += itertools.islice(file, 1)
        if len(opening) == 1:
            opening = opening[0].removesuffix("\n").removesuffix("\r").split("\r")
    return itertools.chain(opening, file)


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete. If anything fails, the old one is intact."""
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open("wb") as device:
            yield device
        return
    target = Path(path).resolve()
    draft = target.with_name(f".plait-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


class _Terminal(io.TextIOWrapper):
    def write(self, text: str) -> int:
        return super().write(printable_lines(text))


@contextmanager
def writing(path: PathLike) -> Iterator[IO[str]]:
    """A file or a pipe gets the text as it is. A terminal would obey control codes, so there they are spelled out."""
    with ExitStack() as stack:
        binary: Any = sys.stdout.buffer if str(path) == "-" else stack.enter_context(replacing(path))
        wrapper = _Terminal if binary.isatty() else io.TextIOWrapper
        if is_gzipped(path):
            binary = stack.enter_context(gzip.GzipFile("", "wb", fileobj=binary, mtime=0))
        # JSON can spell half of a surrogate pair, which UTF-8 cannot. It goes back out as it came in.
        text = wrapper(binary, encoding="utf-8", errors="backslashreplace", newline="\n")
        try:
            yield text
        finally:
            text.detach()
