"""Online training: the loop over passes and mini-batches, whichever optimiser takes the steps."""

from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np

from plait.kernels import Ints
from plait.kernels.threads import begin
from plait.learning import batches
from plait.learning.adagrad import NEGLIGIBLE, AdaGrad
from plait.learning.early_stopping import EarlyStopping
from plait.learning.held_out import LatePart
from plait.learning.likelihood import Loss
from plait.learning.settings import Progress
from plait.learning.weights import Weights

# A pass of so many steps does not mind a late gradient, and a batch of this size is worth handing to a thread.
_MANY_STEPS, _LARGE_STEP = 150, 100


def take_steps(
    step: Callable[[Ints, int, float], float],
    sizes: Ints,
    generator: Callable[[int], np.random.Generator],
    early_stopping: EarlyStopping,
    late: LatePart | None = None,
    done: int = 0,
) -> Iterator[tuple[int, bool]]:
    """After each step, its number and whether it ends an epoch. The first `done` are skipped.

    Args:
        step: from a batch, the step's number and the share of training that it completes, to the batch's loss.
        generator: from an epoch's number to the generator that orders its examples.
    """
    training, everything, number = early_stopping.training, np.arange(len(sizes)), 0
    missed, read = late.passes if late else 0, 0

    def shuffled(examples: Ints, rng: np.random.Generator) -> list[Ints]:
        return [examples[batch] for batch in batches.shuffled(sizes[examples], training.batch_size, rng)]

    for epoch in range(training.epochs):
        rng, total, seen = generator(epoch), 0.0, 0
        usual = shuffled(np.setdiff1d(everything, late.examples) if late and epoch < missed else everything, rng)
        schedule = usual.copy()
        if late and epoch + 1 == missed:
            schedule += [batch for _ in range(missed) for batch in shuffled(late.examples, rng)]
        for place, batch in enumerate(schedule, 1):
            if early_stopping.should_stop:
                return
            read += len(batch)
            if (number := number + 1) <= done:
                continue
            if late and place == len(usual) + 1:
                late.join()
            passes = epoch + place / len(schedule)
            # A late part makes passes unequal, and a schedule of rates must follow the steps.
            share = (read / len(sizes) if late else passes) / training.epochs
            total, seen = total + step(batch, number, share), seen + len(batch)
            early_stopping.report(Progress(passes, training.epochs, total / seen, None))
            if place == len(schedule):
                # Weights that have not seen every example are not to be kept, however well they score.
                early_stopping.end_epoch(epoch + 1, total / seen, check=epoch + 1 >= missed)
            yield number, place == len(schedule)


def adagrad_passes(
    weights: Sequence[Weights],
    loss_of: Callable[[Ints], Loss],
    sizes: Ints,
    early_stopping: EarlyStopping,
    late: LatePart | None = None,
    l1: float = 0.0,
    staged_loss: Callable[[Ints], Callable[[], Loss]] | None = None,
) -> Generator[float, None, None]:
    """Change `weights`, and give the loss of each pass as it was along the way. Each pass ends by paying `l1`.

    `staged_loss` reads the weights for a batch, and gives the rest of `loss_of`, which does not. In a long pass, that
    rest runs on another thread while this one takes the step before and reads the batch after. So each gradient is one
    step old (Langford, Smola and Zinkevich 2009), whatever the number of threads.
    """
    training = early_stopping.training
    rng, decay = np.random.default_rng(training.seed), training.l2 / np.ceil(len(sizes) / training.batch_size)
    is_long = len(sizes) >= _MANY_STEPS * training.batch_size and sizes.mean() * training.batch_size >= _LARGE_STEP
    is_long, pending = is_long and staged_loss is not None, list[Callable[[], Loss]]()
    # Among so many examples, one that is nearly right has little to teach.
    negligible = 10 * NEGLIGIBLE if is_long else NEGLIGIBLE
    optimisers = [AdaGrad(table, training.learning_rate, decay, negligible) for table in weights]

    def descend(loss: Loss) -> float:
        for optimiser in optimisers:
            optimiser.step(loss)
        return loss.value

    def step(batch: Ints, *_: float) -> float:
        if not (staged_loss and is_long):
            return descend(loss_of(batch))
        pending.append(begin(staged_loss(batch)))
        return descend(pending.pop(0)()) if len(pending) > 1 else 0.0

    try:
        for _, ends_epoch in take_steps(step, sizes, lambda _: rng, early_stopping, late):
            if ends_epoch:
                for optimiser in optimisers if l1 else ():
                    optimiser.shrink(l1)
                yield early_stopping.history[-1].loss * len(sizes)
        for last in pending:
            descend(last())
    finally:
        for optimiser in optimisers:
            optimiser.finish()
