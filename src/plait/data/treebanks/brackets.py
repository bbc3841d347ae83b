"""Constituency trees in Penn brackets, and sentences of word/TAG."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from plait.data.doc import Doc
from plait.data.files import source_name
from plait.data.given import as_inputs, as_strings
from plait.data.location import SourceLocation
from plait.data.tokens import split_on_spaces
from plait.data.tree import Node, Tree
from plait.errors import InputError

MOST_WORDS = 500

# A whole leaf, since most brackets are those; or else one bracket or string.
_TOKEN = re.compile(r"\(([^ \t()]+) ([^ \t()]+)\)|([()]|[^ \t()]+)")
_FUNCTION_TAGS = re.compile(r"(?<=[^-=])[-=].+")
_TAGGED = re.compile(r"(.+)/([^/]+)")
_WORD_AND_TAG = re.compile(r"\s*\S+\s+([^\s()]+|\()\s*")
_OPENS_TREE = re.compile(r"\s*\((\s*\([^\s()]|[A-Z][^\s()]*\s*(\(|$)|\s*$)")
_WRAPPERS = ("", "ROOT", "TOP", "S1", "VROOT")


def opens_tree(line: str, is_expected: bool) -> bool:
    """A file of columns may start with the word "(" too."""
    if is_expected:
        return line.lstrip().startswith("(") and not _WORD_AND_TAG.fullmatch(line)
    return bool(_OPENS_TREE.match(line)) and line.strip() != "("


def is_tagged_line(line: str) -> bool:
    return all(map(_TAGGED.fullmatch, split_on_spaces(line)))


def of_tree(tree: Tree, location: SourceLocation) -> Doc:
    """One that has no nodes is only tagged."""
    _check_length(tree, location)
    doc = Doc(None, tree.words, {"xpos": tree.tags}, location)
    doc.tree = tree
    return doc


def given_trees(sentences: Iterable[Any]) -> Iterator[Doc]:
    """Each is a string of brackets, a `Tree`, or a list of (word, tag)."""
    for number, sentence in enumerate(sentences, 1):
        location = SourceLocation(source_name(None), number)
        if isinstance(sentence, str):
            yield read_one_tree(sentence, location)
        else:
            yield of_tree(sentence if isinstance(sentence, Tree) else _given_tags(sentence, number), location)


def _given_tags(sentence: Any, number: int) -> Tree:
    words = list(as_inputs(sentence, f"(word, tag) as sentence {number}"))
    what = f"the word and tag of each word of sentence {number}"
    rows = [[word] if isinstance(word, str) else as_strings(word, what) for word in words]
    if any(len(row) != 2 for row in rows):
        raise InputError(f"sentence {number} must be a tree in brackets or, to be parsed, a list of (word, tag)")
    return Tree([word for word, _ in rows], [tag for _, tag in rows])


def read_tagged_lines(lines: Iterable[str], name: str) -> Iterator[Doc]:
    for number, line in enumerate(lines, 1):
        tree = Tree()
        for token in split_on_spaces(line):
            if not (match := _TAGGED.fullmatch(token)):
                raise InputError(f"{token!r} is not word/TAG", name, number)
            tree.words.append(match[1])
            tree.tags.append(match[2])
        yield of_tree(tree, SourceLocation(name, number, "tagged"))


def read_one_tree(text: str, location: SourceLocation) -> Doc:
    docs = list(read_brackets([text.replace("\r", " ").replace("\n", " ")], location.name, location.line or 1))
    if len(docs) > 1:
        raise location.fault(f"{len(docs)} trees where there should be one")
    return docs[0] if docs else of_tree(Tree(), location)


def read_brackets(lines: Iterable[str], name: object, first_line: int = 1) -> Iterator[Doc]:
    """Traces, the phrases that they leave empty, function tags and indices are removed."""
    tree, location = Tree(), SourceLocation()
    # For each open bracket: its place among the nodes, its first word, and the text that it has held so far.
    opened: list[tuple[int, int, list[str]]] = []
    phrases: list[Node | None] = []
    unread: list[str] = []
    for number, line in enumerate(lines, first_line):
        unread.append(line)
        closed = []
        for tag, word, token in _TOKEN.findall(line):
            if tag or token == "(":
                if not opened:
                    location = SourceLocation(name, number, "trees")
                elif len(opened) == 1 and not opened[0][2] and len(phrases) == 1:
                    opened[0][2].append("")
                phrases.append(None)
                if tag:
                    _add_leaf(tree, tag, word)
                else:
                    opened.append((len(phrases) - 1, len(tree.words), []))
            elif not opened:
                raise InputError(f"{token!r} is outside any tree; trees must be in Penn brackets", name, number)
            elif token != ")":
                if len(phrases) > opened[-1][0] + 1 or len(opened[-1][2]) == 2:
                    raise InputError(f"the word {token!r} needs a bracket and a tag of its own", name, number)
                opened[-1][2].append(token)
            elif not _close(tree, phrases, *opened.pop()):
                cause = "a bracket must hold a tag and a word, or a label and further brackets; is a ) missing above?"
                raise InputError(cause, name, number)
            if not opened:
                closed.append(of_tree(_finished(tree, phrases), location))
                tree, phrases = Tree(), []
        if len(closed) == 1 and not opened and closed[0].forms:
            closed[0].location = location._replace(lines=unread)
        unread = [] if closed else unread
        yield from closed
        _check_length(tree, location)
    if opened:
        raise location.fault("this tree is never closed")


def write_brackets(docs: Iterable[Doc]) -> Iterator[str]:
    """A tree that is as it was read keeps its layout, its traces and its function tags."""
    for doc in docs:
        if doc.location.format == "trees" and not doc.predicted and _is_as_read(doc):
            yield "\n".join([*doc.location.lines, ""])
            continue
        if doc.tree is None and doc:
            raise doc.location.fault("this has no constituents to write in brackets")
        yield "" if doc.is_filler else f"{doc.tree or ''}\n"


def _is_as_read(doc: Doc) -> bool:
    with suppress(InputError):
        return [again.tree for again in read_brackets(doc.location.lines, None)] == [doc.tree]
    return False


def _check_length(tree: Tree, location: SourceLocation) -> None:
    if len(tree.words) > MOST_WORDS:
        raise location.fault(f"this sentence has more than {MOST_WORDS} words, the limit")


def _add_leaf(tree: Tree, tag: str, word: str) -> None:
    if tag != "-NONE-":
        tree.tags.append(tag)
        tree.words.append(word)


@lru_cache(maxsize=4096)
def _without_function(label: str) -> str:
    return _FUNCTION_TAGS.sub("", label)


def _close(tree: Tree, phrases: list[Node | None], place: int, first: int, held: list[str]) -> bool:
    """False if the bracket is neither a leaf nor a phrase, nor an empty tree."""
    has_children, last = len(phrases) > place + 1, len(tree.words) - 1
    if len(held) == 2 and not has_children:
        _add_leaf(tree, *held)
    elif len(held) == 1 and has_children:
        phrases[place] = Node(first, last, _without_function(held[0])) if last >= first else None
    else:
        return not held and place == 0
    return True


def _finished(tree: Tree, phrases: Sequence[Node | None]) -> Tree:
    tree.nodes = [node for node in phrases if node]
    while tree.nodes and tree.nodes[0].label in _WRAPPERS and tree.nodes[0][:2] == (0, len(tree) - 1):
        label = tree.nodes.pop(0).label
        tree.wrapper = label if tree.wrapper is None else tree.wrapper
    return tree
