"""Training the parts of a model in folds.

A model fits its own training data almost perfectly, which would leave the one above it nothing to learn there. So that
one trains on the answers of copies that have not seen each example (a jackknife).
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from plait.kernels import Bools, Ints
from plait.learning.settings import OnProgress
from plait.tasks.base.training import in_stage

_Model = TypeVar("_Model")
_Answer = TypeVar("_Answer")
NEVER = -1


def dealt(is_held_out: Bools, folds: int) -> Ints:
    """Each example's fold, or NEVER for one that every copy may see. A lone example cannot be held out."""
    return np.where(is_held_out & (is_held_out.sum() > 1), (is_held_out.cumsum() - 1) % folds, NEVER)


def seen_by(fold: int, folds: Ints) -> Ints:
    return np.flatnonzero((folds != fold) | (fold == NEVER))


def jackknifed(
    folds: Ints,
    fit: Callable[[int, Ints, OnProgress], _Model],
    answer: Callable[[_Model, Ints], Iterable[_Answer]],
    stage: str,
    progress: OnProgress,
) -> tuple[_Model, list[_Answer]]:
    """The model of all examples, which is that of the fold NEVER, and each example's answer from its fold's copy."""
    answers: dict[int, _Answer] = {}
    for fold in [*range(folds.max() + 1), NEVER]:
        name, unseen = stage if fold == NEVER else f"{stage}, fold {fold + 1}", np.flatnonzero(folds == fold)
        model = fit(fold, seen_by(fold, folds), in_stage(name, progress))
        answers.update(zip(unseen.tolist(), answer(model, unseen) if len(unseen) else ()))
    return model, [answers[example] for example in range(len(folds))]
