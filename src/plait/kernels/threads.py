"""Spreading items over threads. Where work is cut never depends on the thread count, so neither does any result."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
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


def thread_count() -> int:
    return _count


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


def begin(task: Callable[[], _Out]) -> Callable[[], _Out]:
    """Start a task on another thread, or with none do it now. The result waits for it, and gives what it returned."""
    if _count == 1 or getattr(_this_thread, "is_worker", False):
        result = task()
        return lambda: result
    return _pool(_count).submit(task).result


def map_all(task: Callable[[_In], _Out], inputs: Sequence[_In]) -> list[_Out]:
    """`ordered_map` for results that are all kept. Each thread, this one too, takes the next input when it is free.

    That spares waking a thread for every input. If several fail, the error is that of the first.
    """
    if _count == 1 or len(inputs) < 2 or getattr(_this_thread, "is_worker", False):
        return list(map(task, inputs))
    waiting, results, errors = enumerate(inputs), dict[int, _Out](), dict[int, BaseException]()

    def work() -> None:
        for number, value in waiting:
            try:
                results[number] = task(value)
            except BaseException as error:
                errors[number] = error
            if errors:
                return

    helpers = [_pool(_count).submit(work) for _ in range(min(_count, len(inputs)) - 1)]
    _this_thread.is_worker = True
    try:
        work()
    finally:
        _this_thread.is_worker = False
    wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(inputs))]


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
    return map_all(task, [rows[first:end] for first, end in pairwise([0, *cuts.tolist(), len(rows)])])


def slices(count: int, cost: float) -> list[slice]:
    """For `map_all`: so many things in consecutive shards, each thing costing about `cost` multiply-adds."""
    shards = max(min(int(count * cost // _SHARD_COST), count, _MOST_SHARDS), 1)
    return [slice(shard * count // shards, (shard + 1) * count // shards) for shard in range(shards)]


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
