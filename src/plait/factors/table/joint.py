"""The message of one table in log space, for every algorithm that sends one.

    joint(y)      = power · table(y) + Σ_i incoming_i(y_i)
    outgoing_i(k) = ⊕_{y with y_i = k} joint(y)                    ⊕ is log Σ exp, or max

A message is `outgoing` less `incoming`. Both lie end to end, variable after variable, and `sizes` has their lengths.
"""

import math

import numpy as np

from plait.kernels import Floats, Ints, inline
from plait.kernels.elementary import exp


@inline
def score_joint(table: Floats, power: float, incoming: Floats, sizes: Ints, joint: Floats) -> None:
    for entry in range(len(table)):
        joint[entry] = power * table[entry]
    place, stride = 0, len(table)
    for slot in range(len(sizes)):
        size = sizes[slot]
        stride //= size
        for start in range(0, len(table), size * stride):
            for k in range(size):
                for entry in range(start + k * stride, start + (k + 1) * stride):
                    joint[entry] += incoming[place + k]
        place += size


@inline
def marginalise(joint: Floats, entries: int, sizes: Ints, maximise: bool, outgoing: Floats) -> None:
    place, stride = 0, entries
    for slot in range(len(sizes)):
        size = sizes[slot]
        stride //= size
        for k in range(size):
            top = -np.inf
            for start in range(k * stride, entries, size * stride):
                for entry in range(start, start + stride):
                    top = max(top, joint[entry])
            if top > -np.inf and not maximise:
                total = 0.0
                for start in range(k * stride, entries, size * stride):
                    for entry in range(start, start + stride):
                        total += exp(joint[entry] - top)
                top += math.log(total)
            outgoing[place + k] = top
        place += size
