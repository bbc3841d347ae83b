"""Scoring a model's settings on its own training data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait.data.files import source_name
from plait.data.given import FilePart
from plait.errors import InputError
from plait.metrics.report import Report, precision_recall
from plait.tasks.model import OnProgress, TaskModel, in_stage


def cross_validate(
    model: TaskModel,
    data: Any,
    folds: int = 5,
    dev: Any = None,
    progress: OnProgress = None,
    labels: Sequence[str] = (),
    **options: Any,
) -> Report:
    """Deal the examples into `folds` parts at random, and score each by a copy of `model` trained on the others.

    Args:
        model: trained or not. It is left as it is.
        dev, progress, labels: as for its `fit`.
        options: for its `evaluate`.

    Returns:
        A report like that of `evaluate`, with each figure's mean and each count's sum. It also has the figures'
        standard "deviation", and each part's own report "by_fold".

    Raises:
        InputError: there are fewer examples than folds.
    """
    if not hasattr(model, "_examples_in"):
        raise InputError("--folds is for labelled text; for measurements, use scikit-learn's cross_val_score")
    named: dict[str, Any] = {"labels": labels} if labels else {}
    named |= {"column": options.pop("column")} if "column" in options else {}
    examples, name, arguments = model._examples_in(data, **named), source_name(data), model.get_params()
    if not 2 <= folds <= len(examples):
        raise InputError(f"folds must be from 2 to the number of examples, {len(examples):,}, not {folds}", name)
    fold_of, reports = np.random.default_rng(model.training.seed).permutation(len(examples)) % folds, []
    for fold in range(folds):
        train, test = (
            FilePart((each for each, own in zip(examples, fold_of) if (own == fold) == side), name)
            for side in (False, True)
        )
        trained = type(model)(**arguments).fit(train, dev, in_stage(f"fold {fold + 1}", progress), **named)
        reports.append(trained.evaluate(test, **options))
        # Vectors are slow to read, and the same for every fold.
        arguments |= {key: each for key, each in trained.resources._asdict().items() if each}
    merged = _merged(reports)
    spread = {
        key: float(np.std([each[key] for each in reports if key in each]))
        for key, value in merged.items()
        if isinstance(value, float)
    }
    by_fold = [{key: value for key, value in each.items() if key != "errors"} for each in reports]
    return {**merged, "folds": folds, "deviation": spread, "by_fold": by_fold}


def _merged(parts: Sequence[Any], key: str = "") -> Any:
    if key == "labels" and isinstance(parts[0], Mapping):
        totals: dict[str, Counter[str]] = {}
        for label, figures in (each for part in parts for each in part.items()):
            totals.setdefault(label, Counter()).update(figures)
        return {
            label: precision_recall(each["correct"], each["predicted"], each["gold"])
            for label, each in sorted(totals.items())
        }
    if isinstance(parts[0], Mapping):
        names = dict.fromkeys(name for part in parts for name in part)
        return {
            name: _merged([part[name] for part in parts if name in part], "" if key.endswith("confusion") else name)
            for name in names
        }
    if isinstance(parts[0], list):
        return [each for part in parts for each in part]
    return float(np.mean(parts)) if isinstance(parts[0], float) else sum(parts)
