"""AdaGrad (Duchi, Hazan and Singer 2011), at a cost that follows the features of a batch rather than of the model.

    G ← G + g²            w ← w - rate · g / √G

The prior joins each step as a proximal term.
"""

import math

import numpy as np

from plait.kernels import Floats, Ints, kernel
from plait.kernels.compiler.memory import prefetch
from plait.kernels.compiler.products import add_multiple
from plait.learning.likelihood import Loss
from plait.learning.weights import RowGradient, Weights, row_sizes

# Places where the model is already right to within this are skipped. After the first pass that is most of them.
NEGLIGIBLE = 1e-3
# Added to the sum of squared gradients. Without it, the first step is full size however small its gradient.
_EPSILON = 1e-2
_AHEAD = 16


class AdaGrad:
    """`decay` is the Gaussian prior's share of one step: its precision over the number of steps in a pass."""

    def __init__(self, weights: Weights, rate: float, decay: float, negligible: float = NEGLIGIBLE) -> None:
        self.weights, self.rate, self.decay, self.negligible = weights, rate, decay, negligible
        self.squares: Floats = np.zeros(weights.matrix.shape, dtype=weights.values.dtype)
        self.prior_mean: Floats = weights.matrix.copy() if weights.is_continued else weights.matrix[:0]
        if weights.is_continued and weights.squared_gradients is not None:
            self.squares += weights.squared_gradients
        # For each row: the step in which it last moved or, while it has a slot in this one, ~slot.
        self.marks = np.zeros(len(self.squares), dtype=np.int32)
        # Each slot's gradient, which is 0 between steps.
        self.sums = self.squares[:0]
        # Numba compiles a kernel apart for None, and so knows when a row is one number.
        self.steps, self.is_scalar = 0, weights.matrix.shape[1] == 1 or None

    def step(self, loss: Loss) -> None:
        gradients = [(linear, gradient) for linear, gradient in loss.gradients if linear.weights is self.weights]
        most, used = min(sum(linear.features.size for linear, _ in gradients), len(self.marks)) + 1, 0
        if most > len(self.sums):
            self.sums = np.zeros((most, self.sums.shape[1]), dtype=self.sums.dtype)
        rows, sums = np.empty((most, 2), dtype=np.int32), self.sums
        for linear, gradient in gradients:
            by_row: RowGradient = linear.by_row(gradient)
            used = _collect(self.is_scalar, *by_row, self.negligible, self.marks, rows, sums, used)
        self.steps += 1
        state = self.weights.matrix, self.prior_mean, self.squares, self.marks
        _update(self.is_scalar, *state, rows[:used], sums, self.steps, self.rate, self.decay)

    def shrink(self, l1: float) -> None:
        """The proximal step of an L1 penalty: each weight moves towards 0, and stops there."""
        matrix, most = self.weights.matrix, l1 * self.rate / np.sqrt(self.squares + _EPSILON)
        matrix -= matrix.clip(-most, most)

    def finish(self) -> None:
        if self.weights.squared_gradients is not None:
            self.weights.squared_gradients = self.squares if self.is_scalar else row_sizes(self.squares)[:, None]


@kernel
def _collect(
    is_scalar: bool | None,
    gradient: Floats,
    features: Ints,
    strengths: Floats,
    least: float,
    marks: Ints,
    rows: Ints,
    sums: Floats,
    used: int,
) -> int:
    """Sum the gradient of each feature that occurs into its own slot of `sums`. Returns the number of slots in use.

    `rows` gets each slot's row, and the step in which that last moved.
    """
    places, count, width = np.empty(len(features), dtype=np.int64), 0, sums.shape[1] if is_scalar is None else 1
    for place in range(len(features)):
        matters = False
        for k in range(width):
            matters |= abs(gradient[place, k]) > np.float32(least)
        if matters:
            places[count], count = place, count + 1
    for number in range(count):
        place, ahead = places[number], places[min(number + 1, count - 1)]
        for m in range(features.shape[1]):
            prefetch(marks, features[ahead, m])
            row = features[place, m]
            if row < 0:
                continue
            strength = strengths[place, m] if len(strengths) else np.float32(1.0)
            # Whether a row is new cannot be predicted, so no branch depends on it.
            mark = marks[np.uint32(row)]
            rows[used, 0], rows[used, 1], slot = row, mark, used if mark >= 0 else ~mark
            marks[np.uint32(row)], used = ~slot, used + (1 if mark >= 0 else 0)
            add_multiple(sums, slot * width, gradient, place * width, width, strength)
    return used


@kernel
def _update(
    is_scalar: bool | None,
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
    width = matrix.shape[1] if is_scalar is None else 1
    for slot in range(len(rows)):
        row, ahead = np.uint32(rows[slot, 0]), rows[min(slot + _AHEAD, len(rows) - 1), 0]
        prefetch(matrix, ahead)
        prefetch(squares, ahead)
        owed, marks[row] = np.float32(decay * (step - rows[slot, 1])), step
        for k in range(width):
            gradient, sums[slot, k] = sums[slot, k], 0.0
            squares[row, k] += gradient * gradient
            inverse_rate = math.sqrt(squares[row, k] + np.float32(_EPSILON)) * np.float32(1 / rate)
            matrix[row, k] = (inverse_rate * matrix[row, k] - gradient) / (inverse_rate + owed)
        for k in range(width if len(prior_mean) else 0):
            inverse_rate = math.sqrt(squares[row, k] + np.float32(_EPSILON)) / np.float32(rate)
            matrix[row, k] += prior_mean[row, k] * owed / (inverse_rate + owed)
