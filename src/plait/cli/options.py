"""Arguments and flags that mean the same in every command."""

import functools
import inspect
import os
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import plait
from plait.errors import InputError
from plait.formats import outputs


def _set_threads(count: int | None) -> None:
    if count is not None:
        plait.set_threads(count)
        # PyTorch reads this when it is imported.
        os.environ["OMP_NUM_THREADS"] = str(count)


def _set_cluster(address: str | None) -> None:
    if address is not None:
        plait.set_cluster(address)


def _learning(text: str) -> Any:
    return Option(help=text, rich_help_panel="Learning", show_default=False)


Model = Annotated[str, Argument(metavar="MODEL", help="A file that plait saved.", show_default=False)]
ModelOutput = Annotated[str | None, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")]
Output = Annotated[str, Option("--output", "-o", metavar="OUT", help='Where to write; "-" is standard output.')]
Dev = Annotated[str | None, Option(metavar="FILE", help="Held-out data. Training stops when its score stops rising.")]
Threads = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", callback=_set_threads, help="By default, one for each core.")
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", callback=_set_cluster, help="A Dask scheduler whose workers share the work.")
]
Features = Annotated[
    str | None, Option(metavar="FILE.py:NAME", help="Your function from a sentence's words to more features for each.")
]
Vectors = Annotated[
    str | None,
    Option(metavar="FILE", help="Word vectors as text: GloVe, word2vec or .vec. The model keeps its own copy."),
]
Gazetteers = Annotated[
    list[str] | None, Option(metavar="FILE", help="A name a line, with any type after a tab; repeatable.")
]
Labels = Annotated[
    str | None, Option(metavar="O,B-PER,…", help="Entities: the names of tags that are numbers, in order.")
]
Folds = Annotated[
    int | None, Option(min=2, metavar="N", help="Cross-validate: score each of N parts after training on the others.")
]
Confusion = Annotated[bool, Option("--confusion", help="Also count what each label is taken for.")]
Errors = Annotated[bool, Option("--errors", help="Also list each mistake, with the words around it.")]
Unknown = Annotated[str | None, Option(metavar="MARK", help="The label that stands for any label, such as ?.")]
Either = Annotated[str | None, Option(metavar="MARK", help="What joins a word's allowed labels, such as |.")]
Start = Annotated[str | None, Option(metavar="MODEL", help="Go on from this model's weights, and keep its design.")]
Sentence = Annotated[int, Option(min=1, metavar="N", help="Which one, counting from 1.")]
Targets = Annotated[
    list[str] | None,
    Option("--target", metavar="COLUMN", help="A column to predict. By default the last, or UPOS."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Input = Annotated[str, Argument(metavar="INPUT", help='"-" is standard input.', show_default=False)]
Decode = Annotated[
    Literal["min-risk", "map", "dual", "threshold", "matching"] | None,
    Option(
        help="Parser: min-risk (the default), map or dual. Tagger: dual. Aligner: threshold (the default) or matching."
    ),
]
Threshold = Annotated[
    float | None,
    Option(min=0, max=1, help="The least probability of a link or an entity, or typicality of a query in scope."),
]
Probabilities = Annotated[bool, Option("--probabilities", help="Add each tag's, arc's or link's.")]
Scores = Annotated[bool, Option("--scores", help="Aligner: start each line with how well the pair translates, 0 to 1.")]
TargetText = Annotated[
    str | None, Option(metavar="FILE", help="The target sentences, if the main file has only the source.")
]
Links = Annotated[
    str | None, Option(metavar="FILE", help="Gold links in Pharaoh or NAACL form, if not in a third field.")
]
LinkBase = Annotated[
    int | None, Option(min=0, max=1, help="The first word's number in given links. By default 0; NAACL, 1.")
]
MissCost = Annotated[
    float | None, Option(help="Trades precision for recall of spans. By default, chosen from the training data.")
]
Encoder = Annotated[
    str | None, Option(metavar="NAME", help="In place of sparse features: bilstm, a Hugging Face model, or a folder.")
]
Freeze = Annotated[bool, Option("--freeze", help="Compute a pretrained encoder's states once, which suits a CPU.")]
Resume = Annotated[bool, Option("--resume", help="Go on from MODEL.checkpoint, which an interrupted run left.")]


def _table(text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel="Tables of numbers", show_default=False)


# The fields of `Reading`.
TABLE = {
    "delimiter": Annotated[str | None, _table("Between cells, or tab. By default the file decides.", metavar="MARK")],
    "decimal": Annotated[Literal[".", ","] | None, _table("The decimal mark, where 1.248 could be either number.")],
    "header": Annotated[bool | None, _table("Whether a first line of numbers names the columns.")],
    "time": Annotated[str | None, _table("The column that orders the rows. By default that of dates.", metavar="NAME")],
    "date_order": Annotated[Literal["dmy", "mdy", "ymd"] | None, _table("For dates such as 01/02/2024.")],
    "step": Annotated[
        str | None,
        _table("As 15minutes, day, business-day, month or 0.5; or row. By default the usual gap.", metavar="LENGTH"),
    ],
}

# The fields of `Training`. One that is left as None gets the task's default.
LEARNING = {
    "optimizer": Annotated[
        Literal["adagrad", "lbfgs", "adamw"] | None, _learning("Online (the default), batch, or for an encoder.")
    ],
    "epochs": Annotated[int | None, _learning("The most passes over the data. The default follows its size.")],
    "batch_size": Annotated[int | None, _learning("Examples in each online step.")],
    "learning_rate": Annotated[float | None, _learning("The size of online steps.")],
    "l2": Annotated[float | None, _learning("The precision of the Gaussian prior.")],
    "patience": Annotated[int | None, _learning("With --dev, stop after this many checks without a new best.")],
    "seed": Annotated[int | None, _learning("Orders the examples.")],
    "dropout": Annotated[float | None, _learning("The share of an encoder's states that training leaves out.")],
}


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags of `TABLE` to a command. It gets those that the user set as `reading`."""

    @functools.wraps(command)
    def with_flags(**flags: Any) -> None:
        reading = {name: value for name in TABLE if (value := flags.pop(name)) is not None}
        command(**flags, reading=reading)

    named = inspect.Parameter.KEYWORD_ONLY
    parameters = [own for own in inspect.signature(command).parameters.values() if own.name != "reading"]
    parameters += [inspect.Parameter(name, named, annotation=kind, default=None) for name, kind in TABLE.items()]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def load(path: str, features: str | None, reading: dict[str, Any]) -> Any:
    """A model, whose settings for tables give way to the flags."""
    model: Any = plait.load(path, feature_function(features))
    if reading and not hasattr(model, "n_features_in_"):
        raise InputError(f"{flag(min(reading))} has no meaning for this model, whose task is {model.task}")
    if reading:
        model.reading = model.reading.updated(reading)
    return model


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value is not False}


def given_to(method: Callable[..., Any], task: str, **flags: Any) -> dict[str, Any]:
    """The flags that the user set, each of which the model's method must take."""
    if unknown := given(**flags).keys() - inspect.signature(method).parameters.keys():
        raise InputError(f"{flag(min(unknown))} has no meaning for this model, whose task is {task}")
    return given(**flags)


def flag(name: str) -> str:
    return "--" + {"as_json": "json", "targets": "target", "inputs": "input"}.get(name, name).replace("_", "-")


def label_names(text: str | None) -> list[str] | None:
    return None if text is None else [each.strip() for each in text.split(",")]


def feature_file(place: str | None) -> str | None:
    return place and place.rpartition(":")[0]


def encoder_files(name: str | None) -> list[Path]:
    """None if it is no folder. A model of plait's own may have been saved beside them."""
    return [path for path in Path(name).glob("*") if path.suffix != ".plait"] if name and Path(name).is_dir() else []


def feature_function(place: str | None) -> Any:
    """Runs the user's own file, as `python` would."""
    if place is None:
        return None
    path, _, name = place.rpartition(":")
    if not (spec := spec_from_file_location("plait_features", path)) or not spec.loader:
        raise InputError(f"--features takes FILE.py:NAME, not {place!r}")
    module = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except SyntaxError as error:
        raise InputError(error.msg, path, error.lineno) from None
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
