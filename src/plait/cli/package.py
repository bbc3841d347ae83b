"""`plait package`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

import plait
from plait.cli import options
from plait.data.files import read_text


def package(
    model: options.Model,
    name: Annotated[str | None, Option(help="What plait.load will call it. By default, as the file is called.")] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Where to write the wheel.")] = Path(),
    version: Annotated[str, Option(help="Of the package.")] = "1.0",
    card: Annotated[str | None, Option(metavar="FILE.md", help="Its data, credit, scores and limits.")] = None,
    licence: Annotated[str | None, Option("--licence", "--license", help="Such as CC-BY-SA-4.0.")] = None,
) -> None:
    """Make a wheel of a model. Once pip has installed that, every command and plait.load know the model by name."""
    from plait.store.packages import model_path, write_wheel

    task, path = options.load(model).task, model_path(model)
    text = read_text(card) if card else f"A model for plait's task {task}.\n"
    echo(write_wheel(path, name or Path(model).stem, version, output, text, licence, f"plait>={plait.__version__}"))
