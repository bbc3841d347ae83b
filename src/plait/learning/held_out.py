"""Showing a model examples that it has not been trained on, so that it can tell how often it is right on new text.

Every example is still learnt. A large corpus keeps a part out of the first passes, and makes up for them afterwards,
which costs no time. A small one has too few answers in such a part, so it is cross-validated by quick runs of its own.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plait.kernels import Ints
from plait.learning.settings import Training

_FOLDS, _MOST_FOLDS = 5, 20
# Of held-out answers: so many are plenty, so many will do, and fewer than the last (or examples) say nothing.
_PLENTY, _ENOUGH, _FEWEST = 1_000, 350, 20
# Examples: the fewest of which a part may be learnt late, and the most that all quick runs may read between them.
_LARGE, _BUDGET = 500, 8_000
_QUICK_BATCH, _FEWEST_BATCHES, _FEWEST_STEPS, _QUICK_ITERATIONS = 16, 8, 500, 30


@dataclass
class LatePart:
    """Examples that stay out of the first `passes`. They are then checked, and make up for those all at once."""

    examples: Ints
    passes: int
    check: Callable[[Ints], None]
    has_joined: bool = False

    def join(self) -> None:
        self.check(self.examples)
        self.has_joined = True


class HeldOut(NamedTuple):
    """What `learn` needs to hold examples out.

    Attributes:
        check: is called with the numbers of examples that the present weights have not been trained on.
        answers: how many answers all the examples hold, of the kind that is scarcest.
        classes: if given, each example's class, which every fold has its share of. One of class -1 is never held out.
    """

    check: Callable[[Ints], None]
    answers: int
    classes: Ints | None = None

    def late_part(self, examples: int, training: Training, has_dev: bool) -> "LatePart | None":
        """One fold, unless that says too little. With dev data, a run has twice the passes that it usually needs."""
        folds = self.folds(examples, training.seed)
        if not folds or self.answers * len(folds[0]) < _FEWEST * examples:
            return None
        passes = min(training.epochs // 2, 10) if has_dev else training.epochs - 1
        return LatePart(folds[0], max(passes, 1), self.check)

    def late_part_of_network(self, examples: int, training: Training) -> "LatePart | None":
        """Its learning rate falls to 0, so what joins late is hardly learnt. A small corpus cannot spare that much."""
        if self.answers < _FOLDS * _ENOUGH:
            return None
        late = self.late_part(examples, training, has_dev=False)
        return replace(late, passes=max(training.epochs // 2, 1)) if late and examples < _LARGE else late

    def folds(self, examples: int, seed: int) -> list[Ints]:
        """As many disjoint parts of the examples as it takes to see plenty of answers, if time allows."""
        if min(self.answers, examples) < _FEWEST:
            return []
        parts = min(max(self.answers // _PLENTY, _FOLDS), _MOST_FOLDS, examples)
        wanted = min(math.ceil(_PLENTY * parts / self.answers), parts, max(_BUDGET // examples, 1))
        order = np.random.default_rng(seed).permutation(examples)
        if self.classes is not None:
            order = order[self.classes[order] >= 0]
            order = order[np.argsort(self.classes[order], kind="stable")]
        return [np.sort(order[fold::parts]) for fold in range(wanted)]

    def needs_own_runs(self, examples: int, training: Training) -> bool:
        return training.optimizer == "lbfgs" or examples < _LARGE or self.answers < _FOLDS * _ENOUGH


def quick_run(training: Training, examples: int, has_dev: bool) -> Training:
    """Settings that end near where `training` does, sooner. Small batches cost time and gain only a little accuracy."""
    if training.optimizer == "lbfgs":
        return replace(training, epochs=min(training.epochs, _QUICK_ITERATIONS))
    epochs = max(training.epochs // 2, 1) if has_dev else training.epochs
    # After far fewer steps than the model takes, a run is far less sure of itself.
    largest = max(examples * epochs // _FEWEST_STEPS, 3 * training.batch_size)
    batch_size = max(training.batch_size, min(examples // _FEWEST_BATCHES, largest, _QUICK_BATCH))
    return replace(training, epochs=epochs, batch_size=batch_size)
