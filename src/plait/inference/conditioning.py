"""Exact inference for a structure joined to a few other variables: try each joint state of those in turn.

    Z = Σ_{y_c} φ(y_c) Z_structure(y_c)

Given y_c, each factor that joins the two parts is a unary score of the structure (Pearl 1986).
"""

import numpy as np

from plait.graph.arrays import draw_states, entropy_terms, finite_part, sum_by_item
from plait.graph.factor import Factor, LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Estimate, Gradients, add_gradients
from plait.graph.structure import Structure
from plait.graph.values import Values
from plait.inference.alone import Alone
from plait.inference.components import component_of
from plait.inference.settings import TooLarge, refuse_dense
from plait.kernels import Bools, Floats, Ints

MOST_CASES = 4096
# A case with a smaller posterior changes no marginal in float64, so its backward pass is skipped.
NEGLIGIBLE = 1e-18


class Conditioning:
    """Once the *held* variables have states, every other factor touches at most one free variable of the structure.

    It then acts as a unary score, and the structure's dynamic program is exact.
    """

    def __init__(self, graph: FactorGraph, factors: tuple[Factor, ...]) -> None:
        self.graph = graph
        refuse_dense(factors)
        structures = [factor for factor in factors if isinstance(factor, Structure)]
        self.inner = max(structures, key=_log_configurations)
        self.others = [factor for factor in factors if factor is not self.inner]

        # The last entry of these marks stands for padding, whose number is -1.
        is_inner, is_held = np.zeros((2, graph.variable_count + 1), dtype=bool)
        is_inner[graph.numbers(self.inner)] = True
        is_inner[-1] = False
        scopes = {factor: graph.numbers(factor) for factor in self.others}
        for factor, numbers in scopes.items():
            may_stay = is_inner[numbers] & (is_inner[numbers].cumsum(axis=1) == 1) & isinstance(factor, LocalFactor)
            is_held[numbers[~may_stay]] = True
        is_free = is_inner & ~is_held
        self.free = component_of(graph, self.inner, is_free[:-1])
        self.rows_all_held = {factor: ~is_free[numbers].any(axis=1) for factor, numbers in scopes.items()}
        self.is_inner = graph.by_block(is_inner)
        self.held = {block: np.flatnonzero(marks) for block, marks in graph.by_block(is_held).items() if marks.any()}
        self._number_cases()

    def _number_cases(self) -> None:
        """A case is a number whose digits are the held variables' choices among the states that they may take."""
        self.allowed = {block: self.graph.unary[block][rows] > -np.inf for block, rows in self.held.items()}
        self.place_values: dict[object, Ints] = {}
        log_cases = np.zeros(self.graph.items)
        for block, rows in self.held.items():
            digits = np.zeros((self.graph.items, block.per_item))
            digits.reshape(-1)[rows] = np.log2(np.maximum(self.allowed[block].sum(axis=1), 1))
            before = (log_cases[:, None] + digits.cumsum(axis=1) - digits).reshape(-1)[rows]
            log_cases += digits.sum(axis=1)
            if log_cases.max(initial=0.0) > np.log2(MOST_CASES + 0.5):
                raise TooLarge(
                    f"exact inference would run the {type(self.inner).__name__} for each of at least "
                    f"2^{log_cases.max():.1f} joint states of the variables joined to it, and the limit is {MOST_CASES}"
                )
            self.place_values[block] = np.rint(2.0**before).astype(np.int64)
        self.cases = np.rint(2.0**log_cases).astype(np.int64)

    def _given(self, case: int, items: Bools) -> tuple[Values, Floats, Floats]:
        """The held variables as one-hot states, the structure's scores, and the unary scores of those outside it."""
        one_hot, fields = self.graph.unary.zeros(), self.graph.unary.copy()
        outside = np.zeros(self.graph.items)
        for block, rows in self.held.items():
            allowed = self.allowed[block]
            digit = case // self.place_values[block] % np.maximum(allowed.sum(axis=1), 1)
            chosen = allowed & (allowed.cumsum(axis=1) == digit[:, None] + 1)
            one_hot[block][rows] = chosen
            fields[block][rows] = scores = np.where(chosen, fields[block][rows], -np.inf)
            counted = np.where(self.is_inner[block][rows], 0.0, scores.max(axis=1))
            outside += sum_by_item(counted, block.items_of(rows), self.graph.items)
        self.free.add_inputs(one_hot, fields, items)
        return one_hot, fields.get(self.inner.all_variables), outside

    def _settled(self, case: int) -> tuple[Values, Floats, Floats]:
        """As `_given`, with the last term now everything that the structure's variables cannot change."""
        items = case < self.cases
        one_hot, incoming, total = self._given(case, items)
        for factor, all_held in self.rows_all_held.items():
            if all_held.any():
                by_row = factor.score_terms(one_hot, items.astype(np.float64)).by_row
                total += sum_by_item(by_row[all_held], factor.row_items[all_held], len(total))
        return one_hot, incoming, np.where(items, total, -np.inf)

    def _case_log_z(self, case: int) -> Floats:
        _, incoming, total = self._settled(case)
        is_possible = total > -np.inf
        log_z = self.inner.solve(incoming, is_possible.astype(np.float64), "log_z").log_z
        return np.where(is_possible, total + log_z, -np.inf)

    def maximise(self, one_hot: Values) -> Floats:
        best = np.full(self.graph.items, -np.inf)
        for case in range(self.cases.max(initial=1)):
            within, incoming, total = self._settled(case)
            for factor in self.others:
                if isinstance(factor, Structure):
                    total -= factor.log_derivations(within.states(factor.all_variables))
            inner_best, states = self.inner.maximise(incoming)
            within.set_states(self.inner.all_variables, states)
            better, best = total + inner_best > best, np.maximum(total + inner_best, best)
            for block in {self.inner.all_variables.block, *self.held}:
                one_hot.by_item(block)[better] = within.by_item(block)[better]
        return best

    def _shares(self) -> tuple[Floats, Floats]:
        """log Z, and each case's posterior (cases, B)."""
        by_case = np.array([self._case_log_z(case) for case in range(self.cases.max(initial=1))])
        log_z = np.logaddexp.reduce(by_case, axis=0)
        shares = np.exp(by_case - finite_part(log_z))
        shares[shares < NEGLIGIBLE] = 0.0
        return log_z, shares / np.maximum(shares.sum(axis=0), NEGLIGIBLE)

    def entropy(self) -> Floats:
        """H(case) + E[ H(structure | case) ]."""
        shares = self._shares()[1]
        total = entropy_terms(shares).sum(axis=0)
        for case in np.flatnonzero(shares.any(axis=1)).tolist():
            total += shares[case] * Alone(self.graph, self.inner, self._given(case, shares[case] > 0)[1]).entropy()
        return total

    def sample(self, states: Ints, rng: np.random.Generator) -> None:
        shares, graph = self._shares()[1], self.graph
        cases = np.array([draw_states(shares, rng, axis=0) for _ in states])
        for case in np.unique(cases):
            draws = np.flatnonzero((cases == case).any(axis=1))
            (one_hot, incoming, _), drawn = self._given(case, (cases == case).any(axis=0)), states[draws]
            Alone(graph, self.inner, incoming).sample(drawn, rng)
            for block, rows in self.held.items():
                drawn[:, graph.first_numbers[block] + rows] = one_hot[block][rows].argmax(axis=1)
            states[draws] = np.where(cases[draws][:, graph.variable_items] == case, drawn, states[draws])

    def solve(self, weights: Floats, marginals: Values) -> Estimate:
        log_z, shares = self._shares()
        gradients: Gradients = {factor: {} for factor in (self.inner, *self.others)}
        # Case 0 always runs, so that every gradient exists even if nothing is feasible.
        for case in np.union1d([0], np.flatnonzero(shares.any(axis=1))):
            share = shares[case]
            within, incoming, _ = self._given(case, share > 0)
            solution = self.inner.solve(incoming, share * weights)
            within.set(self.inner.all_variables, solution.marginals)
            for block in {self.inner.all_variables.block, *self.held}:
                total = marginals.by_item(block)
                np.minimum(total + share[:, None, None] * within.by_item(block), 1.0, out=total)
            of_others = {factor: factor.score_terms(within, share * weights).gradients for factor in self.others}
            add_gradients(gradients, {**of_others, self.inner: solution.gradients})
        return Estimate(log_z, gradients)


def _log_configurations(structure: Structure) -> float:
    return structure.all_variables.mask.sum() * np.log(structure.all_variables.states)
