"""Between ordinary trees and the labels of a `SpanTree`.

A label is a unary chain of phrases, such as S over VP. Label 0 is the empty chain, for the spans that only binarise a
wider phrase. Which those are is never decided: training sums over every way.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from plait.data.marks import Marks
from plait.data.tree import Node, Tree
from plait.factors.spans.span_tree import SpanTree
from plait.kernels import Bools, Floats, Ints, kernel
from plait.tasks.calibration import Platt

MOST_LABELS = 100
_RAREST = 1e-4
_NO_MARKS, _RAW = Marks(), Platt()


def chains_of(nodes: Iterable[Node]) -> dict[tuple[int, int], tuple[str, ...]]:
    chains: dict[tuple[int, int], tuple[str, ...]] = {}
    for first, last, label, _ in nodes:
        chains[first, last] = (*chains.get((first, last), ()), label)
    return chains


def is_open(chain: Sequence[str], marks: Marks) -> bool:
    """Whether any of its phrases has a partial label."""
    return any(marks.options(phrase) != (phrase,) for phrase in chain)


@dataclass(eq=False)
class PhraseLabels:
    chains: list[tuple[str, ...]]

    def __post_init__(self) -> None:
        if not self.chains or self.chains[0]:
            raise ValueError("the first label must be empty")
        self.phrases = sorted({phrase for chain in self.chains for phrase in chain})
        self._numbers = {chain: number for number, chain in enumerate(self.chains)}
        # A phrase that a chain holds twice counts as two members.
        members = [[(phrase, chain[:at].count(phrase)) for at, phrase in enumerate(chain)] for chain in self.chains]
        listed = sorted({member for chain in members for member in chain})
        self._members = [list(map(listed.index, chain)) for chain in members]
        self._holds = np.array([[member in chain for member in listed] for chain in members], dtype=np.float64)

    @classmethod
    def fit(
        cls, trees: Iterable[Tree], earlier: Sequence[tuple[str, ...]] = ((),), marks: Marks = _NO_MARKS
    ) -> "PhraseLabels":
        counts = Counter(chain for tree in trees for chain in chains_of(tree.nodes).values())
        counts = Counter({chain: count for chain, count in counts.items() if not is_open(chain, marks)})
        common = [chain for chain, count in counts.most_common(MOST_LABELS - 1) if count > _RAREST * counts.total()]
        new = [chain for chain in common if chain not in earlier][: MOST_LABELS - len(earlier)]
        return cls([*earlier, *sorted(new)])

    def __len__(self) -> int:
        return len(self.chains)

    @property
    def names(self) -> list[str]:
        """Each label as text, such as "S VP", with the outer phrase first."""
        return [" ".join(chain) for chain in self.chains]

    def nearest(self, chain: tuple[str, ...]) -> int:
        """A rare chain gives way to the longest known part of it."""
        parts = (chain[start : start + size] for size in range(len(chain), 0, -1) for start in range(len(chain)))
        return next((self._numbers[part] for part in parts if part in self._numbers), 0)

    def fitting(self, chain: tuple[str, ...], marks: Marks) -> Bools:
        """The labels that a chain may have. A lone phrase of unknown label may be any chain."""
        if not is_open(chain, marks):
            return np.arange(len(self)) == self.nearest(chain)
        choices = list(map(marks.options, chain))

        def fits(label: tuple[str, ...]) -> bool:
            pairs = zip(label, choices)
            return len(label) == len(chain) and all(not allowed or phrase in allowed for phrase, allowed in pairs)

        is_allowed = np.array(list(map(fits, self.chains)))
        return is_allowed if is_allowed.any() and choices != [()] else np.arange(len(self)) > 0

    def spans(self, tree: Tree) -> Ints:
        """(phrases, 3): first word, last word, label."""
        rows = [(*span, self.nearest(chain)) for span, chain in chains_of(tree.nodes).items()]
        return np.array(rows, dtype=np.int64).reshape(-1, 3)

    def nodes(self, grid: Ints) -> list[Node]:
        """The phrases of a `SpanTree`'s configuration (n, n), each before those inside it."""
        spans = sorted(np.argwhere(grid > 0).tolist(), key=lambda span: (span[0], -span[1]))
        return [Node(first, last, phrase) for first, last in spans for phrase in self.chains[grid[first, last]]]

    def decode(
        self,
        marginals: Floats,
        lengths: Ints,
        threshold: float,
        allowed: Bools | None = None,
        calibration: Platt = _RAW,
    ) -> list[list[Node]]:
        """Minimum risk: the tree with the largest sum, over its phrases, of their probability less `threshold`."""
        probabilities = marginals @ self._holds
        gains = (probabilities - threshold) @ self._holds.T
        best = SpanTree(gains if allowed is None else np.where(allowed, gains, -np.inf), lengths).argmax
        # With the last words reversed, an outer phrase comes before those that start with it.
        item, first, from_end = np.nonzero(best[..., ::-1] > 0)
        spans, nodes = (item, first, best.shape[2] - 1 - from_end), [list[Node]() for _ in best]
        columns = (column.tolist() for column in (*spans, best[spans]))
        for number, start, last, label, shares in zip(
            *columns, calibration(np.minimum(probabilities[spans], 1 - 1e-9))
        ):
            phrases = zip(self.chains[label], self._members[label])
            nodes[number] += [Node(start, last, phrase, shares.item(member)) for phrase, member in phrases]
        return nodes


def held_to(scores: Floats, spans: Sequence[Ints]) -> Floats:
    """The scores (B, n, n, L), with all that disagrees with these whole trees forbidden."""
    labels = gold_labels(spans, scores.shape[1])
    possible, held = np.nonzero(labels >= 0), np.full_like(scores, -np.inf)
    held[*possible, labels[possible]] = scores[*possible, labels[possible]]
    return held


def gold_labels(spans: Sequence[Ints], size: int) -> Ints:
    """(B, n, n): the label that each span has if it is in the tree, or -1 if it crosses a phrase."""
    grids = np.zeros((len(spans), size, size), dtype=np.int64)
    for grid, phrases in zip(grids, spans):
        _mark(phrases, grid)
    return grids


@kernel
def _mark(spans: Ints, grid: Ints) -> None:
    for first, last, label in spans:
        grid[:first, first:last] = grid[first + 1 : last + 1, last + 1 :] = -1
        grid[first, last] = label
