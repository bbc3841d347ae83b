"""A search for any assignment that hard zeros allow: backtracking, guided and pruned by belief propagation."""

import numpy as np

from plait.graph.factor_graph import FactorGraph
from plait.graph.values import Values
from plait.graph.variables import Block
from plait.inference.message_passing import MessagePassing
from plait.kernels import Bools

_SWEEPS = 4
# The problem is NP-hard, so an item gives up after this many dead ends.
_MOST_BACKTRACKS = 200

# A variable, a state, and whether the variable is held at that state or kept from it.
_Decision = tuple[Block, int, int, bool]


def find_feasible(graph: FactorGraph, items: Bools) -> tuple[Values, Bools]:
    """One-hot states, and the items (among those asked for) for which they are feasible."""
    result, is_solved = graph.unary.zeros(), np.zeros(graph.items, dtype=bool)
    searching, backtracks = items.copy(), np.zeros(graph.items, dtype=np.int64)
    trails: list[list[_Decision]] = [[] for _ in range(graph.items)]
    state = MessagePassing(graph)
    while searching.any():
        _propagate(state, searching)
        marginals = graph.unary.zeros()
        alive = state.beliefs.normalise(graph.live, marginals) > -np.inf
        guess, suspects, clean = _guess(state, searching & alive)
        result.assign(guess, clean)
        is_solved |= clean
        searching &= ~clean

        dead_ends = np.zeros(graph.items, dtype=bool)
        for item in np.flatnonzero(searching).tolist():
            decision = _decide(state.beliefs, marginals, suspects, item) if alive[item] else None
            if decision is not None:
                trails[item].append(decision)
                _impose(state.beliefs, decision)
                continue
            backtracks[item] += 1
            dead_ends[item] = searching[item] = _backtrack(trails[item]) and backtracks[item] <= _MOST_BACKTRACKS
        if dead_ends.any():
            _restart(state, dead_ends, trails)
    return result, is_solved


def _propagate(state: MessagePassing, items: Bools) -> None:
    """Sweep a few times, and on for as long as states are being ruled out."""
    sweeps = 0
    while items.any():
        state.sweep(state.graph.factors, items, damping=0.5)
        sweeps += 1
        items = items & ((state.largest_rise(items) == np.inf) | (sweeps < _SWEEPS))


def _guess(state: MessagePassing, items: Bools) -> tuple[Values, dict[Block, Bools], Bools]:
    """Each variable's likeliest state, the variables of the factors that this violates, and the items with none."""
    graph, guess = state.graph, state.beliefs.zeros()
    state.beliefs.maximise(graph.live, guess)
    clean, is_suspect = items.copy(), np.zeros(graph.variable_count, dtype=bool)
    for factor in graph.factors:
        violated = factor.score_terms(guess, items.astype(np.float64)).by_row == -np.inf
        clean[factor.row_items[violated]] = False
        numbers = graph.numbers(factor)[violated]
        is_suspect[numbers[numbers >= 0]] = True
    return guess, graph.by_block(is_suspect), clean


def _decide(beliefs: Values, marginals: Values, suspects: dict[Block, Bools], item: int) -> _Decision | None:
    """Hold the most confident suspect that still has a choice at its likeliest state, or if Boolean, on.

    Nearly all Booleans of a structure are off, so holding one off settles almost nothing.
    """
    best, decision = -1.0, None
    for block, is_suspect in suspects.items():
        rows = item * block.per_item + np.flatnonzero(is_suspect[item * block.per_item : (item + 1) * block.per_item])
        rows = rows[(beliefs[block][rows] > -np.inf).sum(axis=1) > 1]
        chances = np.where([False, True], marginals[block][rows], -1.0) if block.boolean else marginals[block][rows]
        if len(rows) and chances.max() > best:
            which, state = divmod(int(chances.argmax()), block.states)
            best, decision = chances[which, state], (block, int(rows[which]), state, True)
    return decision


def _impose(beliefs: Values, decision: _Decision) -> None:
    block, row, state, held = decision
    beliefs[block][row, (np.arange(block.states) == state) != held] = -np.inf


def _backtrack(trail: list[_Decision]) -> bool:
    """Reverse the last decision that has not been reversed. False if there is none."""
    while trail:
        block, row, state, held = trail.pop()
        if held:
            trail.append((block, row, state, False))
            return True
    return False


def _restart(state: MessagePassing, items: Bools, trails: list[list[_Decision]]) -> None:
    """Forget what these items' messages have concluded, and impose their decisions afresh."""
    state.forget(items)
    for item in np.flatnonzero(items):
        for decision in trails[item]:
            _impose(state.beliefs, decision)
