"""The commands that work with a model of any task."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer, echo

import plait
from plait.cli import options
from plait.cli.demo import demo
from plait.cli.display import show_description, show_json, show_report
from plait.cli.train import train

app = Typer(
    help="Variational inference in structured models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo)
app.add_typer(train, name="train")


def _print_version(wanted: bool) -> None:
    if wanted:
        echo(f"plait {plait.__version__}")
        raise Exit


@app.callback()
def _plait(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def predict(
    model: options.Model,
    source: Annotated[str, Argument(metavar="INPUT", help='"-" is standard input.', show_default=False)],
    output: options.Output = "-",
    tokenized: Annotated[bool, Option("--tokenized", help="Intent: split queries on spaces only.")] = False,
    threads: options.Threads = None,
) -> None:
    """Run a model over a file."""
    options.check_output(output, model)
    loaded = plait.load(model)
    flags = options.given_to(loaded._write_predictions, loaded.task, tokenized=tokenized)
    loaded.predict_file(source, output, **flags)


@app.command()
def evaluate(
    model: options.Model,
    gold: Annotated[str, Argument(metavar="GOLD", help="Data in the format of training.", show_default=False)],
    as_json: options.AsJson = False,
    strict: Annotated[bool, Option("--strict", help="Spans: count only those that are well formed.")] = False,
    threads: options.Threads = None,
) -> None:
    """Score a model against right answers, in percent."""
    loaded = plait.load(model)
    report = loaded.evaluate(gold, **options.given_to(loaded.evaluate, loaded.task, strict=strict))
    (show_json if as_json else show_report)(report)


@app.command()
def inspect(model: options.Model, as_json: options.AsJson = False) -> None:
    """Show a model's task, labels and settings."""
    (show_json if as_json else show_description)(plait.load(model).describe())
