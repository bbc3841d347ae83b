"""Gaussian filtering in a few dimensions, in time linear in the points (Adams, Baek and Davis 2010).

    out_i ≈ Σ_j exp(-|f_i - f_j|² / 2) values_j            up to a constant factor

The permutohedral lattice tiles d dimensions with equal simplices. Each point shares its value among the d + 1 corners
of its simplex (splat), the corners are blurred along each of the d + 1 axes, and each point reads back (slice). Only
corners that some point touches exist.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.compiler.products import add_multiple
from plait.kernels.logspace import copy_into

LARGEST_FEATURE = 1e7
# A corner is known by the product of its coordinates with a random vector, modulo 2^64. That is linear, so the step to
# a neighbour is one addition; and two of even a billion corners are unlikely to share a code.
_SEED = 0
_RUN = 256


class Filter(NamedTuple):
    corners: Ints  # (N, d + 1), counted from 1. Corner 0 stands for one that does not exist, and stays 0
    weights: Floats  # (N, d + 1)
    neighbours: Ints  # (d + 1, corners, 2)

    @classmethod
    def of(cls, features: Floats) -> "Filter":
        """`features` (N, d) are in standard deviations."""
        codes = np.random.default_rng(_SEED).integers(-(2**63), 2**63, features.shape[1] + 1)
        corners, weights, known, table = _corners(np.ascontiguousarray(features, dtype=np.float64), codes)
        return cls(corners, weights, _neighbours(known, table, len(codes) * codes - codes.sum()))

    def normalised(self) -> "Filter":
        """With k(i, j) divided by the root of the sums of k(i, ·) and k(·, j). It changes this filter."""
        rows, totals = np.arange(len(self.corners)), np.zeros((len(self.corners), 1))
        self.slice(self.blurred(totals + 1, rows), rows, totals, rows)
        np.divide(self.weights, np.sqrt(totals), out=self.weights)
        return self

    def blurred(self, values: Floats, rows: Ints, transposed: bool = False) -> Floats:
        """The values at the corners, from those of the points, which are these rows of `values`."""
        return _blur(
            _splat(self.corners, self.weights, values, rows, self.neighbours.shape[1]), self.neighbours, transposed
        )

    def slice(self, at_corners: Floats, points: Ints, out: Floats, rows: Ints) -> None:
        """Add what these points read to these rows of `out`."""
        _slice(self.corners, self.weights, at_corners, points, out, rows)


@inline
def _find(table: Ints, known: Ints, code: int) -> int:
    """The slot of an open hash table that holds the code's corner, or else 0 to be filled."""
    slot = (code >> 32) & (len(table) - 1)
    while table[slot] and known[table[slot]] != code:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _table_of(known: Ints, slots: int) -> Ints:
    table = np.zeros(slots, np.int32)
    for corner in range(1, len(known)):
        table[_find(table, known, known[corner])] = corner
    return table


@kernel
def _locate(features: Floats, offsets: Floats, origins: Floats, ranks: Floats) -> None:
    """Lift some points into the plane whose coordinates sum to 0. A simplex is an origin and an order of the axes.

    The results are (d + 1, points), so that the vector lanes go across the points.
    """
    size, points = len(offsets), len(features)
    totals, excess = np.zeros(points), np.zeros(points)
    for axis in range(size - 1, -1, -1):
        scale = np.sqrt(2 / 3 / (axis * (axis + 1))) if axis else 0.0
        for i in range(points):
            coordinate = features[i, max(axis - 1, 0)] * scale
            lifted = totals[i] - axis * coordinate
            origins[axis, i] = nearest = np.floor(lifted + 0.5)
            offsets[axis, i], totals[i], excess[i] = lifted - nearest, totals[i] + coordinate, excess[i] + nearest
    for axis in range(size):
        for i in range(points):
            ranks[axis, i] = excess[i]
        for other in range(size):
            for i in range(points):
                is_first = (
                    offsets[other, i] >= offsets[axis, i] if other < axis else offsets[other, i] > offsets[axis, i]
                )
                ranks[axis, i] += 1.0 if is_first else 0.0
    for axis in range(size):
        for i in range(points):
            turn = 1.0 if ranks[axis, i] < 0 else -1.0 if ranks[axis, i] >= size else 0.0
            ranks[axis, i] += turn * size
            origins[axis, i] += turn
            offsets[axis, i] -= turn


@kernel
def _corners(features: Floats, codes: Ints) -> tuple[Ints, Floats, Ints, Ints]:
    """Each point's corners and their weights; each corner's code; and the table that finds those."""
    points, size, every_axis = len(features), len(codes), codes.sum()
    corners, weights = np.empty((points, size), np.int32), np.empty((points, size))
    known, count = np.empty(points * size + 1, np.int64), 1
    table = _table_of(known[:count], 1024)
    offsets, origins, ranks = np.empty((size, _RUN)), np.empty((size, _RUN)), np.empty((size, _RUN))
    shares, steps = np.empty(size), np.empty(size, np.int64)
    for first in range(0, points, _RUN):
        while 4 * (count + size * _RUN) > len(table):
            table = _table_of(known[:count], 4 * len(table))
        _locate(features[first : first + _RUN], offsets, origins, ranks)
        for i in range(min(_RUN, points - first)):
            code = 0
            for axis in range(size):
                step = size - 1 - int(ranks[axis, i])
                shares[step], steps[step] = offsets[axis, i], every_axis - size * codes[axis]
                code += int(origins[axis, i]) * size * codes[axis]
            for step in range(size):
                weights[first + i, step] = shares[step] - (shares[step - 1] if step else shares[size - 1] - 1)
                slot = _find(table, known, code)
                if not table[slot]:
                    table[slot], known[count], count = count, code, count + 1
                corners[first + i, step], code = table[slot], code + steps[step]
    return corners, weights, known[:count], table


@kernel
def _neighbours(known: Ints, table: Ints, steps: Ints) -> Ints:
    neighbours = np.zeros((len(steps), len(known), 2), np.int32)
    for axis, step in enumerate(steps):
        for corner in range(1, len(known)):
            other = table[_find(table, known, known[corner] + step)]
            if other:
                neighbours[axis, corner, 0], neighbours[axis, other, 1] = other, corner
    return neighbours


@kernel
def _splat(corners: Ints, weights: Floats, values: Floats, rows: Ints, count: int) -> Floats:
    size, at_corners = values.shape[1], np.zeros((count, values.shape[1]))
    for point, row in enumerate(rows):
        for step in range(corners.shape[1]):
            add_multiple(at_corners, corners[point, step] * size, values, row * size, size, weights[point, step])
    return at_corners


@kernel
def _blur(values: Floats, neighbours: Ints, transposed: bool) -> Floats:
    """Where corners are missing, the axes do not commute, so the transpose takes them in the other order."""
    size, other = values.shape[1], np.empty(values.shape)
    for step in range(len(neighbours)):
        around = neighbours[len(neighbours) - 1 - step if transposed else step]
        copy_into(values, other)
        for corner in range(1, len(values)):
            for side in range(2):
                add_multiple(other, corner * size, values, around[corner, side] * size, size, 0.5)
        values, other = other, values
    return values


@kernel
def _slice(corners: Ints, weights: Floats, at_corners: Floats, points: Ints, out: Floats, rows: Ints) -> None:
    size = out.shape[1]
    for point, row in zip(points, rows):
        for step in range(corners.shape[1]):
            add_multiple(out, row * size, at_corners, corners[point, step] * size, size, weights[point, step])
