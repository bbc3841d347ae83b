"""The learner: maximum conditional likelihood with a Gaussian prior, online or in batch."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from plait.inference.exact import exact
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.learning.adagrad import AdaGrad
from plait.learning.lbfgs import minimise
from plait.learning.likelihood import Inference, Lesson, Loss, negative_log_likelihood
from plait.learning.settings import Progress, Training
from plait.learning.weights import Weights

# An L-BFGS iteration gains far less than a pass of AdaGrad, so the dev score is taken less often.
_ITERATIONS_PER_CHECK = 10


def learn(
    weights: Sequence[Weights],
    lesson: Callable[[Ints], Lesson],
    examples: int | ArrayLike,
    inference: Inference = exact,
    training: Training | None = None,
    dev_score: Callable[[], float] | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> list[Progress]:
    """Fit `weights` in place, and return the state after each epoch.

    Args:
        lesson: builds the `Lesson` for an array of example numbers, from the present weights.
        examples: how many there are, or the size of each, so that similar sizes share a batch.
        inference: gives the expected counts. With an approximate algorithm, its estimate stands in for log Z.
        dev_score: rates the present weights, higher being better. Training stops when it no longer improves, and
            keeps the best weights.
    """
    training = training or Training()
    sizes = np.ones(examples, dtype=np.int64) if isinstance(examples, int | np.integer) else np.asarray(examples)
    if not len(sizes):
        raise ValueError("there are no examples to learn from")

    def loss_of(batch: Ints) -> Loss:
        return negative_log_likelihood(lesson(batch), inference)

    watch = _Watch(weights, training, dev_score, progress)
    if training.optimizer == "adagrad":
        _online(weights, loss_of, sizes, training, watch)
    else:

        def after(iteration: int, loss: float) -> bool:
            return watch.end_epoch(iteration, loss / len(sizes), check=iteration % _ITERATIONS_PER_CHECK == 0)

        minimise(weights, loss_of, batches.in_order(sizes), training, after)
    watch.finish()
    return watch.history


class _Watch:
    """Reports progress, and stops early."""

    def __init__(
        self,
        weights: Sequence[Weights],
        training: Training,
        dev_score: Callable[[], float] | None,
        progress: Callable[[Progress], None] | None,
    ) -> None:
        self.weights, self.training, self.dev_score = weights, training, dev_score
        self.report = progress or (lambda _: None)
        self.history: list[Progress] = []
        self.best_values: list[Floats] = []
        self.best_score, self.checks_since_best = -np.inf, 0

    def end_epoch(self, epoch: int, loss: float, check: bool = True) -> bool:
        """True when it is time to stop."""
        score = self.dev_score() if self.dev_score and check else None
        self.history.append(Progress(epoch, self.training.epochs, loss, score, ends_epoch=True))
        self.report(self.history[-1])
        if score is None:
            return False
        # Of two equal scores the later has had more training, and is kept.
        if score >= self.best_score:
            self.best_values.clear()
            self.best_values.extend(each.values.copy() for each in self.weights)
        self.checks_since_best = 0 if score > self.best_score else self.checks_since_best + 1
        self.best_score = max(self.best_score, score)
        return self.checks_since_best >= self.training.patience

    def finish(self) -> None:
        if self.history and self.history[-1].dev_score is None and self.dev_score:
            last = self.history.pop()
            self.end_epoch(int(last.epoch), last.loss)
        for each, values in zip(self.weights, self.best_values):
            each.values[...] = values


def _online(
    weights: Sequence[Weights], loss_of: Callable[[Ints], Loss], sizes: Ints, training: Training, watch: _Watch
) -> None:
    rng = np.random.default_rng(training.seed)
    decay = training.l2 / np.ceil(len(sizes) / training.batch_size)
    optimisers = [AdaGrad(each, training.learning_rate, decay) for each in weights]
    for epoch in range(training.epochs):
        total, seen = 0.0, 0
        for batch in batches.shuffled(sizes, training.batch_size, rng):
            loss = loss_of(batch)
            for optimiser in optimisers:
                optimiser.step(loss)
            total, seen = total + loss.value, seen + len(batch)
            watch.report(Progress(epoch + seen / len(sizes), training.epochs, total / seen, None))
        if watch.end_epoch(epoch + 1, total / seen):
            return
