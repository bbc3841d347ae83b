"""A word or a token of a `Doc`, as a view of its columns. They are made only for a user who asks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from plait.data.universal import valid_text

if TYPE_CHECKING:
    from plait.data.doc import Doc

_LABELS = ("lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_MODIFIERS, _PARTS_OF_NAMES = ("det", "amod", "nummod", "compound", "nmod:poss"), ("flat", "fixed")
WORD_FIELDS = ("form", "start", "end", "id", *_LABELS, "upos_probability", "arc_probability")


class _Column:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, word: Word, owner: type) -> str:
        return word.sentence.columns[self.name][word.index] if self.name in word.sentence.columns else "_"

    def __set__(self, word: Word, value: str) -> None:
        word.sentence.columns.setdefault(self.name, ["_"] * len(word.sentence))[word.index] = value


class Word:
    """A row of CoNLL-U, with "_" for what is not known. `start` and `end` count characters of the whole text."""

    lemma, upos, xpos, feats, deprel, deps, misc = (_Column() for _ in range(7))

    def __init__(self, sentence: Doc, index: int) -> None:
        self.sentence, self.index = sentence, index

    @property
    def id(self) -> int:
        return self.index + 1

    @property
    def form(self) -> str:
        return self.sentence.forms[self.index]

    @property
    def start(self) -> int:
        return self.sentence.start + (self.sentence.offsets or [])[self.index][0]

    @property
    def end(self) -> int:
        return self.sentence.start + (self.sentence.offsets or [])[self.index][1]

    @property
    def head(self) -> int:
        """The `id` of its parent: 0 for the root, and -1 if it is not known."""
        head = self.sentence.columns["head"][self.index] if "head" in self.sentence.columns else "_"
        return int(head) if head.isdecimal() else -1

    @property
    def upos_probability(self) -> float:
        return self.probability("upos")

    @property
    def arc_probability(self) -> float:
        return self.probability("head")

    def probability(self, column: str) -> float:
        """Of its label in that column. One that was given is certain."""
        probabilities = self.sentence.probabilities(column)
        return probabilities[self.index] if probabilities else 1.0

    @property
    def parent(self) -> Word | None:
        return Word(self.sentence, self.head - 1) if self.head > 0 else None

    @property
    def children(self) -> list[Word]:
        return [Word(self.sentence, index) for index, head in enumerate(self.sentence.heads) if head == self.id]

    @property
    def subtree(self) -> list[Word]:
        """Itself and all the words below it, in the order of the text."""
        heads, inside, newest = self.sentence.heads, {self.id}, {self.id}
        while newest := {number for number, head in enumerate(heads, 1) if head in newest}:
            inside |= newest
        return [Word(self.sentence, number - 1) for number in sorted(inside)]

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in WORD_FIELDS}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Word) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.index, self.form))

    def __repr__(self) -> str:
        known = (f"{name}={value!r}" for name in _LABELS if (value := getattr(self, name)) not in ("_", -1))
        return f"Word({', '.join([repr(self.form), *known])})"


@dataclass
class Token:
    """`text` is exactly the text from `start` to `end`. A token such as French "du" has several words."""

    text: str
    start: int
    end: int
    spaces_after: str
    words: list[Word]

    @property
    def form(self) -> str:
        return valid_text(self.text)


def noun_phrases(sentence: Doc) -> list[tuple[Word, Word]]:
    """The first and last word of each, in order. None holds another."""
    if sentence.tree is not None and sentence.tree.nodes:
        phrases = {(node.first, node.last) for node in sentence.tree.nodes if node.label == "NP"}
        bounds = [(a, b) for a, b in sorted(phrases) if not any(a <= c and d <= b for c, d in phrases - {(a, b)})]
    else:
        bounds = []
        for noun in reversed(sentence.words):
            is_inside = (bounds and noun.index >= bounds[0][0]) or noun.deprel.startswith(_PARTS_OF_NAMES)
            if noun.upos in ("NOUN", "PROPN", "PRON") and not is_inside:
                children = noun.children
                before = [child for child in children if child.deprel.startswith(_MODIFIERS) and child.id < noun.id]
                after = [child for child in children if child.deprel.startswith(_PARTS_OF_NAMES)]
                last = max([noun.index, *(child.index for child in after)])
                bounds = [bound for bound in bounds if bound[0] > last]
                bounds.insert(0, (min([noun.index, *(child.subtree[0].index for child in before)]), last))
    return [(Word(sentence, first), Word(sentence, last)) for first, last in bounds]
