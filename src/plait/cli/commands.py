"""The commands that work with a model of any task."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer, echo

import plait
from plait.cli import options
from plait.cli.align import align
from plait.cli.demo import demo
from plait.cli.denoise import denoise
from plait.cli.display import show_description, show_json, show_report
from plait.cli.infer import infer
from plait.cli.train import train
from plait.errors import InputError
from plait.formats.files import display_name, writing

app = Typer(
    help="Variational inference in structured models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo)
app.command()(align)
app.command()(infer)
app.command()(denoise)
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
    source: options.Input,
    output: options.Output = "-",
    tokenized: Annotated[bool, Option("--tokenized", help="Intent: split queries on spaces only.")] = False,
    decode: options.Decode = None,
    keep_arcs: Annotated[bool, Option("--keep-arcs", help="Parser: keep each HEAD that the input gives.")] = False,
    probabilities: options.Probabilities = False,
    threshold: options.Threshold = None,
    target_text: options.TargetText = None,
    threads: options.Threads = None,
) -> None:
    """Run a model over a file."""
    options.check_output(output, model)
    loaded = plait.load(model)
    flags = options.given_to(
        loaded._write_predictions, loaded.task, tokenized=tokenized, decode=decode, keep_arcs=keep_arcs,
        probabilities=probabilities, threshold=threshold, target_text=target_text,
    )  # fmt: skip
    # The other tasks' output holds all of their input, and so may take its place.
    options.check_output(output, *((source, target_text) if loaded.task == "aligner" else ()))
    loaded.predict_file(source, output, **flags)


@app.command()
def draw(
    model: options.Model,
    source: options.Input,
    output: options.Output = "-",
    sentence: Annotated[int, Option(min=1, metavar="N", help="Which one, counting from 1.")] = 1,
) -> None:
    """Draw one prediction as SVG, shaded by probability."""
    options.check_output(output, model, source)
    count = 0
    for count, prediction in enumerate(plait.load(model)._drawable(source), 1):
        if count == sentence:
            with writing(output) as out:
                out.write(prediction.to_svg())
            return
    raise InputError(f"there is no sentence {sentence}: the input has {count}", display_name(source))


@app.command()
def evaluate(
    model: options.Model,
    gold: Annotated[str, Argument(metavar="GOLD", help="Data in the format of training.", show_default=False)],
    as_json: options.AsJson = False,
    strict: Annotated[bool, Option("--strict", help="Spans: count only those that are well formed.")] = False,
    decode: options.Decode = None,
    threshold: options.Threshold = None,
    target_text: options.TargetText = None,
    links: options.Links = None,
    link_base: options.LinkBase = None,
    threads: options.Threads = None,
) -> None:
    """Score a model against right answers, in percent."""
    loaded = plait.load(model)
    flags = options.given_to(
        loaded.evaluate, loaded.task, strict=strict, decode=decode, threshold=threshold, target_text=target_text,
        links=links, link_base=link_base,
    )  # fmt: skip
    (show_json if as_json else show_report)(loaded.evaluate(gold, **flags))


@app.command()
def inspect(model: options.Model, as_json: options.AsJson = False) -> None:
    """Show a model's task, labels and settings."""
    (show_json if as_json else show_description)(plait.load(model).describe())
