"""Exact inference over tables, by variable elimination and a pass back down its tree (Dechter 1999)."""

import heapq
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.graph.factor import Factor, LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Estimate
from plait.graph.values import Values
from plait.kernels import Floats

# Every clique's table is kept for the way back, and the one in hand needs temporaries.
_BYTES_PER_ENTRY = 16


class _Potential(NamedTuple):
    variables: tuple[int, ...]
    table: Floats


class _Model(NamedTuple):
    """One item: its variables by number, and its factor rows."""

    unary: dict[int, Floats]
    rows: list[tuple[LocalFactor, int, tuple[int, ...]]]
    # A variable with one possible state is cut out of every table, so evidence makes a graph cheaper.
    fixed: dict[int, int]

    def open_variables(self, scope: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(variable for variable in scope if variable not in self.fixed)

    def cut(self, scope: tuple[int, ...]) -> tuple[int | slice, ...]:
        return tuple(self.fixed.get(variable, slice(None)) for variable in scope)


class Elimination:
    def __init__(self, graph: FactorGraph, factors: Sequence[LocalFactor], memory_limit: int) -> None:
        self.graph, self.factors = graph, factors
        rows: list[list[tuple[LocalFactor, int, tuple[int, ...]]]] = [[] for _ in range(graph.items)]
        for factor in factors:
            for row, (item, scope) in enumerate(zip(factor.row_items.tolist(), graph.numbers(factor).tolist())):
                rows[item].append((factor, row, tuple(scope)))
        unary = _by_number(graph.unary)
        self.models = []
        for item_rows in rows:
            scores = {variable: unary[variable] for _, _, scope in item_rows for variable in scope}
            fixed = {v: int(s.argmax()) for v, s in scores.items() if np.count_nonzero(s > -np.inf) <= 1}
            self.models.append(_Model(scores, item_rows, fixed))
        self.plans = [_plan(model, memory_limit) for model in self.models]

    def solve(self, weights: Floats, marginals: Values) -> Estimate:
        log_z, out = np.zeros(self.graph.items), _by_number(marginals)
        joint = {f: np.zeros((len(f.row_items), *(view.states for view in f.scope))) for f in self.factors}
        for item, (model, cliques) in enumerate(zip(self.models, self.plans)):
            log_z[item], beliefs = _calibrate(model, cliques)
            if log_z[item] == -np.inf:
                continue
            rank = {variable: place for place, variable in enumerate(cliques)}
            for variable in model.unary:
                out[variable][model.cut((variable,))] = _marginal(model.open_variables((variable,)), beliefs, rank)
            for factor, row, scope in model.rows:
                joint[factor][row][model.cut(scope)] = weights[item] * _marginal(
                    model.open_variables(scope), beliefs, rank
                )
        gradients: dict[Factor, dict[str, Floats]] = {
            factor: {"scores": factor.gradient_from(np.arange(len(tables)), tables)} for factor, tables in joint.items()
        }
        return Estimate(log_z, gradients)


def _by_number(values: Values) -> list[Floats]:
    return [row for block in values.starts for row in values[block]]


def _plan(model: _Model, memory_limit: int) -> dict[int, tuple[int, ...]]:
    """Each variable's clique, in the order of elimination: next is the variable that adds the fewest edges."""
    neighbours: dict[int, set[int]] = {variable: set() for variable in model.unary if variable not in model.fixed}
    for _, _, scope in model.rows:
        for variable in (joined := model.open_variables(scope)):
            neighbours[variable].update(other for other in joined if other != variable)

    def fill(variable: int) -> int:
        around = neighbours[variable]
        return sum(len(around) - 1 - len(around & neighbours[other]) for other in around)

    costs = {variable: fill(variable) for variable in neighbours}
    queue = sorted((cost, variable) for variable, cost in costs.items())
    cliques, needed = {}, 0
    while queue:
        cost, variable = heapq.heappop(queue)
        if variable in cliques or cost != costs[variable]:
            continue
        around = neighbours.pop(variable)
        cliques[variable] = (variable, *sorted(around))
        needed += _BYTES_PER_ENTRY * math.prod(len(model.unary[member]) for member in cliques[variable])
        if needed > memory_limit:
            raise ValueError(
                f"exact inference would need at least 2^{math.log2(needed):.1f} bytes of memory for these tables, and "
                f"memory_limit is {memory_limit:,}; use belief_propagation or mean_field"
            )
        for other in around:
            neighbours[other] |= around
            neighbours[other] -= {other, variable}
        for other in around:
            costs[other] = fill(other)
            heapq.heappush(queue, (costs[other], other))
    return cliques


def _calibrate(model: _Model, cliques: dict[int, tuple[int, ...]]) -> tuple[float, dict[int, _Potential]]:
    """log Z, and the joint marginal of every clique."""
    rank = {variable: place for place, variable in enumerate(cliques)}
    buckets: dict[int, list[_Potential]] = {variable: [] for variable in cliques}
    constants = []

    def file(potential: _Potential) -> None:
        if potential.variables:
            buckets[min(potential.variables, key=rank.__getitem__)].append(potential)
        else:
            constants.append(float(potential.table))

    for variable, scores in model.unary.items():
        file(_Potential(model.open_variables((variable,)), scores[model.cut((variable,))]))
    for factor, row, scope in model.rows:
        file(_Potential(model.open_variables(scope), factor.row_table(row)[model.cut(scope)]))

    # On the way up, each clique keeps its variable's distribution given the rest of the clique.
    beliefs = {}
    for variable, clique in cliques.items():
        table = np.zeros([len(model.unary[member]) for member in clique])
        for potential in buckets.pop(variable):
            table += _aligned(potential, clique)
        top = table.max(axis=0)
        table -= np.where(top > -np.inf, top, 0.0)
        total = np.maximum(np.exp(table, out=table).sum(axis=0), 1.0)
        table /= total
        beliefs[variable] = _Potential(clique, table)
        file(_Potential(clique[1:], top + np.log(total)))
    for variable, clique in reversed(cliques.items()):
        beliefs[variable].table[...] *= _marginal(clique[1:], beliefs, rank)
    return sum(constants), beliefs


def _aligned(potential: _Potential, clique: tuple[int, ...]) -> Floats:
    order = sorted(range(len(potential.variables)), key=lambda axis: clique.index(potential.variables[axis]))
    missing = tuple(axis for axis, variable in enumerate(clique) if variable not in potential.variables)
    return np.expand_dims(potential.table.transpose(order), missing)


def _marginal(variables: tuple[int, ...], beliefs: dict[int, _Potential], rank: dict[int, int]) -> Floats:
    """The clique of whichever of these variables was eliminated first holds them all."""
    if not variables:
        return np.ones(())
    clique, table = beliefs[min(variables, key=rank.__getitem__)]
    axes: Any = [clique.index(variable) for variable in variables]
    return np.minimum(np.einsum(table, np.arange(len(clique)), axes), 1.0)
