"""`plait train`: one command for each task."""

from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option, Typer

import plait
from plait.cli import options
from plait.cli.fitting import checkpoint_of, cross_validated, fit_and_save
from plait.errors import InputError
from plait.formats import outputs

if TYPE_CHECKING:
    from plait.tasks.model import TaskModel

train = Typer(help="Train a model and save it.", no_args_is_help=True)

# Makes a model from the flags. It may also return further arguments for `fit`.
_Builder = Callable[..., "TaskModel | tuple[TaskModel, dict[str, Any]]"]
_Multilingual = Annotated[
    str | None, Option(metavar="NAME", help="A multilingual Hugging Face model or folder, for the aligner's features.")
]
_MoreText = Annotated[str | None, Option(metavar="BITEXT", help="Plain bitext for the aligner, the more the better.")]
_ABOUT_THE_DATA = ("unknown", "either", "features", "labels")


def _check_model_output(output: str, corpus: str, dev: str | None, flags: dict[str, Any], more: dict[str, Any]) -> None:
    """The model of --start may be replaced, since the new one goes on from it."""
    inputs = [corpus, dev, flags.get("vectors"), *(flags.get("gazetteer") or ())]
    inputs += [options.feature_file(flags.get("features")), *options.encoder_files(flags.get("encoder"))]
    inputs += [value for name, value in more.items() if name not in ("encoder", *_ABOUT_THE_DATA)]
    options.check_output(output, outputs.MODEL, *inputs)
    outputs.check_not_input(checkpoint_of(output), *inputs)


def _task(
    corpus_help: str, learning: Iterable[str] = options.LEARNING, can_continue: bool = True
) -> Callable[[_Builder], None]:
    """Make a command of a function that builds a model from the task's own flags, adding those that all tasks share."""

    def register(build: _Builder) -> None:
        named = Parameter.POSITIONAL_OR_KEYWORD
        own = [each for each in signature(build).parameters.values() if each.kind is named]

        def command(corpus: str, output: str | None, dev: str | None, threads: Any, cluster: Any, **flags: Any) -> None:
            start, resume, folds, as_json = (flags.pop(each, None) for each in ("start", "resume", "folds", "as_json"))
            if output is None and not folds:
                raise BadParameter("name the file to save the model in", param_hint="'--output' / '-o'")
            if folds and (start or resume):
                raise InputError("--folds trains from nothing, so it cannot go with --start or --resume")
            for each in own if start else ():
                if flags[each.name] not in (each.default, [], ()) and each.name not in _ABOUT_THE_DATA:
                    raise InputError(f"the model of --start settles {options.flag(each.name)}; leave that out")
            built = build(**flags)
            model, more_data = built if isinstance(built, tuple) else (built, {})
            if output is not None:
                _check_model_output(output, corpus, dev, flags, more_data)
            if folds:
                if others := options.given(**more_data).keys() - {"labels"}:
                    raise InputError(f"--folds cannot go with {options.flag(min(others))}")
                cross_validated(model, corpus, folds, as_json, dev=dev, **options.given(**more_data))
            if output is not None:
                fit_and_save(model, start, bool(resume), corpus, dev, output, more_data)

        corpus = Annotated[str, Argument(metavar="TRAIN", help=corpus_help, show_default=False)]
        optional: dict[str, Any] = {"dev": options.Dev, "folds": options.Folds, "as_json": options.AsJson}
        optional |= {"threads": options.Threads, "cluster": options.Cluster}
        optional |= {"start": options.Start, "resume": options.Resume} if can_continue else {}
        optional |= {name: options.LEARNING[name] for name in learning}
        parameters = [
            Parameter("corpus", named, annotation=corpus),
            Parameter("output", named, annotation=options.ModelOutput, default=None),
            *own,
            *(Parameter(name, named, annotation=kind, default=None) for name, kind in optional.items()),
        ]
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        train.command(build.__name__, help=build.__doc__)(command)

    return register


@_task("CoNLL columns or CoNLL-U.")
def tagger(
    targets: options.Targets = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="COLUMN", help="A column to read, words first. By default all others, or FORM."),
    ] = None,
    inference: Annotated[
        Literal["bp", "mean-field", "independent"], Option(help="How several targets inform each other.")
    ] = "bp",
    miss_cost: options.MissCost = None,
    encoder: options.Encoder = None,
    freeze: options.Freeze = False,
    features: options.Features = None,
    vectors: options.Vectors = None,
    gazetteer: options.Gazetteers = None,
    unknown: options.Unknown = None,
    either: options.Either = None,
    experts: Annotated[int | None, Option(min=1, metavar="N", help="Multiply N CRFs with latent states.")] = None,
    **learning: Any,
) -> "tuple[TaskModel, dict[str, Any]]":
    """A CRF for parts of speech, chunks or names. A COLUMN is a number from 1 up, or a CoNLL-U field.

    Repeat --target or --input for several.
    """
    reading = encoder, freeze, options.feature_function(features), vectors, gazetteer
    if experts and (encoder or freeze):
        raise InputError("--experts have sparse features, so they cannot go with an encoder")
    model = (
        plait.tasks.ProductTagger(targets or (), inputs or (), experts, miss_cost, *reading[2:], **learning)
        if experts
        else plait.tasks.Tagger(targets or (), inputs or (), inference, miss_cost, *reading, **learning)
    )
    return model, {"unknown": unknown, "either": either}


@_task("CoNLL columns or CoNLL-U. With --states, words alone will do.", learning=("epochs", "patience", "seed"))
def hmm(
    targets: options.Targets = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="COLUMN", help="The words. By default the first column, or FORM.")
    ] = None,
    states: Annotated[int | None, Option(metavar="K", help="Learn K states with no labels at all.")] = None,
    estimator: Annotated[Literal["em", "vb"], Option(help="For missing labels: EM or variational Bayes.")] = "em",
    prior: Annotated[float, Option(help="The Dirichlet prior on each transition.")] = 0.1,
    emission_prior: Annotated[float, Option(help="For vb, the Dirichlet prior on each emission.")] = 0.1,
    unknown: options.Unknown = None,
    either: options.Either = None,
    **learning: Any,
) -> "tuple[TaskModel, dict[str, Any]]":
    """A hidden Markov model: a tagger that learns from all labels, from some, or from none."""
    model = plait.tasks.HMM(targets or (), inputs or (), states, estimator, prior, emission_prior, **learning)
    return model, {"unknown": unknown, "either": either}


@_task("JSON or JSON Lines with offsets or tags, a folder of brat files, or columns.")
def entities(
    nested: Annotated[
        bool | None,
        Option(
            help="Put entities that nest in one span tree; --no-nested leaves overlapping ones out. "
            "By default they are learnt in layers."
        ),
    ] = None,
    miss_cost: options.MissCost = None,
    encoder: options.Encoder = None,
    freeze: options.Freeze = False,
    features: options.Features = None,
    vectors: options.Vectors = None,
    gazetteer: options.Gazetteers = None,
    labels: options.Labels = None,
    **learning: Any,
) -> "tuple[TaskModel, dict[str, Any]]":
    """Names and other spans in raw text, with their offsets and probabilities."""
    reading = encoder, freeze, options.feature_function(features), vectors, gazetteer
    model = plait.tasks.EntityRecognizer(nested, miss_cost, *reading, **learning)
    return model, options.given(labels=options.label_names(labels))


@_task("A folder of seq.in, seq.out and label, JSON Lines, or Rasa's YAML.")
def intent(
    inference: Annotated[
        Literal["bp", "mean-field", "exact", "independent"], Option(help="How intent and slots inform each other.")
    ] = "bp",
    miss_cost: options.MissCost = None,
    encoder: options.Encoder = None,
    freeze: options.Freeze = False,
    features: options.Features = None,
    vectors: options.Vectors = None,
    gazetteer: options.Gazetteers = None,
    unknown: options.Unknown = None,
    either: options.Either = None,
    **learning: Any,
) -> "tuple[TaskModel, dict[str, Any]]":
    """Query understanding: an intent for each query, and the spans that fill its slots."""
    reading = encoder, freeze, options.feature_function(features), vectors, gazetteer
    model = plait.tasks.IntentModel(inference, miss_cost, *reading, **learning)
    return model, {"unknown": unknown, "either": either}


@_task("CoNLL-U. A HEAD of _ is unknown, and is summed over.")
def parser(
    order: Annotated[int, Option(min=1, max=2, help="1: single arcs, exact. 2: siblings and grandparents too.")] = 2,
    projective: Annotated[
        bool | None, Option(help="Whether to rule out crossing arcs. By default the treebank decides.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option(
            "--input", metavar="FIELD", help="LEMMA, UPOS, XPOS or FEATS; repeatable. By default all that are filled."
        ),
    ] = None,
    encoder: options.Encoder = None,
    freeze: options.Freeze = False,
    vectors: options.Vectors = None,
    gazetteer: options.Gazetteers = None,
    **learning: Any,
) -> "TaskModel":
    """A labelled dependency parser."""
    return plait.tasks.Parser(order, projective, inputs or (), encoder, freeze, vectors, gazetteer, **learning)


@_task("A treebank in CoNLL-U.", can_continue=False)
def pipeline(
    inference: Annotated[
        Literal["bp", "mean-field", "independent"], Option(help="How tags and tree inform each other.")
    ] = "bp",
    encoder: options.Encoder = None,
    freeze: options.Freeze = False,
    vectors: options.Vectors = None,
    gazetteer: options.Gazetteers = None,
    **learning: Any,
) -> "TaskModel":
    """From running text to full CoNLL-U: sentences, words, tags, lemmas and trees."""
    return plait.tasks.Pipeline(inference, encoder, freeze, vectors, gazetteer, **learning)


@_task("Gold: source, target and links, separated by tabs or by |||.", can_continue=False)
def aligner(
    text: Annotated[
        list[str] | None,
        Option(metavar="BITEXT", help="Plain bitext, the more the better. Give it twice for two parallel files."),
    ] = None,
    structure: Annotated[
        Literal["fertility", "matching", "itg", "independent"], Option(help="What ties the links together.")
    ] = "fertility",
    target_text: options.TargetText = None,
    links: options.Links = None,
    link_base: options.LinkBase = None,
    encoder: _Multilingual = None,
    **learning: Any,
) -> "tuple[TaskModel, dict[str, Any]]":
    """A word aligner, from as few as 100 gold pairs. With no gold, use `plait align`."""
    if len(text or ()) > 2:
        raise InputError("--text takes one bitext, or two parallel files")
    more_data = dict(zip(("text", "parallel_text"), text or ()))
    more_data |= options.given(target_text=target_text, links=links, link_base=link_base)
    return plait.tasks.Aligner(structure, encoder, **learning), more_data


@_task("Trees in Penn brackets.")
def constituency(**learning: Any) -> "TaskModel":
    """A constituency parser for tagged sentences."""
    return plait.tasks.ConstituencyParser(**learning)


def _start(part: str) -> Any:
    return Option(metavar="MODEL", help=f"A trained {part} to start from. It should not have seen TRAIN's answers.")


@_task("Rows of source tree, target tree and links, separated by tabs.", can_continue=False)
def joint(
    inference: Annotated[
        Literal["mean-field", "independent"], Option(help="Whether the trees and the alignment inform each other.")
    ] = "mean-field",
    source_parser: Annotated[str | None, _start("constituency parser")] = None,
    target_parser: Annotated[str | None, _start("constituency parser")] = None,
    aligner: Annotated[str | None, _start("aligner")] = None,
    text: _MoreText = None,
    encoder: _Multilingual = None,
    **learning: Any,
) -> "tuple[TaskModel, dict[str, Any]]":
    """One model over two constituency trees and their word alignment."""
    starts = options.given(source_parser=source_parser, target_parser=target_parser, aligner=aligner)
    return plait.tasks.JointModel(inference, **learning), starts | options.given(text=text, encoder=encoder)


@_task("The source sentences in CoNLL-U. With --source-parser they need no trees.", can_continue=False)
def bilingual(
    target_text: Annotated[
        str | None, Option(metavar="FILE", help="Their translations in CoNLL-U, with all, some or no trees.")
    ] = None,
    links: Annotated[
        str | None, Option(metavar="FILE", help="Gold links. A blank line is a pair that is not yet aligned.")
    ] = None,
    link_base: options.LinkBase = None,
    source_parser: Annotated[str | None, _start("dependency parser")] = None,
    text: _MoreText = None,
    encoder: _Multilingual = None,
    inference: Annotated[
        Literal["bp", "mean-field", "independent"], Option(help="How the two trees and the links inform each other.")
    ] = "bp",
    dev_target_text: Annotated[str | None, Option(metavar="FILE", help="The target side of --dev.")] = None,
    **learning: Any,
) -> "tuple[TaskModel, dict[str, Any]]":
    """A parser for a language with few or no trees, which learns from translations that a strong parser can read."""
    data = options.given(target_text=target_text, links=links, link_base=link_base, dev_target_text=dev_target_text)
    data |= options.given(source_parser=source_parser, text=text)
    return plait.tasks.BilingualParser(inference, encoder, **learning), data
