"""Conditioning on one variable that a table joins to all of a structure, with every case in one batch.

    Z = Σ_c exp(prior_c) Z_structure(scores + table_c)

Z_structure grows with every score. So one sum under an envelope, the largest of several rows of the table, bounds all
of those cases. The likely cases are summed beside the envelope of the others, and the others only if the bound leaves
them a chance. A case that is left out of the structure's marginals still counts in Z, by its sum or its bound.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.caching import cached_property
from plait.factors.table import Table
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Estimate, Mixture
from plait.graph.structure import Structure, Wanted
from plait.graph.values import Values
from plait.inference.conditioning import MOST_CASES, Conditioning
from plait.kernels import Bools, Floats, Ints, kernel
from plait.kernels.compiler.reductions import largest
from plait.kernels.logspace import copy_into, first_largest, softmax

# In nats. A bound overstates, so a case whose prior is this near to counting is summed at once.
_SLACK = 1.0
# The scores that one batch of rows may hold.
_MOST_CELLS = 2**21


def margin_of(negligible: float) -> float:
    """In nats."""
    if not 0 <= negligible <= 1:
        raise ValueError(f"negligible must be from 0 to 1, not {negligible}")
    return -math.log(negligible) if negligible else math.inf


class Cases:
    """The cases are the states of the `selector`, a block with one variable for each item."""

    def __init__(self, graph: FactorGraph, structure: Structure, table: Table, slot: int, negligible: float) -> None:
        self.graph, self.structure, self.table, self.slot = graph, structure, table, slot
        self.selector, block = table.scope[slot].block, structure.all_variables.block
        self.priors, self.scores = graph.unary[self.selector], graph.unary.by_item(block)
        self.live = block.live.reshape(graph.items, block.per_item)
        self.added = np.ascontiguousarray(table.scores.T) if slot else table.scores
        self.margin = margin_of(negligible)

    @classmethod
    def of(cls, graph: FactorGraph, factors: tuple[Factor, ...], negligible: float) -> "Cases | None":
        """None unless the factors are a structure, and one shared table between its variables and a selector."""
        if len(factors) != 2 or not graph.items:
            return None
        structure, table = factors if isinstance(factors[0], Structure) else factors[::-1]
        if not isinstance(structure, Structure) or type(table) is not Table or table._leading or len(table.scope) != 2:
            return None
        inner = structure.all_variables
        for slot, (view, other) in enumerate((table.scope, table.scope[::-1])):
            if other.is_whole and inner.is_whole and other.block is inner.block is not view.block:
                has_each_item = view.block.per_item == 1 and view.shape[0] == math.prod(view.shape) == graph.items
                is_present = view.block.live if view.is_whole else view.mask
                if has_each_item and np.count_nonzero(is_present) == graph.items and view.states <= MOST_CASES:
                    return cls(graph, structure, table, slot, negligible)
        return None

    @cached_property
    def _posterior(self) -> tuple[Floats, Floats, Ints, Ints, Floats]:
        """log Z and the selector's marginals; and the items, cases and shares of the rows that are not negligible."""
        by_case = self._search(_log_z, self.margin)
        log_z, rows, shares = np.empty(len(by_case)), np.empty((2, by_case.size), np.int64), np.empty(by_case.size)
        used = likely_cases(by_case, self.margin, log_z, rows, shares)
        return log_z, by_case, rows[0, :used], rows[1, :used], shares[:used]

    @property
    def mixture(self) -> Mixture:
        return Mixture(*self._posterior[2:], lambda: self._likely_rows)

    @cached_property
    def _likely_rows(self) -> Any:
        return self._rows(*self._posterior[2:4], self.added)

    def solve(self, weights: Floats, marginals: Values, wanted: Wanted = "counts") -> Estimate:
        log_z, marginals[self.selector][...], items, cases, shares = self._posterior
        out, of_table = marginals.by_item(self.structure.all_variables.block), np.zeros(self.added.shape)
        of_structure = dict[str, Any]()
        for part in (parts := self._parts(len(items))):
            rows = self._likely_rows if len(parts) == 1 else self._rows(items[part], cases[part], self.added)
            if wanted == "counts":
                _, given_case, counts = rows.solve(rows.state_scores, shares[part] * weights[items[part]], wanted)
                of_structure = {name: of_structure[name] + counts[name] for name in counts} if part.start else counts
            else:
                given_case = rows._sums[1]
            given_case = given_case.reshape(len(given_case), *self.scores.shape[1:])
            mix(items[part], cases[part], shares[part], weights, self.live, given_case, out, of_table)
        gradients = {self.structure: of_structure, self.table: {"scores": of_table.T if self.slot else of_table}}
        return Estimate(log_z, gradients)

    def maximise(self, one_hot: Values) -> Floats:
        by_case = self._search(lambda rows: rows.maximise(rows.state_scores)[0], margin=0.0)
        items, cases = np.arange(len(by_case)), by_case.argmax(axis=1)
        one_hot[self.selector][items, cases] = 1.0
        _, states = self.structure.maximise(self._rows(items, cases, self.added).state_scores)
        one_hot.set_states(self.structure.all_variables, states)
        return by_case.max(axis=1)

    def entropy(self) -> Floats:
        return Conditioning(self.graph, (self.structure, self.table)).entropy()

    def sample(self, states: Ints, rng: np.random.Generator) -> None:
        Conditioning(self.graph, (self.structure, self.table)).sample(states, rng)

    def _search(self, measure: Callable[[Any], Floats], margin: float) -> Floats:
        """(B, C): each case's prior plus its `measure`; or an upper bound, if that is over `margin` below the best."""

        def measured(count: int, added: Floats) -> Floats:
            parts = [measure(self._rows(items[part], cases[part], added)) for part in self._parts(count)]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        (count, size), by_case = self.priors.shape, np.empty(self.priors.shape)
        items, cases = np.empty((2, count * (size + 1)), dtype=np.int64)
        with_envelopes = np.empty((size + count, self.added.shape[1]))
        first = first_rows(self.priors, self.added, margin, items, cases, with_envelopes)
        if more := bound(self.priors, measured(first, with_envelopes), margin, items, cases, by_case):
            places = items[:more], cases[:more]
            by_case[places] = self.priors[places] + measured(more, self.added)
        return by_case

    def _parts(self, count: int) -> list[slice]:
        size = max(_MOST_CELLS * len(self.scores) // max(self.scores.size, 1), len(self.scores))
        return [slice(first, min(first + size, count)) for first in range(0, count, size)]

    def _rows(self, items: Ints, cases: Ints, added: Floats) -> Any:
        block = self.structure.all_variables.block
        incoming = np.empty((len(items), *block.shape[1:], block.states))
        add_cases(self.scores, self.live, items, cases, added, incoming.reshape(len(items), *self.scores.shape[1:]))
        return self.structure._repeated(items, incoming)


def _log_z(rows: Any) -> Floats:
    return rows.solve(rows.state_scores, np.ones(len(rows.state_scores)), "log_z")[0]


@kernel
def first_rows(priors: Floats, table: Floats, margin: float, items: Ints, cases: Ints, added: Floats) -> int:
    """List the cases whose priors are nearly within `margin` of the best, and then each item's envelope of the others.

    `added` gets the table, and one more row for each item, which is that envelope. That row's number is its case.
    """
    (count, size), used, reach = priors.shape, 0, margin + _SLACK
    copy_into(table, added)
    for item in range(count):
        floor, envelope, has_others = largest(priors[item]) - reach, added[size + item], False
        for case in range(size):
            if priors[item, case] >= floor and (priors[item, case] > -np.inf or case == 0):
                items[used], cases[used], used = item, case, used + 1
            elif priors[item, case] > -np.inf:
                for k in range(len(envelope)):
                    envelope[k] = max(envelope[k], table[case, k]) if has_others else table[case, k]
                has_others = True
        if has_others:
            items[used], cases[used], used = item, size + item, used + 1
    return used


@kernel
def bound(priors: Floats, measures: Floats, margin: float, items: Ints, cases: Ints, by_case: Floats) -> int:
    """Fill `by_case` from the first rows. The cases whose bounds leave them a chance take those rows' places."""
    size, used = priors.shape[1], 0
    is_open, by_case[:] = np.zeros(priors.shape, dtype=np.bool_), -np.inf
    is_known = is_open.copy()
    for row, measure in enumerate(measures):
        item, case = items[row], cases[row]
        if case < size:
            by_case[item, case], is_known[item, case] = priors[item, case] + measure, True
            continue
        floor = largest(by_case[item]) - margin
        for other in range(size):
            if not is_known[item, other]:
                by_case[item, other] = bound = priors[item, other] + measure
                is_open[item, other] = bound >= floor and bound > -np.inf
    for item in range(len(priors)):
        for case in range(size):
            if is_open[item, case]:
                items[used], cases[used], used = item, case, used + 1
    return used


@kernel
def likely_cases(by_case: Floats, margin: float, log_z: Floats, rows: Ints, shares: Floats) -> int:
    """List the cases within `margin` of the best, and normalise `by_case`. An infeasible item has one, of share 0."""
    used = 0
    for item in range(len(by_case)):
        first, best = used, first_largest(by_case[item])
        for case in range(by_case.shape[1]):
            # Below e^-700, a share would round to 0.
            if case == best or by_case[item, case] - by_case[item, best] >= -min(margin, 700.0):
                rows[0, used], rows[1, used], shares[used], used = item, case, by_case[item, case], used + 1
        softmax(shares[first:used], shares[first:used])
        log_z[item] = softmax(by_case[item], by_case[item])
    return used


@kernel
def add_cases(scores: Floats, live: Bools, items: Ints, cases: Ints, added: Floats, incoming: Floats) -> None:
    for row in range(len(items)):
        item, case = items[row], cases[row]
        for i in range(scores.shape[1]):
            is_live = live[item, i]
            for k in range(scores.shape[2]):
                incoming[row, i, k] = scores[item, i, k] + (added[case, k] if is_live else 0.0)


@kernel
def mix(
    items: Ints,
    cases: Ints,
    shares: Floats,
    weights: Floats,
    live: Bools,
    given_case: Floats,
    of_structure: Floats,
    of_table: Floats,
) -> None:
    """Add each row's marginals, times its share, to those of the structure and of the table."""
    for row in range(len(items)):
        item, case, share = items[row], cases[row], shares[row]
        weight = share * weights[item]
        for i in range(given_case.shape[1] if weight else 0):
            for k in range(given_case.shape[2] if live[item, i] else 0):
                of_structure[item, i, k] = min(of_structure[item, i, k] + share * given_case[row, i, k], 1.0)
                of_table[case, k] += weight * given_case[row, i, k]
