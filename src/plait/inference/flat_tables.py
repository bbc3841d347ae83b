"""Local factors of mixed shapes as one list of rows, for algorithms that must visit rows in an order of their own.

A *slot* is a row's place for one variable. A row's messages lie end to end, as in a `Table`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from plait.factors.table import joint
from plait.graph.factor import LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Bools, Floats, Ints, inline, kernel


class FlatTables(NamedTuple):
    """Rows are numbered factor by factor. An array of `starts` has one more entry, for the end."""

    scores: Floats  # every table, end to end
    row_scores: Ints  # where each row's table is
    row_entries: Ints
    row_starts: Ints  # each row's first slot
    row_items: Ints
    slot_rows: Ints
    slot_variables: Ints  # by their numbers in the graph
    slot_sizes: Ints
    slot_strides: Ints  # in the table
    message_starts: Ints  # by slot
    state_starts: Ints  # by variable: where its states are in the flat values
    variable_items: Ints  # -1 for padding
    touch_starts: Ints  # by variable, into `touches`
    touches: Ints  # slots


def flatten(graph: FactorGraph, factors: Sequence[LocalFactor]) -> FlatTables:
    def joined(parts: Sequence[ArrayLike], dtype: type = np.int64) -> np.ndarray:
        return np.concatenate([np.empty(0, dtype), *(np.ravel(part) for part in parts)], dtype=dtype)

    def starts(counts: Ints) -> Ints:
        return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)

    tables, rows = [factor.tables() for factor in factors], [len(factor.row_items) for factor in factors]
    shapes = [factor.sizes for factor in factors]
    firsts = starts(joined([scores.size for scores, _ in tables]))
    arities = joined([np.full(count, len(shape)) for count, shape in zip(rows, shapes)])
    variables = joined([graph.numbers(factor) for factor in factors])
    sizes = joined([np.full(block.live.size, block.states) for block in graph.blocks])
    strides = [[math.prod(shape[slot + 1 :]) for slot in range(len(shape))] for shape in shapes]
    return FlatTables(
        joined([scores for scores, _ in tables], np.float64),
        joined([first + used * scores.shape[1] for first, (scores, used) in zip(firsts, tables)]),
        joined([np.full(count, math.prod(shape)) for count, shape in zip(rows, shapes)]),
        starts(arities),
        joined([factor.row_items for factor in factors]),
        np.repeat(np.arange(len(arities)), arities),
        variables,
        sizes[variables],
        joined([np.tile(of_row, count) for count, of_row in zip(rows, strides)]),
        starts(sizes[variables]),
        starts(sizes),
        np.where(graph.is_live, graph.variable_items, -1),
        starts(np.bincount(variables, minlength=len(sizes))),
        np.argsort(variables, kind="stable"),
    )


def by_factor(
    factors: Sequence[LocalFactor], by_row: np.ndarray, width_of: Callable[[tuple[int, ...]], int] = lambda sizes: 1
) -> dict[LocalFactor, np.ndarray]:
    """Views (R, width) into an array that has, for each row, the number of entries that follows from its `sizes`."""
    ends = np.cumsum([len(factor.row_items) * width_of(factor.sizes) for factor in factors], dtype=np.int64)
    return {factor: part.reshape(-1, width_of(factor.sizes)) for factor, part in zip(factors, np.split(by_row, ends))}


class Scratch(NamedTuple):
    """For one row: what comes in and goes out, laid out as its messages are, and the score of each joint state."""

    incoming: Floats
    outgoing: Floats
    joint: Floats


def scratch_for(net: FlatTables) -> Scratch:
    width = np.diff(net.message_starts[net.row_starts]).max(initial=1)
    return Scratch(np.empty(width), np.empty(width), np.empty(net.row_entries.max(initial=1)))


@inline
def slots_of(net: FlatTables, row: int) -> range:
    return range(net.row_starts[row], net.row_starts[row + 1])


@inline
def size_of(net: FlatTables, slot: int) -> int:
    return net.slot_sizes[slot]


@inline
def _sizes(net: FlatTables, row: int) -> Ints:
    return net.slot_sizes[net.row_starts[row] : net.row_starts[row + 1]]


@inline
def place_of(net: FlatTables, slot: int) -> int:
    """Where a slot's part of a `Scratch` starts."""
    return net.message_starts[slot] - net.message_starts[net.row_starts[net.slot_rows[slot]]]


@inline
def first_state(net: FlatTables, slot: int) -> int:
    return net.state_starts[net.slot_variables[slot]]


@kernel
def gather(net: FlatTables, row: int, beliefs: Floats, messages: Floats, work: Scratch) -> None:
    for slot in slots_of(net, row):
        place, state, message = place_of(net, slot), first_state(net, slot), net.message_starts[slot]
        for k in range(size_of(net, slot)):
            work.incoming[place + k] = beliefs[state + k] - messages[message + k]


@kernel
def score_joint(net: FlatTables, row: int, power: float, work: Scratch) -> None:
    """The row's table times `power`, plus what comes in."""
    table = net.scores[net.row_scores[row] : net.row_scores[row] + net.row_entries[row]]
    joint.score_joint(table, power, work.incoming, _sizes(net, row), work.joint)


@kernel
def marginalise(net: FlatTables, row: int, maximise: bool, work: Scratch) -> None:
    """From `joint`, the log-sum or the maximum for each state of each slot, in `outgoing`."""
    joint.marginalise(work.joint, net.row_entries[row], _sizes(net, row), maximise, work.outgoing)


@kernel
def propose(
    net: FlatTables, row: int, beliefs: Floats, messages: Floats, power: float, maximise: bool, work: Scratch
) -> None:
    """The row's new messages, in `outgoing`. The likeliest state gets 0, and one that is ruled out -inf."""
    gather(net, row, beliefs, messages, work)
    score_joint(net, row, power, work)
    marginalise(net, row, maximise, work)
    incoming, outgoing = work.incoming, work.outgoing
    for slot in slots_of(net, row):
        states, top, shift = range(place_of(net, slot), place_of(net, slot) + size_of(net, slot)), -np.inf, 0.0
        for k in states:
            if outgoing[k] > top:
                top, shift = outgoing[k], outgoing[k] - incoming[k]
        for k in states:
            outgoing[k] = outgoing[k] - incoming[k] - shift if outgoing[k] > -np.inf else -np.inf


@kernel
def accept(
    net: FlatTables, row: int, beliefs: Floats, messages: Floats, share: float, damping: float, work: Scratch
) -> None:
    """Move the row's messages toward `outgoing`. Its variables' beliefs count this `share` of them."""
    for slot in slots_of(net, row):
        place, state, message = place_of(net, slot), first_state(net, slot), net.message_starts[slot]
        for k in range(size_of(net, slot)):
            if work.outgoing[place + k] > -np.inf:
                change = (1.0 - damping) * (work.outgoing[place + k] - messages[message + k])
                messages[message + k] += change
                beliefs[state + k] += share * change
            else:
                beliefs[state + k] = -np.inf


@kernel
def sweep(
    net: FlatTables,
    rows: Ints,
    items: Bools,
    beliefs: Floats,
    messages: Floats,
    shares: Floats,
    damping: float,
    maximise: bool,
    work: Scratch,
) -> None:
    """With `shares` of 1 this is sum-product or max-product, and with less it is their reweighted form."""
    for row in rows:
        if items[net.row_items[row]]:
            propose(net, row, beliefs, messages, 1.0 / shares[row], maximise, work)
            accept(net, row, beliefs, messages, shares[row], damping, work)
