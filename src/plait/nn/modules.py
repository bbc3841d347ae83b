"""What all of the tasks' networks need: a device, a seed, and a way into and out of the model file."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from plait.store.model_file import ModelState

_Module = TypeVar("_Module", bound=nn.Module)


def best_device() -> torch.device:
    """Under torchrun, each process has a GPU of its own."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


@contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    """The caller's own random state is put back afterwards."""
    device = best_device()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))
        yield


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])


def arrays_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.contiguous().numpy(force=True) for name, tensor in _tensors(module).items()}


def restored(build: Callable[[], _Module], saved: ModelState) -> _Module:
    """The module is built with no storage, so the sizes that a file claims cost nothing until its arrays agree."""
    with torch.device("meta"):
        module = build()
    for name, empty in _tensors(module).items():
        kind = torch.empty(0, dtype=empty.dtype).numpy().dtype.type
        tensor = torch.from_numpy(saved.numbers(name, tuple(empty.shape), kind))
        owner, _, leaf = name.rpartition(".")
        is_parameter = isinstance(empty, nn.Parameter)
        setattr(
            module.get_submodule(owner), leaf, nn.Parameter(tensor, empty.requires_grad) if is_parameter else tensor
        )
    return module.to(best_device()).eval()


class Output:
    """A network's scores, as the engine and the trainer each need them."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property
    def scores(self) -> np.ndarray:
        return self.tensor.numpy(force=True).copy()
