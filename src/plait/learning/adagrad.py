"""AdaGrad (Duchi, Hazan and Singer 2011), at a cost that follows the features of a batch rather than of the model."""

import math

import numpy as np

from plait.kernels import Floats, Ints, kernel
from plait.kernels.memory import prefetch
from plait.learning.likelihood import Loss
from plait.learning.weights import Linear, Weights

# Places where the model is already right to within this are skipped. After the first pass that is most of them.
_NEGLIGIBLE = 1e-3
# Added to the sum of squared gradients. Without it, the first step is full size however small its gradient.
_CAUTION = 1e-2


class AdaGrad:
    """`decay` is the Gaussian prior's share of one step: its precision over the number of steps in a pass."""

    def __init__(self, weights: Weights, rate: float, decay: float) -> None:
        self.weights, self.rate, self.decay = weights, rate, decay
        self.squares: Floats = np.zeros(weights.matrix.shape, dtype=weights.values.dtype)
        self.last_steps = np.zeros(len(self.squares), dtype=np.int32)
        self.slots = np.full(len(self.squares), -1, dtype=np.int32)
        self.steps = 0

    def step(self, loss: Loss) -> None:
        own: list[tuple[Linear, Floats]] = [each for each in loss.gradients if each[0].weights is self.weights]
        most = min(sum(linear.features.size for linear, _ in own), len(self.slots))
        rows, sums = np.empty(most, dtype=np.int32), np.empty((most, self.squares.shape[1]), dtype=self.squares.dtype)
        used = 0
        for linear, gradient in own:
            used = _collect(linear.flatten(gradient), linear.features, linear.strengths, self.slots, rows, sums, used)
        self.slots[rows[:used]] = -1
        self.move(rows[:used], sums)

    def rates(self) -> Floats:
        return self.rate / np.sqrt(self.squares + _CAUTION)

    def move(self, rows: Ints, gradients: Floats) -> None:
        """One step, in which only these rows have a gradient."""
        self.steps += 1
        _update(self.weights.matrix, self.squares, self.last_steps, rows, gradients, self.steps, self.rate, self.decay)


@kernel
def _collect(
    gradient: Floats, features: Ints, strengths: Floats, slots: Ints, rows: Ints, sums: Floats, used: int
) -> int:
    """Sum the gradient of each feature that occurs into its own slot of `sums`. Returns the number of slots in use."""
    for place in range(len(features)):
        matters = False
        for k in range(sums.shape[1]):
            matters |= abs(gradient[place, k]) > _NEGLIGIBLE
        if not matters:
            continue
        for m in range(features.shape[1]):
            row = features[place, m]
            if row < 0:
                continue
            strength = strengths[place, m] if len(strengths) else np.float32(1.0)
            slot = slots[row]
            if slot < 0:
                slots[row], rows[used] = used, row
                for k in range(sums.shape[1]):
                    sums[used, k] = strength * gradient[place, k]
                used += 1
            else:
                for k in range(sums.shape[1]):
                    sums[slot, k] += strength * gradient[place, k]
    return used


@kernel
def _update(
    matrix: Floats, squares: Floats, last_steps: Ints, rows: Ints, sums: Floats, step: int, rate: float, decay: float
) -> None:
    """A row pays the prior for all the steps since it last moved, by a proximal step, which cannot overshoot 0."""
    for slot, row in enumerate(rows):
        ahead = rows[min(slot + 8, len(rows) - 1)]
        prefetch(matrix, ahead)
        prefetch(squares, ahead)
        owed = np.float32(decay * (step - last_steps[row]))
        last_steps[row] = step
        for k in range(matrix.shape[1]):
            gradient = sums[slot, k]
            squares[row, k] += gradient * gradient
            inertia = math.sqrt(squares[row, k] + np.float32(_CAUTION)) / np.float32(rate)
            matrix[row, k] = (inertia * matrix[row, k] - gradient) / (inertia + owed)
