"""`plait train`: a command for each task, made from its settings."""

from collections.abc import Callable
from dataclasses import fields
from inspect import Parameter, getdoc
from typing import Annotated, Any

from typer import Argument, BadParameter, Option, Typer
from typer.core import TyperGroup
from typer.main import get_command

import plait.tasks
from plait.cli import options
from plait.cli.display import note, progress_bar
from plait.cli.fitting import checkpoint_of, cross_validated, fit_and_save
from plait.cli.flags import OPTIONS, READING, chosen_options, flag_name, parameter, with_flags
from plait.data import outputs
from plait.errors import InputError
from plait.tasks import settings as text
from plait.tasks.base.settings import Settings, TaskSettings, annotations_of, type_and_flag
from plait.tasks.continuous import settings as series

_SETTINGS: list[type[Settings]] = [
    text.TaggerSettings, text.HMMSettings, text.EntitySettings, text.IntentSettings, text.ParserSettings,
    text.PipelineSettings, text.AlignerSettings, text.ConstituencySettings, text.JointSettings, text.BilingualSettings,
    series.MixtureSettings, series.GaussianHMMSettings, series.LinearSystemSettings, series.SwitchingSystemSettings,
]  # fmt: skip
_LEARNING = [setting.name for setting in fields(TaskSettings)]
_EXPERTS = annotations_of(text.ProductTaggerSettings)["experts"]
_CONTINUING = [
    Parameter("start", Parameter.KEYWORD_ONLY, annotation=options.Start, default=None),
    Parameter("resume", Parameter.KEYWORD_ONLY, annotation=options.Resume, default=False),
]


class _Tasks(TyperGroup):
    """Only the command that is run gets built."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [*(settings.task for settings in _SETTINGS), *plait.tasks.others()]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        settings: Any = next((known for known in _SETTINGS if known.task == cmd_name), None)
        if (settings := settings or plait.tasks.others().get(cmd_name)) is None:
            return None
        command = _text_command(settings) if issubclass(settings, TaskSettings) else _table_command(settings)
        (app := Typer(add_completion=False)).command(cmd_name, help=getdoc(settings))(command)
        return get_command(app)


train = Typer(cls=_Tasks, help="Train a model and save it.", no_args_is_help=True)


def _table_command(settings: type[Settings]) -> Callable[..., None]:
    types = annotations_of(settings)
    flagged = [field for field in fields(settings) if type_and_flag(types[field.name])[1]]

    @with_flags(design=[parameter(field.name, types[field.name], field.default) for field in flagged], reading=READING)
    def command(
        table: Annotated[str, Argument(metavar="CSV", help=settings.training_data)],
        output: Annotated[str, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
        design: dict[str, Any],
        reading: dict[str, Any],
        threads: options.Threads = None,
        cluster: options.Cluster = None,
    ) -> None:
        options.check_output(output, outputs.MODEL, table)
        with progress_bar() as progress:
            model = plait.tasks.class_of(settings.task)(**design, reading=reading).fit(table, None, progress)
        model.save(output)
        note(f"saved {output}: {model.n_iter_} iterations, and a log-likelihood of {model.objectives_[-1]:.4f} a row")

    return command


def _text_command(settings: type[TaskSettings]) -> Callable[..., None]:
    types = annotations_of(settings) | {"experts": _EXPERTS}
    defaults = {field.name: field.default for field in fields(settings) if field.init and field.name not in _LEARNING}
    defaults |= {"experts": None} if settings is text.TaggerSettings else {}

    @with_flags(
        design=[parameter(name, types[name], default) for name, default in defaults.items()],
        data=chosen_options(*settings.options_of("fit"), reworded=settings.flags),
        going_on=_CONTINUING if settings.can_continue else [],
        learning=[parameter(name, types[name], panel="Learning") for name in settings.training_settings],
    )
    def command(
        corpus: Annotated[str, Argument(metavar="TRAIN", help=settings.training_data, show_default=False)],
        design: dict[str, Any],
        data: dict[str, Any],
        going_on: dict[str, Any],
        learning: dict[str, Any],
        output: options.ModelOutput = None,
        dev: options.Dev = None,
        folds: options.Folds = None,
        as_json: options.AsJson = False,
        threads: options.Threads = None,
        cluster: options.Cluster = None,
    ) -> None:
        if output is None and not folds:
            raise BadParameter("name the file to save the model in", param_hint="'--output' / '-o'")
        if folds and going_on:
            raise InputError("--folds trains from nothing, so it cannot go with --start or --resume")
        if folds and (others := data.keys() - {"labels", "column"}):
            raise InputError(f"--folds cannot go with {flag_name(min(others))}")
        design = {name: value for name, value in design.items() if value != defaults[name]}
        if "start" in going_on and (settled := [name for name in design if name != "features"]):
            raise InputError(f"the model of --start settles {flag_name(settled[0], types[settled[0]])}; leave that out")
        model = _untrained(settings, options.parsed(design) | learning)
        more = _with_texts_apart(options.parsed(data))
        if output is not None:
            # The model of --start may be replaced, since the new one goes on from it.
            inputs = [corpus, dev, *_files_among(design, types), *_files_among(data, OPTIONS)]
            options.check_output(output, outputs.MODEL, *inputs)
            outputs.check_not_input(checkpoint_of(output), *inputs)
        if folds:
            cross_validated(model, corpus, folds, as_json, dev=dev, **more)
        if output is not None:
            fit_and_save(model, going_on.get("start"), "resume" in going_on, corpus, dev, output, more)

    return command


def _untrained(settings: type[TaskSettings], arguments: dict[str, Any]) -> Any:
    if settings is not text.TaggerSettings or "experts" not in arguments:
        return plait.tasks.class_of(settings.task)(**arguments)
    if arguments.keys() & {"encoder", "freeze"}:
        raise InputError("--experts have sparse features, so they cannot go with an encoder")
    if "embedder" in arguments:
        raise InputError("--experts differ in their sparse features, so they cannot go with an embedder")
    if "rules" in arguments:
        raise InputError("--experts cannot go with --rules")
    # With one target, inference has nothing to choose; and a product finds no constraints.
    idle = "inference", "constraints"
    return plait.tasks.ProductTagger(**{name: value for name, value in arguments.items() if name not in idle})


def _with_texts_apart(data: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(texts := data.get("text"), list):
        return data
    if len(texts) > 2:
        raise InputError("--text takes one bitext, or two parallel files")
    return data | dict(zip(("text", "parallel_text"), texts))


def _files_among(flags: dict[str, Any], types: dict[str, Any]) -> list[Any]:
    files: list[Any] = [options.feature_file(flags.get("features")), *options.encoder_files(flags.get("encoder"))]
    files += [flags.get("embedder"), *options.encoder_files(flags.get("embedder"))]
    for name, value in flags.items():
        if (flag := type_and_flag(types[name])[1]) and flag.metavar in ("FILE", "MODEL", "BITEXT"):
            files += value if isinstance(value, list) else [value]
    return files
