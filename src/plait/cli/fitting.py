"""Running a model's training from the command line, so that an interruption loses little."""

import os
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plait.cli.display import note, progress_bar
from plait.errors import InputError

if TYPE_CHECKING:
    from plait.tasks.model import TaskModel


def fit_and_save(
    model: "TaskModel", corpus: str, dev: str | None, output: str, resume: bool, more_data: dict[str, Any]
) -> None:
    checkpoint = Path(f"{output}.checkpoint")
    keeps_state = model._encoding is not None and "checkpoint" in signature(model.fit).parameters
    if resume and not (keeps_state and checkpoint.is_file()):
        raise InputError("there is no checkpoint to resume from", checkpoint)
    if keeps_state and checkpoint.exists() and not resume:
        raise InputError("an interrupted run left this; add --resume, or delete it to start anew", checkpoint)
    more_data = more_data | ({"checkpoint": checkpoint} if keeps_state else {})
    # Under torchrun, all processes end with the same model, and the first speaks for them.
    if os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ:
        model.fit(corpus, dev, None, **more_data)
        return
    try:
        with progress_bar() as progress:
            model.fit(corpus, dev, progress, **more_data)
    except KeyboardInterrupt:
        if checkpoint.exists():
            note(f"interrupted; add --resume to go on from {checkpoint}")
        raise
    model.save(output)
    if keeps_state:
        checkpoint.unlink(missing_ok=True)
    note(f"saved {output}")
