"""Telling the user why a first run is slow."""

import logging
import time
from typing import Any, Self

from numba.core import event

# A shorter wait needs no explaining.
_PATIENCE = 1.0


class CompileNotice(event.Listener):
    """Logs one line, at the level INFO. Numba sends no event for a kernel that it finds in its cache."""

    def __init__(self) -> None:
        self.advice = "later runs reuse them"
        self.started: float | None = None
        self.has_spoken = False

    @classmethod
    def listening(cls) -> Self:
        event.register("numba:compile", notice := cls())
        return notice

    def cannot_keep(self) -> None:
        self.advice = "set NUMBA_CACHE_DIR to a folder that can be written, to keep them"

    def on_start(self, happening: Any) -> None:
        if self.has_spoken or not happening.data["dispatcher"].py_func.__module__.startswith("plait."):
            return
        self.started = self.started or time.monotonic()
        if time.monotonic() - self.started > _PATIENCE:
            self.has_spoken = True
            logging.getLogger("plait").info("compiling kernels for this machine; %s", self.advice)

    on_end = on_start
