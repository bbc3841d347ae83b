"""What the structures over labelled spans share."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.display.drawing import draw_tree
from plait.graph.arrays import as_integers, as_lengths, clean_scores, require_range, require_shape
from plait.graph.structure import Structure
from plait.graph.structure.outputs import output, output_method
from plait.graph.variables import Booleans, Variables
from plait.kernels import Bools, Floats, Ints, kernel
from plait.kernels.compiler.memory import flat


class Bracketing(Structure):
    """A Boolean for each [first word, last word, label], on for the 2n - 1 nodes of one binary tree.

    A configuration is (B, n, n): the label of each span in the tree, and -1 for every other.
    """

    boolean = declares_all_scores = True

    def __init__(self, scores: Booleans | ArrayLike, lengths: ArrayLike | None) -> None:
        scores = self.as_array("scores", scores)
        name, self._shape = type(self).__name__, np.shape(scores)
        if len(self._shape) != 4 or self._shape[1] != self._shape[2] or self._shape[3] == 0:
            raise ValueError(f"a {name}'s scores must have shape (B, n, n, L), not {self._shape}")
        items, size = self._shape[:2]
        if isinstance(scores, Variables):
            ends = np.where(scores.mask.any(axis=(1, 3)), np.arange(1, size + 1), 0)
            self.lengths: Ints = as_lengths(ends.max(axis=1, initial=0) if lengths is None else lengths, items, size)
            super().__init__(scores, self._live)
            self._scores = np.where(self.all_variables.mask, self.state_scores[..., 1], -np.inf)
            return
        # Booleans take several times the memory of the scores, so they are made only when a graph asks for them.
        self.lengths = as_lengths(lengths, items, size)
        self.made_variables, self.row_items = True, np.arange(items)
        given = np.asarray(scores)
        given = np.ascontiguousarray(given, dtype=np.float32 if given.dtype.char in "ef" else np.float64)
        self._scores = np.empty_like(given)
        if not _copy_spans(given, self.lengths, self._scores):
            clean_scores(self._scores, "scores", self._live)

    @property
    def _live(self) -> Bools:
        words = np.arange(self._shape[1])
        spans = (words[:, None] <= words) & (words < self.lengths[:, None, None])
        return np.broadcast_to(spans[..., None], self._shape)

    @cached_property
    def all_variables(self) -> Variables:
        return self.make_variables(self._doubles(self._scores), self._live)

    @abstractmethod
    def _sum(self, scores: Floats) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def _trace(self, scores: Floats, uniforms: Floats) -> tuple[Floats, Ints]:
        """log Z and the trees (B, draws, n, n) that `uniforms` draw; or, if they are negative, the best."""

    def _doubles(self, scores: Floats) -> Floats:
        """The padding holds whatever was in memory, and no kernel reads it."""
        with np.errstate(invalid="ignore"):
            return scores.astype(np.float64, copy=False)

    def _checked(self, scores: ArrayLike) -> Floats:
        require_shape(np.asarray(scores), "scores", self._shape)
        return clean_scores(np.array(scores, dtype=np.float64, order="C"), "scores", self._live)

    def sum_over(self, scores: ArrayLike) -> tuple[Floats, Floats]:
        return self._sum(self._checked(scores))

    def max_over(self, scores: ArrayLike) -> tuple[Floats, Ints]:
        return self._best_tree(self._checked(scores))

    def _best_tree(self, scores: Floats) -> tuple[Floats, Ints]:
        best, labels = self._trace(scores, np.full((len(scores), 1, 4 * self._shape[1] + 1), -1.0))
        return best, labels[:, 0]

    @cached_property
    def _sums(self) -> tuple[Floats, Floats]:
        return self._sum(self._scores)

    def _hand_over(self, result: str) -> Floats:
        """A copy of the marginals would take half as long as finding them, so they are given up instead."""
        if result != "marginals":
            return super()._hand_over(result)
        marginals, _ = self.marginals, self.log_partition
        del self.marginals, self._sums
        return marginals

    @output
    def log_partition(self) -> Floats:
        """(B,): log Z, or -inf for an item with no feasible tree."""
        return self._sums[0]

    @output
    def marginals(self) -> Floats:
        """(B, n, n, L): the probability of each labelled span."""
        return self._sums[1]

    @output
    def argmax(self) -> Ints:
        """The most probable tree."""
        return self._best_tree(self._scores)[1]

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> Ints:
        if not count:
            return np.full((len(scores), 0, *self._shape[1:3]), -1)
        return self._trace(self._checked(scores), rng.random((len(scores), count, 4 * self._shape[1] + 1)))[1]

    @output_method
    def to_svg(self, words: Sequence[str] | None = None, labels: Sequence[str] | None = None, item: int = 0) -> str:
        """A picture of one item's best tree, each node shaded by its marginal."""
        length, tree = int(self.lengths[item]), self.argmax[item]
        if words is not None and len(words) != length:
            raise ValueError(f"item {item} has {length} words, not {len(words)}")
        nodes = [
            (first, last, str(label if labels is None else labels[label]), self.marginals[item, first, last, label])
            for first in range(length)
            for last in reversed(range(first, length))
            if (label := tree[first, last]) >= 0
        ]
        return draw_tree(list(map(str, range(length))) if words is None else words, nodes)

    def _repr_svg_(self) -> str | None:
        return self.to_svg() if len(self.lengths) else None

    def configuration_of(self, states: Ints) -> Ints:
        return np.where((states == 1).any(axis=3), states.argmax(axis=3), -1)

    @classmethod
    def configuration_shape(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:3]

    def states_of(self, configuration: ArrayLike) -> Ints:
        labels = as_integers(configuration, "labels")
        require_shape(labels, "labels", self._shape[:3])
        require_range(np.where(self._live[..., 0], labels, -1), "labels", -1, self._shape[3] - 1)
        return (labels[..., None] == np.arange(self._shape[3])).astype(np.int64)


def splits(length: int, width: int) -> tuple[Ints, Ints, Ints]:
    """The first word, the last word of the left part, and the last word: (spans, 1) or (spans, splits)."""
    first = np.arange(length - width)[:, None]
    return first, first + np.arange(width), first + width


@kernel
def _copy_spans(scores: Floats, lengths: Ints, out: Floats) -> bool:
    """Copy the half that is not padding, and say whether it is free of NaN and +inf."""
    faults = np.int32(0)
    for item, length in enumerate(lengths):
        for first in range(length):
            given, row = flat(scores[item, first, first:length]), flat(out[item, first, first:length])
            for i in range(len(row)):
                row[i] = given[i]
                faults = np.int32(faults | (not given[i] < scores.dtype.type(np.inf)))
    return not faults
