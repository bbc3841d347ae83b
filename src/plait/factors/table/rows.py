"""How table kernels find a row's variables, and trade messages with them."""

from typing import NamedTuple

import numpy as np

from plait.kernels import Floats, Ints, inline


class TableRows(NamedTuple):
    """A row's messages lie end to end, slot after slot, in one row of the message array."""

    tables: Floats  # (M, K1 * ... * Kn)
    row_tables: Ints  # (R,): which table each row uses
    members: Ints  # (n, R): each row's variables, as rows of their blocks
    offsets: Ints  # (n,): where each slot's block starts in the flat values
    sizes: Ints  # (n,): K1, ..., Kn


@inline
def states_of(layout: TableRows, slot: int, row: int, flat: Floats) -> Floats:
    """The part of `flat` that belongs to one variable of a row."""
    start = layout.offsets[slot] + layout.members[slot, row] * layout.sizes[slot]
    return flat[start : start + layout.sizes[slot]]


@inline
def divide_out(belief: Floats, message: Floats, incoming: Floats) -> None:
    # Stored messages are finite, so a belief of -inf stays -inf.
    for k in range(len(belief)):
        incoming[k] = belief[k] - message[k]


@inline
def absorb(belief: Floats, message: Floats, incoming: Floats, outgoing: Floats, damping: float) -> None:
    """Move `message` toward `outgoing`, and `belief` with it."""
    # The likeliest state gets a message of 0, so that no constant builds up from round to round.
    top, shift = -np.inf, 0.0
    for k in range(len(belief)):
        if incoming[k] + outgoing[k] > top:
            top, shift = incoming[k] + outgoing[k], outgoing[k]
    for k in range(len(belief)):
        possible = outgoing[k] > -np.inf
        change = (1.0 - damping) * (outgoing[k] - shift - message[k]) if possible else 0.0
        message[k] += change
        belief[k] = belief[k] + change if possible else -np.inf
