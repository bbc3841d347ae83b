"""Marginal MAP: the likeliest states of some variables, with all others summed out.

    y* = argmax_{y_query} Σ_{y_rest} exp score(y)

Sums and maxima do not commute, so a junction tree must eliminate the query last, and may be larger than for either.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from plait.graph.algorithm import algorithm
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Result
from plait.graph.values import Values
from plait.graph.variables import Block, Variables
from plait.inference.conditioning import MOST_CASES
from plait.inference.exact import exact, untouched
from plait.inference.junction_tree import JunctionTree
from plait.inference.settings import TooLarge
from plait.kernels import Bools, Floats, Ints


class PartialAssignment(Result):
    """States for the query alone. `score` (B,) is the log of the total weight of all configurations that have them."""

    def __init__(self, graph: FactorGraph, one_hot: Values, score: Floats) -> None:
        super().__init__(graph, one_hot, score > -np.inf, np.ones(graph.items, bool), np.ones(graph.items, np.int64))
        self.score = score

    def _likeliest(self, block: Block, threshold: float = 0.5) -> Ints:
        """-1 for a variable that is not in the query."""
        return self._values.states(Variables.of(block)).reshape(-1)


@algorithm
def marginal_map(
    graph: FactorGraph, query: Variables | Sequence[Variables], memory_limit: int = 2**30
) -> PartialAssignment:
    """Exact, for tables and chains; or for a query of up to 4,096 joint states, in any graph that `exact` takes.

    Returns:
        A result with `decode(variables)` and `score` (B,).

    Raises:
        ValueError: it would take more than that, or more than `memory_limit` bytes an item.

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[4, 0.1], [3, 3]]), y[:, 0], y[:, 1]))
        >>> plait.marginal_map(pair, y[:, 0]).decode(y), plait.exact_map(pair).decode(y)
        (array([[ 1, -1]]), array([[0, 0]]))
    """
    graph = as_graph(graph)
    is_asked = graph.marked([query] if isinstance(query, Variables) else query)
    if all(structure._defines("as_tables") for structure in graph.structures):
        return _by_elimination(graph._expanded(graph.structures), is_asked, memory_limit)
    return _by_enumeration(graph, is_asked, memory_limit)


def _by_elimination(graph: FactorGraph, is_asked: Bools, memory_limit: int) -> PartialAssignment:
    one_hot, marks, alone = graph.unary.zeros(), graph.by_block(is_asked), untouched(graph).items()
    tree = JunctionTree(graph, graph.local_factors, memory_limit, query=set(np.flatnonzero(is_asked).tolist()))
    score = graph.unary.normalise({block: rows[~marks[block][rows]] for block, rows in alone}, one_hot.zeros())
    score += graph.unary.maximise({block: rows[marks[block][rows]] for block, rows in alone}, one_hot)
    return PartialAssignment(graph, one_hot, score + tree.maximise(one_hot))


def _by_enumeration(graph: FactorGraph, is_asked: Bools, memory_limit: int) -> PartialAssignment:
    views = [
        Variables.of(block)._select(np.where(marks, block.rows.reshape(-1), -1)[place :: block.per_item])
        for block, marks in graph.by_block(is_asked).items()
        for place in np.unique(np.flatnonzero(marks) % max(block.per_item, 1))
    ]
    if math.prod(view.states for view in views) > MOST_CASES:
        raise TooLarge(f"with a structure other than a chain, the query may have at most {MOST_CASES:,} joint states")
    one_hot, best = graph.unary.zeros(), np.full(graph.items, -np.inf)
    for states in itertools.product(*(range(view.states) for view in views)):
        given, chosen = graph._with(graph.factors), graph.unary.zeros()
        for view, state in zip(views, states):
            given = given.observe(view, np.full(view.shape, state))
            chosen.set_states(view, np.full(view.shape, state))
        score = exact(given, memory_limit).log_partition
        one_hot.assign(chosen, score > best)
        best = np.maximum(best, score)
    return PartialAssignment(graph, one_hot, best)
