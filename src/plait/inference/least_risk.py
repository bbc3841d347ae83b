"""Minimum-risk decoding under hard constraints that share variables (Goodman 1996).

    y* = argmax Σ_{i asked for} q_i(y_i)        over the y that every factor allows

That is the best configuration of another graph, whose unary scores are those marginals and whose factors only forbid.
"""

from collections.abc import Callable, Sequence

import numpy as np

from plait.graph.arrays import expectation, support
from plait.graph.factor import LocalFactor, Summary
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Assignment, Parts, Posterior, assigned
from plait.graph.structure import Solution, Structure, Wanted
from plait.graph.values import Values
from plait.graph.variables import Indicators, Kind, Variables
from plait.inference.dual_decomposition import dual_decomposition
from plait.inference.feasible import find_feasible
from plait.kernels import Floats, Ints

# If the maximiser falls back on a search, the gains guide it as scores. At this scale they are decisive.
_SHARPNESS = 10.0


def decode_together(
    q: Posterior, parts: Parts, threshold: float, maximise: Callable[[FactorGraph], Assignment] = dual_decomposition
) -> Assignment | None:
    """States for all variables that every factor allows, or None if decoding each block alone is sure to give them."""
    graph = q._graph
    if any(block.kind is not Kind.DISCRETE for block in graph.blocks):
        return None
    tables = [factor for factor in graph.local_factors if _forbids(factor)]
    if not tables and all(structure.made_variables and structure._can_maximise for structure in graph.structures):
        return None
    owners = [owner for block in graph.blocks for owner in q._owners(block)]
    if not tables and len(owners) == len(graph.structures):
        return None

    one_hot = graph.unary.zeros()
    for block in graph.blocks:
        one_hot[block][...] = q._least_risk(block, threshold)[:, None] == np.arange(block.states)
    is_valid = assigned(graph._with([*graph.structures, *tables]), one_hot, q._feasible).log_partition > -np.inf

    if (broken := q._feasible & ~is_valid).any():
        gains = _gains_of(q, parts, owners, threshold)
        gains.assign(-np.inf, ~broken)
        constraints = graph._with([*map(_Allowed, graph.structures), *map(_as_constraint, tables)], gains)
        if can_maximise(graph):
            best = maximise(constraints)
            states, mended = best._values, best._feasible
        else:
            states, mended = find_feasible(constraints, broken)
        one_hot.assign(states, broken)
        is_valid |= mended & broken
    return Assignment(graph, one_hot, is_valid, is_valid, q.iterations)


def _gains_of(q: Posterior, parts: Parts, owners: Sequence[Structure], threshold: float) -> Values:
    """A variable that is not asked for gains nothing, or one that merely mirrors another would count it twice."""
    graph, gains = q._graph, q._graph.unary.zeros()
    is_asked = graph.marked(part.source if isinstance(part, Indicators) else part for part in parts)
    for owner in owners:
        if (is_asked & (is_owned := graph.marked([owner]))).any():
            is_asked |= is_owned
    for block, asked in graph.by_block(is_asked).items():
        by_state = q._gains(Variables.of(block), threshold).reshape(block.scores.shape)
        gains[block][...] = np.where(asked[:, None] | (by_state == -np.inf), _SHARPNESS * by_state, 0.0)
    return gains


def can_maximise(graph: FactorGraph) -> bool:
    return all(structure._can_maximise for structure in graph.structures)


def _forbids(factor: LocalFactor) -> bool:
    return bool(factor.scores.min(initial=0.0) == -np.inf)


def _as_constraint(factor: LocalFactor) -> LocalFactor:
    return factor._with_scores("scores", support(factor.scores))


class _Allowed(Structure):
    """A structure as a constraint: its own scores count only where they forbid, or to guide a search."""

    def __init__(self, structure: Structure) -> None:
        self.structure, self.all_variables, self.row_items = structure, structure.all_variables, structure.row_items
        self.made_variables = False

    def _defines(self, method: str) -> bool:
        return self.structure._defines(method) if method == "as_tables" else super()._defines(method)

    def as_tables(self) -> dict[str, LocalFactor]:
        return {name: _as_constraint(table) for name, table in self.structure.as_tables().items()}

    def solve(self, incoming: Floats, weights: Floats, wanted: Wanted = "counts") -> Solution:
        return self.structure.solve(incoming, weights, wanted)

    def maximise(self, incoming: Floats) -> tuple[Floats, Ints]:
        states = self.structure.min_risk(incoming)
        is_stuck = (self.all_variables.mask & (states < 0)).any(axis=tuple(range(1, states.ndim)))
        return np.where(is_stuck, -np.inf, expectation(self.all_variables.one_hot(states), incoming)), states

    def inner_score(self, states: Ints, weights: Floats) -> Summary:
        return Summary(support(self.structure.inner_score(states, weights).by_row), {})
