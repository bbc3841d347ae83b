"""AdaGrad (Duchi, Hazan and Singer 2011), at a cost that follows the features of a batch rather than of the model.

    G ← G + g²            w ← w - rate · g / √G

The prior joins each step as a proximal term.
"""

import math

import numpy as np

from plait.kernels import Floats, Ints, kernel
from plait.kernels.compiler.memory import flat, prefetch
from plait.kernels.compiler.products import add_multiple
from plait.learning.likelihood import Loss
from plait.learning.weights import Weights, row_sizes

# Places where the model is already right to within this are skipped. After the first pass that is most of them.
NEGLIGIBLE = 1e-3
# Added to the sum of squared gradients. Without it, the first step is full size however small its gradient.
_EPSILON = 1e-2
_NO_SLOT, _AHEAD = -1, 16


class AdaGrad:
    """`decay` is the Gaussian prior's share of one step: its precision over the number of steps in a pass."""

    def __init__(self, weights: Weights, rate: float, decay: float, negligible: float = NEGLIGIBLE) -> None:
        self.weights, self.rate, self.decay, self.negligible = weights, rate, decay, negligible
        self.squares: Floats = np.zeros(weights.matrix.shape, dtype=weights.values.dtype)
        self.prior_mean: Floats = weights.matrix.copy() if weights.is_continued else weights.matrix[:0]
        if weights.is_continued and weights.squared_gradients is not None:
            self.squares += weights.squared_gradients
        # For each row, side by side so that they share a cache line: its slot in this step, and when it last moved.
        self.marks = np.tile(np.array([_NO_SLOT, 0], dtype=np.int32), (len(self.squares), 1))
        self.steps = 0

    def step(self, loss: Loss) -> None:
        gradients = [(linear, gradient) for linear, gradient in loss.gradients if linear.weights is self.weights]
        most = min(sum(linear.features.size for linear, _ in gradients), len(self.marks))
        rows, sums = np.empty(most, dtype=np.int32), np.empty((most, self.squares.shape[1]), dtype=self.squares.dtype)
        used = 0
        for linear, gradient in gradients:
            by_row, features, strengths = linear.by_row(gradient)
            used = _collect(by_row, features, strengths, self.negligible, self.marks, rows, sums, used)
        self.steps += 1
        state = self.weights.matrix, self.prior_mean, self.squares, self.marks
        _update(*state, rows[:used], sums, self.steps, self.rate, self.decay)

    def shrink(self, l1: float) -> None:
        """The proximal step of an L1 penalty: each weight moves towards 0, and stops there."""
        matrix, most = self.weights.matrix, l1 * self.rate / np.sqrt(self.squares + _EPSILON)
        matrix -= matrix.clip(-most, most)

    def finish(self) -> None:
        if self.weights.squared_gradients is not None:
            self.weights.squared_gradients = row_sizes(self.squares)[:, None]


@kernel
def _collect(
    gradient: Floats, features: Ints, strengths: Floats, least: float, marks: Ints, rows: Ints, sums: Floats, used: int
) -> int:
    """Sum the gradient of each feature that occurs into its own slot of `sums`. Returns the number of slots in use."""
    places, count, width = np.empty(len(features), dtype=np.int64), 0, sums.shape[1]
    for place in range(len(features)):
        matters = False
        for k in range(sums.shape[1]):
            matters |= abs(gradient[place, k]) > np.float32(least)
        if matters:
            places[count], count = place, count + 1
    for number in range(count):
        place, ahead = places[number], places[min(number + 1, count - 1)]
        for m in range(features.shape[1]):
            prefetch(flat(marks), 2 * features[ahead, m])
            row = features[place, m]
            if row < 0:
                continue
            strength = strengths[place, m] if len(strengths) else np.float32(1.0)
            slot = marks[row, 0]
            if slot == _NO_SLOT:
                slot, marks[row, 0], rows[used] = used, used, row
                sums[slot, :] = 0.0
                used += 1
            add_multiple(sums, slot * width, gradient, place * width, width, strength)
    return used


@kernel
def _update(
    matrix: Floats,
    prior_mean: Floats,
    squares: Floats,
    marks: Ints,
    rows: Ints,
    sums: Floats,
    step: int,
    rate: float,
    decay: float,
) -> None:
    """A row pays the prior for all the steps since it last moved, by a proximal step, which cannot overshoot."""
    for slot, row in enumerate(rows):
        ahead = rows[min(slot + _AHEAD, len(rows) - 1)]
        prefetch(matrix, ahead)
        prefetch(squares, ahead)
        prefetch(flat(marks), 2 * ahead)
        owed = np.float32(decay * (step - marks[row, 1]))
        marks[row, 0], marks[row, 1] = _NO_SLOT, step
        for k in range(matrix.shape[1]):
            gradient = sums[slot, k]
            squares[row, k] += gradient * gradient
            inverse_rate = math.sqrt(squares[row, k] + np.float32(_EPSILON)) * np.float32(1 / rate)
            matrix[row, k] = (inverse_rate * matrix[row, k] - gradient) / (inverse_rate + owed)
        for k in range(matrix.shape[1] if len(prior_mean) else 0):
            inverse_rate = math.sqrt(squares[row, k] + np.float32(_EPSILON)) / np.float32(rate)
            matrix[row, k] += prior_mean[row, k] * owed / (inverse_rate + owed)
