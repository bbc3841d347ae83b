"""Online training: the loop over passes and mini-batches, whichever optimiser takes the steps."""

from collections.abc import Callable, Iterator

from plait.kernels import Ints
from plait.learning.early_stopping import EarlyStopping
from plait.learning.settings import Progress


def take_steps(
    step: Callable[[Ints, int, float], float],
    batches_of: Callable[[int], list[Ints]],
    early_stopping: EarlyStopping,
    done: int = 0,
) -> Iterator[tuple[int, bool]]:
    """After each step, its number and whether it ends an epoch. The first `done` are skipped.

    Args:
        step: from a batch, the step's number and the share of training that it completes, to the batch's loss.
        batches_of: from an epoch's number to its batches.
    """
    epochs, number = early_stopping.training.epochs, 0
    for epoch in range(epochs):
        batches, total, seen = batches_of(epoch), 0.0, 0
        for place, batch in enumerate(batches, 1):
            if early_stopping.should_stop:
                return
            if (number := number + 1) <= done:
                continue
            passes = epoch + place / len(batches)
            total, seen = total + step(batch, number, passes / epochs), seen + len(batch)
            early_stopping.report(Progress(passes, epochs, total / seen, None))
            if place == len(batches):
                early_stopping.end_epoch(epoch + 1, total / seen)
            yield number, place == len(batches)
