"""Maps over shards of data: on this process's threads, or on a Dask cluster. The results are the same, in order."""

import io
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

import numpy as np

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
    # As the result of a task, and not as scattered data, the value can be made again if its worker dies.
    # An array travels without the copies that pickling it here would make.
    return _submit(np.asarray, value) if isinstance(value, np.ndarray) else _submit(pickle.loads, _pickled(value))


class Shards(Generic[_Shard]):
    """Pieces of a corpus that stay where they are worked on, for a sum that is taken many times.

    The objects in `shared`, such as a model and its weights, go to each worker once, and not with each shard.
    """

    def __init__(self, shards: Iterable[_Shard], shared: Sequence[Any] = ()) -> None:
        self._shards, self._shared = list(shards), shared
        # Dask would move a tuple's members from worker to worker one by one, and their references to each other apart.
        self._placed_shared, self._homes = place(SimpleNamespace(parts=shared)), dict[int, Any]()

    def __len__(self) -> int:
        return len(self._shards)

    def map(self, task: Callable[[_Context, _Shard], _Result], context: _Context) -> Iterator[_Result]:
        """`task` is a function of a module, and the context comes from `place`."""
        if _client is None:
            return ordered_map(lambda shard: task(context, shard), self._shards)

        def submit(number: int, was_lost: bool = False) -> Any:
            if was_lost or number not in self._homes or self._homes[number][0].status in ("lost", "cancelled"):
                self._homes[number] = _send(_pickled(self._shards[number], self._shared), number in self._homes)
            data, where = self._homes[number]
            return _submit(_run, task, context, data, self._placed_shared, **where)

        return (result for _, result in _on_cluster(submit, range(len(self))))


def _send(data: bytes, was_lost: bool) -> tuple[Any, dict[str, Any]]:
    """A shard's future, and where its tasks should run. Scattered bytes are held once, and can be spilled to disk.

    While workers are dying they go as a task instead, which waits for a worker, but which the scheduler must keep.
    """
    if not was_lost:
        with suppress(OSError):
            [future] = _client.scatter([data], hash=False)
            if workers := list(_client.who_has([future]).get(future.key, ())):
                return future, {"workers": workers, "allow_other_workers": True}
    return _submit(bytes, data), {}


def stream(
    task: Callable[[_Context, _Shard], _Result], context: _Context, chunks: Iterable[_Shard]
) -> Iterator[tuple[_Shard, _Result]]:
    """Each chunk with its result, for chunks that are used once. With no cluster, `task` spreads its own work."""
    if _client is None:
        return ((chunk, task(context, chunk)) for chunk in chunks)
    placed = place(context)
    return _on_cluster(lambda chunk, was_lost=False: _submit(_run, task, placed, _pickled(chunk)), chunks)


def _on_cluster(submit: Callable[..., Any], shards: Iterable[_Shard]) -> Iterator[tuple[_Shard, Any]]:
    def result(shard: _Shard, future: Any) -> tuple[_Shard, Any]:
        # Dask cancels a task whose scattered data died with a worker.
        with suppress(CancelledError):
            return shard, future.result()
        return shard, submit(shard, was_lost=True).result()

    pending: deque[tuple[_Shard, Any]] = deque()
    most_pending = 4 * max(sum(_client.nthreads().values()), 1)
    for shard in shards:
        pending.append((shard, submit(shard)))
        if len(pending) > most_pending:
            yield result(*pending.popleft())
    while pending:
        yield result(*pending.popleft())


def _submit(*call: Any, **where: Any) -> Any:
    import dask

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        return _client.submit(*call, pure=False, **where)


def _pickled(value: Any, shared: Sequence[Any] = ()) -> bytes:
    import cloudpickle

    numbers = {id(part): number for number, part in enumerate(shared)}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            return numbers.get(id(part))

    (Pickler if shared else cloudpickle.Pickler)(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _run(task: Callable[..., _Result], context: Any, data: bytes, shared: Any = None) -> _Result:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return shared.parts[number]

    return task(context, Unpickler(io.BytesIO(data)).load())
