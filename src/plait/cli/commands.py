"""The commands that work with a model of any task."""

from collections.abc import Iterable
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer, echo

import plait
from plait.cli import options
from plait.cli.align import align, lexicon, project
from plait.cli.combine import combine
from plait.cli.compile import compile_kernels
from plait.cli.convert import convert
from plait.cli.demo import demo
from plait.cli.denoise import denoise
from plait.cli.display import show_description, show_explanation, show_json, show_report
from plait.cli.export import export
from plait.cli.fitting import cross_validated
from plait.cli.flags import READING, chosen_options, with_flags
from plait.cli.infer import infer
from plait.cli.package import package
from plait.cli.segment import segment
from plait.cli.serve import serve
from plait.cli.train import train
from plait.data import outputs
from plait.data.annotations.label_studio import write_tasks
from plait.data.files import source_name, writing
from plait.errors import InputError
from plait.tasks.base.options import Options

_PREDICTING = ["column", "tokenized", "presegmented", "line_breaks", "offsets", "document", "decode", "keep", "n_best"]
_PREDICTING += ["fields"]
_PREDICTING += ["probabilities", "as_json", "html", "threshold", "scores", "target_text", "forecast", "links_out"]
_SCORING = ["column", "strict", "confusion", "errors", "labels", "decode", "threshold"]
_SCORING += ["target_text", "links", "link_base"]

app = Typer(
    help="Variational inference in structured models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo)
app.command()(convert)
app.command()(export)
app.command()(combine)
app.command()(align)
app.command()(lexicon)
app.command()(project)
app.command()(infer)
app.command()(denoise)
app.command()(segment)
app.command("compile")(compile_kernels)
app.command()(serve)
app.command()(package)
app.add_typer(train, name="train")


def _print_version(wanted: bool) -> None:
    if wanted:
        echo(f"plait {plait.__version__}")
        raise Exit


@app.callback()
def _plait(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
    code: Annotated[str | None, Option(metavar="FILE.py", help="Run this first: it registers a task of yours.")] = None,
) -> None:
    if code is not None:
        options.run_file(code)


@app.command()
@with_flags(chosen=chosen_options(*_PREDICTING), reading=READING)
def predict(
    model: options.Model,
    source: options.Input,
    chosen: dict[str, Any],
    reading: dict[str, Any],
    output: options.Output = "-",
    features: options.Features = None,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
) -> None:
    """Run a model over a file."""
    for path in filter(None, [output, chosen.get("links_out")]):
        options.check_output(path, None, model, options.feature_file(features))
    loaded = options.load(model, features, reading)
    loaded.predict_file(source, output, **options.taken_by(loaded, "predict_file", chosen))


@app.command()
@with_flags(chosen=chosen_options("column", "target_text"), reading=READING)
def draw(
    model: options.Model,
    source: options.Input,
    chosen: dict[str, Any],
    reading: dict[str, Any],
    output: options.Output = "-",
    sentence: options.Sentence = 1,
    features: options.Features = None,
) -> None:
    """Draw one prediction as SVG, shaded by probability."""
    options.check_output(output, outputs.SVG, model, source, options.feature_file(features), chosen.get("target_text"))
    loaded = options.load(model, features, reading)
    drawable = loaded._drawable(source, **options.taken_by(loaded, "predict_file", chosen))
    picture = _numbered(drawable, sentence, source).to_svg()
    with writing(output) as out:
        out.write(picture)


@app.command()
@with_flags(chosen=chosen_options("column", "tokenized", "keep", "target_text"))
def explain(
    model: options.Model,
    source: options.Input,
    chosen: dict[str, Any],
    sentence: options.Sentence = 1,
    as_json: options.AsJson = False,
    features: options.Features = None,
) -> None:
    """Show the features behind each label of one prediction."""
    task = options.load_task(model, features, "explanation by features")
    asked = Options(**options.taken_by(task, "predict", chosen), probabilities=True)
    doc = _numbered(filter(task.has_answer, task.read(source, asked)), sentence, source)
    (show_json if as_json else show_explanation)(task.explanation(doc, asked))


def _numbered(sentences: Iterable[Any], wanted: int, source: str) -> Any:
    count = 0
    for count, sentence in enumerate(sentences, 1):
        if count == wanted:
            return sentence
    raise InputError(f"there is no sentence {wanted}: the input has {count}", source_name(source))


@app.command()
@with_flags(chosen=chosen_options(*_SCORING), reading=READING)
def evaluate(
    model: options.Model,
    gold: Annotated[str, Argument(metavar="GOLD", help="Data in the format of training.", show_default=False)],
    chosen: dict[str, Any],
    reading: dict[str, Any],
    as_json: options.AsJson = False,
    folds: options.Folds = None,
    features: options.Features = None,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
) -> None:
    """Score a model against right answers, in percent."""
    loaded = options.load(model, features, reading)
    flags = options.taken_by(loaded, "evaluate", chosen)
    if folds:
        cross_validated(loaded, gold, folds, as_json, **flags)
    else:
        (show_json if as_json else show_report)(loaded.evaluate(gold, **flags))


@app.command()
@with_flags(chosen=chosen_options("confusion", "errors", "labels"))
def score(
    gold: Annotated[str, Argument(metavar="GOLD", help="The right answers.", show_default=False)],
    predicted: Annotated[
        str, Argument(metavar="PREDICTED", help="Any tool's, for the same texts.", show_default=False)
    ],
    chosen: dict[str, Any],
    as_json: options.AsJson = False,
) -> None:
    """Score a file of entities, queries, columns, CoNLL-U, trees or links against right answers, in percent."""
    report = plait.score(gold, predicted, **options.parsed(chosen))
    (show_json if as_json else show_report)(report)


@app.command()
@with_flags(chosen=chosen_options("column", "tokenized", "presegmented", "line_breaks", "target_text"))
def rank(
    model: options.Model,
    source: options.Input,
    chosen: dict[str, Any],
    output: options.Output = "-",
    top: Annotated[int | None, Option(min=1, metavar="N", help="Only so many. By default all.")] = None,
    features: options.Features = None,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
) -> None:
    """Write the texts that a model is least sure of first, with its answers, for Label Studio to import."""
    options.check_output(output, outputs.JSON, model, source, options.feature_file(features), chosen.get("target_text"))
    task = options.load_task(model, features, "ranking of texts")
    tasks = task.rank(source, top, **options.taken_by(task, "predict", chosen))
    with writing(output) as out:
        write_tasks(tasks, out)


@app.command()
def inspect(model: options.Model, as_json: options.AsJson = False) -> None:
    """Show a model's task, labels and settings, and its strongest features and transitions."""
    (show_json if as_json else show_description)(plait.tasks.load_task(model).describe())
