"""L-BFGS (Liu and Nocedal 1989), and its orthant-wise form for an L1 penalty (Andrew and Gao 2007).

SciPy's has no L1 form, and at a million weights its own arithmetic costs as much as a gradient.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plait.kernels import Floats, kernel
from plait.learning.vectors import add_then_dot, dot, plus, times

# The value and the gradient of a smooth function.
Objective = Callable[[Floats], tuple[float, Floats]]

# Wolfe's conditions: a step gains at least this share of what the slope promised, and flattens the slope to this share.
_ENOUGH_GAIN, _FLAT_ENOUGH = 1e-4, 0.9


class Point(NamedTuple):
    weights: Floats
    value: float  # with the L1 penalty
    gradient: Floats  # without it


class LBFGS(NamedTuple):
    """Stops if the gradient is under `epsilon` times the weights, or `period` steps gain under `delta` of the value."""

    l1: float = 0.0
    memory: int = 6
    epsilon: float = 1e-5
    period: int = 10
    delta: float = 1e-5
    most_trials: int = 20

    def descend(self, objective: Objective, start: Floats) -> Iterator[Point]:
        """The point after each step, until it converges or no step gains."""
        here = self._point(objective, start)
        steps: deque[tuple[Floats, Floats, float]] = deque(maxlen=self.memory)
        values: deque[float] = deque([here.value], maxlen=self.period + 1)
        # Fresh memory costs more than the arithmetic on it, so vectors that are done with are used again.
        direction, spare = np.empty_like(start), np.empty_like(start)
        while True:
            slopes = _with_l1(here.weights, here.gradient, self.l1) if self.l1 else here.gradient
            steepness = math.sqrt(dot(slopes, slopes))
            if steepness <= self.epsilon * max(math.sqrt(dot(here.weights, here.weights)), 1.0):
                return
            times(slopes, -1 if steps else -1 / steepness, out=direction)
            if steps:
                _times_inverse_hessian(direction, steps)
            if self.l1:
                direction *= direction * slopes < 0
            there = self._along(objective, here, slopes, direction)
            if there is None:
                return
            moved, turned = (
                plus(there.weights, -1, here.weights, direction),
                plus(there.gradient, -1, here.gradient, spare),
            )
            if (curvature := dot(moved, turned)) > 0:
                direction, spare = steps[0][:2] if len(steps) == self.memory else map(np.empty_like, (start, start))
                steps.append((moved, turned, curvature))
            yield (here := there)
            values.append(here.value)
            if self.has_levelled(values):
                return

    def has_levelled(self, values: Sequence[float]) -> bool:
        """From the objective's values so far, or the last of them."""
        return len(values) > self.period > 0 and values[-1 - self.period] - values[-1] < self.delta * abs(values[-1])

    def _point(self, objective: Objective, weights: Floats) -> Point:
        value, gradient = objective(weights)
        return Point(weights, value + (self.l1 * float(np.abs(weights).sum()) if self.l1 else 0.0), gradient)

    def _along(self, objective: Objective, here: Point, slopes: Floats, direction: Floats) -> Point | None:
        slope, size, too_far, accepted = dot(slopes, direction), 1.0, False, None
        for _ in range(self.most_trials if slope < 0 else 0):
            weights = plus(here.weights, size, direction)
            if self.l1:
                # A weight that would change its sign stops at 0, which is where the sparsity comes from.
                weights *= weights * here.weights >= 0
            there = self._point(objective, weights)
            promised = dot(slopes, plus(weights, -1, here.weights)) if self.l1 else size * slope
            if there.value <= here.value + _ENOUGH_GAIN * promised:
                accepted = there
                if self.l1 or too_far or dot(there.gradient, direction) >= _FLAT_ENOUGH * slope:
                    break
                size *= 4
            elif accepted:
                break
            else:
                lowest_of_parabola = promised / (2 * (promised + here.value - there.value))
                size *= 0.5 if self.l1 or math.isnan(lowest_of_parabola) else max(lowest_of_parabola, 0.1)
                too_far = True
        return accepted


def _times_inverse_hessian(direction: Floats, steps: deque[tuple[Floats, Floats, float]]) -> None:
    """The two-loop recursion, in place. Memory sets its pace, so each update takes the next product too."""
    moved, turned, curvatures = zip(*steps)
    shares, product = [0.0] * len(steps), dot(moved[-1], direction)
    for i in reversed(range(len(steps))):
        shares[i] = product / curvatures[i]
        scale = 1.0 if i else curvatures[-1] / dot(turned[-1], turned[-1])
        product = add_then_dot(direction, -shares[i], turned[i], moved[i - 1] if i else turned[0], scale)
    for i in range(len(steps)):
        product = add_then_dot(direction, shares[i] - product / curvatures[i], moved[i], (*turned, moved[-1])[i + 1])


@kernel
def _with_l1(weights: Floats, gradient: Floats, l1: float) -> Floats:
    """The slopes with the penalty. At 0 it has a corner, and there the one that leads downhill counts, if any does."""
    slopes = np.empty_like(gradient)
    for i in range(len(slopes)):
        left, right = gradient[i] - l1, gradient[i] + l1
        slopes[i] = left if weights[i] < 0 else right if weights[i] > 0 else max(left, 0.0) + min(right, 0.0)
    return slopes
