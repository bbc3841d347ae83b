"""Spreading items over threads. Where work is cut never depends on the thread count, so neither does any result."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numba
import numpy as np

from plait.kernels import Floats, Ints

_In = TypeVar("_In")
_Out = TypeVar("_Out")

# In multiply-adds: about half a millisecond, against some 50 microseconds to hand work to another thread.
_SHARD_COST = 4_000_000
_MOST_SHARDS = 64

_count: int = numba.config.NUMBA_NUM_THREADS
_this_thread = threading.local()


def set_threads(count: int) -> int:
    """Use this many threads from now on, and return the previous count. The default is NUMBA_NUM_THREADS."""
    global _count
    if count < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    previous, _count = _count, count
    return previous


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "plait", initializer=lambda: setattr(_this_thread, "is_worker", True))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def ordered_map(task: Callable[[_In], _Out], inputs: Iterable[_In]) -> Iterator[_Out]:
    """Like `map`, on threads, and never more than a few inputs ahead of the consumer."""
    # A worker that waited for other workers could leave none free to do the work.
    if _count == 1 or getattr(_this_thread, "is_worker", False) or (isinstance(inputs, Sized) and len(inputs) == 1):
        yield from map(task, inputs)
        return
    pending: deque[Future[_Out]] = deque()
    for value in inputs:
        pending.append(_pool(_count).submit(task, value))
        if len(pending) > 2 * _count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def spread(task: Callable[[Ints], _Out], rows: Ints, cost: float, row_items: Ints | None = None) -> list[_Out]:
    """Run `task` on consecutive shards of `rows`, each row costing about `cost` multiply-adds.

    Rows of one item, which `row_items` names, stay together.
    """
    count = min(int(len(rows) * cost // _SHARD_COST), len(rows), _MOST_SHARDS)
    if count < 2:
        return [task(rows)]
    cuts = np.arange(1, count) * len(rows) // count
    if row_items is not None:
        items = row_items[rows]
        if (items[1:] < items[:-1]).any():
            return [task(rows)]
        cuts = np.unique(np.searchsorted(items, items[cuts]))
    return list(ordered_map(task, np.split(rows, cuts)))


def spread_sum(
    task: Callable[[Ints, Floats], object], rows: Ints, cost: float, shape: tuple[int, ...], shared: bool
) -> Floats:
    """As `spread`, for a task that adds to an array. `shared` says that two rows may add to the same entry."""
    if not shared:
        total = np.zeros(shape)
        spread(lambda shard: task(shard, total), rows, cost)
        return total

    def partial_sum(shard: Ints) -> Floats:
        part = np.zeros(shape)
        task(shard, part)
        return part

    first, *others = spread(partial_sum, rows, cost)
    return sum(others, first)
