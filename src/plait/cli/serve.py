"""`plait serve`."""

import ipaddress
import json
import os
import socket
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Option

import plait
from plait.cli import options
from plait.cli.compile import warm_up
from plait.cli.display import log_as_notes, note
from plait.errors import InputError, InputWarning, require

# How the command tells its workers what to serve.
_SETTINGS = "PLAIT_SERVE"
# The longest that SIGTERM waits for a client that has stopped sending or reading, in seconds.
_GRACE = 30


def serve(
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="Files or installed names. The first is the default.")
    ],
    host: Annotated[str, Option(help="The address to listen on. Any but the loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    workers: Annotated[int, Option(min=1, max=256, metavar="N", help="Processes, each with its own models.")] = 1,
    token: Annotated[str | None, Option(envvar="PLAIT_TOKEN", help="What clients must send.")] = None,
    no_token: Annotated[bool, Option("--no-token", help="Let anyone who can reach --host use the models.")] = False,
    allow_host: Annotated[list[str] | None, Option(metavar="NAME", help="A name that clients use for it.")] = None,
    features: options.Features = None,
    threads: options.Threads = 1,
) -> None:
    """Answer over HTTP: POST /predict, a page at /, and the protocols of Rasa, UDPipe and Label Studio."""
    for module in ("fastapi", "uvicorn", "prometheus_client"):
        require(module, "plait serve", "serve")
    import uvicorn

    from plait.serve.service import METRICS_FOLDER

    if token is not None and (no_token or not token.strip()):
        raise InputError("a token cannot be empty, nor go with --no-token")
    listener = _bound(host, port)
    if token is None and not no_token and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        raise InputError(f"others can reach {host}, so set PLAIT_TOKEN or --token; or give --no-token to go without")
    hosts = [host, *(allow_host or ())]
    settings: dict[str, Any] = {
        "models": models,
        "token": token,
        "hosts": hosts,
        "features": features,
        "threads": threads,
    }
    # With several workers too, so that a bad file gets one message, and the kernels are compiled once.
    app = _app(**settings)
    listener.listen(2048)
    note(f"serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    # An access log would hold the texts of GET requests, and their tokens.
    how: dict[str, Any] = {"access_log": False, "log_level": "error", "timeout_graceful_shutdown": _GRACE, "ws": "none"}
    if workers == 1:
        uvicorn.Server(uvicorn.Config(app, **how)).run([listener])
        return
    del app
    with TemporaryDirectory() as folder:
        os.environ |= {_SETTINGS: json.dumps(settings), METRICS_FOLDER: folder}
        uvicorn.run(f"{__name__}:worker_app", factory=True, fd=listener.fileno(), workers=workers, **how)


def _bound(host: str, port: int) -> socket.socket:
    """It does not listen yet, so a client is refused until the models are ready."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}") from None
    return listener


def worker_app() -> Any:
    log_as_notes()
    return _app(**json.loads(os.environ[_SETTINGS]))


def _app(models: list[str], token: str | None, hosts: list[str], features: str | None, threads: int | None) -> Any:
    from plait.serve.app import make_app
    from plait.serve.models import ServedModel

    def load(path: Path) -> Any:
        warm_up(model := options.load_task(str(path), features, "server"), [{"as_json": True}])
        return model

    plait.set_threads(threads or 1)
    # A warning may quote a request, which the log must not.
    warnings.simplefilter("ignore", InputWarning)
    return make_app([ServedModel(place, load) for place in models], token, hosts)
