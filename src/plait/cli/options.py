"""Arguments and flags that mean the same in every command."""

import inspect
import os
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import plait
from plait.cli.flags import annotation, flag_name, shared
from plait.data import outputs
from plait.errors import InputError
from plait.tasks import settings
from plait.tasks.base.settings import TaskSettings


def _set_threads(count: int | None) -> None:
    if count is not None:
        plait.set_threads(count)
        # PyTorch reads this when it is imported.
        os.environ["OMP_NUM_THREADS"] = str(count)


def _set_cluster(address: str | None) -> None:
    if address is not None:
        plait.set_cluster(address)


Model = Annotated[
    str, Argument(metavar="MODEL", help="A file that plait saved, or an installed model.", show_default=False)
]
ModelOutput = Annotated[str | None, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")]
Output = Annotated[str, Option("--output", "-o", metavar="OUT", help='Where to write; "-" is standard output.')]
Dev = Annotated[str | None, Option(metavar="FILE", help="Held-out data. Training stops when its score stops rising.")]
Threads = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", callback=_set_threads, help="By default, one for each core.")
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", callback=_set_cluster, help="A Dask scheduler whose workers share the work.")
]
Features: Any = annotation(settings.Features)
Folds = Annotated[
    int | None, Option(min=2, metavar="N", help="Cross-validate: score each of N parts after training on the others.")
]
Start = Annotated[str | None, Option(metavar="MODEL", help="Go on from this model's weights, and keep its design.")]
Sentence = Annotated[int, Option(min=1, metavar="N", help="Which one, counting from 1.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Input = Annotated[str, Argument(metavar="INPUT", help='"-" is standard input.', show_default=False)]
Threshold: Any = shared("threshold")
Probabilities: Any = shared("probabilities")
Scores: Any = shared("scores")
TargetText: Any = shared("target_text")
LinkBase: Any = shared("link_base")
Resume = Annotated[bool, Option("--resume", help="Go on from MODEL.checkpoint, which an interrupted run left.")]


def load(path: str, features: str | None = None, reading: dict[str, Any] | None = None) -> Any:
    """A model, whose settings for tables give way to the flags."""
    model = plait.tasks.load_task(path, feature_function(features))
    if reading and not hasattr(model, "reading_"):
        raise _meaningless(min(reading), model.task)
    if reading:
        model.reading_ = model.reading_.updated(reading)
    return model


def load_task(path: str, features: str | None, wanted: str) -> Any:
    """A model of text. `wanted` is what no other kind can give."""
    if not isinstance(model := load(path, features), TaskSettings):
        raise InputError(f"there is no {wanted} for this model, whose task is {model.task}")
    return model


def taken_by(model: Any, method: str, chosen: dict[str, Any]) -> dict[str, Any]:
    """The options that the user set, each of which the model's method must take."""
    if unknown := chosen.keys() - options_of(model, method):
        raise _meaningless(min(unknown), model.task)
    return parsed(chosen)


def options_of(model: Any, method: str) -> Any:
    if hasattr(model, "options_of"):
        return model.options_of(method)
    return inspect.signature(getattr(model, method.replace("predict_file", "_write_predictions"))).parameters.keys()


def _meaningless(option: str, task: str) -> InputError:
    return InputError(f"{flag_name(option)} has no meaning for this model, whose task is {task}")


def parsed(flags: dict[str, Any]) -> dict[str, Any]:
    """As Python takes them."""
    values = dict(flags)
    if "labels" in flags:
        values["labels"] = [name.strip() for name in flags["labels"].split(",")]
    if "features" in flags:
        values["features"] = feature_function(flags["features"])
    return values


def feature_file(place: str | None) -> str | None:
    return place and place.rpartition(":")[0]


def encoder_files(name: str | None) -> list[Path]:
    """None if it is no folder. A model of plait's own may have been saved beside them."""
    return [path for path in Path(name).glob("*") if path.suffix != ".plait"] if name and Path(name).is_dir() else []


def run_file(path: str) -> Any:
    """The user's own module, run as `python` would."""
    if not (spec := spec_from_file_location(f"plait_{Path(path).stem}", path)) or not spec.loader:
        raise InputError("this is no file of Python", path)
    module = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except SyntaxError as error:
        raise InputError(error.msg, path, error.lineno) from None
    return module


def feature_function(place: str | None) -> Any:
    if place is None:
        return None
    path, _, name = place.rpartition(":")
    if not path.endswith(".py"):
        raise InputError(f"--features takes FILE.py:NAME, not {place!r}")
    module = run_file(path)
    if not callable(function := getattr(module, name, None)):
        raise InputError(f"there is no function {name}", path)
    return function


def check_output(output: str, content: outputs.Content | None, *inputs: object) -> None:
    """Fail now, not after the work, if `output` cannot be written, would replace an input, or has a false ending."""
    path = Path(output)
    if output == "-" and content is outputs.MODEL:
        raise InputError("a model cannot go to standard output; name a file")
    if output == "-":
        return
    if path.is_dir():
        raise InputError("this is a folder; name a file to write", output)
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}", output)
    if not os.access(path if path.exists() and not path.is_file() else path.parent, os.W_OK):
        raise InputError("no permission to write there", output)
    outputs.check_not_input(output, *inputs)
    if content is not None:
        outputs.check_ending(output, content)


def check_distinct(first: str, second: str) -> None:
    if Path(first).resolve() == Path(second).resolve():
        raise InputError("two outputs have this name; choose another for one of them", first)
