"""A weighted context-free grammar in Chomsky normal form."""

import math

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.factors.spans import inside_outside
from plait.factors.spans.bracketing import Bracketing, splits
from plait.graph.arrays import as_integers, require_range
from plait.graph.circuit import Circuit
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

    Raises:
        ValueError: for a wrong shape, or NaN or +inf outside the padding.

    Example:
        >>> np.exp(plait.CFG(np.zeros((1, 4, 4, 1)), np.zeros((1, 1, 1))).log_partition).round()  # of S → S S
        array([5.])
    """

    parameter_names = ("rule_scores", "root")
    rule_scores: Floats
    root: Floats
    rule_scores_marginals: Floats

    def __init__(
        self,
        scores: Booleans | ArrayLike,
        rule_scores: ArrayLike,
        lengths: ArrayLike | None = None,
        root: ArrayLike | None = None,
        rules: ArrayLike | None = None,
    ) -> None:
        super().__init__(scores, lengths)
        items, size, _, symbols = self._shape
        listed = np.argwhere(np.ones((symbols,) * 3)) if rules is None else as_integers(rules, "rules")
        if listed.ndim != 2 or listed.shape[1] != 3:
            raise ValueError(f"rules must have shape (R, 3), not {listed.shape}")
        require_range(listed, "rules", 0, symbols - 1)
        for name, given, shape in [
            ("rule_scores", rule_scores, (symbols,) * 3 if rules is None else (len(listed),)),
            ("root", np.zeros(symbols) if root is None else root, (symbols,)),
        ]:
            if np.shape(given) not in (shape, (1, *shape), (items, *shape)):
                raise ValueError(f"{name} must have shape {shape} or {(items, *shape)}, not {tuple(np.shape(given))}")
            self.set_parameter(name, given)
        self._rules, self.rules = listed, None if rules is None else listed
        self._rule_shape = (items, *self.rule_scores.shape[-3 if rules is None else -1 :])
        is_usable = self._by_item[0].max(axis=0, initial=-np.inf) > -np.inf
        self._grammar = inside_outside.RuleIndex.of(listed, is_usable, symbols)
        self._item_cost = 10 * size**2 * (size * len(self._grammar.children) + len(listed))

    @cached_property
    def _by_item(self) -> tuple[Floats, Floats]:
        items, rules = self._rule_shape[0], np.broadcast_to(self.rule_scores, self._rule_shape)
        by_rule = rules.reshape(items, math.prod(self._rule_shape[1:]))
        return by_rule.copy(), np.broadcast_to(self.root, (items, self._shape[3])).copy()

    @property
    def rule_marginals(self) -> Floats:
        """Expected counts of the rules, in the shape of `rule_scores`."""
        return self.rule_scores_marginals

    def _count(self, scores: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        rules, root = map(np.zeros_like, self._by_item)
        results = np.zeros(len(scores)), np.zeros(scores.shape), rules, root
        model = (self._grammar, self._doubles(scores), *self._by_item, self.lengths)
        spread(lambda items: inside_outside.marginals(*model, items, *results), self.row_items, self._item_cost)
        return results

    def _sum(self, scores: Floats) -> tuple[Floats, Floats]:
        return self._count(scores)[:2]

    def count_over(self, scores: Floats) -> tuple[Floats, Floats, dict[str, Floats]]:
        log_z, marginals, rules, root = self._count(scores)
        return log_z, marginals, {"rule_scores": rules.reshape(self._rule_shape), "root": root}

    def write_circuit(self, circuit: Circuit, item: int, scores: Ints, *parameters: Ints) -> Ints:
        """inside(i, j, A) = scores(i, j, A) Σ_{A → B C} rule(A, B, C) Σ_m inside(i, m, B) inside(m + 1, j, C)."""
        length, symbols = self.lengths[item], self._shape[3]
        if not length:
            return np.array(circuit.ONE)
        order = np.argsort(self._rules[:, 0], kind="stable")
        rules = np.broadcast_to(parameters[0], self._rule_shape)[item].ravel()[order]
        parents, *children = self._rules[order].T
        (left, right), pair_of = np.unique(children, axis=1, return_inverse=True)
        inside, counts = scores[item].copy(), np.bincount(parents, minlength=symbols)
        for width in range(1, length):
            i, m, j = splits(length, width)
            pairs = circuit.sum(inside[i, m].swapaxes(1, 2)[:, left], inside[m + 1, j].swapaxes(1, 2)[:, right])
            terms = np.broadcast_arrays(pairs[:, pair_of.ravel()], rules, scores[item, i, j, parents])
            inside[i, j] = circuit.sum_ragged(np.stack(terms, axis=2), np.tile(counts, (len(i), 1, 1)))
        return circuit.sum(inside[0, length - 1], np.broadcast_to(parameters[1], (len(scores), symbols))[item])

    def _trace(self, scores: Floats, uniforms: Floats) -> tuple[Floats, Ints]:
        totals, labels = np.zeros(len(scores)), np.full(uniforms.shape[:2] + scores.shape[1:3], -1)
        model = (self._grammar, self._doubles(scores), *self._by_item, self.lengths)
        draws = uniforms, totals, labels
        spread(lambda items: inside_outside.trees(*model, items, *draws), self.row_items, self._item_cost)
        return totals, labels
