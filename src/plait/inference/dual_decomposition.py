"""Dual decomposition (Komodakis, Paragios and Tziritas 2007; Rush et al. 2010).

    max_y score(y) ≤ Σ_homes max ( own scores + Σ_f λ_f ) + Σ_f max ( log φ_f - λ_f )            for any messages λ

Each variable has a *home*: the first structure that touches it, or else itself. Every other factor sends it a message,
which the home adds to its scores and the factor takes off its own. The separate maxima sum to a bound on the best
score. Tables lower it by exact steps (Globerson and Jaakkola 2007). A structure tells only its best configuration, so
the messages to its variables follow the subgradient.
"""

import numpy as np

from plait.factors.automaton import as_product
from plait.graph.algorithm import algorithm
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Assignment
from plait.graph.structure import Structure
from plait.graph.structure.flat import FlatStructure
from plait.graph.values import Selection
from plait.inference import flat_tables
from plait.inference.flat_tables import FlatTables, Scratch, first_state, place_of, size_of, slots_of
from plait.inference.incumbent import Incumbent
from plait.inference.message_passing import MessagePassing
from plait.inference.settings import check_stopping
from plait.kernels import Bools, Floats, Ints, kernel

# Of two configurations this close in score, a table takes the one that agrees with its variables' homes.
_TIE = 1e-10
_SHRINK = 0.85


class BoundedAssignment(Assignment):
    """No configuration scores more than `bound` (B,). Where the two meet, the item is `certified`, or `converged`."""

    def __init__(self, graph: FactorGraph, best: Incumbent, bound: Floats, tolerance: float, iterations: Ints) -> None:
        feasible = best.score > -np.inf
        self.bound, self.certified = np.maximum(bound, best.score), feasible & (bound <= best.score + tolerance)
        super().__init__(graph, best.one_hot, feasible, self.certified, iterations)


@algorithm
def dual_decomposition(graph: FactorGraph, max_iterations: int = 200, tolerance: float = 1e-6) -> BoundedAssignment:
    """The best configuration met while the factors are led to agree, and a bound on the best of all.

    Args:
        tolerance: an item is certified when its score is this close to the bound.

    Returns:
        An `Assignment`, whose `score`, `bound` and `certified` are (B,).

    Raises:
        ValueError: a setting is out of range.

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.dual_decomposition(pair).decode(y)
        array([[0, 1]])
    """
    graph = as_product(as_graph(graph))
    check_stopping(max_iterations, tolerance)
    state, active = _Dual(graph), np.ones(graph.items, dtype=bool)
    bound, last, rate = np.full(graph.items, np.inf), np.full(graph.items, np.inf), np.ones(graph.items)
    iterations = np.zeros(graph.items, dtype=np.int64)
    for _ in range(max_iterations):
        present, disagreements = state.solve(active)
        bound[active] = np.minimum(bound, present)[active]
        iterations[active] += 1
        active &= bound > state.best.score + tolerance
        if not active.any():
            break
        # Polyak's step aims at the best score so far. That is too low an aim, so each rise of the bound shortens it.
        rate[present > last] *= _SHRINK
        gap = np.subtract(present, state.best.score, out=disagreements / 2, where=state.best.score > -np.inf)
        state.follow_subgradient(np.where(active, rate * gap / np.maximum(disagreements, 1), 0.0))
        last = present
    state.best.settle()
    return BoundedAssignment(graph, state.best, bound, tolerance, iterations)


class _Dual(MessagePassing):
    def __init__(self, graph: FactorGraph) -> None:
        super().__init__(graph, flattened=graph.local_factors)
        self.best = Incumbent(self)
        self.numbers = {structure: graph.numbers(structure) for structure in graph.structures}
        self.is_homed = np.zeros(graph.variable_count + 1, dtype=bool)
        self.at_home: dict[Structure, Bools] = {}
        for structure, numbers in self.numbers.items():
            self.at_home[structure] = ~self.is_homed[numbers] & (numbers >= 0)
            self.is_homed[numbers] = True
        marks = graph.by_block(self.is_homed)
        self.free: Selection = {block: np.flatnonzero(block.live & ~marks[block]) for block in graph.blocks}
        self.choices: dict[Structure, Ints] = {}
        self.states, self.slot_choices = np.full(graph.variable_count, -1), np.zeros_like(self.net.slot_rows)

    def solve(self, items: Bools) -> tuple[Floats, Floats]:
        """The bound, and the number of places where a factor disagrees with a home."""
        graph, flat = self.graph, (self.net, items, self.is_homed, self.beliefs.flat, self.flat_messages)
        _tighten(*flat, self.work)
        bound, disagreements = self.beliefs.maximise(self.free, self.beliefs.zeros()), np.zeros(graph.items)
        for structure, numbers in self.numbers.items():
            messages, at_home = self.messages[structure], self.at_home[structure]
            beliefs = self.beliefs.get(structure.all_variables).reshape(messages.shape)
            scores = np.where(at_home[..., None] | (beliefs == -np.inf), beliefs, -messages)
            best, chosen = FlatStructure(structure).maximise(scores)
            self.choices[structure] = chosen
            self.states[numbers[at_home]] = chosen[at_home]
            bound += best
            disagreements += ((chosen != self.states[numbers]) & (numbers >= 0)).sum(axis=1)
        _choose(*flat, self.states, self.slot_choices, bound, disagreements, self.work)
        self.best.offer(self.states, items & (bound > -np.inf))
        return bound, disagreements

    def follow_subgradient(self, sizes: Floats) -> None:
        """Each home is paid to take the other factor's choice, and the factor to take the home's."""
        net, beliefs = self.net, self.beliefs.flat
        home, size = self.states[net.slot_variables], sizes[net.row_items[net.slot_rows]]
        slots = np.flatnonzero((home >= 0) & (home != self.slot_choices))
        for states, change in [(self.slot_choices[slots], size[slots]), (home[slots], -size[slots])]:
            self.flat_messages[net.message_starts[slots] + states] += change
            np.add.at(beliefs, net.state_starts[net.slot_variables[slots]] + states, change)
        for structure, numbers in self.numbers.items():
            chosen, home = self.choices[structure], self.states[numbers]
            item, _ = where = np.nonzero((chosen != home) & (chosen >= 0) & (home >= 0))
            for states, change in [(chosen[where], sizes[item]), (home[where], -sizes[item])]:
                self.messages[structure][*where, states] += change
                beliefs[net.state_starts[numbers[where]] + states] += change


@kernel
def _score_row(
    net: FlatTables, row: int, counted: Bools, beliefs: Floats, messages: Floats, favoured: Ints, work: Scratch
) -> None:
    """The row's table less its messages, plus the beliefs of the `counted` variables."""
    for slot in slots_of(net, row):
        variable = net.slot_variables[slot]
        for k in range(size_of(net, slot)):
            belief = beliefs[first_state(net, slot) + k]
            score = (belief if counted[variable] or belief == -np.inf else 0.0) - messages[net.message_starts[slot] + k]
            work.incoming[place_of(net, slot) + k] = score + _TIE if favoured[variable] == k else score
    flat_tables.score_joint(net, row, 1.0, work)


@kernel
def _tighten(net: FlatTables, items: Bools, is_homed: Bools, beliefs: Floats, messages: Floats, work: Scratch) -> None:
    """Each row shares out what its states lose against its best. That never raises the bound."""
    is_free, nobody = ~is_homed, np.full(len(is_homed), -1)
    for row in range(len(net.row_items)):
        if not items[net.row_items[row]]:
            continue
        _score_row(net, row, is_free, beliefs, messages, nobody, work)
        flat_tables.marginalise(net, row, True, work)
        best, arity = work.outgoing[: size_of(net, net.row_starts[row])].max(), len(slots_of(net, row))
        for slot in slots_of(net, row):
            for k in range(size_of(net, slot)):
                place = place_of(net, slot) + k
                if work.outgoing[place] > -np.inf:
                    work.outgoing[place] = (work.outgoing[place] - best) / arity - work.incoming[place]
        flat_tables.accept(net, row, beliefs, messages, 1.0, 0.0, work)


@kernel
def _choose(
    net: FlatTables,
    items: Bools,
    is_homed: Bools,
    beliefs: Floats,
    messages: Floats,
    states: Ints,
    choices: Ints,
    bound: Floats,
    disagreements: Floats,
    work: Scratch,
) -> None:
    nothing = np.zeros_like(is_homed)
    for row, item in enumerate(net.row_items):
        if not items[item]:
            continue
        _score_row(net, row, nothing, beliefs, messages, states, work)
        entry = work.joint[: net.row_entries[row]].argmax()
        bound[item] += work.joint[entry]
        for slot in slots_of(net, row):
            choices[slot], home = entry // net.slot_strides[slot] % size_of(net, slot), states[net.slot_variables[slot]]
            if home >= 0 and home != choices[slot]:
                disagreements[item] += 1
