"""Max-product belief propagation (Pearl 1988; Weiss and Freeman 2001).

    m_{f→i}(y_i) ∝ max_{y_f with y_i} φ_f(y_f) ∏_{j ≠ i} b_j(y_j) / m_{f→j}(y_j)

These are the messages of belief propagation, with a maximum in place of the sum.
"""

import numpy as np

from plait.graph.algorithm import algorithm
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Assignment
from plait.inference.incumbent import Incumbent
from plait.inference.message_passing import MessagePassing
from plait.inference.settings import check_damping, check_stopping
from plait.kernels import Ints


@algorithm
def max_product(
    graph: FactorGraph, max_iterations: int = 100, tolerance: float = 1e-6, damping: float = 0.5
) -> Assignment:
    """The best configuration that any iteration's beliefs point to. Converged on a tree, it is the best of all.

    The arguments are as for `belief_propagation`. A structure runs `max_over` once for each state of each of its
    variables in every iteration, so `dual_decomposition` suits large structures better.

    Returns:
        An `Assignment`, whose `score`, `converged` and `iterations` are (B,).

    Raises:
        ValueError: a setting is out of range.

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.max_product(pair).decode(y)
        array([[0, 1]])
    """
    graph = as_graph(graph)
    check_stopping(max_iterations, tolerance)
    check_damping(damping)
    state, active = MessagePassing(graph, flattened=graph.local_factors), np.ones(graph.items, dtype=bool)
    best, iterations = Incumbent(state), np.zeros(graph.items, dtype=np.int64)
    while active.any() and state.iteration < max_iterations:
        converged = state.step(active, damping, tolerance, maximise=True)
        best.offer(_states_of_structures(state), active)
        iterations[active] += 1
        active &= ~converged
    best.settle()
    feasible = best.score > -np.inf
    return Assignment(graph, best.one_hot, feasible, ~active & feasible, iterations)


def _states_of_structures(state: MessagePassing) -> Ints:
    states = np.full(state.graph.variable_count, -1)
    for structure in state.graph.structures:
        numbers = state.graph.numbers(structure).reshape(structure.all_variables.shape)
        chosen = structure.maximise(state.incoming(structure))[1]
        states[numbers[numbers >= 0]] = chosen[numbers >= 0]
    return states
