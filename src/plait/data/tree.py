"""A tree of constituents."""

from dataclasses import dataclass, field
from typing import NamedTuple

from plait.display.drawing import draw_tree

_ESCAPES = str.maketrans({"(": "-LRB-", ")": "-RRB-"} | dict.fromkeys(" \t\n\r\0", "\N{NO-BREAK SPACE}"))


class Node(NamedTuple):
    first: int
    last: int
    label: str
    probability: float = 1.0


@dataclass(slots=True)
class Tree:
    """`nodes` are the phrases, each before those inside it. `wrapper` is the label of an outer bracket such as ROOT."""

    words: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    wrapper: str | None = None
    line: int | None = None

    def __len__(self) -> int:
        return len(self.words)

    def _with_wrapper(self) -> list[Node]:
        has_top = len(self) == 1 or any(node[:2] == (0, len(self) - 1) for node in self.nodes[:1])
        return (
            self.nodes
            if self.wrapper is None and has_top
            else [Node(0, len(self) - 1, self.wrapper or ""), *self.nodes]
        )

    def __str__(self) -> str:
        parts = [f"({_escaped(tag)} {_escaped(word)})" for word, tag in zip(self.words, self.tags)]
        for first, last, label, _ in reversed(self._with_wrapper() if parts else []):
            parts[first] = f"({label and _escaped(label)} {parts[first]}"
            parts[last] += ")"
        return " ".join(parts)

    def to_svg(self) -> str:
        tags = [Node(word, word, tag) for word, tag in enumerate(self.tags)]
        return draw_tree(self.words, [*self._with_wrapper(), *tags] if tags else [])

    _repr_svg_ = to_svg


def _escaped(text: str) -> str:
    return (text or " ").translate(_ESCAPES)
