"""Connectionist temporal classification (Graves, Fernández, Gomez and Schmidhuber 2006).

    α(t, s) = ( α(t - 1, s) + α(t - 1, s - 1) + α(t - 1, s - 2) ) scores(t, label of s)

The states s are the target's labels with a blank before, between and after them. The third term skips a blank, and
is there only between two different labels.
"""

import numpy as np
from numpy.typing import ArrayLike

from plait.factors.lattices.paths import ABSENT, FREE, Lattice
from plait.factors.lattices.structure import PathStructure
from plait.protocol import Ints, Variables, as_integers, as_lengths, kernel, require_range

_STEPS = np.array([[1, 0], [1, 1], [1, 2]])


class CTC(PathStructure):
    """A label for each frame, on condition that merging repeats and then dropping blanks leaves the target.

    A configuration is (B, T) labels, so `argmax` is a forced alignment. For log probabilities, `-log_partition` is the
    CTC loss. An item with too few frames has -inf, and no gradient.

    Args:
        scores: (B, T, K), or `Variables` of shape (B, T).
        targets: (B, S), without blanks.
        lengths, target_lengths: (B,). By default T, or what the variables' mask leaves; and S.

    Raises:
        ValueError: for a wrong shape, a target that is blank or out of range, or NaN or +inf outside the padding.

    Example:
        >>> np.exp(plait.CTC(np.zeros((1, 2, 2)), [[1]]).log_partition).round()  # 1 1, 1 0 and 0 1
        array([3.])
    """

    def __init__(
        self,
        scores: Variables | ArrayLike,
        targets: ArrayLike,
        lengths: ArrayLike | None = None,
        target_lengths: ArrayLike | None = None,
        blank: int = 0,
    ) -> None:
        shape = (*scores.shape, scores.states) if isinstance(scores, Variables) else tuple(np.shape(scores))
        if len(shape) != 3 or (isinstance(scores, Variables) and scores.block.boolean):
            raise ValueError(f"a CTC's scores must be (B, T, K) or categorical variables (B, T), not {shape}")
        super().__init__(scores, np.arange(shape[1]) < as_lengths(lengths, *shape[:2])[:, None])
        live = self.variables.mask
        if (live[:, 1:] > live[:, :-1]).any():
            raise ValueError("a CTC's padding must come after its live frames; index the variables to close gaps")
        if blank not in range(shape[2]):
            raise ValueError(f"blank must be a label from 0 to {shape[2] - 1}, not {blank}")
        self.lengths, self.blank, given = live.sum(axis=1), int(blank), as_integers(targets, "targets")
        if given.ndim != 2 or len(given) != shape[0]:
            raise ValueError(f"targets must have shape ({shape[0]}, S), not {given.shape}")
        self.target_lengths = as_lengths(target_lengths, *given.shape)
        is_read = np.arange(given.shape[1]) < self.target_lengths[:, None]
        self.targets = np.where(is_read, given, blank)
        require_range(self.targets, "targets", 0, shape[2] - 1)
        if (is_blank := is_read & (given == blank)).any():
            where = np.argwhere(is_blank)[0].tolist()
            raise ValueError(f"targets{where} is the blank; if that is padding, give target_lengths")
        self._rows, self._cells = shape[1] + 2, shape[1] * (2 * given.shape[1] + 1)

    def _lattice(self, item: int) -> Lattice:
        target = self.targets[item, : self.target_lengths[item]]
        edges, spans = _edges(target, self.lengths[item], self.variables.states, self.blank)
        return Lattice(edges, _STEPS, spans)

    def _states(self, is_used: Ints) -> Ints:
        return is_used.argmax(axis=-1)


@kernel
def _edges(target: Ints, frames: int, labels: int, blank: int) -> tuple[Ints, Ints]:
    """Row 0 is the start, and the last row joins the two states that a path may end in."""
    size = 2 * len(target) + 1
    state_labels, can_skip = np.full(size, blank, np.int32), np.zeros(size, np.bool_)
    for at in range(len(target)):
        state_labels[2 * at + 1], can_skip[2 * at + 1] = target[at], at > 0 and target[at] != target[at - 1]
    edges, spans = np.empty((frames + 2, 3, size), np.int32), np.empty((frames + 2, 2), np.int64)
    for t in range(1, frames + 1):
        spans[t, 0], spans[t, 1] = min(max(size - 2 * (frames - t + 1), 0), 2 * t), min(2 * t, size)
        for s in range(size):
            edges[t, 0, s] = edges[t, 1, s] = (t - 1) * labels + state_labels[s]
            edges[t, 2, s] = (t - 1) * labels + state_labels[s] if can_skip[s] else ABSENT
    spans[-1, 0], spans[-1, 1] = size - 1, size
    edges[-1, 0, -1], edges[-1, 1, -1], edges[-1, 2, -1] = FREE, FREE, ABSENT
    return edges, spans
