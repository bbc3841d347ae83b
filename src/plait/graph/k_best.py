"""The k best configurations of any structure over Booleans, from its best one under constraints (Lawler 1972)."""

import heapq
import itertools
from typing import NamedTuple

import numpy as np

from plait.graph.structure import Structure
from plait.kernels import Floats, Ints


class _Region(NamedTuple):
    """The configurations that have some Booleans on and some off, with the best of them."""

    cost: float
    age: int
    held_on: list[int]
    held_off: list[int]
    best_on: list[int]


def k_best(structure: Structure, k: int) -> tuple[Ints, Floats]:
    """Holds only where all configurations of an item have equally many Booleans on, as trees do."""
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    unary, items, ages = structure._unary, len(structure.row_items), itertools.count()
    queues: list[list[_Region]] = [[] for _ in range(items)]

    def search(regions: dict[int, tuple[list[int], list[int]]]) -> None:
        scores = unary.copy()
        for item, (held_on, held_off) in regions.items():
            pairs = scores[item].reshape(-1, 2)
            pairs[held_on, 0] = pairs[held_off, 1] = -np.inf
        best, states = structure._best(scores)
        for item, held in regions.items():
            if best[item] > -np.inf:
                found = np.flatnonzero(states[item] == 1).tolist()
                heapq.heappush(queues[item], _Region(-best[item], next(ages), *held, found))

    search({item: ([], []) for item in range(items)})
    configurations, scores = [], np.full((items, k), -np.inf)
    for rank in range(k):
        winners = {item: heapq.heappop(queue) for item, queue in enumerate(queues) if queue}
        states = np.full(structure._all.shape, -1)
        for item, region in winners.items():
            scores[item, rank] = -region.cost
            states[item] = np.where(structure._all.mask[item], 0, -1)
            states[item].reshape(-1)[region.best_on] = 1
        configurations.append(structure._configuration(states))
        # The rest of a winner's region splits by the first of its Booleans that is off.
        free = {item: sorted({*each.best_on} - {*each.held_on}) for item, each in winners.items() if rank < k - 1}
        for place in range(max(map(len, free.values()), default=0)):
            search(
                {
                    item: (winners[item].held_on + ons[:place], [*winners[item].held_off, ons[place]])
                    for item, ons in free.items()
                    if place < len(ons)
                }
            )
    return np.stack(configurations, axis=1), scores
