"""Grouping examples of similar size, so that little of a batch is padding."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from plait.kernels import Ints
from plait.kernels.threads import map_all

_Result = TypeVar("_Result")

# Examples are sorted by size only within a pool of this many batches, which keeps batches different from pass to pass.
_POOL = 16
# A batch is cut short before its padded size passes this, so one huge example does not blow up its neighbours.
_MOST_CELLS = 200_000


def by_size(sizes: Ints, most_cells: int, most_examples: int | None = None) -> list[Ints]:
    """Batches of example numbers, from small to large, each within `most_cells` when padded (or of one example)."""
    if len(sizes) == 1:
        return [np.zeros(1, dtype=np.int64)]
    order = np.argsort(sizes, kind="stable")
    cuts, start = [], 0
    for end, size in enumerate(sizes[order].tolist()):
        if end > start and ((end - start + 1) * size > most_cells or end - start == most_examples):
            cuts.append(start := end)
    return np.split(order, cuts) if len(order) else []


def shuffled(sizes: Ints, batch_size: int, rng: np.random.Generator) -> list[Ints]:
    order = rng.permutation(len(sizes))
    pools = np.split(order, range(_POOL * batch_size, len(order), _POOL * batch_size))
    batches = [pool[batch] for pool in pools for batch in by_size(sizes[pool], _MOST_CELLS, batch_size)]
    return [batches[i] for i in rng.permutation(len(batches))]


def in_order(sizes: Ints) -> list[Ints]:
    return by_size(sizes, _MOST_CELLS // 10, most_examples=256)


def map_by_size(solve: Callable[[Ints], Iterable[_Result]], sizes: Ints, most_cells: int) -> list[_Result]:
    """Solve batches of similar examples on threads, and return each example's result in the original order."""
    groups = by_size(sizes, most_cells)
    results: dict[int, _Result] = {}
    for group, solved in zip(groups, map_all(lambda group: list(solve(group)), groups)):
        results.update(zip(group.tolist(), solved))
    return [results[example] for example in range(len(sizes))]
