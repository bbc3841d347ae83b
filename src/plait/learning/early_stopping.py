"""Stopping a trainer early, and reporting its progress."""

from collections.abc import Callable

import numpy as np

from plait.kernels import Floats
from plait.learning.settings import OnProgress, Progress, Training


class EarlyStopping:
    """`snapshot` returns a copy of everything that is being trained."""

    def __init__(
        self,
        snapshot: Callable[[], list[Floats]],
        training: Training,
        dev_score: Callable[[], float] | None = None,
        progress: OnProgress = None,
    ) -> None:
        self.snapshot, self.training, self.dev_score = snapshot, training, dev_score
        self.report = progress or (lambda _: None)
        self.history: list[Progress] = []
        self.best_values: list[Floats] = []
        self.best_score, self.checks_since_best = -np.inf, 0

    @property
    def should_stop(self) -> bool:
        return self.checks_since_best >= self.training.patience

    def end_epoch(self, epoch: int, loss: float, check: bool = True) -> None:
        score = self.dev_score() if self.dev_score and check else None
        self.history.append(Progress(epoch, self.training.epochs, loss, score, ends_epoch=True))
        if score is not None:
            # Of two equal scores the later has had more training, and is kept.
            if score >= self.best_score:
                self.best_values.clear()
                self.best_values = self.snapshot()
            self.checks_since_best = 0 if score > self.best_score else self.checks_since_best + 1
            self.best_score = max(self.best_score, score)
        self.report(self.history[-1])

    def finish(self) -> list[Floats]:
        """The snapshot with the best dev score, or nothing if there is no such score."""
        if self.history and self.history[-1].dev_score is None and self.dev_score:
            last = self.history.pop()
            self.end_epoch(int(last.epoch), last.loss)
        return self.best_values
