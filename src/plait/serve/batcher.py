"""Requests that arrive together share a batch. One thread predicts, so that the server goes on reading meanwhile."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

# Of the requests that wait, and of their texts' characters. Past either, a client should try again later.
MOST_WAITING, MOST_CHARACTERS = 1_000, 20_000_000
# Of the texts in a batch, unless one request has more.
_BATCH = 256

Work = Callable[[list[Any]], Sequence[Any]]


class QueueFull(Exception):
    """Too much work is waiting."""


class _Request(NamedTuple):
    work: Work
    inputs: list[Any]
    characters: int
    answer: asyncio.Future[Sequence[Any]]


class Batcher:
    """No request waits for company: a batch is whatever came while the one before it ran."""

    def __init__(self, on_batch: Callable[[int], None]) -> None:
        self.on_batch, self.waiting, self.characters = on_batch, list[_Request](), 0
        self._thread = ThreadPoolExecutor(1)
        self._running: asyncio.Task[None] | None = None

    async def __call__(self, work: Work, inputs: list[Any], characters: int) -> Sequence[Any]:
        """`work` gives an answer for each of its inputs. Requests with equal `work` may share a call of it."""
        if len(self.waiting) >= MOST_WAITING or self.characters + characters > MOST_CHARACTERS:
            raise QueueFull
        request = _Request(work, inputs, characters, asyncio.get_running_loop().create_future())
        self.waiting.append(request)
        self.characters += characters
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._run())
        return await request.answer

    async def _run(self) -> None:
        while self.waiting:
            batch = self._next_batch()
            self.on_batch(sum(len(request.inputs) for request in batch))
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, _outcomes, batch)
            for request, outcome in zip(batch, outcomes):
                if request.answer.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    request.answer.set_exception(outcome)
                else:
                    request.answer.set_result(outcome)

    def _next_batch(self) -> list[_Request]:
        """The oldest request, and those for the same work that fit beside it."""
        batch, rest, texts = self.waiting[:1], [], len(self.waiting[0].inputs)
        for request in self.waiting[1:]:
            if request.work == batch[0].work and texts + len(request.inputs) <= _BATCH:
                batch.append(request)
                texts += len(request.inputs)
            else:
                rest.append(request)
        self.waiting = rest
        self.characters -= sum(request.characters for request in batch)
        return batch


def _outcomes(batch: list[_Request]) -> list[Sequence[Any] | Exception]:
    """Each request's answers or its error. A batch that fails is halved, so that a bad request fails alone."""
    try:
        answers = iter(batch[0].work([given for request in batch for given in request.inputs]))
    except Exception as error:
        half = len(batch) // 2
        return _outcomes(batch[:half]) + _outcomes(batch[half:]) if half else [error]
    return [[next(answers) for _ in request.inputs] for request in batch]
