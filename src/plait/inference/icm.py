"""Iterated conditional modes (Besag 1986): mean field at zero temperature.

    y_c = argmax  own scores of c + Σ_f log φ_f(y_c, the rest)            for each component c in turn

The score never falls, so it ends at a local optimum.
"""

from plait.graph.algorithm import algorithm
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Assignment
from plait.inference.coordinate_ascent import CoordinateAscent, Start
from plait.inference.settings import check_stopping, periods, refuse_dense


@algorithm
def icm(graph: FactorGraph, init: Start = None, max_iterations: int = 100) -> Assignment:
    """A configuration that no change to one variable, or to one whole structure, can improve.

    Args:
        init: an earlier result, or a dict from variables to their states. By default each component starts at the
            best of its own scores.

    Returns:
        An `Assignment`, whose `score`, `converged` and `iterations` are (B,).

    Raises:
        ValueError: a setting is out of range, or a structure other than a chain is shared or touched twice by a factor.

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.icm(pair).decode(y)
        array([[0, 1]])
    """
    graph = as_graph(graph)._untangled()
    check_stopping(max_iterations, 0.0)
    refuse_dense(graph.factors)
    state = CoordinateAscent(graph, hard=True, init=init)
    state.run(max_iterations, 0.0, periods(graph, None))
    return Assignment(graph, state.marginals, state.feasible, state.converged, state.iterations)
