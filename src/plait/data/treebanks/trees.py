"""Constituency trees in Penn brackets, tagged sentences, and EVALB's scores (Sekine and Collins 1997)."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from plait.data.files import PathLike, read_lines, source_name
from plait.data.given import as_inputs, as_strings
from plait.data.tree import Node, Tree
from plait.data.treebanks.conll import read_columns, split_on_spaces
from plait.errors import InputError
from plait.metrics.report import LabelCounts, Report, percent

MOST_WORDS = 500

# A file; or sentences, each as a string of brackets, a `Tree`, or a list of (word, tag).
Trees = PathLike | Iterable[Any]

# A whole leaf, since most brackets are those; or else one bracket or string.
_TOKEN = re.compile(r"\(([^ \t()]+) ([^ \t()]+)\)|([()]|[^ \t()]+)")
_FUNCTION_TAGS = re.compile(r"(?<=[^-=])[-=].+")
_TAGGED = re.compile(r"(.+)/([^/]+)")
_WORD_AND_TAG = re.compile(r"\s*\S+\s+([^\s()]+|\()\s*")
_ESCAPES = str.maketrans({"(": "-LRB-", ")": "-RRB-"} | dict.fromkeys(" \t\n\r\0", "\N{NO-BREAK SPACE}"))
_WRAPPERS = ("", "ROOT", "TOP", "S1", "VROOT")
_UNSCORED_TAGS = (",", ":", "``", "''", ".")


def read_trees(trees: Trees, allow_tagged: bool = False) -> Iterator[Tree]:
    """With `allow_tagged`, a file may also hold `word/TAG` sentences, one a line, or columns of word and tag."""
    name = source_name(trees)
    if not isinstance(trees, str | os.PathLike):
        return (_given(each, name, number) for number, each in enumerate(as_inputs(trees, "sentences"), 1))
    return _read_any(read_lines(trees), name) if allow_tagged else read_brackets(read_lines(trees), name)


def _given(sentence: Any, name: str, number: int) -> Tree:
    if isinstance(sentence, str):
        return read_one_tree(sentence, name, number)
    if not isinstance(sentence, Tree):
        words = list(as_inputs(sentence, f"(word, tag) as sentence {number}"))
        what = f"the word and tag of each word of sentence {number}"
        rows = [[word] if isinstance(word, str) else as_strings(word, what) for word in words]
        if any(len(row) != 2 for row in rows):
            raise InputError(f"sentence {number} must be a tree in brackets or, to be parsed, a list of (word, tag)")
        sentence = Tree([word for word, _ in rows], [tag for _, tag in rows])
    return _within_limit(sentence, name)


def _read_any(lines: Iterator[str], name: str) -> Iterator[Tree]:
    opening = []
    for line in lines:
        opening.append(line)
        if line.strip():
            break
    first, lines = opening[-1] if opening else "", itertools.chain(opening, lines)
    if all(map(_TAGGED.fullmatch, split_on_spaces(first))):
        yield from (_tagged_line(line, name, number) for number, line in enumerate(lines, 1))
    elif first.lstrip().startswith("(") and not _WORD_AND_TAG.fullmatch(first):
        yield from read_brackets(lines, name)
    else:
        for sentence in filter(len, read_columns(lines, name)):
            if len(sentence.rows[0]) != 2:
                cause = "expected a tree in brackets, a sentence of word/TAG, or two columns of word and tag"
                raise InputError(cause, name, sentence.line_of(0))
            yield _within_limit(Tree(sentence.column(0), sentence.column(1), line=sentence.line_of(0)), name)


def _tagged_line(line: str, name: str, number: int) -> Tree:
    tree = Tree(line=number)
    for token in split_on_spaces(line):
        if not (match := _TAGGED.fullmatch(token)):
            raise InputError(f"{token!r} is not word/TAG", name, number)
        tree.words.append(match[1])
        tree.tags.append(match[2])
    return _within_limit(tree, name)


def _within_limit(tree: Tree, name: str) -> Tree:
    if len(tree) > MOST_WORDS:
        raise InputError(f"this sentence has more than {MOST_WORDS} words, the limit", name, tree.line)
    return tree


def read_one_tree(text: str, name: str, line: int) -> Tree:
    trees = list(read_brackets([text.replace("\r", " ").replace("\n", " ")], name, line))
    if len(trees) > 1:
        raise InputError(f"{len(trees)} trees where there should be one", name, line)
    return trees[0] if trees else Tree(line=line)


def read_brackets(lines: Iterable[str], name: str, first_line: int = 1) -> Iterator[Tree]:
    """Traces, the phrases that they leave empty, function tags and indices are removed."""
    tree = Tree()
    # For each open bracket: its place among the nodes, its first word, and the text that it has held so far.
    opened: list[tuple[int, int, list[str]]] = []
    phrases: list[Node | None] = []
    for number, line in enumerate(lines, first_line):
        for tag, word, token in _TOKEN.findall(line):
            if tag or token == "(":
                tree.line = tree.line if opened else number
                if len(opened) == 1 and not opened[0][2] and len(phrases) == 1:
                    opened[0][2].append("")
                phrases.append(None)
                if tag:
                    _add_leaf(tree, tag, word, name)
                else:
                    opened.append((len(phrases) - 1, len(tree.words), []))
            elif not opened:
                raise InputError(f"{token!r} is outside any tree; trees must be in Penn brackets", name, number)
            elif token != ")":
                if len(phrases) > opened[-1][0] + 1 or len(opened[-1][2]) == 2:
                    raise InputError(f"the word {token!r} needs a bracket and a tag of its own", name, number)
                opened[-1][2].append(token)
            else:
                _close(tree, phrases, *opened.pop(), name, number)
            if not opened:
                yield _finished(tree, phrases)
                tree, phrases = Tree(), []
    if opened:
        raise InputError("this tree is never closed", name, tree.line)


def _add_leaf(tree: Tree, tag: str, word: str, name: str) -> None:
    if tag != "-NONE-":
        tree.tags.append(tag)
        tree.words.append(word)
        if len(tree.words) > MOST_WORDS:
            _within_limit(tree, name)


@lru_cache(maxsize=4096)
def _without_function(label: str) -> str:
    return _FUNCTION_TAGS.sub("", label)


def _close(
    tree: Tree, phrases: list[Node | None], place: int, first: int, held: list[str], name: str, line: int
) -> None:
    has_children = len(phrases) > place + 1
    if len(held) == 2 and not has_children:
        _add_leaf(tree, held[0], held[1], name)
    elif len(held) == 1 and has_children:
        last = len(tree.words) - 1
        phrases[place] = Node(first, last, _without_function(held[0])) if last >= first else None
    elif held or place > 0:
        cause = "a bracket must hold a tag and a word, or a label and further brackets; is a ) missing above?"
        raise InputError(cause, name, line)


def _finished(tree: Tree, phrases: Sequence[Node | None]) -> Tree:
    tree.nodes = [node for node in phrases if node]
    while tree.nodes and tree.nodes[0].label in _WRAPPERS and tree.nodes[0][:2] == (0, len(tree) - 1):
        label = tree.nodes.pop(0).label
        tree.wrapper = label if tree.wrapper is None else tree.wrapper
    return tree


class BracketScorer:
    """As EVALB with COLLINS.prm: the outer bracket and five punctuation tags do not count, and PRT equals ADVP."""

    def __init__(self) -> None:
        self.sentences = self.words = self.exact = 0
        self.counts = LabelCounts()

    def add(self, predicted: Tree, gold: Tree) -> None:
        before = [0, *itertools.accumulate(tag not in _UNSCORED_TAGS for tag in gold.tags)]

        def brackets(tree: Tree) -> set[tuple[Any, ...]]:
            found = Counter(
                (before[first], before[last + 1], "ADVP" if label == "PRT" else label)
                for first, last, label, _ in tree.nodes
                if before[last + 1] > before[first]
            )
            return {(copy, *bracket) for bracket, count in found.items() for copy in range(count)}

        self.counts.add(brackets(predicted), brackets(gold))
        self.sentences, self.words = self.sentences + 1, self.words + len(gold)
        self.exact += brackets(predicted) == brackets(gold)

    def report(self) -> Report:
        sizes = {"sentences": self.sentences, "words": self.words, "exact_match": percent(self.exact, self.sentences)}
        return {**sizes, **self.counts.overall(), "labels": self.counts.by_label()}
