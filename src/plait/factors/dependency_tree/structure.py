"""Dependency trees."""

from collections.abc import Sequence
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.display.drawing import draw_arcs
from plait.factors.dependency_tree import batch, circuits
from plait.factors.dependency_tree.labelled import LabelledDependencyTree
from plait.graph.arrays import as_integers, as_lengths, finite_part, require_range, require_shape
from plait.graph.circuit import Circuit
from plait.graph.factor import Summary
from plait.graph.structure import Solution, Structure, Wanted
from plait.graph.structure.outputs import output, output_method
from plait.graph.variables import Booleans, Variables
from plait.kernels import Bools, Floats, Ints
from plait.kernels.threads import spread


class DependencyTree(Structure):
    """A Boolean for each arc, on condition that the arcs that are on form a tree (Smith and Eisner 2008).

    A configuration is (B, n + 1) heads, with -1 at position 0 and in the padding.

    With scores (B, n + 1, n + 1, L), each arc has one of L labels. A configuration is then (B, n + 1, 2): each word's
    head and label.

    Args:
        scores: (B, n + 1, n + 1) as [head, dependent], or `Booleans` of that shape. Position 0 is the root. Arcs into
            it and from a word to itself are always off, and their scores are never read.
        lengths: (B,) words. By default n, or as many as the Booleans' mask leaves.
        projective: no two arcs may cross.
        single_root: the root has exactly one child.

    Raises:
        ValueError: for a wrong shape, or NaN or +inf outside the padding.

    Example:
        >>> np.exp(plait.DependencyTree(np.zeros((1, 4, 4))).log_partition).round()  # the trees over three words
        array([9.])
    """

    boolean = has_exact_messages = declares_all_scores = True

    def __init__(
        self,
        scores: Booleans | ArrayLike,
        lengths: ArrayLike | None = None,
        projective: bool = False,
        single_root: bool = True,
    ) -> None:
        scores = self.as_array("scores", scores)
        shape = np.shape(scores)
        if len(shape) != 3 or shape[1] != shape[2] or shape[1] == 0:
            raise ValueError(
                f"a DependencyTree's scores must have shape (B, n + 1, n + 1), or one axis more, not {shape}"
            )
        items, size, _ = shape
        if lengths is None and isinstance(scores, Booleans):
            lengths = np.where(scores.mask.any(axis=1), np.arange(size), 0).max(axis=1)
        self.lengths: Ints = as_lengths(lengths, items, size - 1)
        self.projective, self.single_root = bool(projective), bool(single_root)
        self._item_cost, self._has_gaps = size * size * (size + 40), False
        if isinstance(scores, Variables):
            super().__init__(scores, live := self._live(size))
            self._has_gaps = not np.array_equal(live, self.variables.mask)
            return
        # Booleans cost half as much as the sums, so they are made only when asked for, or to find a bad score.
        self._scores = scores = np.array(scores, dtype=np.float64, order="C")
        scores[:, :, 0] = scores.reshape(items, size * size)[:, :: size + 1] = -np.inf
        self.made_variables, self.row_items = True, np.arange(items)
        if not scores.max(initial=0.0) < np.inf:
            super().__init__(scores, self._live(size))

    @wraps(__init__, assigned=())  # type: ignore[misc]
    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        scores = arguments[0] if arguments else named.get("scores", ())
        tree = Structure.__new__(cls, *arguments, **named)
        if type(tree) is DependencyTree and len(np.shape(scores)) == 4:
            return LabelledDependencyTree(cls, *arguments, **named)
        return tree

    def _live(self, size: int) -> Bools:
        present = np.arange(size) <= self.lengths[:, None]
        return present[:, :, None] & present[:, None, :]

    @cached_property
    def all_variables(self) -> Variables:
        return self.make_variables(self._scores, self._live(self._scores.shape[1]))

    @cached_property
    def _sums(self) -> tuple[Floats, Floats]:
        if not self.projective and "all_variables" not in vars(self):
            log_z, marginals = np.empty(len(self.lengths)), np.zeros(self._scores.shape)
            model = (self._scores, self.lengths, self.single_root)
            spread(lambda shard: batch.sum_scores(*model, shard, log_z, marginals), self.row_items, self._item_cost)
            if not np.isnan(log_z).any():
                return log_z, marginals
        return self.solution.log_z, self.solution.marginals[..., 1]

    @output
    def log_partition(self) -> Floats:
        """(B,): log Z, or -inf for an item with no feasible tree."""
        return self._sums[0]

    @output
    def marginals(self) -> Floats:
        """(B, n + 1, n + 1): the probability of each arc."""
        return self._sums[1]

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> Ints:
        """(B, count, n + 1). A non-projective draw takes time n ** 4."""
        items, size, _ = self.variables.shape
        uniforms, heads = rng.random((items, count, 2 * size)), np.full((items, count, size), -1)
        draw = batch.sample_projective if self.projective else batch.sample_spanning
        model = (self._masked(self._as_incoming(scores)), self.lengths, self.single_root)
        if count:
            spread(lambda shard: draw(*model, shard, uniforms, heads), self.row_items, count * self._item_cost)
        return heads

    def write_circuit(self, circuit: Circuit, item: int, scores: Ints, *parameters: Ints) -> Ints:
        words = slice(self.lengths[item] + 1)
        if self.projective:
            return circuits.eisner(circuit, scores[item, words, words], self.single_root)
        log_odds = self.state_scores[item, words, words, 1]
        # Far more than any tree can gain by a second child of the root.
        penalty = 50 + 2 * np.abs(finite_part(log_odds)).max(axis=0).sum()
        return circuits.matrix_tree(circuit, scores[item, words, words], penalty if self.single_root else 0.0)

    @output_method
    def to_svg(self, words: Sequence[str] | None = None, item: int = 0) -> str:
        """A picture of one item's best tree and its likelier rivals, each arc shaded by its marginal."""
        length = int(self.lengths[item])
        if words is not None and len(words) != length:
            raise ValueError(f"item {item} has {length} words, not {len(words)}")
        marginals, heads = self.marginals[item], self.argmax[item]
        shown = (marginals >= 0.1) | (np.arange(len(heads))[:, None] == heads)
        arcs = [(head, word, "", float(marginals[head, word])) for head, word in np.argwhere(shown).tolist()]
        return draw_arcs([str(word) for word in range(1, length + 1)] if words is None else words, arcs)

    def _repr_svg_(self) -> str | None:
        return self.to_svg() if len(self.lengths) else None

    @output
    def argmax(self) -> Ints:
        """The most probable tree."""
        return self._best_heads(self.state_scores)[1]

    def _masked(self, incoming: Floats) -> Floats:
        """An arc that the user's own mask takes out is off."""
        return self.with_padding_fixed(incoming) if self._has_gaps else incoming

    def solve(self, incoming: Floats, weights: Floats, wanted: Wanted = "counts") -> Solution:
        log_z, out, logs = np.zeros(len(incoming)), np.zeros(incoming.shape), wanted == "log_marginals"
        model = (self._masked(incoming), self.lengths, self.single_root)

        def run(shard: Ints) -> None:
            if self.projective:
                return batch.sum_projective(*model, shard, logs, log_z, out)
            if not logs:
                batch.sum_quickly(*model, shard, log_z, out)
                shard = shard[np.isnan(log_z[shard])]
            if len(shard):
                batch.sum_carefully(*model, shard, logs, log_z, out)

        spread(run, weights.nonzero()[0], self._item_cost)
        if self._has_gaps and not logs:
            out[~self.variables.mask] = 0.0
        return Solution(log_z, out, {})

    def _best_heads(self, incoming: Floats) -> tuple[Floats, Ints]:
        best, heads = np.zeros(len(incoming)), np.full(incoming.shape[:2], -1)
        search = batch.best_projective if self.projective else batch.best_spanning
        model = (self._masked(incoming), self.lengths, self.single_root)
        spread(lambda shard: search(*model, shard, best, heads), self.row_items, self._item_cost // 2)
        return best, heads

    def maximise(self, incoming: Floats) -> tuple[Floats, Ints]:
        best, heads = self._best_heads(incoming)
        chosen = np.arange(heads.shape[1])[:, None] == heads[:, None, :]
        return best, np.where(self.variables.mask & (best > -np.inf)[:, None, None], chosen, -1)

    def min_risk(self, gains: Floats) -> Ints:
        return self.maximise(gains)[1]

    def inner_score(self, states: Ints, weights: Floats) -> Summary:
        return Summary(batch.feasibility(states, self.lengths, self.projective, self.single_root), {})

    def configuration_of(self, states: Ints) -> Ints:
        return np.where((states == 1).any(axis=1), (states == 1).argmax(axis=1), -1)

    @classmethod
    def configuration_shape(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:2] if len(shape) == 3 else (*shape[:2], 2)

    def states_of(self, configuration: ArrayLike) -> Ints:
        """A head of -1 leaves all of that word's arcs unknown."""
        heads, positions = as_integers(configuration, "heads"), np.arange(self.variables.shape[1])
        require_shape(heads, "heads", self.variables.shape[:2])
        is_word = (positions > 0) & (positions <= self.lengths[:, None])
        heads = np.where(is_word, heads, -1)
        require_range(heads, "heads", -1, len(positions) - 1)
        states = (positions[:, None] == heads[:, None, :]).astype(np.int64)
        np.copyto(states, -1, where=(is_word & (heads < 0))[:, None, :])
        return states


DependencyTree.register(LabelledDependencyTree)
