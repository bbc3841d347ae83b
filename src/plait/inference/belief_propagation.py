"""Sum-product belief propagation, with structures as factors (Pearl 1988; Smith and Eisner 2008)."""

from collections.abc import Iterable, Mapping
from typing import Literal, get_args

import numpy as np

from plait.factors.table import Table
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Estimate, Posterior
from plait.graph.tensors import algorithm
from plait.graph.values import Values
from plait.inference import odds
from plait.inference.residual import Residual
from plait.inference.settings import check_damping, check_stopping, periods
from plait.inference.tree_schedule import tree_schedule
from plait.kernels import Bools, Floats, kernel
from plait.kernels.logspace import log_add, log_sum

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
        tolerance: an item has converged when, in an iteration that updates every factor, no state's probability
            grows by more than this fraction.
        damping: the share of the old log message that is kept, from 0 up to but not including 1.
        schedule: "sequential" lets each message use the ones just sent; "parallel" only those of the last iteration.
            "residual" always updates the table that would change most: slower, but it converges more often.
            Where it does not, the variables' marginals are the mean over the second half of the iterations.
        every: `{factor: n}` updates a slow factor only in iterations 1, n + 1, 2n + 1, ...
    """
    graph = as_graph(graph)
    check_stopping(max_iterations, tolerance)
    check_damping(damping)
    if schedule not in get_args(Schedule):
        raise ValueError(f'schedule must be "sequential", "parallel" or "residual", not {schedule!r}')
    period = periods(graph, every)

    state = MessagePassing(graph)
    is_tree, tree_steps = tree_schedule(graph)
    for factor, rows in tree_steps:
        factor.send(state.beliefs, state.beliefs, state.messages[factor], rows, 0.0)
    converged = is_tree & all(factor.has_exact_messages for factor in graph.factors)
    iterations = converged.astype(np.int64)
    active = ~converged

    if active.any() and schedule != "residual" and not every and odds.suits(graph):
        settings = max_iterations, tolerance, damping, schedule == "parallel"
        settled, used = odds.propagate(graph, state.beliefs, state.messages, active, *settings)
        return state.posterior(converged | settled, iterations + used)

    by_residual = [f for f in graph.local_factors if schedule == "residual" and isinstance(f, Table) and period[f] == 1]
    residual = Residual(graph, by_residual, state.messages) if by_residual else None
    # Structures speak first and last: the other factors start from sensible beliefs, and the final beliefs obey them.
    state.sweep(graph.structures, ~is_tree)
    state.largest_rise(active)
    summed = graph.unary.zeros() if residual else None
    for iteration in range(max_iterations):
        if not active.any():
            break
        due = [factor for factor in (*graph.local_factors, *graph.structures) if iteration % period[factor] == 0]
        if residual:
            residual.sweep(state.beliefs, active, damping)
        state.sweep([each for each in due if each not in by_residual], active, damping, schedule == "parallel")
        iterations += active
        settled = state.largest_rise(active) <= tolerance
        if len(due) == len(graph.factors):
            converged |= active & settled
            active &= ~settled
        if summed and iteration >= max_iterations // 2:
            summed.flat += state.marginals().flat / (max_iterations - max_iterations // 2)
    result = state.posterior(converged, iterations)
    if summed:
        result._values.assign(summed.like(np.minimum(summed.flat, 1.0)), active & result._feasible)
    return result


class MessagePassing:
    """Each factor's messages, and each variable's log belief: its unary scores plus all messages to it."""

    def __init__(self, graph: FactorGraph, senders: Iterable[Factor] | None = None) -> None:
        self.graph = graph
        self.beliefs = graph.unary.copy()
        self.messages = {factor: factor.new_messages() for factor in (graph.factors if senders is None else senders)}
        self._last_log_marginals = graph.unary.zeros()

    def sweep(self, factors: Iterable[Factor], items: Bools, damping: float = 0.0, parallel: bool = False) -> None:
        source = self.beliefs.copy() if parallel else self.beliefs
        for factor in factors:
            rows = factor.rows_of(items)
            if len(rows):
                factor.send(source, self.beliefs, self.messages[factor], rows, damping)

    def forget(self, items: Bools) -> None:
        """Take these items back to the start."""
        self.beliefs.assign(self.graph.unary, items)
        self._last_log_marginals.assign(0.0, items)
        for factor, messages in self.messages.items():
            messages[factor.rows_of(items)] = 0.0

    def largest_rise(self, items: Bools) -> Floats:
        """(B,): the most that any log marginal has grown since the last call; inf if a state has been ruled out.

        Unlike a change in probability, this sees movement among very unlikely states, which may yet overturn a sharp
        posterior. Unlike a two-sided change, it lets hard constraints drive a state to 0 without end.
        """
        rise = np.zeros(self.graph.items)
        for block in self.graph.blocks:
            live = block.live.reshape(self.graph.items, block.per_item)
            _track_rise(self.beliefs.by_item(block), live, items, self._last_log_marginals.by_item(block), rise)
        return rise

    def marginals(self) -> Values:
        marginals = self.beliefs.zeros()
        self.beliefs.normalise(self.graph.live, marginals)
        return marginals

    def posterior(self, converged: Bools, iterations: np.ndarray) -> Posterior:
        graph, beliefs, messages = self.graph, self.beliefs, self.messages
        marginals = beliefs.zeros()
        # Bethe: log Z is the sum of the factors' log Z, plus (1 - degree) times each variable's.
        copies = {block: 1 - degrees for block, degrees in graph.degrees.items()}
        variable_terms = beliefs.normalise(graph.live, marginals, copies)
        feasible = variable_terms > -np.inf

        def bethe(weights: Floats) -> Estimate:
            terms = {factor: factor.bethe_terms(beliefs, messages[factor], weights) for factor in graph.factors}
            return Estimate.from_terms(variable_terms, terms)

        result = Posterior(graph, marginals, feasible, converged & feasible, iterations, bethe)
        result._incoming = lambda structure: structure._incoming(beliefs, messages[structure], structure.row_items)
        return result


@kernel
def _track_rise(beliefs: Floats, live: Bools, items: Bools, last: Floats, rise: Floats) -> None:
    states = beliefs.shape[2]
    for item in range(len(items)):
        if not items[item]:
            continue
        most = rise[item]
        for row in range(beliefs.shape[1]):
            if not live[item, row]:
                continue
            belief = beliefs[item, row]
            log_z = log_add(belief[0], belief[1]) if states == 2 else log_sum(belief)
            for k in range(states):
                if belief[k] > -np.inf:
                    most = max(most, belief[k] - log_z - last[item, row, k])
                    last[item, row, k] = belief[k] - log_z
                elif last[item, row, k] > -np.inf:
                    most, last[item, row, k] = np.inf, -np.inf
        rise[item] = most
