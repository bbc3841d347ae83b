"""Rows of source tree, target tree and 0-based Pharaoh links, separated by tabs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from plait.data.files import PathLike, read_lines, source_name
from plait.data.given import as_inputs
from plait.data.parallel.bitext import Pair, links_as_text
from plait.data.parallel.links import Gold, read_pharaoh
from plait.data.treebanks.trees import Tree, read_one_tree
from plait.errors import InputError

# A file, or rows whose trees are strings or `Tree`s, and whose links are a string or (source, target) pairs.
ParallelTrees = PathLike | Iterable[Sequence[Any]]


@dataclass(slots=True)
class TreePair:
    line: int
    trees: tuple[Tree, Tree]
    gold: Gold

    def __len__(self) -> int:
        return len(self.trees[0]) + len(self.trees[1])

    @property
    def words(self) -> Pair:
        return Pair(self.line, self.trees[0].words, self.trees[1].words)

    @property
    def tags(self) -> Pair:
        return Pair(self.line, self.trees[0].tags, self.trees[1].tags)


def read_parallel_trees(rows: ParallelTrees, with_gold: bool) -> Iterator[TreePair]:
    """A blank line is a pair with no words. Without `with_gold`, links are not read."""
    name = source_name(rows)
    if isinstance(rows, str | os.PathLike):
        rows = (line.strip(" ").rstrip("\t ").split("\t") if line.strip() else ["", ""] for line in read_lines(rows))
    for number, row in enumerate(as_inputs(rows, "rows"), 1):
        fields = [] if isinstance(row, str) else list(as_inputs(row, f"two trees as row {number}"))
        if len(fields) not in (2, 3):
            raise InputError("a row is two trees and then any links, separated by tabs", name, number)
        if wrong := [each for each in fields[:2] if not isinstance(each, str | Tree)]:
            raise InputError(f"a tree is a string of brackets or a Tree, not {wrong[0]!r}", name, number)
        source, target = (read_one_tree(str(each), name, number) for each in fields[:2])
        if bool(source) != bool(target):
            raise InputError("one of the two trees has no words", name, number)
        text = links_as_text(fields[2], number) if with_gold and len(fields) == 3 else ""
        gold = read_pharaoh(text, Pair(number, source.words, target.words), 0, name, number)
        yield TreePair(number, (source, target), gold)
