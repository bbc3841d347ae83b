"""The `plait` command. Nothing here imports Numba until a command needs it."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from plait.errors import InputError, InputWarning, MissingExtra


def main() -> None:
    from plait.cli.commands import app
    from plait.cli.display import log_as_notes, note
    from plait.display.showing import printable

    # A corpus is millions of small lists with no cycles, which the collector would walk again and again.
    gc.set_threshold(200_000)
    # On the way out it would take apart all of Numba, which lasts longer than a short prediction.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A report must not fail for a label that the terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")
    log_as_notes()
    try:
        with warnings.catch_warnings(), _signals_as_interrupts():
            warnings.simplefilter("default", InputWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"plait: warning: {message}")
            app(prog_name="plait")
    except BrokenPipeError:
        # Python flushes standard output on the way out, and would complain once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (InputError, MissingExtra) as error:
        sys.exit(f"plait: {printable(str(error))}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"plait: {printable(place + (error.strerror or str(error)))}")
    except MemoryError:
        sys.exit("plait: out of memory")


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """A scheduler's SIGTERM and a closed terminal's SIGHUP unwind as Ctrl-C does, and the exit status names them."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        # `timeout` signals a process and then its group, and the second must not cut a checkpoint short.
        if not _is_interrupt(sys.exception()):
            raise KeyboardInterrupt

    # Only the main thread may handle signals. One that is ignored, as under `nohup`, stays so.
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    taken = [kind for kind in signal.Signals if kind.name in names and signal.getsignal(kind) == signal.SIG_DFL]
    for kind in taken:
        signal.signal(kind, interrupt)
    try:
        yield
    finally:
        for kind in taken:
            signal.signal(kind, signal.SIG_DFL)
        if received:
            sys.exit(128 + received[0])


def _is_interrupt(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, KeyboardInterrupt) or _is_interrupt(error.__context__))
