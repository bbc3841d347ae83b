"""A structure's messages, all from one run of its dynamic program. In logs,

incoming_i = belief_i - message_i            new message_i = marginal_i under `incoming` - incoming_i
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from plait.graph.values import Values
from plait.kernels import Floats, Ints, kernel

if TYPE_CHECKING:
    from plait.graph.structure.base import Structure

# From a structure, what comes in to it and the items that matter, to its log marginals up to a constant.
Rule = Callable[["Structure", Floats, Ints], Floats]


def send(
    structure: "Structure", rule: Rule, source: Values, beliefs: Values, messages: Floats, items: Ints, damping: float
) -> None:
    """As `Factor.send`."""
    incoming = incoming_to(structure, source, messages, items)
    logs = rule(structure, incoming, items).reshape(messages.shape)
    targets, rows = beliefs[structure.all_variables.block], structure.scope_rows[0]
    _absorb(targets, rows, messages, items, incoming.reshape(messages.shape), logs, damping)


def log_marginals(structure: "Structure", incoming: Floats, items: Ints) -> Floats:
    """The rule of sum-product."""
    return structure.solve(incoming, weights_for(items, len(incoming)), "log_marginals").marginals


def incoming_to(structure: "Structure", beliefs: Values, messages: Floats, items: Ints) -> Floats:
    view, incoming = structure.all_variables, np.zeros(messages.shape)
    _divide_out(beliefs[view.block], structure.scope_rows[0], messages, items, incoming)
    return incoming.reshape(*view.shape, view.states)


def weights_for(items: Ints, count: int) -> Floats:
    """With which `solve` may skip all other items."""
    weights = np.zeros(count)
    weights[items] = 1.0
    return weights


@kernel
def _divide_out(beliefs: Floats, rows: Ints, messages: Floats, items: Ints, incoming: Floats) -> None:
    for item in items:
        for i in range(rows.shape[1]):
            row = rows[item, i]
            if row >= 0:
                for k in range(beliefs.shape[1]):
                    belief = beliefs[row, k]
                    incoming[item, i, k] = belief - messages[item, i, k] if belief > -np.inf else belief


@kernel
def _absorb(
    beliefs: Floats, rows: Ints, messages: Floats, items: Ints, incoming: Floats, log_marginals: Floats, damping: float
) -> None:
    for item in items:
        for i in range(rows.shape[1]):
            row = rows[item, i]
            if row < 0:
                continue
            # The likeliest state gets a message of 0, so that no constant builds up from round to round.
            top, shift = -np.inf, 0.0
            for k in range(beliefs.shape[1]):
                if log_marginals[item, i, k] > top and incoming[item, i, k] > -np.inf:
                    top = log_marginals[item, i, k]
                    shift = top - incoming[item, i, k]
            for k in range(beliefs.shape[1]):
                if log_marginals[item, i, k] > -np.inf and incoming[item, i, k] > -np.inf:
                    message = log_marginals[item, i, k] - incoming[item, i, k] - shift
                    change = (1.0 - damping) * (message - messages[item, i, k])
                    messages[item, i, k] += change
                    beliefs[row, k] += change
                else:
                    beliefs[row, k] = -np.inf
