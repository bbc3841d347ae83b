"""The commands that work with a model of any task."""

from collections.abc import Iterable
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer, echo

import plait
from plait.cli import options, train_continuous
from plait.cli.align import align, lexicon, project
from plait.cli.compile import compile_kernels
from plait.cli.demo import demo
from plait.cli.denoise import denoise
from plait.cli.display import note, show_description, show_explanation, show_json, show_report
from plait.cli.fitting import cross_validated
from plait.cli.infer import infer
from plait.cli.segment import segment
from plait.cli.train import train
from plait.errors import InputError
from plait.formats import outputs
from plait.formats.files import source_name, writing
from plait.formats.label_studio import write_tasks

app = Typer(
    help="Variational inference in structured models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo)
app.command()(align)
app.command()(lexicon)
app.command()(project)
app.command()(infer)
app.command()(denoise)
app.command()(segment)
app.command("compile")(compile_kernels)
for command in train_continuous.COMMANDS:
    train.command()(options.reads_tables(command))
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
@options.reads_tables
def predict(
    model: options.Model,
    source: options.Input,
    output: options.Output = "-",
    tokenized: Annotated[bool, Option("--tokenized", help="Intent, pipeline: split lines on spaces only.")] = False,
    presegmented: Annotated[bool, Option("--presegmented", help="Pipeline: each line is one sentence.")] = False,
    line_breaks: Annotated[bool, Option("--line-breaks", help="Pipeline: a line break ends a sentence.")] = False,
    offsets: Annotated[bool, Option("--offsets", help="Pipeline: add where each word is in the text.")] = False,
    document: Annotated[bool, Option("--document", help="Entities: the whole file is one text.")] = False,
    decode: options.Decode = None,
    keep: Annotated[bool, Option("--keep", help="Keep the labels or heads that the input gives.")] = False,
    probabilities: options.Probabilities = False,
    n_best: Annotated[int | None, Option(min=1, metavar="N", help="List the N likeliest answers, as JSON.")] = None,
    as_json: Annotated[bool, Option("--json", help="Write JSON Lines, with probabilities.")] = False,
    html: Annotated[bool, Option("--html", help="Write a page of spans, shaded by probability.")] = False,
    threshold: options.Threshold = None,
    scores: options.Scores = False,
    target_text: options.TargetText = None,
    forecast: Annotated[
        int | None, Option(min=1, max=10**6, metavar="N", help="Linear system: add N rows ahead of each series.")
    ] = None,
    links_out: Annotated[str | None, Option(metavar="FILE", help="Bilingual: also write each pair's links.")] = None,
    features: options.Features = None,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Run a model over a file."""
    for path in [output] if links_out is None else [output, links_out]:
        options.check_output(path, None, model, options.feature_file(features))
    loaded = options.load(model, features, reading)
    flags = options.given_to(
        loaded._write_predictions, loaded.task, tokenized=tokenized, decode=decode, keep=keep, n_best=n_best,
        as_json=as_json, html=html, probabilities=probabilities, threshold=threshold, target_text=target_text,
        document=document, presegmented=presegmented, line_breaks=line_breaks, offsets=offsets, scores=scores,
        links_out=links_out, forecast=forecast,
    )  # fmt: skip
    loaded.predict_file(source, output, **flags)


@app.command()
@options.reads_tables
def draw(
    model: options.Model,
    source: options.Input,
    output: options.Output = "-",
    sentence: options.Sentence = 1,
    *,
    reading: dict[str, Any],
) -> None:
    """Draw one prediction as SVG, shaded by probability."""
    options.check_output(output, outputs.SVG, model, source)
    picture = _numbered(options.load(model, None, reading)._drawable(source), sentence, source).to_svg()
    with writing(output) as out:
        out.write(picture)


@app.command()
def explain(
    model: options.Model,
    source: options.Input,
    sentence: options.Sentence = 1,
    as_json: options.AsJson = False,
    features: options.Features = None,
) -> None:
    """Show the features behind each label of one prediction."""
    loaded = plait.load(model, options.feature_function(features))
    (show_json if as_json else show_explanation)(_numbered(loaded._explanations(source), sentence, source)())


def _numbered(sentences: Iterable[Any], wanted: int, source: str) -> Any:
    count = 0
    for count, sentence in enumerate(sentences, 1):
        if count == wanted:
            return sentence
    raise InputError(f"there is no sentence {wanted}: the input has {count}", source_name(source))


@app.command()
@options.reads_tables
def evaluate(
    model: options.Model,
    gold: Annotated[str, Argument(metavar="GOLD", help="Data in the format of training.", show_default=False)],
    as_json: options.AsJson = False,
    strict: Annotated[bool, Option("--strict", help="Spans: count only those that are well formed.")] = False,
    confusion: options.Confusion = False,
    errors: options.Errors = False,
    folds: options.Folds = None,
    labels: options.Labels = None,
    decode: options.Decode = None,
    threshold: options.Threshold = None,
    target_text: options.TargetText = None,
    links: options.Links = None,
    link_base: options.LinkBase = None,
    features: options.Features = None,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Score a model against right answers, in percent."""
    loaded = options.load(model, features, reading)
    flags = options.given_to(
        loaded.evaluate, loaded.task, strict=strict, decode=decode, threshold=threshold, target_text=target_text,
        links=links, link_base=link_base, confusion=confusion, errors=errors, labels=options.label_names(labels),
    )  # fmt: skip
    if folds:
        cross_validated(loaded, gold, folds, as_json, **flags)
    else:
        (show_json if as_json else show_report)(loaded.evaluate(gold, **flags))


@app.command()
def score(
    gold: Annotated[str, Argument(metavar="GOLD", help="The right answers.", show_default=False)],
    predicted: Annotated[
        str, Argument(metavar="PREDICTED", help="Any tool's, for the same texts.", show_default=False)
    ],
    as_json: options.AsJson = False,
    confusion: options.Confusion = False,
    errors: options.Errors = False,
    labels: options.Labels = None,
) -> None:
    """Score a file of entities, queries, columns, CoNLL-U, trees or links against right answers, in percent."""
    report = plait.score(gold, predicted, confusion, errors, options.label_names(labels) or ())
    (show_json if as_json else show_report)(report)


@app.command()
def rank(
    model: options.Model,
    source: options.Input,
    output: options.Output = "-",
    top: Annotated[int | None, Option(min=1, metavar="N", help="Only so many. By default all.")] = None,
    features: options.Features = None,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
) -> None:
    """Write the texts that a model is least sure of first, with its answers, for Label Studio to import."""
    options.check_output(output, outputs.JSON, model, source, options.feature_file(features))
    tasks = plait.load(model, options.feature_function(features)).rank(source, top)
    with writing(output) as out:
        write_tasks(tasks, out)


@app.command()
def export(
    model: options.Model,
    output: Annotated[str, Option("--output", "-o", metavar="MODEL", help="Where to save it.", show_default=False)],
) -> None:
    """Save a bilingual model's target parser as a plain parser, which needs no translation."""
    options.check_output(output, outputs.MODEL, model)
    if not isinstance(loaded := plait.load(model), plait.tasks.BilingualParser):
        raise InputError(f"only a bilingual model has a parser to export, and this one's task is {loaded.task}", model)
    loaded.target_parser.save(output)
    note(f"saved {output}")


@app.command()
def inspect(model: options.Model, as_json: options.AsJson = False) -> None:
    """Show a model's task, labels and settings, and its strongest features and transitions."""
    (show_json if as_json else show_description)(plait.load(model).describe())
