"""What models that are built on other models share: taking those as given, or training them in folds.

A model fits its own training data almost perfectly, which would leave the one above it nothing to learn there. So that
one trains on the answers of copies that have not seen each example (a jackknife).
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from plait.data.files import PathLike, is_path
from plait.errors import InputError
from plait.kernels import Bools, Ints
from plait.tasks import load
from plait.tasks.model import OnProgress, TaskModel, in_stage

_Model = TypeVar("_Model")
_Task = TypeVar("_Task", bound=TaskModel)
_Answer = TypeVar("_Answer")
NEVER = -1


def dealt(is_held_out: Bools, folds: int) -> Ints:
    """Each example's fold, or NEVER for one that every copy may see. A lone example cannot be held out."""
    return np.where(is_held_out & (is_held_out.sum() > 1), (is_held_out.cumsum() - 1) % folds, NEVER)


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
        seen, own = np.flatnonzero((folds != fold) | (fold == NEVER)), np.flatnonzero(folds == fold)
        model = fit(fold, seen, in_stage(stage if fold == NEVER else f"{stage}, fold {fold + 1}", progress))
        answers.update(zip(own.tolist(), answer(model, own) if len(own) else ()))
    return model, [answers[each] for each in range(len(folds))]


def loaded(part: _Task | PathLike | None, kind: type[_Task]) -> _Task | None:
    model = load(part) if is_path(part) else part
    if model is not None and not (isinstance(model, kind) and model.is_trained):
        raise InputError(f"a trained model of the task {kind.task} is needed here", None if model is part else part)
    return model


def padded(arrays: Sequence[np.ndarray], fill: int) -> np.ndarray:
    stacked = np.full((len(arrays), *np.max([each.shape for each in arrays], axis=0)), fill, dtype=arrays[0].dtype)
    for row, each in zip(stacked, arrays):
        row[tuple(map(slice, each.shape))] = each
    return stacked
