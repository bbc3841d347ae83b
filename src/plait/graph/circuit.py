"""A dynamic program written out as sums of products, which gives exact second derivatives (Li and Eisner 2009).

    value(node) = log Σ_e exp( Σ_{t in e} value(t) )            over the node's terms e

The marginals are the mass that flows down from the root, where each node shares its mass among its terms. Carrying a
derivative beside each value and each mass gives the Hessian of log Z times a direction. No step size is involved, so a
direction may mix entries of size 1 and 1e30.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from plait.kernels import Floats, Ints, kernel
from plait.kernels.logspace import softmax

_MOST_FACTORS = 3


class Circuit:
    """What `Structure.write_circuit` writes on. A node is an integer, and stands for a weight.

    Attributes:
        ZERO, ONE: the nodes with those weights.
        size: the number that the next new node will get.
    """

    ZERO, ONE = 0, 1

    def __init__(self, inputs: int) -> None:
        self.size = inputs
        self._parts: list[tuple[Ints, Ints, float, float]] = [
            (np.empty((0, _MOST_FACTORS), np.int32), np.empty(0, np.int64), 0.0, 1.0)
        ]

    def sum(self, *factors: ArrayLike, log_scale: float = 0.0, inverse: bool = False) -> Ints:
        """New nodes (...): the product of up to three arrays of nodes (..., terms), summed over the last axis.

        The arrays broadcast. With `inverse` the result is 1 over the sum, and either is times exp(`log_scale`).
        """
        *shape, count = np.broadcast(*factors).shape
        terms = np.full((*shape, count, _MOST_FACTORS), self.ONE, dtype=np.int32)
        for place, factor in enumerate(factors):
            terms[..., place] = factor
        return self._add(terms, np.full(shape, count), log_scale, -1.0 if inverse else 1.0)

    def sum_ragged(self, terms: ArrayLike, counts: ArrayLike) -> Ints:
        """New nodes (N,), each the sum of `counts` (N,) rows of `terms` (E, 3). A term may use an earlier new node."""
        return self._add(np.asarray(terms, dtype=np.int32), np.asarray(counts, dtype=np.int64), 0.0, 1.0)

    def _add(self, terms: Ints, counts: Ints, log_scale: float, power: float) -> Ints:
        self._parts.append((terms.reshape(-1, _MOST_FACTORS), counts.reshape(-1), log_scale, power))
        self.size += counts.size
        return np.arange(self.size - counts.size, self.size).reshape(counts.shape)

    def _arrays(self, roots: Ints) -> tuple[Ints, Ints, Floats, Floats]:
        """Checked, since the kernel does not test bounds and the circuit may be anyone's."""
        terms, counts, log_scales, powers = zip(*self._parts)
        sizes, all_terms, all_counts = list(map(len, counts)), np.concatenate(terms), np.concatenate(counts)
        owners = np.repeat(np.arange(self.size - len(all_counts), self.size), all_counts)
        if len(owners) != len(all_terms) or (all_terms < 0).any() or (all_terms >= owners[:, None]).any():
            raise ValueError("each term of a circuit must be made of earlier nodes")
        if ((roots < 0) | (roots >= self.size)).any():
            raise ValueError("write_circuit must return nodes of its circuit")
        return all_terms, np.append(0, all_counts.cumsum()), np.repeat(log_scales, sizes), np.repeat(powers, sizes)


def differentiate(
    write: Callable[..., ArrayLike],
    scores: Sequence[Floats],
    directions: Sequence[Floats],
    weights: Floats,
    items: Ints,
) -> tuple[Floats, Floats, list[Floats], list[Floats]]:
    """Each item's log Z and its slope along `directions`; the gradients of the weighted sum of log Z, and their slopes.

    `write` takes a circuit, an item, and the nodes of each array of `scores`. It returns nodes whose product is Z.
    """
    ends = 2 + np.cumsum([array.size for array in scores])
    nodes = [np.arange(end - array.size, end).reshape(array.shape) for end, array in zip(ends, scores)]
    table, (log_z, slopes) = np.zeros((4, ends[-1])), np.zeros((2, len(weights)))
    table[0] = np.concatenate([[-np.inf, 0.0], *(array.reshape(-1) for array in scores)])
    table[1, 2:] = np.concatenate([direction.reshape(-1) for direction in directions])
    for item in items.tolist():
        circuit = Circuit(int(ends[-1]))
        roots = np.asarray(write(circuit, item, *nodes), dtype=np.int64).reshape(-1)
        table = np.pad(table, [(0, 0), (0, circuit.size - table.shape[1])]) if circuit.size > table.shape[1] else table
        log_z[item], slopes[item] = _sweep(*circuit._arrays(roots), ends[-1], roots, weights[item], table)
    return log_z, slopes, [table[2, inputs] for inputs in nodes], [table[3, inputs] for inputs in nodes]


@kernel
def _sweep(
    terms: Ints, starts: Ints, log_scales: Floats, powers: Floats, first: int, roots: Ints, weight: float, table: Floats
) -> tuple[float, float]:
    value, slope, mass, mass_slope = table[0], table[1], table[2], table[3]
    shares, term_slopes = np.empty(len(terms)), np.empty(len(terms))
    for i, power in enumerate(powers):
        of_node, mean = slice(starts[i], starts[i + 1]), 0.0
        for e in range(of_node.start, of_node.stop):
            a, b, c = terms[e, 0], terms[e, 1], terms[e, 2]
            shares[e], term_slopes[e] = value[a] + value[b] + value[c], slope[a] + slope[b] + slope[c]
        total = softmax(shares[of_node], shares[of_node]) if of_node.stop > of_node.start else -np.inf
        for e in range(of_node.start, of_node.stop):
            mean += shares[e] * term_slopes[e] if shares[e] > 0.0 else 0.0
        value[first + i] = log_scales[i] + power * total if total > -np.inf else total
        slope[first + i], mass[first + i], mass_slope[first + i] = power * mean, 0.0, 0.0

    log_z = log_z_slope = 0.0
    for root in roots:
        log_z, log_z_slope = log_z + value[root], log_z_slope + slope[root]
        mass[root] += weight
    for i in range(len(powers) - 1, -1, -1):
        node, power = first + i, powers[i]
        for e in range(starts[i], starts[i + 1]):
            if shares[e] > 0.0:
                flow = power * mass[node] * shares[e]
                flow_slope = power * mass_slope[node] * shares[e] + flow * (term_slopes[e] - power * slope[node])
                for place in range(_MOST_FACTORS):
                    mass[terms[e, place]] += flow
                    mass_slope[terms[e, place]] += flow_slope
    return log_z, log_z_slope
