"""Text in and out: UTF-8, gzipped if the name ends in .gz, and "-" for the standard streams."""

import gzip
import io
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TypeGuard

from plait.errors import InputError

PathLike = str | os.PathLike[str]


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def source_name(source: object) -> str:
    """For a message about a file, or about data that a program gave in place of one."""
    if not is_path(source):
        return "the given data"
    return "standard input" if str(source) == "-" else str(source)


def extension(path: PathLike) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def _is_gzipped(path: PathLike) -> bool:
    return str(path).lower().endswith(".gz")


def read_lines(path: PathLike) -> Iterator[str]:
    """The lines without their endings, whichever kind those are, and without a byte-order mark."""
    # Bad bytes are let through the decoder, which works on whole blocks, so that the error can name their line.
    text: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "surrogateescape"}
    number = 0
    try:
        if str(path) == "-":
            file = open(sys.stdin.fileno(), closefd=False, **text)  # noqa: SIM115
        else:
            file = gzip.open(path, "rt", **text) if _is_gzipped(path) else Path(path).open(**text)  # noqa: SIM115
        with file:
            for number, line in enumerate(file, 1):  # noqa: B007
                if not line.isascii():
                    line.encode()
                yield line.removesuffix("\n")
    except UnicodeEncodeError:
        raise InputError("not UTF-8 text; save the file as UTF-8", source_name(path), number) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"not a complete gzip file ({error})", path) from None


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


@contextmanager
def writing(path: PathLike) -> Iterator[IO[str]]:
    with ExitStack() as stack:
        binary: Any = sys.stdout.buffer if str(path) == "-" else stack.enter_context(replacing(path))
        if _is_gzipped(path):
            binary = stack.enter_context(gzip.GzipFile("", "wb", fileobj=binary, mtime=0))
        # JSON can spell half of a surrogate pair, which UTF-8 cannot. It goes back out as it came in.
        text = io.TextIOWrapper(binary, encoding="utf-8", errors="backslashreplace", newline="\n")
        try:
            yield text
        finally:
            text.detach()
