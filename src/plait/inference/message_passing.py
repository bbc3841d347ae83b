"""The state that the message-passing algorithms share, and the test of whether it is at a fixed point.

    belief_i(y_i) = unary_i(y_i) + Σ_f message_{f→i}(y_i)           all in logs

Beliefs that stand still prove nothing, since two messages to a variable may be moving in opposite directions. So an
item whose beliefs have stopped has each factor asked once more. It has converged if no one new message would raise the
probability of any state. Messages that can only fall go on falling, so they cannot overturn the likely states later.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from plait.factors.all_on import AllOn
from plait.graph.factor import Factor, LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.graph.structure import Structure
from plait.graph.structure.messages import incoming_to, send
from plait.graph.values import Values
from plait.inference import flat_tables
from plait.inference.flat_tables import FlatTables, Scratch, first_state, place_of, size_of, slots_of
from plait.inference.structure_messages import max_marginals, precise_log_marginals
from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.kernels.elementary import exp, log
from plait.kernels.logspace import log_add, log_sum

# Precise messages can cost many runs of a dynamic program, so only an item that takes this many iterations gets them.
_PATIENCE = 10


class MessagePassing:
    """Each factor's messages, and each variable's log belief: its unary scores plus all messages to it.

    An algorithm that visits rows in an order of its own has their factors `flattened` into one `net`. Their `messages`
    then have the form of a table's, and are views into `flat_messages`. Beliefs count each row's message by its share.
    """

    def __init__(self, graph: FactorGraph, flattened: Sequence[LocalFactor] | None = None) -> None:
        self.graph, self.flattened, self.iteration = graph, set(flattened or ()), 0
        self.beliefs, self._last_log_marginals = graph.unary.copy(), graph.unary.zeros()
        self.messages = {factor: factor.new_messages() for factor in graph.factors if factor not in self.flattened}
        # For messages that an algorithm has in another form, what writes them. Only log Z and gradients need them.
        self.unwritten: dict[Factor, Callable[[Floats], None]] = {}
        if flattened is not None:
            self.net = flat_tables.flatten(graph, flattened)
            self.flat_messages, self.shares = np.zeros(self.net.message_starts[-1]), np.ones(len(self.net.row_items))
            self.work = flat_tables.scratch_for(self.net)
            self.messages |= flat_tables.by_factor(flattened, self.flat_messages, sum).items()

    def final_messages(self, factor: Factor) -> Floats:
        if write := self.unwritten.get(factor):
            write(self.messages[factor])
            self.unwritten.pop(factor, None)
        return self.messages[factor]

    def sweep(self, factors: Iterable[Factor], items: Bools, damping: float = 0.0, parallel: bool = False) -> None:
        source = self.beliefs.copy() if parallel else self.beliefs
        for factor in factors:
            rows = factor.rows_of(items)
            if len(rows):
                self._sender(factor)(source, self.beliefs, self.messages[factor], rows, damping)

    def step(self, items: Bools, damping: float, tolerance: float, maximise: bool) -> Bools:
        """One iteration over the flattened rows and then the structures. It returns the items at a fixed point.

        The rows go forward and backward by turns, so that news crosses a chain in either direction at once.
        """
        if self.iteration == 0:
            self.largest_rise(items)
        rows = np.arange(len(self.shares))[:: -1 if self.iteration % 2 else 1].copy()
        state = self.beliefs.flat, self.flat_messages, self.shares
        flat_tables.sweep(self.net, rows, items, *state, damping, maximise, self.work)
        chosen = np.flatnonzero(items)
        for structure in self.graph.structures:
            self._sender(structure, maximise)(self.beliefs, self.beliefs, self.messages[structure], chosen, 0.0)
        is_still = items & (self.largest_rise(items) <= tolerance)
        if is_still.any():
            is_still &= self.disagreement(self.overtaken_structures(), is_still, maximise) <= tolerance
        self.iteration += 1
        return is_still

    def _sender(self, factor: Factor, maximise: bool = False) -> Callable[[Values, Values, Floats, Ints, float], None]:
        """`factor.send`, or what takes its place."""
        if isinstance(factor, Structure) and maximise:
            return partial(send, factor, max_marginals)
        if isinstance(factor, Structure) and not factor.has_exact_messages and self.iteration >= _PATIENCE:
            shared = self.graph.degrees[factor.all_variables.block] > 1
            return partial(send, factor, partial(precise_log_marginals, shared))
        return factor.send

    def forget(self, items: Bools) -> None:
        """Take these items back to the start."""
        self.beliefs.assign(self.graph.unary, items)
        self._last_log_marginals.assign(0.0, items)
        for factor, messages in self.messages.items():
            messages[factor.rows_of(items)] = 0.0

    def disagreement(self, factors: Iterable[Factor], items: Bools, maximise: bool = False) -> Floats:
        """(B,): the most that one new, undamped message of these factors or a flattened one would raise a log marginal.

        None is sent.
        """
        rise, unused = np.zeros(self.graph.items), self.beliefs.zeros()
        if self.flattened:
            state = self.beliefs.flat, self.flat_messages, self.shares
            _track_proposals(self.net, items, *state, maximise, self.work, rise)
        for factor in factors:
            rows, messages = factor.rows_of(items), self.messages[factor]
            if factor in self.flattened or not len(rows):
                continue
            trial = messages.copy()
            self._sender(factor, maximise)(self.beliefs, unused, trial, rows, 0.0)
            changes = trial[rows] - messages[rows]
            for view, members, change in zip(factor.scope, factor.scope_rows, _by_view(factor, changes)):
                _track_changes(self.beliefs[view.block], members[rows], change, factor.row_items[rows], rise)
        return rise

    def overtaken_structures(self) -> list[Structure]:
        """Those whose variables a later structure may change. Any other agrees with the beliefs once it has spoken."""
        last = {structure.all_variables.block: structure for structure in self.graph.structures}
        return [structure for structure in self.graph.structures if structure not in last.values()]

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

    def incoming(self, structure: Structure) -> Floats:
        """The beliefs of its variables, less its own messages."""
        return incoming_to(structure, self.beliefs, self.messages[structure], structure.row_items)

    def marginals(self) -> Values:
        marginals = self.beliefs.zeros()
        self.beliefs.normalise(self.graph.live, marginals)
        return marginals


def _by_view(factor: Factor, messages: Floats) -> Iterator[Floats]:
    """For each view of the scope, the messages as (rows, variables of a row, K)."""
    if isinstance(factor, Structure):
        yield messages
    elif isinstance(factor, AllOn):
        yield from (np.stack([np.zeros(len(on)), on], axis=1)[:, None] for on in messages.T)
    else:
        ends = np.cumsum([view.states for view in factor.scope])[:-1]
        yield from (np.ascontiguousarray(part[:, None]) for part in np.split(messages, ends, axis=1))


@inline
def _rise_from(belief: Floats, change: Floats) -> float:
    """The most that the log probability of a state grows when `change` is added to a variable's log `belief`."""
    most = old_top = new_top = -np.inf
    for k in range(len(belief)):
        if belief[k] > -np.inf:
            most, old_top, new_top = max(most, change[k]), max(old_top, belief[k]), max(new_top, belief[k] + change[k])
    if new_top == -np.inf:
        return 0.0
    old_total = new_total = 0.0
    for k in range(len(belief)):
        old_total += exp(belief[k] - old_top)
        new_total += exp(belief[k] + change[k] - new_top)
    return most - (new_top - old_top) - log(new_total / old_total)


@kernel
def _track_changes(beliefs: Floats, members: Ints, changes: Floats, items: Ints, rise: Floats) -> None:
    for row, item in enumerate(items):
        for place, member in enumerate(members[row]):
            if member >= 0:
                rise[item] = max(rise[item], _rise_from(beliefs[member], changes[row, place]))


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
    for row, item in enumerate(net.row_items):
        if items[item]:
            flat_tables.propose(net, row, beliefs, messages, 1.0 / shares[row], maximise, work)
            for slot in slots_of(net, row):
                place, state, size = place_of(net, slot), first_state(net, slot), size_of(net, slot)
                change = work.outgoing[place : place + size]
                for k in range(size):
                    change[k] -= messages[net.message_starts[slot] + k]
                rise[item] = max(rise[item], _rise_from(beliefs[state : state + size], change))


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
