"""Batch training with SciPy's L-BFGS."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from plait.kernels import Floats, Ints
from plait.kernels.threads import ordered_map
from plait.learning.likelihood import Loss
from plait.learning.settings import Training
from plait.learning.weights import Weights

# Each remembered step costs two float64 copies of the weights.
_MEMORY = 6


def minimise(
    weights: Sequence[Weights],
    loss_of: Callable[[Ints], Loss],
    batches: list[Ints],
    training: Training,
    after_iteration: Callable[[int, float], bool],
) -> None:
    """Minimise the loss of all batches plus the prior. `after_iteration` returns True to stop."""
    from scipy.optimize import minimize  # slow to import, and most runs never need it

    cuts = np.cumsum([each.values.size for each in weights])[:-1]

    def split(vector: Floats) -> dict[Weights, Floats]:
        return {each: part.reshape(each.matrix.shape) for each, part in zip(weights, np.split(vector, cuts))}

    def install(vector: Floats) -> None:
        for each, part in split(vector).items():
            each.matrix[...] = part

    def objective(vector: Floats) -> tuple[float, Floats]:
        install(vector)
        gradient = training.l2 * vector
        value, totals = float(gradient @ vector) / 2, split(gradient)
        for loss in ordered_map(loss_of, batches):
            value += loss.value
            for linear, upstream in loss.gradients:
                if linear.weights in totals:
                    linear.add_gradient(upstream, totals[linear.weights])
        return value, gradient

    iterations = count(1)

    def callback(intermediate_result: Any) -> None:
        if after_iteration(next(iterations), float(intermediate_result.fun)):
            raise StopIteration

    start = np.concatenate([each.values.reshape(-1) for each in weights], dtype=np.float64)
    options = {"maxiter": training.epochs, "maxcor": _MEMORY}
    install(minimize(objective, start, jac=True, method="L-BFGS-B", callback=callback, options=options).x)
