"""A trainer's whole state on disk, so that an interrupted run can go on as if nothing had happened."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from plait.data.files import PathLike
from plait.errors import InputError
from plait.learning.early_stopping import EarlyStopping
from plait.store import model_file
from plait.store.model_file import CHECKPOINT, ModelState

_STOPPING = ("best_score", "checks_since_best")


class Checkpoint(NamedTuple):
    """`run` describes the data and the settings. Only the same run may resume."""

    path: PathLike
    run: Any
    parameters: list[nn.Parameter]
    optimiser: torch.optim.Optimizer
    early_stopping: EarlyStopping

    def write(self, steps: int) -> None:
        arrays = {f"best.{number}": array for number, array in enumerate(self.early_stopping.best_values)}
        for number, parameter in enumerate(self.parameters):
            state = {"value": parameter, **self.optimiser.state.get(parameter, {})}
            arrays |= {f"{name}.{number}": tensor.numpy(force=True) for name, tensor in state.items()}
        stopping = {name: getattr(self.early_stopping, name) for name in _STOPPING}
        model_file.write(self.path, ModelState(CHECKPOINT, {"run": self.run, "steps": steps, **stopping}, arrays))

    def resume(self) -> int:
        """The number of steps done, which is 0 if there is no file."""
        if not Path(self.path).exists():
            return 0
        saved = model_file.read(self.path)
        if saved.task != CHECKPOINT or saved.settings.get("run") != self.run:
            cause = "this is not a checkpoint of the same data and settings; delete it to start anew"
            raise InputError(cause, self.path)
        for number, parameter in enumerate(self.parameters):

            def tensor(name: str, number: int = number, like: nn.Parameter = parameter) -> torch.Tensor:
                shape = () if name == "step" else tuple(like.shape)
                return torch.from_numpy(saved.array(f"{name}.{number}", np.float32, shape)).to(like.device)

            parameter.data.copy_(tensor("value"))
            if f"step.{number}" in saved.arrays:
                self.optimiser.state[parameter] = {name: tensor(name) for name in ("step", "exp_avg", "exp_avg_sq")}
            if f"best.{number}" in saved.arrays:
                self.early_stopping.best_values.append(tensor("best").numpy(force=True))
        vars(self.early_stopping).update({name: saved.settings[name] for name in _STOPPING})
        return saved.settings["steps"]
