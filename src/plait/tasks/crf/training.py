"""The estimator's trainers. They minimise CRFsuite's objective: the loss, plus c1 · Σ|w|, plus c2 · Σw²."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plait.features.attributes import Attributes
from plait.kernels import Floats, Ints
from plait.kernels.shards import Shards, place
from plait.kernels.threads import ordered_map
from plait.learning import batches
from plait.learning.adagrad import AdaGrad
from plait.learning.lbfgs import LBFGS, Objective
from plait.learning.vectors import dot
from plait.learning.weights import Weights
from plait.tasks.crf.blocks import SparseBatch
from plait.tasks.crf.layout import WeightLayout, ranges

# A block's arrays stay in the processor's cache. A shard is worth its own copy of the gradient.
BLOCK_CELLS, _SHARD_WORDS, _MOST_SHARDS = 2_500, 15_000, 64
_BATCH_SIZE, _RATE = 8, 0.3
# A pass over a few sentences is only a step or two, so they get more passes.
_LEAST_PASSES, _LEAST_STEPS, _MOST_PASSES = 20, 5_000, 1_000

_Example = tuple[SparseBatch, Ints, Floats]


class Examples(NamedTuple):
    words: Attributes
    gold: Ints
    importance: Floats  # of each sequence

    def in_blocks(self, layout: WeightLayout, groups: list[Ints]) -> Iterator[_Example]:
        starts = np.append(0, self.words.lengths.cumsum())
        for group in groups:
            block = SparseBatch.of(self.words, starts, layout, group)
            yield block, self.gold[block.words], self.importance[group]


def smooth_objective(examples: Examples, layout: WeightLayout, c2: float) -> Objective:
    groups = batches.by_size(examples.words.lengths, BLOCK_CELLS)
    # A power of 2 divides evenly among the usual numbers of threads.
    count = min(2 ** (len(examples.gold) // _SHARD_WORDS).bit_length(), _MOST_SHARDS, len(groups))
    shards = Shards(ordered_map(lambda first: list(examples.in_blocks(layout, groups[first::count])), range(count)))
    placed = place(layout)

    def objective(weights: Floats) -> tuple[float, Floats]:
        value, gradient = c2 * dot(weights, weights), 2 * c2 * weights
        for loss, part in shards.map(_loss, (placed, place(weights))):
            value += loss
            gradient += part
        gradient *= layout.is_used
        return value, gradient

    return objective


def _loss(context: tuple[WeightLayout, Floats], shard: list[_Example]) -> tuple[float, Floats]:
    gradient = np.zeros(len(context[1]))
    return sum(block.add_loss(*context, gold, importance, gradient) for block, gold, importance in shard), gradient


def curvature(examples: Examples, layout: WeightLayout, weights: Floats) -> Floats:
    """How firmly these examples hold each weight where it is."""
    total = np.zeros(len(weights))
    for block, _, importance in examples.in_blocks(layout, batches.by_size(examples.words.lengths, BLOCK_CELLS)):
        block.add_curvature(layout, weights, importance, total)
    return np.maximum(total, 0.0) * layout.is_used


def carried_curvatures(curvatures: Floats, earlier: WeightLayout, layout: WeightLayout) -> Floats:
    """The earlier examples also speak against a pair that they never had: as firmly as for its attribute's others."""
    sums = np.bincount(earlier.attributes, curvatures[: len(earlier.labels)], len(layout.starts) - 1)
    typical = np.append(sums[layout.attributes] / earlier.states, np.zeros(layout.states**2))
    is_new = layout.is_used & (layout.carried(earlier.is_used, earlier) == 0)
    return np.where(is_new, typical, layout.carried(curvatures, earlier))


def update(
    examples: Examples, layout: WeightLayout, weights: Floats, curvatures: Floats, c2: float, search: LBFGS, most: int
) -> float:
    """Change `weights` to the optimum for these examples and all earlier ones. Returns what these add to the objective.

    A quadratic stands for the earlier loss (Laplace's approximation). Its Hessian is `curvatures`, and its slope is
    that which balances the penalties, so that nothing moves without a reason in the new examples.
    """
    places = layout.places(np.unique(examples.words.numbers))
    places = places[layout.is_used[places]]
    start, precision, loss = weights[places], curvatures[places] + 2 * c2, smooth_objective(examples, layout, 0.0)
    pull, trial = search.l1 * np.sign(start), weights.copy()

    def objective(own: Floats) -> tuple[float, Floats]:
        trial[places], moved = own, own - start
        value, gradient = loss(trial)
        value += dot(precision * moved, moved) / 2 - dot(pull, own)
        return value, gradient[places] + precision * moved - pull

    for point in itertools.islice(search.descend(objective, start), most):
        weights[places] = point.weights
    return objective(weights[places])[0] + search.l1 * float(np.abs(weights[places]).sum())


def online_passes(examples: Examples) -> int:
    return min(max(_LEAST_STEPS * _BATCH_SIZE // len(examples.importance), _LEAST_PASSES), _MOST_PASSES)


def online_pass(
    examples: Examples, layout: WeightLayout, weights: Floats, squares: Floats, c1: float, c2: float, seed: int
) -> float:
    """One pass of AdaGrad, which changes `weights` and `squares`. Returns the objective as it was along the way."""
    groups = batches.shuffled(examples.words.lengths, _BATCH_SIZE, np.random.default_rng(seed))
    optimiser = AdaGrad(Weights(weights), _RATE, 2 * c2 / len(groups))
    optimiser.squares, moving = squares[:, None], optimiser.weights.values
    total, gradient = 0.0, np.zeros(len(weights))
    for block, gold, importance in examples.in_blocks(layout, groups):
        total += block.add_loss(layout, moving, gold, importance, gradient)
        places = layout.places(np.unique(examples.words.numbers[ranges(examples.words.bounds, block.words)]))
        used = places[layout.is_used[places]]
        optimiser.move(used, gradient[used, None])
        gradient[places] = 0.0
    weights[:] = np.sign(moving) * np.maximum(np.abs(moving) - c1 * optimiser.rates()[:, 0], 0.0)
    return total + c1 * float(np.abs(weights).sum()) + c2 * dot(weights, weights)
