"""Scoring a model's settings on its own training data."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait.data.files import source_name
from plait.data.given import FilePart
from plait.errors import InputError
from plait.learning.settings import OnProgress
from plait.metrics.report import Report, precision_recall
from plait.tasks.base.options import Options
from plait.tasks.base.task import Task
from plait.tasks.base.training import in_stage


def cross_validate(
    model: Task,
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
    if not isinstance(model, Task):
        raise InputError("--folds is for labelled text; for measurements, use scikit-learn's cross_val_score")
    named: dict[str, Any] = {"labels": labels} if labels else {}
    named |= {"column": options.pop("column")} if "column" in options else {}
    name, arguments = source_name(data), model.get_params()
    of_pairs = {key: options.pop(key) for key in ("target_text", "links", "link_base") if key in options}
    examples = list(filter(None, type(model)(**arguments).read_training(data, Options(**named, **of_pairs))))
    if not 2 <= folds <= len(examples):
        raise InputError(f"folds must be from 2 to the number of examples, {len(examples):,}, not {folds}", name)
    fold_of, reports = np.random.default_rng(model.training.seed).permutation(len(examples)) % folds, []
    for fold in range(folds):
        train = FilePart(itertools.compress(examples, fold_of != fold), name)
        test = FilePart(itertools.compress(examples, fold_of == fold), name)
        trained = type(model)(**arguments).fit(train, dev, in_stage(f"fold {fold + 1}", progress), **named)
        reports.append(trained.evaluate(test, **options))
        # Vectors are slow to read, and the same for every fold.
        resources = trained.resources._asdict()
        arguments |= {key: resources[key] for key in resources.keys() & arguments.keys() if resources[key]}
    merged = _merged(reports)
    figures = (key for key, value in merged.items() if isinstance(value, float))
    spread = {key: float(np.std([report[key] for report in reports if key in report])) for key in figures}
    by_fold = [{key: value for key, value in report.items() if key != "errors"} for report in reports]
    return {**merged, "folds": folds, "deviation": spread, "by_fold": by_fold}


def _merged(parts: Sequence[Any], key: str = "") -> Any:
    if key == "labels" and isinstance(parts[0], Mapping):
        totals: dict[str, Counter[str]] = {}
        for label, figures in (entry for part in parts for entry in part.items()):
            totals.setdefault(label, Counter()).update(figures)
        return {
            label: precision_recall(counts["correct"], counts["predicted"], counts["gold"])
            for label, counts in sorted(totals.items())
        }
    if isinstance(parts[0], Mapping):
        names = dict.fromkeys(name for part in parts for name in part)
        return {
            name: _merged([part[name] for part in parts if name in part], "" if key.endswith("confusion") else name)
            for name in names
        }
    if isinstance(parts[0], list):
        return list(itertools.chain(*parts))
    return float(np.mean(parts)) if isinstance(parts[0], float) else sum(parts)
