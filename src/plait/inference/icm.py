"""Iterated conditional modes (Besag 1986): mean field at zero temperature."""

from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Assignment
from plait.graph.tensors import algorithm
from plait.inference.coordinate_ascent import CoordinateAscent, Start
from plait.inference.settings import check_stopping, periods


@algorithm
def icm(graph: FactorGraph, init: Start = None, max_iterations: int = 100) -> Assignment:
    """A configuration that no change to one variable, or to one whole structure, can improve.

    Args:
        init: an earlier result, or a dict from variables to their states. By default each component starts at the
            best of its own scores.
    """
    graph = as_graph(graph)
    check_stopping(max_iterations, 0.0)
    state = CoordinateAscent(graph, hard=True, init=init)
    state.run(max_iterations, 0.0, periods(graph, None))
    return Assignment(graph, state.marginals, state.feasible, state.converged, state.iterations)
