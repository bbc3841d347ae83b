"""Sum-product belief propagation, with structures as factors (Pearl 1988; Smith and Eisner 2008).

    m_{f→i}(y_i) ∝ Σ_{y_f with y_i} φ_f(y_f) ∏_{j ≠ i} b_j(y_j) / m_{f→j}(y_j)
    b_i(y_i)     ∝ φ_i(y_i) ∏_f m_{f→i}(y_i)

A structure finds all of its messages with one run of its dynamic program. The fixed points are the stationary points
of the Bethe free energy (Yedidia, Freeman and Weiss 2005).
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from plait.graph.algorithm import algorithm
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.ports import Unrolled
from plait.graph.posterior import Estimate, Posterior, Verdict
from plait.inference import odds
from plait.inference.least_risk import decode_together
from plait.inference.schedules import SCHEDULES, Parallel, Residual, Sequential
from plait.inference.settings import check_damping, check_stopping, periods
from plait.inference.tree_schedule import solve_trees
from plait.kernels import Bools, Floats, Ints

Schedule = Literal["sequential", "parallel", "residual"]


@algorithm
def belief_propagation(
    graph: FactorGraph,
    max_iterations: int = 100,
    tolerance: float = 1e-6,
    damping: float = 0.0,
    schedule: Schedule = "sequential",
    every: Mapping[Factor, int] | None = None,
) -> Posterior:
    """Marginals and the Bethe estimate of log Z. An item whose graph is a tree is solved exactly, in one iteration.

    Args:
        graph: any graph of B items.
        tolerance: an item has converged when no state's probability grows by more than this fraction, either over an
            iteration that updates every factor or by any one further message.
        damping: the share of the old log message that is kept, from 0 up to but not including 1.
        schedule: "sequential" lets each message use the ones just sent; "parallel" only those of the last iteration.
            "residual" always updates the table that would change most: slower, but it converges more often.
            Where it does not, the variables' marginals are the mean over the second half of the iterations.
        every: `{factor: n}` updates a slow factor only in iterations 1, n + 1, 2n + 1, ...

    Returns:
        A `Posterior`, whose `log_partition`, `converged` and `iterations` are (B,).

    Raises:
        ValueError: a setting is out of range, or `every` names a factor that is not in the graph.

    Example:
        >>> y = plait.Variables(np.zeros((1, 4, 2)))
        >>> ring = plait.FactorGraph(plait.Table(np.log([[5, 1], [1, 10]]), y, y[:, [1, 2, 3, 0]]))
        >>> q = plait.belief_propagation(ring)
        >>> q.marginals(y)[0, 0].round(3), q.log_partition.round(3), q.converged
        (array([0.036, 0.964]), array([9.287]), array([ True]))
    """
    graph = as_graph(graph)
    check_stopping(max_iterations, tolerance)
    check_damping(damping)
    if schedule not in SCHEDULES:
        raise ValueError(f'schedule must be "sequential", "parallel" or "residual", not {schedule!r}')
    period = periods(graph, every)
    order = SCHEDULES[schedule](graph, period, damping, max_iterations)
    state, (verdict, iterations) = order.state, _propagate(order, tolerance)

    # log Z ≈ Σ_f log Z_f(what comes in to f) + Σ_i (1 - degree of i) log Z_i(belief)
    marginals, copies = graph.unary.zeros(), {block: 1 - degrees for block, degrees in graph.degrees.items()}
    variable_terms = state.beliefs.normalise(graph.live, marginals, copies)
    feasible = variable_terms > -np.inf

    def bethe(weights: Floats) -> Estimate:
        messages = {factor: state.final_messages(factor) for factor in graph.factors}
        terms = {factor: factor.bethe_terms(state.beliefs, messages[factor], weights) for factor in graph.factors}
        return Estimate.from_terms(variable_terms, terms)

    def has_converged() -> Bools:
        nonlocal verdict
        verdict = verdict() if callable(verdict) else verdict
        return feasible & verdict

    def unroll() -> Unrolled:
        from plait.inference.unrolled.belief_propagation import MessageRounds

        return MessageRounds(graph, marginals, feasible, iterations, damping, schedule == "parallel", period)

    if mean := order.mean_marginals():
        marginals.assign(mean, feasible & ~has_converged())
    return Posterior(
        graph,
        marginals,
        feasible,
        has_converged,
        iterations,
        bethe,
        decoder=decode_together,
        incoming=state.incoming,
        unroll=None if schedule == "residual" else unroll,
    )


def _propagate(order: Sequential, tolerance: float) -> tuple[Verdict, Ints]:
    """Send messages until each item has converged or is out of iterations, and say how many it took."""
    state, graph = order.state, order.graph
    is_tree = solve_trees(state)
    converged = is_tree & all(factor.has_exact_messages for factor in graph.factors)
    iterations = np.where(converged, 1, 0)
    is_plain = not isinstance(order, Residual) and set(order.periods.values()) == {1}
    if not converged.all() and is_plain and odds.suits(graph):
        settings = order.max_iterations, tolerance, order.damping, isinstance(order, Parallel)
        is_done, used = odds.propagate(state, ~converged, *settings)
        return converged | is_done, iterations + used

    # Structures speak first, so that the other factors start from sensible beliefs.
    state.sweep(graph.structures, ~is_tree)
    state.largest_rise(~converged)

    def settled() -> Bools:
        is_still = ~converged & (state.largest_rise(~converged) <= tolerance)
        if not is_still.any() or len(order.due()) < len(graph.factors):
            return converged
        return converged | (is_still & (state.disagreement(order.in_doubt(), is_still) <= tolerance))

    while not converged.all():
        order.sweep(~converged)
        iterations[~converged] += 1
        if state.iteration + 1 >= order.max_iterations:
            # The last check costs as much as an iteration, and a learner never reads it.
            return settled, iterations
        converged = settled()
        state.iteration += 1
    return converged, iterations
