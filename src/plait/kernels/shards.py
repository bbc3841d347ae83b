"""Maps over shards of data: on this process's threads, or on a Dask cluster. The results are the same, in order."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from plait.errors import InputError, require
from plait.kernels.threads import ordered_map

_Context = TypeVar("_Context")
_Shard = TypeVar("_Shard")
_Result = TypeVar("_Result")

_SECONDS_TO_CONNECT = 10
_client: Any = None


def set_cluster(cluster: Any) -> None:
    """Send shards to a Dask scheduler's address, or to a `distributed.Client`, from now on. None goes back to threads.

    The workers need the same version of plait. They run what this process sends them, as with any use of Dask.
    """
    global _client
    if isinstance(cluster, str):
        require("distributed", "a cluster", extra="dask")
        from distributed import Client

        try:
            cluster = Client(cluster, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers there ({error})", cluster) from None
    _client = cluster


def place(value: _Shard) -> _Shard:
    """Send a value to the workers once, for many maps. The result stands for it as a context, or in a tuple that is."""
    if _client is None:
        return value
    import cloudpickle
    import dask

    # As the result of a task, and not as scattered data, the value can be made again if its worker dies.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        return _client.submit(pickle.loads, cloudpickle.dumps(value), pure=False)


class Shards(Generic[_Shard]):
    """Pieces of a corpus that stay where they are worked on, for a sum that is taken many times."""

    def __init__(self, shards: Iterable[_Shard]) -> None:
        self._placed = [place(shard) for shard in shards]

    def __len__(self) -> int:
        return len(self._placed)

    def map(self, task: Callable[[_Context, _Shard], _Result], context: _Context) -> Iterator[_Result]:
        """`task` is a function of a module, and the context comes from `place`."""
        if _client is None:
            return ordered_map(lambda shard: task(context, shard), self._placed)
        return _on_cluster(task, context, self._placed)


def stream(
    task: Callable[[_Context, _Shard], _Result], context: _Context, chunks: Iterable[_Shard]
) -> Iterator[tuple[_Shard, _Result]]:
    """Each chunk with its result, for chunks that are used once. With no cluster, `task` spreads its own work."""
    waiting: deque[_Shard] = deque()

    def sent() -> Iterator[_Shard]:
        for chunk in chunks:
            waiting.append(chunk)
            yield place(chunk)

    results = (
        (task(context, shard) for shard in sent()) if _client is None else _on_cluster(task, place(context), sent())
    )
    return ((waiting.popleft(), result) for result in results)


def _on_cluster(task: Callable[..., _Result], context: Any, shards: Iterable[Any]) -> Iterator[_Result]:
    pending: deque[Any] = deque()
    most_pending = 4 * max(sum(_client.nthreads().values()), 1)
    for shard in shards:
        pending.append(_client.submit(task, context, shard, pure=False))
        if len(pending) > most_pending:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
