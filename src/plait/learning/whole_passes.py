"""Batch training: each step of L-BFGS follows the gradient of all examples, summed over shards."""

from collections.abc import Callable, Generator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from plait.kernels import Floats
from plait.kernels.shards import Shards, place
from plait.learning.lbfgs import LBFGS
from plait.learning.likelihood import Loss
from plait.learning.settings import Training
from plait.learning.vectors import copy_to, dot, times
from plait.learning.weights import RowGradient, Weights

_TO_THE_OPTIMUM = LBFGS(epsilon=1e-7, period=3, delta=1e-8)
# A shard may cost a pass over all the weights, so there are few, until their size matters to a worker's memory.
_FEWEST_SHARDS, _MOST_BATCHES = 8, 64


class _BatchObjective:
    def __init__(self, weights: Sequence[Weights]) -> None:
        self.weights = weights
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
    losses: Sequence[Callable[[], Loss]],
    training: Training,
    lbfgs: LBFGS = _TO_THE_OPTIMUM,
    shared: Sequence[Any] = (),
) -> Generator[float, None, None]:
    """Change `weights`, and give the objective after each iteration: the losses of all batches, plus the prior.

    `shared` lists what several losses refer to, besides the weights. Each worker of a cluster gets that once.
    """
    model, count = _BatchObjective(weights), max(min(_FEWEST_SHARDS, len(losses)), len(losses) // _MOST_BATCHES)
    shards = Shards(((model, losses[first::count]) for first in range(count)), (model, *weights, *shared))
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
        for loss, by_rows, sums in shards.map(_gradients, place(vector)):
            value += loss
            if sums is not None:
                gradient += sums
            for number, by_row in by_rows:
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


def _gradients(
    vector: Floats, shard: tuple[_BatchObjective, Sequence[Callable[[], Loss]]]
) -> tuple[float, list[tuple[int, RowGradient]], Floats | None]:
    """A shard's loss, and its gradient in the smaller form: by the rows of each table, or added up like `vector`."""
    model, losses = shard
    model.install(vector)
    numbers, value, size = {table: number for number, table in enumerate(model.weights)}, 0.0, 0
    by_rows, sums = list[tuple[int, RowGradient]](), None
    for loss_now in losses:
        value += (loss := loss_now()).value
        for linear, upstream in loss.gradients:
            if linear.weights in numbers:
                by_rows.append((numbers[linear.weights], by_row := linear.by_row(upstream)))
                size += sum(array.nbytes for array in by_row)
        if size > vector.nbytes:
            totals = model.split(sums := np.zeros_like(vector) if sums is None else sums)
            for number, by_row in by_rows:
                by_row.add_to(totals[number])
            by_rows.clear()
    return value, by_rows, sums
