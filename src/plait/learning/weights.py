"""Trainable arrays, and scores that are linear in them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from plait.graph.arrays import require_range, require_shape, sum_to_shape
from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.compiler.memory import flat, prefetch
from plait.kernels.compiler.products import add_multiple, sum_gathered
from plait.kernels.compiler.reductions import largest
from plait.kernels.threads import map_all, slices

_NO_STRENGTHS = np.empty((0, 0), dtype=np.float32)


class Weights:
    """An array that `learn` changes in place. float32 stays float32, and anything else becomes float64.

    Use `values` directly as scores (a transition matrix), or `select` rows by sparse features.
    """

    # If set, how firmly earlier data holds each weight: the sum of its squared gradients, (rows, 1) or like `matrix`.
    # Training adds to it, and centres its prior on the values that it starts from, so that it forgets little.
    squared_gradients: Floats | None = None

    def __init__(self, values: ArrayLike) -> None:
        array = np.asarray(values)
        self.values: Floats = np.array(array, dtype=np.float32 if array.dtype == np.float32 else np.float64, order="C")
        if not np.isfinite(self.values).all():
            raise ValueError("weights must be finite; add -inf to the scores instead")

    @property
    def matrix(self) -> Floats:
        """`values` with one row for each feature."""
        if self.values.ndim == 2:
            return self.values
        return self.values.reshape(math.prod(self.values.shape[:1]), math.prod(self.values.shape[1:]))

    @property
    def is_continued(self) -> bool:
        return self.squared_gradients is not None and bool(self.squared_gradients.any())

    def forget_gradients(self) -> None:
        """Mark with infinity that training has moved a row, but that its squared gradients are not known."""
        self.squared_gradients = np.where(self.matrix.any(axis=1, keepdims=True), np.inf, 0).astype(np.float32)

    def select(self, features: ArrayLike, strengths: ArrayLike | None = None) -> "Linear":
        """Sums of rows. `features` is (..., M) row numbers, -1 for none, each times its entry of `strengths`."""
        return Linear(self, features, strengths)

    def whole(self) -> "Linear":
        return Linear(self, np.arange(len(self.matrix), dtype=np.int32)[:, None], None)


class Linear:
    """Scores of shape (..., *weights.shape[1:]), and the features that they came from."""

    def __init__(self, weights: Weights, features: ArrayLike, strengths: ArrayLike | None) -> None:
        rows = np.asarray(features)
        if rows.ndim == 0 or rows.dtype.kind not in "iu":
            raise ValueError("features must be an integer array (..., M) of row numbers")
        self.weights = weights
        self.shape = rows.shape[:-1] + weights.values.shape[1:]
        self.features = np.ascontiguousarray(rows, dtype=np.int32).reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
        if rows.dtype != np.int32 or not _within(self.features, len(weights.matrix)):
            require_range(rows, "features", -1, len(weights.matrix) - 1)
        self.strengths = _NO_STRENGTHS
        if strengths is not None:
            require_shape(np.asarray(strengths), "strengths", rows.shape)
            self.strengths = np.ascontiguousarray(strengths, dtype=np.float32).reshape(self.features.shape)

    @property
    def scores(self) -> Floats:
        matrix = self.weights.matrix
        scores = np.empty((len(self.features), matrix.shape[1]), dtype=matrix.dtype)
        # Nearly every row that is read comes from main memory.
        cost = self.features.shape[1] * (matrix.shape[1] + 20)
        add_up = _sum_numbers if matrix.shape[1] == 1 and not len(self.strengths) else _sum_rows
        parts = slices(len(scores), cost)
        map_all(lambda part: add_up(matrix, self.features[part], self.strengths[part], scores[part]), parts)
        return scores.reshape(self.shape)

    def flatten(self, gradient: Floats) -> Floats:
        """A gradient with respect to the scores, with one row for each row of `features`."""
        shape = (len(self.features), self.weights.matrix.shape[1])
        if gradient.ndim == len(self.shape) and all(
            axis in (1, size) for axis, size in zip(self.shape, gradient.shape)
        ):
            gradient = sum_to_shape(gradient, self.shape)
        if gradient.size != math.prod(shape):
            raise ValueError(f"scores of shape {self.shape} cannot be the source of a part of shape {gradient.shape}")
        return np.ascontiguousarray(gradient, dtype=self.weights.values.dtype).reshape(shape)

    def by_row(self, gradient: Floats) -> "RowGradient":
        return RowGradient(self.flatten(gradient), self.features, self.strengths)


class TiedLinear(Linear):
    """For weights with one more column for each of `groups` (G, K), which adds to the score of all of its members."""

    def __init__(self, weights: Weights, features: ArrayLike, strengths: ArrayLike | None, groups: Floats) -> None:
        super().__init__(weights, features, strengths)
        self.groups = groups

    @property
    def scores(self) -> Floats:
        return untied(super().scores, self.groups)

    def flatten(self, gradient: Floats) -> Floats:
        gradient = np.ascontiguousarray(gradient, np.float64).reshape(-1, self.groups.shape[1])
        tied = np.zeros((len(gradient), sum(self.groups.shape)), dtype=self.groups.dtype)
        _tie(gradient, self.groups, tied)
        return tied


def untied(values: Floats, groups: Floats) -> Floats:
    """(..., K) from (..., K + G)."""
    sums = np.empty((*values.shape[:-1], groups.shape[1]), dtype=values.dtype)
    _untie(values.reshape(-1, values.shape[-1]), groups, sums.reshape(-1, groups.shape[1]))
    return sums


@inline
def _members(groups: Floats) -> tuple[Ints, Ints]:
    """The places where `groups` is 1, unsigned so that no index is tested for its sign."""
    places, count = np.empty((2, groups.size), dtype=np.uint32), 0
    for group in range(len(groups)):
        for member in range(groups.shape[1]):
            if groups[group, member]:
                places[0, count], places[1, count], count = groups.shape[1] + group, member, count + 1
    return places[0, :count], places[1, :count]


@kernel
def _untie(values: Floats, groups: Floats, sums: Floats) -> None:
    """values[:, :K] + values[:, K:] @ groups, from the few places where that is 1."""
    shared, member = _members(groups)
    for row in range(len(values)):
        for k in range(sums.shape[1]):
            sums[row, k] = values[row, k]
        for i in range(len(member)):
            sums[row, member[i]] += values[row, shared[i]]


@kernel
def _tie(gradient: Floats, groups: Floats, tied: Floats) -> None:
    """[gradient, gradient @ groups.T]."""
    shared, member = _members(groups)
    for row in range(len(gradient)):
        for k in range(gradient.shape[1]):
            tied[row, k] = gradient[row, k]
        for i in range(len(member)):
            tied[row, shared[i]] += tied[row, member[i]]


class RowGradient(NamedTuple):
    """A gradient of scores, with their features. That is far smaller than the gradient of the weights."""

    gradient: Floats
    features: Ints
    strengths: Floats

    def add_to(self, total: Floats) -> None:
        """`total` has the shape of the weights' matrix."""
        add = _add_numbers if total.shape[1] == 1 and not len(self.strengths) else _add_rows
        add(self.gradient.astype(total.dtype, copy=False), self.features, self.strengths, total)


@kernel
def _within(features: Ints, count: int) -> bool:
    rows, least, most = flat(features), np.int32(-1), np.int32(-1)
    for i in range(len(rows)):
        least, most = min(least, rows[i]), max(most, rows[i])
    return bool(least >= -1 and most < count)


@kernel
def _sum_rows(matrix: Floats, features: Ints, strengths: Floats, scores: Floats) -> None:
    starts, values = np.empty(features.shape[1], dtype=np.int64), np.empty(features.shape[1], dtype=matrix.dtype)
    for place in range(len(features)):
        ahead, count = min(place + 1, len(features) - 1), 0
        for m in range(features.shape[1]):
            prefetch(matrix, features[ahead, m])
            starts[count] = features[place, m] * matrix.shape[1]
            values[count] = strengths[place, m] if len(strengths) else 1.0
            count += 1 if features[place, m] >= 0 else 0
        sum_gathered(values[:count], flat(matrix), scores[place], starts[:count])


@kernel
def _sum_numbers(matrix: Floats, features: Ints, strengths: Floats, scores: Floats) -> None:
    """`_sum_rows` for rows of one number and no strengths, where a loop over the row would cost more than the sum."""
    numbers = flat(matrix)
    for place in range(len(features)):
        total, ahead = numbers.dtype.type(0), min(place + 2, len(features) - 1)
        for m in range(features.shape[1]):
            prefetch(numbers, features[ahead, m])
            row = features[place, m]
            if row >= 0:
                total += numbers[row]
        scores[place, 0] = total


@kernel
def _add_rows(gradient: Floats, features: Ints, strengths: Floats, total: Floats) -> None:
    width = total.shape[1]
    for place in range(len(features)):
        ahead = min(place + 1, len(features) - 1)
        for m in range(features.shape[1]):
            prefetch(total, features[ahead, m])
            row = features[place, m]
            if row >= 0:
                strength = strengths[place, m] if len(strengths) else np.float32(1.0)
                add_multiple(total, row * width, gradient, place * width, width, strength)


@kernel
def _add_numbers(gradient: Floats, features: Ints, strengths: Floats, total: Floats) -> None:
    """`_add_rows` for rows of one number and no strengths."""
    for place in range(len(features)):
        for m in range(features.shape[1]):
            if features[place, m] >= 0:
                total[features[place, m], 0] += gradient[place, 0]


@kernel
def row_sizes(matrix: Floats) -> Floats:
    """The largest magnitude in each row. NumPy is slow along a short axis."""
    sizes, magnitudes = np.empty(len(matrix), dtype=matrix.dtype), np.empty(matrix.shape[1], dtype=matrix.dtype)
    for row in range(len(matrix)):
        for k in range(len(magnitudes)):
            magnitudes[k] = abs(matrix[row, k])
        sizes[row] = largest(magnitudes)
    return sizes
