"""A weighted context-free grammar in Chomsky normal form."""

import math
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from plait.factors.spans import inside_outside
from plait.factors.spans.bracketing import Bracketing
from plait.graph.arrays import as_integers, as_scores, expectation, require_range, sum_to_shape
from plait.graph.log_odds import sum_over_pairs
from plait.graph.structure import Solution
from plait.graph.tensors import output
from plait.graph.variables import Booleans
from plait.kernels import Floats, Ints
from plait.kernels.threads import spread


class CFG(Bracketing):
    """A `SpanTree` whose labels are symbols, with a score for each binary rule that it uses (Baker 1979).

    Args:
        scores: (B, n, n, L) as [first word, last word, symbol], or `Booleans` of that shape. The diagonal scores each
            word's symbol. For a plain grammar the rest is 0.
        rule_scores: (L, L, L) as [parent, left, right], or (R,) for the listed `rules`. The batch may come first.
        lengths: (B,).
        root: (L,) or (B, L): a score for the symbol of the whole sentence.
        rules: (R, 3) as [parent, left, right], for a sparse grammar.
    """

    score_arrays: ClassVar = {"scores": "marginals", "rule_scores": "rule_marginals", "root": "root_marginals"}

    def __init__(
        self,
        scores: Booleans | ArrayLike,
        rule_scores: ArrayLike,
        lengths: ArrayLike | None = None,
        root: ArrayLike | None = None,
        rules: ArrayLike | None = None,
    ) -> None:
        super().__init__(scores, lengths)
        rule_scores, root = self._enter("rule_scores", rule_scores), self._enter("root", root)
        items, size, _, symbols = self._shape
        listed = np.argwhere(np.ones((symbols,) * 3)) if rules is None else as_integers(rules, "rules")
        if listed.ndim != 2 or listed.shape[1] != 3:
            raise ValueError(f"rules must have shape (R, 3), not {listed.shape}")
        require_range(listed, "rules", 0, symbols - 1)
        self.rule_scores = _shared_or_not(
            rule_scores, "rule_scores", items, (symbols,) * 3 if rules is None else (len(listed),)
        )
        self.root = _shared_or_not(np.zeros(symbols) if root is None else root, "root", items, (symbols,))
        self._rule_shape = (items, *self.rule_scores.shape[-3 if rules is None else -1 :])
        self._grammar = inside_outside.Grammar.of(listed, (self._by_item[0] > -np.inf).sum(axis=0) > 0, symbols)
        self._item_cost = 10 * size**2 * (size * len(self._grammar.children) + len(listed))

    @cached_property
    def _by_item(self) -> tuple[Floats, Floats]:
        items, rules = self._rule_shape[0], np.broadcast_to(self.rule_scores, self._rule_shape)
        by_rule = rules.reshape(items, math.prod(self._rule_shape[1:]))
        return by_rule.copy(), np.broadcast_to(self.root, (items, self._shape[3])).copy()

    @output
    def rule_marginals(self) -> Floats:
        """Expected counts of the rules, in the shape of `rule_scores`."""
        return self._alone.gradients["rule_scores"]

    @output
    def root_marginals(self) -> Floats:
        """The probability of each symbol at the root, in the shape of `root`."""
        return self._alone.gradients["root"]

    def _count(self, scores: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        results = np.zeros(len(scores)), np.zeros(scores.shape), *(np.zeros(each.shape) for each in self._by_item)
        model = (self._grammar, self._doubles(scores), *self._by_item, self.lengths)
        spread(lambda items: inside_outside.marginals(*model, items, *results), self.row_items, self._item_cost)
        return results  # type: ignore[return-value]

    def _sum(self, scores: Floats) -> tuple[Floats, Floats]:
        return self._count(scores)[:2]

    def _solve(self, incoming: Floats, weights: Floats) -> Solution:
        counts: list[Floats] = []

        def solve(scores: Floats) -> tuple[Floats, Floats]:
            log_z, marginals, *counts[:] = self._count(scores)
            return log_z, marginals

        log_z, marginals = sum_over_pairs(solve, self._one_state_in_padding(incoming))
        rules, root = (each * (weights * (log_z > -np.inf))[:, None] for each in counts)
        gradients = {
            "rule_scores": sum_to_shape(rules.reshape(self._rule_shape), self.rule_scores.shape),
            "root": sum_to_shape(root, self.root.shape),
        }
        return Solution(log_z, marginals * self._all.mask[..., None], gradients)

    def _expected_inner_score(self) -> Floats:
        rules, root = map(expectation, self._count(self._scores)[2:], self._by_item)
        return rules + root

    def _trace(self, scores: Floats, uniforms: Floats) -> tuple[Floats, Ints]:
        totals, labels = np.zeros(len(scores)), np.full(uniforms.shape[:2] + scores.shape[1:3], -1)
        model = (self._grammar, self._doubles(scores), *self._by_item, self.lengths)
        spread(
            lambda items: inside_outside.trees(*model, items, uniforms, totals, labels), self.row_items, self._item_cost
        )
        return totals, labels


def _shared_or_not(scores: ArrayLike, name: str, items: int, shape: tuple[int, ...]) -> Floats:
    if np.shape(scores) not in (shape, (1, *shape), (items, *shape)):
        raise ValueError(f"{name} must have shape {shape} or {(items, *shape)}, not {np.shape(scores)}")
    return as_scores(scores, name)
