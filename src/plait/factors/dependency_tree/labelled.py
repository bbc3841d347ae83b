"""Dependency trees with a label on each arc. Given its arc, a label is independent of all else:

arc(h, d) = Σ_l scores(h, d, l)            P(h, d, l) = P(h, d) scores(h, d, l) / arc(h, d)
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait.protocol import (
    Booleans,
    Circuit,
    Floats,
    Ints,
    Structure,
    as_integers,
    as_lengths,
    output_method,
    require_range,
    require_shape,
)


class LabelledDependencyTree(Structure):
    """What `DependencyTree` gives for scores (B, n + 1, n + 1, L). A configuration is (B, n + 1, 2): head and label."""

    boolean = declares_all_scores = True

    def __init__(
        self,
        unlabelled: Callable[..., Any],
        scores: Booleans | ArrayLike,
        lengths: ArrayLike | None = None,
        projective: bool = False,
        single_root: bool = True,
    ) -> None:
        shape = tuple(np.shape(scores))
        if shape[1] != shape[2] or not shape[1] or not shape[3]:
            raise ValueError(f"a DependencyTree's labelled scores must have shape (B, n + 1, n + 1, L), not {shape}")
        positions = np.arange(shape[1])
        if lengths is None and isinstance(scores, Booleans):
            lengths = np.where(scores.mask.any(axis=(1, 3)), positions, 0).max(axis=1)
        self.lengths, self._unlabelled = as_lengths(lengths, shape[0], shape[1] - 1), unlabelled
        self.projective, self.single_root = bool(projective), bool(single_root)
        present = positions <= self.lengths[:, None]
        if not isinstance(scores, Booleans):
            scores = np.array(self.as_array("scores", scores), dtype=np.float64)
            scores[:, :, 0] = scores[:, positions, positions] = -np.inf
        super().__init__(scores, np.broadcast_to((present[:, :, None] & present[:, None])[..., None], shape))

    @property
    def _constructor(self) -> Callable[..., Any]:
        return self._unlabelled

    def _live(self, scores: Floats) -> Floats:
        require_shape(np.asarray(scores), "scores", self.variables.shape)
        return np.where(self.variables.mask, scores, -np.inf)

    def _tree(self, arcs: Floats) -> Any:
        return self._unlabelled(arcs, self.lengths, self.projective, self.single_root)

    def sum_over(self, scores: Floats) -> tuple[Floats, Floats]:
        arcs = np.logaddexp.reduce(scores := self._live(scores), axis=3, keepdims=True)
        tree, shares = self._tree(arcs[..., 0]), np.exp(scores - np.where(arcs > -np.inf, arcs, 0.0))
        return tree.log_partition, tree.marginals[..., None] * shares

    def max_over(self, scores: Floats) -> tuple[Floats, Ints]:
        arcs = (scores := self._live(scores)).max(axis=3)
        best, heads = self._tree(arcs).max_over(arcs)
        return best, _with_labels(heads[:, None], scores)[:, 0]

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> Ints:
        heads = self._tree(np.logaddexp.reduce(scores := self._live(scores), axis=3)).sample(count, rng)
        return _with_labels(heads, scores, rng.gumbel(size=(*heads.shape, scores.shape[3])))

    def write_circuit(self, circuit: Circuit, item: int, scores: Ints, *parameters: Ints) -> Ints:
        log_odds, live = self.state_scores[item, ..., 1], self.variables.mask[item]
        arcs = np.logaddexp.reduce(np.where(live, log_odds, -np.inf), axis=2)[None]
        alone = self._unlabelled(arcs, self.lengths[item, None], self.projective, self.single_root)
        return alone.write_circuit(circuit, 0, circuit.sum(np.where(live, scores[item], circuit.ZERO))[None])

    def configuration_of(self, states: Ints) -> Ints:
        is_on = states == 1
        heads_and_labels = np.stack([is_on.any(axis=3).argmax(axis=1), is_on.any(axis=1).argmax(axis=2)], axis=2)
        return np.where(is_on.any(axis=(1, 3))[..., None], heads_and_labels, -1)

    def states_of(self, configuration: ArrayLike) -> Ints:
        """A head or a label of -1 is unknown."""
        given, (items, size, _, labels) = as_integers(configuration, "heads and labels"), self.variables.shape
        require_shape(given, "heads and labels", (items, size, 2))
        is_word = (np.arange(size) > 0) & (np.arange(size) <= self.lengths[:, None])
        heads, chosen = np.where(is_word, np.moveaxis(given, 2, 0), -1)
        require_range(heads, "heads", -1, size - 1)
        require_range(chosen, "labels", -1, labels - 1)
        heads, chosen, is_word = heads[:, None, :, None], chosen[:, None, :, None], is_word[:, None, :, None]
        fits = is_word & ((heads < 0) | (heads == np.arange(size)[:, None, None]))
        fits = fits & ((chosen < 0) | (chosen == np.arange(labels)))
        return np.where(fits, np.where((heads < 0) | (chosen < 0), -1, 1), 0)

    @output_method
    def to_svg(self, words: Sequence[str] | None = None, item: int = 0) -> str:
        """As for an unlabelled tree, with the labels summed over."""
        return self._tree(np.logaddexp.reduce(self._live(self.state_scores[..., 1]), axis=3)).to_svg(words, item)


def _with_labels(heads: Ints, scores: Floats, noise: Floats | float = 0.0) -> Ints:
    """(B, draws, n + 1, 2), with each arc's best label after the noise."""
    by_label = scores[np.arange(len(heads))[:, None, None], heads, np.arange(heads.shape[2])]
    return np.stack([heads, np.where(heads >= 0, (by_label + noise).argmax(axis=3), -1)], axis=3)
