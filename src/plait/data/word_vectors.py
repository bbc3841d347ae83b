"""Word vectors as text: a word and its numbers a line (GloVe), perhaps after a line of sizes (word2vec, fastText)."""

import re
from collections.abc import Container
from typing import Any

import numpy as np

from plait.data.files import PathLike, extension, read_lines, source_name
from plait.errors import InputError, warn

# Files list the commonest words first. Past this many, only words of the training data are kept.
MOST_VECTORS = 1_000_000
_BLOCK = 10_000
# word2vec cuts a long word after so many bytes, even inside a character.
_CUT_WORD = re.compile(r"[^ \t\udc80-\udcff]*[\udcc2-\udcf4][\udc80-\udcbf]{0,2}[ \t]")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+(e-?[0-9]+)?")


def read_vectors(path: PathLike, wanted: Container[str] = ()) -> tuple[list[str], np.ndarray]:
    """The words, and their vectors (words, size) scaled to length 1, in half precision."""
    name, size, words, blocks = source_name(path), 0, list[str](), list[np.ndarray]()
    if extension(path) in (".bin", ".npy", ".zip", ".model", ".kv"):
        raise InputError("vectors must be text, with a word and its numbers a line; unpack or convert this", name)
    rows: dict[int, str] = {}
    promised, count, cut = 0, 0, list[int]()
    for number, line in enumerate(read_lines(path, _CUT_WORD), 1):
        if not (line := line.replace("\t", " ").rstrip(" ")):
            continue
        word, _, numbers = line.partition(" ")
        if not size and word.isdecimal() and numbers.isdecimal() and len(numbers) < 9 and len(word) < 19:
            promised, size = int(word), int(numbers)
            continue
        size, count = size or len(numbers.split()), count + 1
        if not word.isascii() and _CUT_WORD.match(line):
            cut.append(number)
            continue
        if len(words) >= MOST_VECTORS and word not in wanted:
            continue
        if numbers.count(" ") != size - 1 or not size:
            word, numbers = _uneven_row(line, size, name, number)
        words.append(word)
        rows[number] = numbers
        if len(rows) == _BLOCK:
            blocks.append(_parsed(rows, name))
            rows = {}
    if not words:
        raise InputError("there are no vectors", name)
    if count < promised:
        cause = f"the first line promises {promised:,} vectors, but the file ends after {count:,}"
        raise InputError(f"{cause}; if it was cut on purpose, correct or remove that line", name)
    if cut:
        warn(InputError(f"words that end inside a character are left out: {len(cut):,}, from here", name, cut[0]))
    return words, np.concatenate([*blocks, _parsed(rows, name)] if rows else blocks)


def _uneven_row(line: str, size: int, name: str, number: int) -> tuple[str, str]:
    """Some files have spaces inside a word, or pad their numbers."""
    parts = list(filter(None, line.split(" ")))
    if not 0 < size < len(parts) or (len(parts) > size + 1 and _DECIMAL.fullmatch(parts[-size - 1])):
        expected = f"{size} numbers" if size else "its numbers"
        raise InputError(f"expected a word and {expected}, but {len(parts) - 1} follow the word", name, number)
    return " ".join(parts[:-size]), " ".join(parts[-size:])


def _parsed(rows: dict[int, str], name: str) -> np.ndarray:
    if (vectors := _numbers(rows.values())) is None:
        line = next(number for number, row in rows.items() if _numbers([row]) is None)
        raise InputError("what follows the word is not all finite numbers", name, line)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)).astype(np.float16)


def _numbers(rows: Any) -> np.ndarray | None:
    try:
        numbers = np.loadtxt(rows, delimiter=" ", comments=None, ndmin=2)
    except ValueError:
        return None
    return numbers if (np.abs(numbers) < 1e100).all() else None
