"""The posterior of a graph in which every variable is observed, which takes no inference."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Posterior, assigned
from plait.graph.structure import Structure
from plait.graph.values import Values
from plait.graph.variables import Indicators, Variables
from plait.kernels import Floats, Ints, kernel

# For each part, what `FactorGraph.observe` takes.
Observations = Mapping[Variables | Structure, Any]


def point_mass(graph: FactorGraph) -> Posterior | None:
    """The posterior if each variable has exactly one possible state and the factors allow them all; else None."""
    one_hot = graph.unary.like((graph.unary.flat > -np.inf).astype(np.float64))
    for block in graph.blocks:
        one_hot[block][~block.live] = 0.0
        if not np.array_equal(np.einsum("nk->n", one_hot[block]), block.live):
            return None
    return _if_possible(graph, one_hot)


def point_mass_at(graph: FactorGraph, observations: Observations) -> Posterior | None:
    """As `point_mass` of the observed graph, without making one. None unless they name one state for each variable."""
    one_hot, unmarked = graph.unary.zeros(), sum(int(np.count_nonzero(block.live)) for block in graph.blocks)
    for part, given in observations.items():
        view, states = (part.all_variables, part.states_of(given)) if isinstance(part, Structure) else (part, given)
        states = np.asarray(states)
        if isinstance(view, Indicators) or states.shape != view.shape or states.dtype.kind != "i":
            return None
        if (marked := _mark(one_hot[view.block], view.rows.reshape(-1), states.astype(np.int64).reshape(-1))) < 0:
            return None
        unmarked -= marked
    return None if unmarked else _if_possible(graph, one_hot)


def _if_possible(graph: FactorGraph, one_hot: Values) -> Posterior | None:
    posterior = assigned(graph, one_hot, np.ones(graph.items, dtype=bool))
    return None if (posterior.log_partition == -np.inf).any() else posterior


@kernel
def _mark(one_hot: Floats, rows: Ints, states: Ints) -> int:
    """How many variables were marked, or -1 if one has no state or is named twice."""
    marked = 0
    for i, row in enumerate(rows):
        if row >= 0:
            taken = 0.0
            for k in range(one_hot.shape[1]):
                taken += one_hot[row, k]
            if taken or not 0 <= states[i] < one_hot.shape[1]:
                return -1
            one_hot[row, states[i]], marked = 1.0, marked + 1
    return marked
