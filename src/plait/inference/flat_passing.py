"""The state that max-product, reweighted BP and dual decomposition share, and their way from it to a configuration."""

import numpy as np

from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import best_score
from plait.graph.values import Values
from plait.inference import flat_tables
from plait.inference.feasible import find_feasible
from plait.inference.flat_tables import FlatTables, Scratch, first_state, place_of, size_of, slots_of
from plait.inference.message_passing import MessagePassing, rise_from
from plait.kernels import Bools, Floats, Ints, kernel


class FlatPassing(MessagePassing):
    """Structures keep their own messages. Those of local factors are in `flat_messages`, all in the form of tables."""

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__(graph, graph.structures)
        self.net = flat_tables.flatten(graph, graph.local_factors)
        self.flat_messages, self.work = np.zeros(self.net.message_starts[-1]), flat_tables.scratch_for(self.net)
        self.rows, self.shares = np.arange(len(self.net.row_items)), np.ones(len(self.net.row_items))
        self.best, self.best_score = graph.unary.zeros(), np.full(graph.items, -np.inf)
        self.largest_rise(np.ones(graph.items, dtype=bool))

    def sweep_tables(self, items: Bools, iteration: int, damping: float, maximise: bool) -> None:
        """Forward and backward by turns, so that news crosses a chain in either direction at once."""
        rows = self.rows[::-1].copy() if iteration % 2 else self.rows
        state = self.beliefs.flat, self.flat_messages, self.shares
        flat_tables.sweep(self.net, rows, items, *state, damping, maximise, self.work)

    def has_converged(self, items: Bools, tolerance: float, maximise: bool) -> Bools:
        """After a sweep of the tables and then of the structures: the items that are at a fixed point."""
        is_still = items & (self.largest_rise(items) <= tolerance)
        if not is_still.any():
            return is_still
        rise = self.disagreement(self.overtaken_structures(), is_still, maximise)
        state = self.beliefs.flat, self.flat_messages, self.shares
        _track_proposals(self.net, is_still, *state, maximise, self.work, rise)
        return is_still & (rise <= tolerance)

    def offer(self, states: Ints, items: Bools) -> None:
        """Fill in the variables whose `states` are -1, and keep each item's result if it is the best so far."""
        one_hot = self.graph.unary.zeros()
        _complete(self.net, items, self.beliefs.flat, self.flat_messages, states.copy(), one_hot.flat, self.work)
        self._keep(one_hot, items)

    def settle(self) -> None:
        """Search for any feasible configuration where none has turned up, unless the beliefs rule all out."""
        alive = self.beliefs.maximise(self.graph.live, self.beliefs.zeros()) > -np.inf
        if (wanted := alive & (self.best_score == -np.inf)).any():
            self._keep(*find_feasible(self.graph, wanted))

    def _keep(self, one_hot: Values, items: Bools) -> None:
        score = best_score(self.graph, one_hot, items)
        self.best.assign(one_hot, score > self.best_score)
        self.best_score = np.maximum(score, self.best_score)


@kernel
def _track_proposals(
    net: FlatTables,
    items: Bools,
    beliefs: Floats,
    messages: Floats,
    shares: Floats,
    maximise: bool,
    work: Scratch,
    rise: Floats,
) -> None:
    """`MessagePassing.disagreement`, for the flat tables."""
    for row, item in enumerate(net.row_items):
        if items[item]:
            flat_tables.propose(net, row, beliefs, messages, 1.0 / shares[row], maximise, work)
            for slot in slots_of(net, row):
                place, state, size = place_of(net, slot), first_state(net, slot), size_of(net, slot)
                change = work.outgoing[place : place + size]
                for k in range(size):
                    change[k] -= messages[net.message_starts[slot] + k]
                rise[item] = max(rise[item], rise_from(beliefs[state : state + size], change))


@kernel
def _complete(
    net: FlatTables, items: Bools, beliefs: Floats, messages: Floats, states: Ints, one_hot: Floats, work: Scratch
) -> None:
    """Breadth first, each variable takes its best state given those chosen so far. Ties then cannot contradict."""
    queue, is_queued, end = np.empty(len(states), np.int64), states >= 0, 0
    for variable in np.flatnonzero(is_queued):
        queue[end] = variable
        end += 1
    place, scores = 0, np.empty(np.diff(net.state_starts).max() if len(states) else 0)
    for root in range(len(states)):
        if not is_queued[root] and net.variable_items[root] >= 0:
            queue[end], is_queued[root] = root, True
            end += 1
        while place < end:
            variable = queue[place]
            place += 1
            if not items[net.variable_items[variable]]:
                continue
            if states[variable] < 0:
                states[variable] = _choose(net, variable, beliefs, messages, states, scores, work)
            one_hot[net.state_starts[variable] + states[variable]] = 1.0
            for touch in range(net.touch_starts[variable], net.touch_starts[variable + 1]):
                for slot in slots_of(net, net.slot_rows[net.touches[touch]]):
                    if not is_queued[net.slot_variables[slot]]:
                        queue[end], is_queued[net.slot_variables[slot]] = net.slot_variables[slot], True
                        end += 1


@kernel
def _choose(
    net: FlatTables, variable: int, beliefs: Floats, messages: Floats, states: Ints, scores: Floats, work: Scratch
) -> int:
    start, size = net.state_starts[variable], net.state_starts[variable + 1] - net.state_starts[variable]
    for k in range(size):
        scores[k] = beliefs[start + k]
    for touch in range(net.touch_starts[variable], net.touch_starts[variable + 1]):
        own = net.touches[touch]
        row = net.slot_rows[own]
        flat_tables.gather(net, row, beliefs, messages, work)
        for slot in slots_of(net, row):
            chosen = states[net.slot_variables[slot]]
            for k in range(size_of(net, slot)):
                if chosen >= 0 and k != chosen:
                    work.incoming[place_of(net, slot) + k] = -np.inf
        flat_tables.score_joint(net, row, 1.0, work)
        flat_tables.marginalise(net, row, True, work)
        for k in range(size):
            if scores[k] > -np.inf:
                scores[k] += work.outgoing[place_of(net, own) + k] - beliefs[first_state(net, own) + k]
    return int(scores[:size].argmax())
