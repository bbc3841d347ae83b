"""Batch training: each step of L-BFGS follows the gradient of all examples, summed over shards."""

from collections.abc import Callable, Generator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from plait.kernels import Floats, Ints
from plait.kernels.shards import Shards, place
from plait.learning.lbfgs import LBFGS
from plait.learning.likelihood import Loss
from plait.learning.settings import Training
from plait.learning.vectors import copy_to, dot, times
from plait.learning.weights import RowGradient, Weights

_TO_THE_OPTIMUM = LBFGS(epsilon=1e-7, period=3, delta=1e-8)


class _BatchObjective:
    def __init__(self, weights: Sequence[Weights], loss_of: Callable[[Ints], Loss]) -> None:
        self.weights, self.loss_of = weights, loss_of
        self.installed: Floats | None = None

    def split(self, vector: Floats) -> list[Floats]:
        parts = np.split(vector, np.cumsum([table.values.size for table in self.weights])[:-1])
        return [part.reshape(table.matrix.shape) for table, part in zip(self.weights, parts)]

    def install(self, vector: Floats) -> None:
        """Each worker has its own copy of the model. Two threads that get here at once write the same values."""
        if vector is not self.installed:
            for table, part in zip(self.weights, self.split(vector)):
                copy_to(table.values.reshape(-1), part.reshape(-1))
            self.installed = vector


def lbfgs_iterations(
    weights: Sequence[Weights],
    loss_of: Callable[[Ints], Loss],
    batches: Sequence[Ints],
    training: Training,
    lbfgs: LBFGS = _TO_THE_OPTIMUM,
) -> Generator[float, None, None]:
    """Change `weights`, and give the objective after each iteration: the loss of all batches, plus the prior."""
    model = _BatchObjective(weights, loss_of)
    placed, shards = place(model), Shards(batches)
    best = np.concatenate([table.values.reshape(-1) for table in weights])
    prior_mean: Floats | None = None
    precision: Any = training.l2
    if any(table.is_continued for table in weights):
        # Laplace's approximation to the earlier posterior, with the squared gradients as its curvature.
        prior_mean, precision = best.copy(), np.full_like(best, training.l2)
        for table, part in zip(weights, model.split(precision)):
            part += 0.0 if table.squared_gradients is None else table.squared_gradients

    def objective(vector: Floats) -> tuple[float, Floats]:
        model.install(vector)
        distance = vector if prior_mean is None else vector - prior_mean
        gradient = times(distance, precision)
        value, totals = dot(gradient, distance) / 2, model.split(gradient)
        if lbfgs.l1 and prior_mean is not None:
            # The earlier loss has the slope that balanced the L1 penalty, so nothing moves without a new reason.
            gradient -= (pull := lbfgs.l1 * np.sign(prior_mean))
            value -= dot(pull, vector)
        for loss, gradients in shards.map(_gradients, (placed, place(vector))):
            value += loss
            for number, by_row in gradients:
                by_row.add_to(totals[number])
        return value, gradient

    try:
        for point in islice(lbfgs.descend(objective, best), training.epochs):
            model.install(best := point.weights)
            yield point.value
    finally:
        model.install(best)
        for table in weights:
            if table.squared_gradients is not None:
                table.forget_gradients()


def _gradients(context: tuple[_BatchObjective, Floats], batch: Ints) -> tuple[float, list[tuple[int, RowGradient]]]:
    model, vector = context
    model.install(vector)
    loss, numbers = model.loss_of(batch), {table: number for number, table in enumerate(model.weights)}
    trained = [(linear, upstream) for linear, upstream in loss.gradients if linear.weights in numbers]
    return loss.value, [(numbers[linear.weights], linear.by_row(upstream)) for linear, upstream in trained]
