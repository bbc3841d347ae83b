"""The `plait` command. Nothing here imports Numba until a command needs it."""

import atexit
import gc
import io
import logging
import os
import sys
import warnings

from plait.errors import InputError, InputWarning, MissingExtra


def main() -> None:
    from plait.cli.commands import app
    from plait.cli.display import Notes, note, printable

    # A corpus is millions of small lists with no cycles, which the collector would walk again and again.
    gc.set_threshold(200_000)
    # On the way out it would take apart all of Numba, which lasts longer than a short prediction.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A report must not fail for a label that the terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("plait").setLevel(logging.INFO)
    logging.getLogger("plait").handlers = [Notes()]
    try:
        with warnings.catch_warnings():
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
