"""From the beliefs of max-product or dual decomposition to a configuration, keeping the best that turns up."""

import numpy as np

from plait.graph.posterior import best_score
from plait.graph.values import Values
from plait.inference import flat_tables
from plait.inference.feasible import find_feasible
from plait.inference.flat_tables import FlatTables, Scratch, first_state, place_of, size_of, slots_of
from plait.inference.message_passing import MessagePassing
from plait.kernels import Bools, Floats, Ints, kernel


class Incumbent:
    """Each item's best configuration so far, and its score. The messages must have every local factor flattened."""

    def __init__(self, state: MessagePassing) -> None:
        self.graph, self.net, self.work = state.graph, state.net, state.work
        self.beliefs, self.messages = state.beliefs, state.flat_messages
        self.one_hot, self.score = state.beliefs.zeros(), np.full(state.graph.items, -np.inf)

    def offer(self, states: Ints, items: Bools) -> None:
        """Fill in the variables whose `states` are -1, and keep each item's result if it is the best so far."""
        one_hot = self.beliefs.zeros()
        _complete(self.net, items, self.beliefs.flat, self.messages, states.copy(), one_hot.flat, self.work)
        self._keep(one_hot, items)

    def settle(self) -> None:
        """Search for any feasible configuration where none has turned up, unless the beliefs rule all out."""
        alive = self.beliefs.maximise(self.graph.live, self.beliefs.zeros()) > -np.inf
        if (wanted := alive & (self.score == -np.inf)).any():
            self._keep(*find_feasible(self.graph, wanted))

    def _keep(self, one_hot: Values, items: Bools) -> None:
        score = best_score(self.graph, one_hot, items)
        self.one_hot.assign(one_hot, score > self.score)
        self.score = np.maximum(score, self.score)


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
        touched = net.touches[touch]
        row = net.slot_rows[touched]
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
                scores[k] += work.outgoing[place_of(net, touched) + k] - beliefs[first_state(net, touched) + k]
    return int(scores[:size].argmax())
