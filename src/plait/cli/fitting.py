"""Running a model's training from the command line, so that an interruption loses little."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import plait
from plait.cli.display import note, progress_bar, show_json, show_report
from plait.errors import InputError
from plait.learning.settings import Progress

# The stages that `--epochs` counts.
_MAIN_STAGES = ("training", "arcs")
_FEW_EXAMPLES, _FEW_AN_INTENT = 500, 20


def earlier_model(path: str | Path, like: Any) -> Any:
    model = plait.tasks.load_task(path, like.get_params().get("features"))
    # `plait train tagger` makes both.
    if model.task != like.task and (like.task, model.task) != ("tagger", "product-tagger"):
        raise InputError(f"the model's task is {model.task}, not {like.task}", path)
    return model


def checkpoint_of(output: str) -> Path:
    return Path(f"{output}.checkpoint")


def cross_validated(model: Any, corpus: str, folds: int, as_json: bool, **more: Any) -> None:
    with progress_bar() as show:
        report = plait.cross_validate(model, corpus, folds, progress=show, **more)
    (show_json if as_json else show_report)(report)


def fit_and_save(
    fresh: Any, start: str | None, resume: bool, corpus: str, dev: str | None, output: str, more: dict[str, Any]
) -> None:
    """With an encoder, the checkpoint holds the optimiser's state too. Without, it is a model that can be used."""
    checkpoint, choices = checkpoint_of(output), fresh.choices
    if resume and not checkpoint.is_file():
        raise InputError("there is no checkpoint to resume from", checkpoint)
    model = fresh if start is None else earlier_model(start, fresh)
    keeps_state = "checkpoint" in model.options_of("fit") and model.encoding is not None
    if keeps_state and checkpoint.exists() and not resume:
        raise InputError("an interrupted run left this; add --resume, or delete it to start anew", checkpoint)
    if keeps_state:
        more = more | {"checkpoint": checkpoint}
    elif resume:
        model = earlier_model(checkpoint, fresh)
        choices = choices | {"epochs": model.training.epochs}
    fit = partial(model.fit, **more) if model is fresh else partial(model.fit_more, **more, **choices)
    # Under torchrun, all processes end with the same model, and the first speaks for them.
    if os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ:
        fit(corpus, dev, None)
        return
    latest: list[Progress] = []
    try:
        with progress_bar() as show:

            def progress(state: Progress) -> None:
                latest[:] = [state]
                show(state)

            fit(corpus, dev, progress)
    except KeyboardInterrupt:
        if latest and model.is_trained and model.can_continue and not keeps_state:
            done = int(latest[0].epoch) if latest[0].stage in _MAIN_STAGES else 0
            model.training = replace(model.training, epochs=max(model.training.epochs - done, 1))
            model.save(checkpoint)
        if latest and checkpoint.exists():
            note(f"interrupted; add --resume to go on from {checkpoint}")
        raise
    model.save(output)
    if keeps_state or resume:
        checkpoint.unlink(missing_ok=True)
    note(f"saved {output}")
    if _would_gain_from_an_embedder(model):
        note("on so few English examples, --embedder Xenova/all-MiniLM-L6-v2 removes a fifth to a half of the errors")


def _would_gain_from_an_embedder(model: Any) -> bool:
    if model.task not in ("intent", "entities", "tagger") or model.encoding or model.resources.embedder:
        return False
    return model.examples < max(_FEW_EXAMPLES, _FEW_AN_INTENT * len(model.describe().get("intents", ())))
