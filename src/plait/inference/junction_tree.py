"""Exact inference over tables, on the junction tree that eliminating their variables one by one makes (Dechter 1999).

    message(the clique without y_i) = Σ_{y_i} ∏ the tables and earlier messages that hold y_i

A clique's variables are in the order of elimination, so its first axis is the one to sum out.
"""

import bisect
import copy
import itertools
import math
from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from plait.graph.arrays import draw_states, entropy_terms, finite_part
from plait.graph.factor import LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Estimate, Gradients
from plait.graph.values import Values
from plait.inference.elimination_order import cheapest_order
from plait.inference.settings import TooLarge
from plait.kernels import Floats, Ints

# Every clique's table is kept for the way back, and the one in hand needs temporaries.
_BYTES_PER_ENTRY = 16


class _Potential(NamedTuple):
    variables: tuple[int, ...]
    table: Floats


class _Row(NamedTuple):
    factor: LocalFactor
    number: int
    scope: tuple[int, ...]
    table: Floats


class _Model(NamedTuple):
    """One item: its variables by number, and its factor rows."""

    unary: dict[int, Floats]
    rows: list[_Row]
    # A variable with one possible state is cut out of every table, so evidence makes a graph cheaper.
    fixed: dict[int, int]

    def open_variables(self, scope: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(variable for variable in scope if variable not in self.fixed)

    def cut(self, scope: tuple[int, ...]) -> tuple[int | slice, ...]:
        return tuple(self.fixed.get(variable, slice(None)) for variable in scope)


class JunctionTree:
    """Over the given `rows` of each factor, or all. The variables numbered in `query` are eliminated last."""

    def __init__(
        self,
        graph: FactorGraph,
        factors: Sequence[LocalFactor],
        memory_limit: int,
        rows: Mapping[LocalFactor, Ints] | None = None,
        query: Container[int] | None = None,
    ) -> None:
        self.graph, self.query = graph, query
        self.rows = {factor: np.arange(len(factor.row_items)) if rows is None else rows[factor] for factor in factors}
        by_item: list[list[_Row]] = [[] for _ in range(graph.items)]
        for factor, chosen in self.rows.items():
            tables, used = factor.tables()
            listed = zip(factor.row_items[chosen].tolist(), graph.numbers(factor)[chosen].tolist(), used[chosen])
            for number, (item, scope, table) in enumerate(listed):
                by_item[item].append(_Row(factor, number, tuple(scope), tables[table].reshape(factor.sizes)))
        unary, self.models = _ByNumber(graph.unary), list[_Model]()
        for item_rows in by_item:
            scores = {variable: unary[variable] for row in item_rows for variable in row.scope}
            fixed = {v: int(s.argmax()) for v, s in scores.items() if np.count_nonzero(s > -np.inf) <= 1}
            self.models.append(_Model(scores, item_rows, fixed))

        def cliques_of(item: int, model: _Model) -> dict[int, tuple[int, ...]]:
            search = partial(_cliques_of, model, memory_limit, query or ())
            is_plain = rows is None and query is None and not model.fixed
            return graph._once(("cliques", item, memory_limit, *factors), search) if is_plain else search()

        self.cliques = list(itertools.starmap(cliques_of, enumerate(self.models)))

    def under(self, unary: Values) -> Self:
        """With other unary scores, which forbid at least what the graph's do."""
        other, scores = copy.copy(self), _ByNumber(unary)
        other.models = [model._replace(unary={v: scores[v] for v in model.unary}) for model in self.models]
        return other

    def solve(self, weights: Floats, marginals: Values, items: Ints | None = None) -> Estimate:
        log_z, out = np.zeros(self.graph.items), _ByNumber(marginals)
        joint = {factor: np.zeros((len(rows), *factor.sizes)) for factor, rows in self.rows.items()}
        for item in range(self.graph.items) if items is None else items.tolist():
            model, cliques = self.models[item], self.cliques[item]
            log_z[item], beliefs = _calibrate(model, cliques)
            if log_z[item] == -np.inf:
                continue
            rank = {variable: place for place, variable in enumerate(cliques)}
            for variable in model.unary:
                out[variable][model.cut((variable,))] = _marginal(model.open_variables((variable,)), beliefs, rank)
            for factor, row, scope, _ in model.rows if weights[item] else ():
                marginal = _marginal(model.open_variables(scope), beliefs, rank)
                joint[factor][row][model.cut(scope)] = weights[item] * marginal
        gradients = Gradients()
        for factor, rows in self.rows.items():
            gradients[factor] = {"scores": factor.gradient_from(rows, joint[factor])}
        return Estimate(log_z, gradients)

    def maximise(self, one_hot: Values) -> Floats:
        """Over the query, with all else summed out; or with no query, over everything."""
        best, out = np.zeros(self.graph.items), _ByNumber(one_hot)
        for item, (model, cliques) in enumerate(zip(self.models, self.cliques)):
            wanted, states = model.unary if self.query is None else self.query, dict(model.fixed)
            best[item], choices = _eliminate(model, cliques, wanted)
            for variable, (clique, choice) in reversed(choices.items()):
                if variable in wanted:
                    states[variable] = int(choice[tuple(states[later] for later in clique[1:])])
            for variable, state in states.items():
                out[variable][state] = 1.0 if variable in wanted else 0.0
        return best

    def entropy(self) -> Floats:
        """Σ_i H(y_i | the rest of its clique)."""
        entropy = np.zeros(self.graph.items)
        for item, (model, cliques) in enumerate(zip(self.models, self.cliques)):
            for _, joint in _calibrate(model, cliques)[1].values():
                entropy[item] += entropy_terms(joint).sum() - entropy_terms(joint.sum(axis=0)).sum()
        return entropy

    def sample(self, states: Ints, rng: np.random.Generator) -> None:
        for model, cliques in zip(self.models, self.cliques):
            states[:, list(model.fixed)] = list(model.fixed.values())
            for variable, (clique, table) in reversed(_eliminate(model, cliques)[1].items()):
                given = np.moveaxis(table, 0, -1)[tuple(states[:, later] for later in clique[1:])]
                states[:, variable] = draw_states(np.broadcast_to(given, (len(states), len(table))), rng)


class _ByNumber:
    """Each variable's numbers, to read or write."""

    def __init__(self, values: Values) -> None:
        self.blocks = [values[block] for block in values.starts]
        self.firsts = list(itertools.accumulate(map(len, self.blocks), initial=0))

    def __getitem__(self, number: int) -> Floats:
        place = bisect.bisect_right(self.firsts, number) - 1
        return self.blocks[place][number - self.firsts[place]]


def _cliques_of(model: _Model, memory_limit: int, last: Container[int]) -> dict[int, tuple[int, ...]]:
    sizes = {variable: len(scores) for variable, scores in model.unary.items() if variable not in model.fixed}
    scopes = (model.open_variables(row.scope) for row in model.rows)
    cliques, entries = cheapest_order(sizes, scopes, memory_limit // _BYTES_PER_ENTRY, last)
    if _BYTES_PER_ENTRY * entries > memory_limit:
        needed = f"2^{math.log2(_BYTES_PER_ENTRY * entries):.1f} bytes"
        needed = f"at least {needed}" if len(cliques) < len(sizes) else needed
        raise TooLarge(f"exact inference would need {needed} of memory, and the limit is {memory_limit:,}")
    return cliques


def _eliminate(
    model: _Model, cliques: dict[int, tuple[int, ...]], maximised: Container[int] = ()
) -> tuple[float, dict[int, _Potential]]:
    """The pass up the tree. It keeps each variable's best state, or its distribution, given the rest of its clique."""
    rank = {variable: place for place, variable in enumerate(cliques)}
    buckets: dict[int, list[_Potential]] = {variable: [] for variable in cliques}
    constants, kept = [], {}

    def file(potential: _Potential) -> None:
        if potential.variables:
            buckets[min(potential.variables, key=rank.__getitem__)].append(potential)
        else:
            constants.append(float(potential.table))

    for variable, scores in model.unary.items():
        file(_Potential(model.open_variables((variable,)), scores[model.cut((variable,))]))
    for row in model.rows:
        file(_Potential(model.open_variables(row.scope), row.table[model.cut(row.scope)]))
    for variable, clique in cliques.items():
        # Small tables go first, so that few of the additions have the size of the clique.
        parts = sorted((_aligned(potential, clique) for potential in buckets.pop(variable)), key=np.size)
        message, table = (_keep_best if variable in maximised else _keep_conditional)(sum(parts, np.zeros(())))
        kept[variable] = _Potential(clique, table)
        file(_Potential(clique[1:], message))
    return sum(constants), kept


def _keep_best(scores: Floats) -> tuple[Floats, Floats]:
    return scores.max(axis=0), scores.argmax(axis=0)


def _keep_conditional(scores: Floats) -> tuple[Floats, Floats]:
    """The clique's variable, given the rest of the clique."""
    top = scores.max(axis=0)
    scores -= finite_part(top)
    total = np.maximum(np.exp(scores, out=scores).sum(axis=0), 1.0)
    scores /= total
    return top + np.log(total), scores


def _calibrate(model: _Model, cliques: dict[int, tuple[int, ...]]) -> tuple[float, dict[int, _Potential]]:
    """log Z, and the joint marginal of every clique."""
    rank = {variable: place for place, variable in enumerate(cliques)}
    log_z, beliefs = _eliminate(model, cliques)
    for variable, clique in reversed(cliques.items()):
        beliefs[variable].table[...] *= _marginal(clique[1:], beliefs, rank)
    return log_z, beliefs


def _aligned(potential: _Potential, clique: tuple[int, ...]) -> Floats:
    order = sorted(range(len(potential.variables)), key=lambda axis: clique.index(potential.variables[axis]))
    missing = tuple(axis for axis, variable in enumerate(clique) if variable not in potential.variables)
    return np.expand_dims(potential.table.transpose(order), missing)


def _marginal(variables: tuple[int, ...], beliefs: dict[int, _Potential], rank: dict[int, int]) -> Floats:
    """The clique of whichever of these variables was eliminated first holds them all."""
    if not variables:
        return np.ones(())
    clique, table = beliefs[min(variables, key=rank.__getitem__)]
    left = [variable for variable in clique if variable in variables]
    # One axis at a time, from the outside in: NumPy is slow to sum over many short axes at once.
    axis = 0
    for variable in clique:
        if variable in variables:
            axis += 1
        else:
            table = table.sum(axis=axis)
    return np.minimum(table.transpose([left.index(variable) for variable in variables]), 1.0)
