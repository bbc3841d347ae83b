"""How a structure trades messages with the beliefs of its variables."""

import numpy as np

from plait.kernels import Floats, Ints, kernel


@kernel
def divide_out(beliefs: Floats, rows: Ints, messages: Floats, items: Ints, incoming: Floats) -> None:
    for item in items:
        for i in range(rows.shape[1]):
            row = rows[item, i]
            if row >= 0:
                for k in range(beliefs.shape[1]):
                    belief = beliefs[row, k]
                    incoming[item, i, k] = belief - messages[item, i, k] if belief > -np.inf else belief


@kernel
def absorb(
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
