"""Translations with their trees: two files of CoNLL-U, or rows of two trees in brackets and their links."""

from collections.abc import Iterable, Iterator
from typing import Any

from plait.data.doc import Doc
from plait.data.files import source_name
from plait.data.given import as_inputs
from plait.data.location import SourceLocation
from plait.data.options import WriteOptions
from plait.data.parallel.bitext import Rows
from plait.data.parallel.links import as_pharaoh
from plait.data.parallel.pair import DocPair
from plait.data.tree import Tree
from plait.data.treebanks.brackets import read_one_tree
from plait.data.treebanks.conllu import read_treebank
from plait.errors import InputError


def read_parallel_treebank(source: Any, target: Any) -> Rows:
    """The sentences translate each other in order. A stray blank line of the target is a pair with no words."""
    if target is None:
        raise InputError("the target sentences are missing; give them as --target-text, or target_text in Python")
    sources = filter(len, read_treebank(source))
    for sentence in read_treebank(target):
        if (partner := next(sources, None) if len(sentence) else Doc()) is None:
            raise sentence.location.fault(f"this sentence has no partner, because {source_name(source)} has ended")
        yield DocPair(partner, sentence, location=partner.location.of_word(0)), ""
    for sentence in sources:
        raise sentence.location.fault(f"this sentence has no partner, because {source_name(target)} has ended")


def read_tree_rows(lines: Iterable[str], name: str) -> Rows:
    for number, line in enumerate(lines, 1):
        fields = line.strip(" ").rstrip("\t ").split("\t") if line.strip() else ["", ""]
        yield given_trees(fields, SourceLocation(name, number, "tree pairs"))


def given_trees(row: Any, location: SourceLocation) -> tuple[DocPair, str]:
    """Its trees are strings or `Tree`s, and any links a string or (source, target) pairs."""
    fields = [] if isinstance(row, str) else list(as_inputs(row, f"two trees as row {location.line}"))
    if len(fields) not in (2, 3):
        raise location.fault("a row is two trees and then any links, separated by tabs")
    if wrong := [tree for tree in fields[:2] if not isinstance(tree, str | Tree)]:
        raise location.fault(f"a tree is a string of brackets or a Tree, not {wrong[0]!r}")
    source, target = (read_one_tree(str(tree), location) for tree in fields[:2])
    if bool(source.forms) != bool(target.forms):
        raise location.fault("one of the two trees has no words")
    return DocPair(source, target, location=location), as_pharaoh((*fields, None)[2], location.line or 0)


def write_tree_rows(pairs: Iterable[DocPair], options: WriteOptions) -> Iterator[str]:
    for pair in pairs:
        if pair and None in (pair.source.tree, pair.target.tree):
            raise pair.location.fault("this has no constituents to write in brackets")
        yield f"{pair.source.tree}\t{pair.target.tree}\t{pair.pharaoh(options.probabilities)}\n" if pair else "\n"
