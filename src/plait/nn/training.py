"""The learner for lessons whose scores come from a network: AdamW, on one process or on all of a torchrun's."""

import atexit
import os
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from plait.data.files import PathLike
from plait.errors import InputError
from plait.kernels import Ints
from plait.learning.early_stopping import EarlyStopping
from plait.learning.held_out import HeldOut
from plait.learning.likelihood import Inference, Lesson, negative_log_likelihood
from plait.learning.mini_batches import take_steps
from plait.learning.settings import OnProgress, Training
from plait.learning.weights import Weights
from plait.nn.checkpoint import Checkpoint
from plait.nn.modules import Output, best_device, seeded

# Shares of the learning rate. Pretrained layers need only a nudge; a transition is one number, with far to go.
_PRETRAINED_RATE, _TABLE_RATE = 0.05, 10.0
_WARM_UP = 0.06
_SECONDS_BETWEEN_CHECKPOINTS = 300


class _Objective(nn.Module):
    """The engine gives the loss's gradient with respect to the scores. Their product has that same gradient."""

    def __init__(
        self, network: nn.Module, weights: Sequence[Weights], lesson: Callable[[Ints], Lesson], inference: Inference
    ) -> None:
        super().__init__()
        self.network, self.weights, self.lesson, self.inference = network, list(weights), lesson, inference
        self.tables = nn.ParameterList(torch.tensor(table.values, device=best_device()) for table in weights)

    def forward(self, examples: Ints) -> tuple[Tensor, float]:
        loss, total = negative_log_likelihood(self.lesson(examples), self.inference), torch.zeros(())
        for scorer, gradient in loss.gradients:
            tensor = scorer.tensor if isinstance(scorer, Output) else self.tables[self.weights.index(scorer.weights)]
            total = total + (tensor * torch.from_numpy(gradient).to(tensor).reshape(tensor.shape)).sum()
        return total, loss.value

    def publish(self) -> None:
        """Lessons read the tables from NumPy."""
        for weights, table in zip(self.weights, self.tables):
            weights.values[...] = table.numpy(force=True)


def learn_with(
    network: Any,
    checkpoint: PathLike | None,
    weights: Sequence[Weights],
    lesson: Callable[[Ints], Lesson],
    sizes: Ints,
    inference: Inference,
    training: Training,
    dev_score: Callable[[], float] | None = None,
    progress: OnProgress = None,
    held_out: HeldOut | None = None,
) -> None:
    """As `plait.learn`. Every step is seeded by its number, so a run that resumes from `checkpoint` ends the same."""
    if training.optimizer != "adamw":
        raise InputError(f"an encoder is trained by adamw, not by {training.optimizer}")
    objective, (rank, processes) = _Objective(network, weights, lesson, inference), _join_processes()
    parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    optimiser = _optimiser(objective, training)
    early_stopping = EarlyStopping(
        lambda: [parameter.numpy(force=True).copy() for parameter in parameters],
        training,
        dev_score and (lambda: _sum_over_processes(dev_score()) / processes),
        progress,
    )
    run = {
        "sizes": zlib.crc32(sizes.tobytes()),
        "shapes": [list(parameter.shape) for parameter in parameters],
        **asdict(training),
    }
    store = None if checkpoint is None else Checkpoint(checkpoint, run, parameters, optimiser, early_stopping)
    done, saved_at = store.resume() if store else 0, time.monotonic()
    objective.publish()
    shared = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True) if processes > 1 else objective

    def take_step(batch: Ints, step: int, share_done: float) -> float:
        # Every process must take part in every step. One with no example of its own works on one that does not count.
        examples, counts = (batch[rank::processes], 1.0) if rank < len(batch) else (batch[:1], 0.0)
        rate = min(share_done / _WARM_UP, (1.02 - share_done) / (1 - _WARM_UP))
        network.train()
        with seeded(training.seed, step, rank):
            surrogate, loss = shared(examples)
            (surrogate * (counts * processes / len(batch))).backward()
        if not nn.utils.clip_grad_norm_(parameters, 5.0).isfinite():
            raise InputError("training has diverged; try a lower learning rate")
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * rate
        optimiser.step()
        optimiser.zero_grad()
        network.eval()
        objective.publish()
        return _sum_over_processes(loss * counts)

    def generator(epoch: int) -> np.random.Generator:
        return np.random.default_rng([training.seed, epoch])

    # A network's training is too long for runs of their own, and dev data can take the place of a held-out part.
    late = held_out.late_part_of_network(len(sizes), training) if held_out and not dev_score else None
    network.encoder.kept = {}
    try:
        for step, ends_epoch in take_steps(take_step, sizes, generator, early_stopping, late, done):
            is_due = ends_epoch or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS
            # A run that resumed after the held-out part has joined could no longer check it.
            if store and rank == 0 and is_due and not (late and late.has_joined):
                store.write(step)
                saved_at = time.monotonic()
        for parameter, best in zip(parameters, early_stopping.finish()):
            parameter.data.copy_(torch.from_numpy(best))
        objective.publish()
    finally:
        network.eval().encoder.kept = None


def _optimiser(objective: _Objective, training: Training) -> torch.optim.Optimizer:
    groups: dict[float, list[nn.Parameter]] = {}
    for name, parameter in objective.named_parameters():
        share = _TABLE_RATE if name.startswith("tables.") else _PRETRAINED_RATE if ".pretrained." in name else 1.0
        if parameter.requires_grad:
            groups.setdefault(share * training.learning_rate, []).append(parameter)
    by_rate = [{"params": parameters, "peak": peak} for peak, parameters in groups.items()]
    return torch.optim.AdamW(by_rate, betas=(0.9, 0.98), weight_decay=training.l2, fused=True)


def _join_processes() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    if int(os.environ.get("WORLD_SIZE", 1)) < 2:
        return 0, 1
    if not distributed.is_initialized():
        # NCCL needs a GPU for each process.
        has_own_gpu = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_own_gpu else "gloo")
        atexit.register(distributed.destroy_process_group)
    return distributed.get_rank(), distributed.get_world_size()


def _sum_over_processes(value: float) -> float:
    total = torch.tensor(value, dtype=torch.float64)
    if distributed.is_initialized():
        distributed.all_reduce(total)
    return total.item()
