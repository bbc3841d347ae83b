"""Compiling on the other cores.

Numba compiles one kernel at a time, when it is first called. A program that knows what it will need names some
*drills*: small jobs that call the same kernels. Once it has to compile anything, other processes run those, and leave
the kernels in the cache for it to find. It never waits for them, so one that fails or is late costs nothing but time.
"""

import atexit
import json
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from numba.core import event

from plait.kernels.threads import thread_count

# A function at the top of a module, and arguments that JSON can hold.
Drill = tuple[Any, ...]

_PROGRAM = """
import json, pkgutil, sys
sys.path[:], drills = json.loads(sys.argv[1])
pkgutil.resolve_name("plait:set_threads")(1)
for name, *arguments in drills:
    pkgutil.resolve_name(name)(*arguments)
"""


class _Helpers(event.Listener):
    def __init__(self) -> None:
        self.waiting: list[Drill] = []
        self.started: list[Drill] = []
        self.processes: list[subprocess.Popen[bytes]] = []

    def on_start(self, happening: Any) -> None:
        if not self.waiting or not getattr(happening.data["dispatcher"]._cache, "cache_path", None):
            return
        idle = thread_count() - 1 - sum(process.returncode is None for process in self.processes)
        # In a frozen program, the executable is no interpreter.
        if (count := min(idle, len(self.waiting))) > 0 and sys.executable and not hasattr(sys, "frozen"):
            drills, self.waiting = self.waiting, []
            self.started += drills
            for first in range(count):
                with suppress(OSError):
                    self._start(drills[first::count])

    def on_end(self, happening: Any) -> None:
        pass

    def _start(self, drills: list[Drill]) -> None:
        named = [[f"{function.__module__}:{function.__name__}", *arguments] for function, *arguments in drills]
        command = [sys.executable, "-P", "-c", _PROGRAM, json.dumps([list(map(str, sys.path)), named])]
        process = subprocess.Popen(command, stdin=(nowhere := subprocess.DEVNULL), stdout=nowhere, stderr=nowhere)
        self.processes.append(process)
        threading.Thread(target=process.wait, daemon=True).start()
        atexit.register(process.terminate)


event.register("numba:compile", _helpers := _Helpers())


def compile_ahead(*drills: Drill) -> None:
    """Each spare thread takes its share of these, in order. With one thread, or a full cache, nothing is started."""
    _helpers.waiting += [drill for drill in drills if drill not in (*_helpers.waiting, *_helpers.started)]
