"""Monotone alignments of two sequences (Needleman and Wunsch 1970; Ristad and Yianilos 1998).

    α(i, j) = α(i - 1, j - 1) match(i, j) + α(i - 1, j) delete(i) + α(i, j - 1) insert(j)

The lattice has a row for each anti-diagonal i + j, whose cells do not depend on each other, and a column for each i.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from plait.factors.lattices.paths import ABSENT, Lattice
from plait.factors.lattices.structure import PathStructure
from plait.protocol import Booleans, Floats, Ints, as_length_pairs, kernel

_MATCH, _DELETE, _INSERT = range(3)
_STEPS = np.array([[2, 1], [1, 1], [1, 0]])


class EditAlignment(PathStructure):
    """A Boolean for each pair of a source and a target position, on if a path of edits matches the two.

    A configuration is (B, n, m), with 1 for a match. Z, `entropy` and `kl` are over paths, in which the deletions and
    insertions between two matches may come in any order. `log_prob` sums over those orders. `argmax` is the best
    path's matches, and `top_k` lists different sets of matches with the score of one path each.

    Args:
        match: (B, n, m), or `Booleans` of that shape.
        delete: (B, n), for a source position with no match.
        insert: (B, m), for such a target position.
        lengths: (B, 2). By default (n, m), or as much as the Booleans' mask leaves.

    Raises:
        ValueError: for a wrong shape, or NaN or +inf outside the padding.

    Example:
        >>> edits = plait.EditAlignment(np.zeros((1, 2, 2)), np.zeros((1, 2)), np.zeros((1, 2)))
        >>> np.exp(edits.log_partition).round()  # a Delannoy number
        array([13.])
    """

    boolean = True
    parameter_names = ("delete", "insert")
    delete_marginals: Floats
    insert_marginals: Floats

    def __init__(
        self, match: Booleans | ArrayLike, delete: ArrayLike, insert: ArrayLike, lengths: ArrayLike | None = None
    ) -> None:
        shape = tuple(np.shape(match))
        if len(shape) != 3:
            raise ValueError(f"an EditAlignment's match must have shape (B, n, m), not {shape}")
        if lengths is None and not all(shape):
            lengths = np.tile(shape[1:], (shape[0], 1))
        self.lengths = as_length_pairs(lengths, match.mask if isinstance(match, Booleans) else np.ones(shape, bool))
        live = [np.arange(size) < of_side[:, None] for size, of_side in zip(shape[1:], self.lengths.T)]
        super().__init__(match, live[0][:, :, None] & live[1][:, None])
        for side, (name, scores) in enumerate([("delete", delete), ("insert", insert)]):
            if np.shape(scores) != live[side].shape:
                raise ValueError(f"{name} must have shape {live[side].shape}, not {tuple(np.shape(scores))}")
            self.set_parameter(name, scores, live[side])
        self._rows, self._cells, self._last = shape[1] + shape[2] + 1, shape[1] * shape[2], dict[tuple, Lattice]()

    def _lattice(self, item: int) -> Lattice:
        """Items of one size share a lattice, and often come together."""
        if (lattice := self._last.get(size := tuple(self.lengths[item].tolist()))) is None:
            edges, spans = _edges(*size, *self.variables.shape[1:])
            self._last = {size: (lattice := Lattice(edges, _STEPS, spans))}
        return lattice

    def _states(self, is_used: Ints) -> Ints:
        return is_used.astype(np.int64)

    def log_derivations(self, states: Ints) -> Floats:
        """a deletions and b insertions between two matches have (a + b)! / (a! b!) orders."""
        total = np.zeros(len(states))
        for item, (matches, lengths) in enumerate(zip(states, self.lengths)):
            gaps = np.diff(np.vstack([[-1, -1], np.argwhere(matches == 1), lengths]), axis=0).clip(1) - 1
            total[item] = gammaln(gaps.sum(axis=1) + 1).sum() - gammaln(gaps + 1).sum()
        return total


@kernel
def _edges(n: int, m: int, padded_n: int, padded_m: int) -> tuple[Ints, Ints]:
    edges, spans = np.empty((n + m + 1, 3, n + 1), np.int32), np.empty((n + m + 1, 2), np.int64)
    for row in range(n + m + 1):
        spans[row, 0], spans[row, 1] = max(row - m, 0), min(row, n) + 1
        for i in range(spans[row, 0], spans[row, 1]):
            j = row - i
            edges[row, _MATCH, i] = (i - 1) * padded_m + j - 1 if i and j else ABSENT
            edges[row, _DELETE, i] = padded_n * padded_m + i - 1 if i else ABSENT
            edges[row, _INSERT, i] = padded_n * (padded_m + 1) + j - 1 if j else ABSENT
    return edges, spans
