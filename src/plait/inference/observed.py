"""The posterior of a graph in which every variable is observed, which takes no inference."""

import numpy as np

from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Posterior, assigned


def point_mass(graph: FactorGraph) -> Posterior | None:
    """The posterior if each variable has exactly one possible state and the factors allow them all; else None."""
    one_hot = graph.unary.like((graph.unary.flat > -np.inf).astype(np.float64))
    for block in graph.blocks:
        one_hot[block][~block.live] = 0.0
        if not np.array_equal(np.einsum("nk->n", one_hot[block]), block.live):
            return None
    posterior = assigned(graph, one_hot, np.ones(graph.items, dtype=bool))
    return None if (posterior.log_partition == -np.inf).any() else posterior
