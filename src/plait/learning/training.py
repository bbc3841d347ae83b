"""The learner: maximum conditional likelihood with a Gaussian prior, online or in batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait.errors import InputError
from plait.inference.exact import exact
from plait.kernels import Ints
from plait.learning import batches
from plait.learning.continuing import held_in_place
from plait.learning.early_stopping import EarlyStopping
from plait.learning.held_out import HeldOut, quick_run
from plait.learning.likelihood import Inference, Lesson, Loss, negative_log_likelihood
from plait.learning.mini_batches import adagrad_passes
from plait.learning.settings import OnProgress, Progress, Training
from plait.learning.weights import Weights
from plait.learning.whole_passes import lbfgs_iterations

# An L-BFGS iteration gains far less than a pass of AdaGrad, so the dev score is taken less often.
_ITERATIONS_PER_CHECK = 10


@dataclass
class Lessons:
    """A `lesson` function in steps, for a corpus that may be too large for one worker of a cluster.

    `build` holds the model but no examples. It takes a `batch`, or the `detached` form, which holds no other's data.
    """

    build: Callable[[Any], Lesson]
    batch: Callable[[Ints], Any]
    detached: Callable[[Any], Any]

    def __call__(self, examples: Ints) -> Lesson:
        return self.build(self.batch(examples))


def learn(
    weights: Sequence[Weights],
    lesson: Callable[[Ints], Lesson],
    examples: int | ArrayLike,
    inference: Inference = exact,
    training: Training | None = None,
    dev_score: Callable[[], float] | None = None,
    progress: OnProgress = None,
    held_out: HeldOut | None = None,
) -> list[Progress]:
    """Fit `weights` in place, and return the state after each epoch.

    Args:
        lesson: builds the `Lesson` for an array of example numbers, from the present weights.
        examples: how many there are, or the size of each, so that similar sizes share a batch.
        inference: gives the expected counts. With an approximate algorithm, its estimate stands in for log Z.
        dev_score: rates the present weights, higher being better. Training stops when it no longer improves, and
            keeps the best weights.
        held_out: a pair of a function and a count. The function is called with the numbers of examples that the present
            weights have not seen, for calibration. The count is that of the answers in all of the examples.

    Raises:
        ValueError: there are no examples, or the model forbids what one of them observes.

    Example:
        >>> bias, tags = plait.Weights(np.zeros(2)), np.array([0, 0, 0, 1])
        >>> def lesson(batch):
        ...     y = plait.Variables(np.tile(bias.values, (len(batch), 1)))
        ...     return plait.Lesson(plait.FactorGraph(y), {y: tags[batch]}, [(bias.select([[[0], [1]]]), y)])
        >>> _ = plait.learn([bias], lesson, len(tags), training=plait.Training("lbfgs", l2=0))
        >>> np.exp(np.diff(bias.values)).round(2)
        array([0.33])
    """
    training = training or Training()
    if training.optimizer == "adamw" or training.dropout:
        raise InputError("adamw is for a model with an encoder, and dropout for that or a model that labels words")
    sizes = np.ones(examples, dtype=np.int64) if isinstance(examples, int | np.integer) else np.asarray(examples)
    if not len(sizes):
        raise ValueError("there are no examples to learn from")

    held_out = held_out and HeldOut(*held_out)
    if held_out and held_out.needs_own_runs(len(sizes), training):
        for fold in held_out.folds(len(sizes), training.seed):
            with _restored(weights):
                rest = np.setdiff1d(np.arange(len(sizes)), fold)
                quick = quick_run(training, len(rest), dev_score is not None)
                learn(weights, _among(rest, lesson), sizes[rest], inference, quick, progress=_in_passing(progress))
                held_out.check(fold)
        held_out = None

    def staged_loss(batch: Ints) -> Callable[[], Loss]:
        return partial(negative_log_likelihood, lesson(batch), inference)

    early_stopping = EarlyStopping(lambda: [table.values.copy() for table in weights], training, dev_score, progress)

    if training.optimizer == "adagrad":
        late = held_out and held_out.late_part(len(sizes), training, dev_score is not None)
        loss_of = partial(_loss, lesson, inference)
        objectives = adagrad_passes(weights, loss_of, sizes, early_stopping, late, staged_loss=staged_loss)
    else:
        build, parts = lesson, batches.in_order(sizes)
        if isinstance(lesson, Lessons):
            build, parts = lesson.build, [lesson.detached(lesson.batch(part)) for part in parts]
        losses = [partial(_loss, build, inference, part) for part in parts]
        objectives = lbfgs_iterations(weights, losses, training, shared=[build])
    with held_in_place(weights, len(sizes)), closing(objectives):
        for iteration, objective in enumerate(objectives, 1):
            # Online passes report for themselves, step by step.
            if training.optimizer == "lbfgs":
                early_stopping.end_epoch(iteration, objective / len(sizes), iteration % _ITERATIONS_PER_CHECK == 0)
            if early_stopping.should_stop:
                break
    for table, best in zip(weights, early_stopping.finish()):
        table.values[...] = best
    return early_stopping.history


def _loss(lesson: Callable[[Any], Lesson], inference: Inference, batch: Any) -> Loss:
    return negative_log_likelihood(lesson(batch), inference)


def _among(examples: Ints, lesson: Callable[[Ints], Lesson]) -> Callable[[Ints], Lesson]:
    """The lessons of some examples, numbered from 0."""
    if isinstance(lesson, Lessons):
        return replace(lesson, batch=lambda batch: lesson.batch(examples[batch]))
    return lambda batch: lesson(examples[batch])


def _in_passing(progress: OnProgress) -> OnProgress:
    """A quick run shows that work goes on, but its epochs are not those of the model."""
    return progress and (lambda state: progress(state._replace(stage="calibration", ends_epoch=False)))


@contextmanager
def _restored(weights: Sequence[Weights]) -> Iterator[None]:
    before = [(table.values.copy(), table.squared_gradients) for table in weights]
    try:
        yield
    finally:
        for table, (values, squared_gradients) in zip(weights, before):
            table.values[...], table.squared_gradients = values, squared_gradients
