"""Batch training: each step of L-BFGS follows the gradient of all examples, summed over shards."""

from collections.abc import Callable, Sequence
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


class _BatchObjective:
    def __init__(self, weights: Sequence[Weights], loss_of: Callable[[Ints], Loss]) -> None:
        self.weights, self.loss_of = weights, loss_of
        self.installed: Floats | None = None

    def split(self, vector: Floats) -> list[Floats]:
        parts = np.split(vector, np.cumsum([each.values.size for each in self.weights])[:-1])
        return [part.reshape(each.matrix.shape) for each, part in zip(self.weights, parts)]

    def install(self, vector: Floats) -> None:
        """Each worker has its own copy of the model. Two threads that get here at once write the same values."""
        if vector is not self.installed:
            for each, part in zip(self.weights, self.split(vector)):
                copy_to(each.values.reshape(-1), part.reshape(-1))
            self.installed = vector


def minimise(
    weights: Sequence[Weights],
    loss_of: Callable[[Ints], Loss],
    batches: Sequence[Ints],
    training: Training,
    after_iteration: Callable[[int, float], bool],
) -> None:
    """Minimise the loss of all batches plus the prior. `after_iteration` returns True to stop."""
    model = _BatchObjective(weights, loss_of)
    placed, shards = place(model), Shards(batches)
    best = np.concatenate([each.values.reshape(-1) for each in weights])
    prior_mean: Floats | None = None
    precision: Any = training.l2
    if any(each.is_continued for each in weights):
        # Laplace's approximation to the earlier posterior, with the squared gradients as its curvature.
        prior_mean, precision = best.copy(), np.full_like(best, training.l2)
        for each, part in zip(weights, model.split(precision)):
            part += 0.0 if each.squared_gradients is None else each.squared_gradients

    def objective(vector: Floats) -> tuple[float, Floats]:
        model.install(vector)
        distance = vector if prior_mean is None else vector - prior_mean
        gradient = times(distance, precision)
        value, totals = dot(gradient, distance) / 2, model.split(gradient)
        for loss, gradients in shards.map(_gradients, (placed, place(vector))):
            value += loss
            for number, each in gradients:
                each.add_to(totals[number])
        return value, gradient

    try:
        steps = LBFGS(epsilon=1e-7, period=3, delta=1e-8).descend(objective, best)
        for iteration, point in enumerate(islice(steps, training.epochs), 1):
            model.install(best := point.weights)
            if after_iteration(iteration, point.value):
                break
    finally:
        model.install(best)
        for each in weights:
            if each.squared_gradients is not None:
                each.forget_gradients()


def _gradients(context: tuple[_BatchObjective, Floats], batch: Ints) -> tuple[float, list[tuple[int, RowGradient]]]:
    model, vector = context
    model.install(vector)
    loss, numbers = model.loss_of(batch), {each: number for number, each in enumerate(model.weights)}
    own = [(linear, upstream) for linear, upstream in loss.gradients if linear.weights in numbers]
    return loss.value, [(numbers[linear.weights], linear.by_row(upstream)) for linear, upstream in own]
