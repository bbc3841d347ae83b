"""The estimator's two trainers. Both minimise CRFsuite's objective: the loss, plus c1 · Σ|w|, plus c2 · Σw²."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plait.formats.attributes import Attributes
from plait.kernels import Floats, Ints
from plait.kernels.shards import Shards, place
from plait.kernels.threads import ordered_map
from plait.learning import batches
from plait.learning.adagrad import AdaGrad
from plait.learning.lbfgs import Objective
from plait.learning.vectors import dot
from plait.learning.weights import Weights
from plait.tasks.crf.blocks import Block
from plait.tasks.crf.layout import Layout, ranges

# A block's arrays stay in the processor's cache. A shard is worth its own copy of the gradient.
BLOCK_CELLS, _SHARD_WORDS, _MOST_SHARDS = 2_500, 15_000, 64
_BATCH_SIZE, _RATE = 8, 0.1

_Example = tuple[Block, Ints, Floats]


class Examples(NamedTuple):
    words: Attributes
    gold: Ints
    importance: Floats  # of each sequence

    def in_blocks(self, layout: Layout, groups: list[Ints]) -> Iterator[_Example]:
        starts = np.append(0, self.words.lengths.cumsum())
        for group in groups:
            block = Block.of(self.words, starts, layout, group)
            yield block, self.gold[block.words], self.importance[group]


def smooth_objective(examples: Examples, layout: Layout, c2: float) -> Objective:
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


def _loss(context: tuple[Layout, Floats], shard: list[_Example]) -> tuple[float, Floats]:
    gradient = np.zeros(len(context[1]))
    return sum(block.add_loss(*context, gold, importance, gradient) for block, gold, importance in shard), gradient


def online_pass(
    examples: Examples, layout: Layout, weights: Floats, squares: Floats, c1: float, c2: float, seed: int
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
