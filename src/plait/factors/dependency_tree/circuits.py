"""The two sums over trees, as the textbooks state them. `arcs` holds a node for each [head, dependent]."""

import numpy as np

from plait.graph.circuit import Circuit
from plait.kernels import Ints


def eisner(circuit: Circuit, arcs: Ints, single_root: bool) -> Ints:
    """Over spans [head, far end]. An incomplete one ends in the arc to its far end, and a complete one in a leaf.

    incomplete(h, d) = arc(h, d) Σ_m complete(h, m) complete(d, m + 1)
    complete(h, e)   = Σ_d incomplete(h, d) complete(d, e)                 and the mirror image of each
    """
    size, start = len(arcs), 1 if single_root else 0
    complete, incomplete = np.full((2, size, size), circuit.ONE)
    for width in range(1, size - start):
        first = np.arange(start, size - width)[:, None]
        last, middle = first + width, first + np.arange(width)
        halves = circuit.sum(complete[first, middle], complete[last, middle + 1])[:, None, None]
        for head, end, between in [(first, last, middle + 1), (last, first, middle)]:
            incomplete[head, end] = circuit.sum(halves, arcs[head, end, None])
            complete[head, end] = circuit.sum(incomplete[head, between], complete[between, end])[:, None]
    if single_root and size > 1:
        return circuit.sum(arcs[0, 1:], complete[1:, 1], complete[1:, -1])
    return complete[0, -1]


def matrix_tree(circuit: Circuit, arcs: Ints, root_penalty: float) -> Ints:
    """Z is the product of the pivots, as the words are eliminated from the last.

    pivot(k) = Σ_{h < k} weight(h, k)            weight(h, d) += weight(h, k) weight(k, d) / pivot(k)

    Each arc from the root pays `root_penalty`, and the first is paid back. A large one leaves trees with a single root.
    """
    weights = np.vstack([circuit.sum(arcs[:1, :, None], log_scale=-root_penalty), arcs[1:]])
    pivots = [circuit.sum([circuit.ONE], log_scale=root_penalty if len(arcs) > 1 else 0.0)]
    for k in range(len(arcs) - 1, 0, -1):
        pivots.append(circuit.sum(weights[:k, k]))
        inverse = circuit.sum(weights[:k, k], inverse=True)
        through = circuit.sum(weights[:k, k, None, None], weights[k, :k, None], inverse)
        weights = circuit.sum(np.stack([weights[:k, :k], through], axis=2))
    return np.array(pivots)
