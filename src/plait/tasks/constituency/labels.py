"""Between ordinary trees and the labels of a `SpanTree`.

A label is a unary chain of phrases, such as S over VP. Label 0 is the empty chain, for the spans that only binarise a
wider phrase. Which those are is never decided: training sums over every way.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from plait.data.treebanks.trees import Node, Tree
from plait.factors.spans.span_tree import SpanTree
from plait.kernels import Floats, Ints, kernel

MOST_LABELS = 100
_RAREST = 1e-4


def _chains(tree: Tree) -> dict[tuple[int, int], tuple[str, ...]]:
    chains: dict[tuple[int, int], tuple[str, ...]] = {}
    for first, last, label, _ in tree.nodes:
        chains[first, last] = (*chains.get((first, last), ()), label)
    return chains


class PhraseLabels:
    def __init__(self, chains: Sequence[Sequence[str]]) -> None:
        if not chains or chains[0] or not all(isinstance(each, str) for chain in chains for each in chain):
            raise ValueError("labels must be lists of strings, and the first empty")
        self.chains = [tuple(chain) for chain in chains]
        self.phrases = sorted({each for chain in chains for each in chain})
        self._numbers = {chain: number for number, chain in enumerate(self.chains)}
        # A phrase that a chain holds twice counts as two things.
        things = [[(each, chain[:place].count(each)) for place, each in enumerate(chain)] for chain in self.chains]
        listed = sorted({each for chain in things for each in chain})
        self._things = [[listed.index(each) for each in chain] for chain in things]
        self._holds = np.array([[each in chain for each in listed] for chain in things], dtype=np.float64)

    @classmethod
    def fit(cls, trees: Sequence[Tree], earlier: Sequence[tuple[str, ...]] = ((),)) -> "PhraseLabels":
        counts = Counter(chain for tree in trees for chain in _chains(tree).values())
        common = [chain for chain, count in counts.most_common(MOST_LABELS - 1) if count > _RAREST * counts.total()]
        return cls([*earlier, *sorted([each for each in common if each not in earlier][: MOST_LABELS - len(earlier)])])

    def __len__(self) -> int:
        return len(self.chains)

    @property
    def names(self) -> list[str]:
        """Each label as text, such as "S VP", with the outer phrase first."""
        return [" ".join(chain) for chain in self.chains]

    def _nearest(self, chain: tuple[str, ...]) -> int:
        """A rare chain gives way to the longest known part of it."""
        parts = (chain[start : start + size] for size in range(len(chain), 0, -1) for start in range(len(chain)))
        return next((self._numbers[part] for part in parts if part in self._numbers), 0)

    def spans(self, tree: Tree) -> Ints:
        """(phrases, 3): first word, last word, label."""
        return np.array([(*span, self._nearest(chain)) for span, chain in _chains(tree).items()], int).reshape(-1, 3)

    def decode(self, marginals: Floats, lengths: Ints, threshold: float) -> list[list[Node]]:
        """Minimum risk: the tree with the largest sum, over its phrases, of their probability less `threshold`."""
        probabilities = marginals @ self._holds
        best = SpanTree((probabilities - threshold) @ self._holds.T, lengths).argmax
        # With the last words reversed, an outer phrase comes before those that start with it.
        item, first, from_end = np.nonzero(best[..., ::-1] > 0)
        spans, nodes = (item, first, best.shape[2] - 1 - from_end), [list[Node]() for _ in best]
        found = (each.tolist() for each in (*spans, best[spans]))
        for number, start, last, label, own in zip(*found, np.minimum(probabilities[spans], 1.0)):
            phrases = zip(self.chains[label], self._things[label])
            nodes[number] += [Node(start, last, phrase, own.item(thing)) for phrase, thing in phrases]
        return nodes


def gold_labels(spans: Sequence[Ints], size: int) -> Ints:
    """(B, n, n): the label that each span has if it is in the tree, or -1 if it crosses a phrase."""
    grids = np.zeros((len(spans), size, size), dtype=np.int64)
    for grid, own in zip(grids, spans):
        _mark(own, grid)
    return grids


@kernel
def _mark(spans: Ints, grid: Ints) -> None:
    for first, last, label in spans:
        grid[:first, first:last] = grid[first + 1 : last + 1, last + 1 :] = -1
        grid[first, last] = label
