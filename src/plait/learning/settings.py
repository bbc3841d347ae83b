"""What a user can choose about training, and what training reports back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from plait.errors import InputError


@dataclass(frozen=True)
class Training:
    """The settings of a training run.

    Attributes:
        optimizer: "adagrad" steps after each mini-batch; "lbfgs" after each pass over all examples. A model with an
            encoder uses "adamw", and no other model does.
        epochs: the most passes over the examples, or iterations of L-BFGS.
        batch_size, learning_rate: for AdaGrad and AdamW.
        l2: the precision of the Gaussian prior. The summed loss gains l2 / 2 times the squared weights. For
            AdamW, its weight decay.
        patience: with a dev score, stop after this many checks without a new best.
        seed: orders the examples, and starts an encoder.
        dropout: the share of an encoder's states, or of the sparse features of words, that each step leaves out.
    """

    optimizer: Literal["adagrad", "lbfgs", "adamw"] = "adagrad"
    epochs: int = 20
    batch_size: int = 16
    learning_rate: float = 0.1
    l2: float = 0.1
    patience: int = 3
    seed: int = 0
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if self.optimizer not in ("adagrad", "lbfgs", "adamw"):
            raise InputError(f"optimizer must be adagrad, lbfgs or adamw, not {self.optimizer!r}")
        for name, least in [("epochs", 1), ("batch_size", 1), ("patience", 1), ("seed", 0), ("l2", 0)]:
            if not least <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be a number from {least} up, not {getattr(self, name)}")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be at least 0 and below 1, not {self.dropout}")
        if self.dropout and self.optimizer == "lbfgs":
            raise InputError("dropout changes the objective at each step, so it cannot go with lbfgs")
        if not 0 < self.learning_rate <= 1000:
            raise InputError(f"learning_rate must be above 0 and at most 1000, not {self.learning_rate}")


class Progress(NamedTuple):
    epoch: float  # passes or iterations done, with the fraction of the present one
    epochs: int
    loss: float  # for each example, so far in this pass
    dev_score: float | None  # set when one has just been taken
    ends_epoch: bool = False
    stage: str = "training"


OnProgress = Callable[[Progress], None] | None
