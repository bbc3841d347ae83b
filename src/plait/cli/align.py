"""`plait align`, and the commands that make use of links."""

from typing import Annotated, Literal

from typer import Argument, Option

import plait
from plait.cli import options
from plait.cli.display import note, progress_bar
from plait.data import outputs
from plait.data.files import writing
from plait.data.options import WriteOptions
from plait.errors import InputError
from plait.tasks.base.options import Options


def align(
    bitext: Annotated[str, Argument(metavar="BITEXT", help='Pairs as "a ||| b" or TSV, or source sentences.')],
    target: Annotated[str | None, Argument(metavar="[TARGET]", help="The same as --target-text.")] = None,
    output: options.Output = "-",
    target_text: options.TargetText = None,
    save: Annotated[str | None, Option(metavar="MODEL", help="Also save the model, for `plait predict`.")] = None,
    decode: Annotated[
        Literal["threshold", "matching"], Option(help="Keep every likely link, or the best one-to-one links.")
    ] = "threshold",
    threshold: options.Threshold = None,
    probabilities: options.Probabilities = False,
    scores: options.Scores = False,
    epochs: Annotated[int | None, Option(min=1, help="Passes of the HMMs over the text. By default 3.")] = None,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
) -> None:
    """Align words with no gold. Writes one line of 0-based i-j links for each pair."""
    from plait.data.formats import write_chunks

    if target and target_text:
        raise InputError("the target sentences are named twice")
    target_text = target or target_text
    options.check_output(output, outputs.TSV, bitext, target_text)
    if save is not None:
        options.check_output(save, outputs.MODEL, bitext, target_text)
        options.check_distinct(save, output)
    model, chosen = (
        plait.tasks.Aligner(epochs=epochs),
        Options(target_text=target_text, decode=decode, probabilities=probabilities),
    )
    with progress_bar() as progress:
        aligned = model.fit_and_align(bitext, chosen, progress)
    model.threshold = model.threshold if threshold is None else threshold
    if save is not None:
        model.save(save)
        note(f"saved {save}")
    with writing(output) as out:
        write_chunks(aligned, out, "links", WriteOptions(probabilities, scores=scores))


def lexicon(
    model: options.Model,
    bitext: Annotated[str, Argument(metavar="BITEXT", help='Pairs as "a ||| b" or TSV, or source sentences.')],
    output: options.Output = "-",
    target_text: options.TargetText = None,
    min_count: Annotated[int, Option(min=1, metavar="N", help="Leave out entries with fewer links.")] = 1,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
) -> None:
    """List what translates what: source, target, links, P(target | source) and P(source | target), with tabs."""
    options.check_output(output, outputs.TSV, model, bitext, target_text)
    if not isinstance(aligner := plait.load(model), plait.tasks.Aligner):
        raise InputError(f"a lexicon needs an aligner, but this model's task is {aligner.task}", model)
    entries = [entry for entry in aligner.lexicon(bitext, target_text) if entry.links >= min_count]
    with writing(output) as out:
        out.writelines("{}\t{}\t{}\t{:.4f}\t{:.4f}\n".format(*entry) for entry in entries)


def project(
    labelled: Annotated[str, Argument(metavar="LABELLED", help="Columns, CoNLL-U, or JSON with entities.")],
    target: Annotated[str, Argument(metavar="TARGET", help="Its translation: a sentence a line, .conllu or .conll.")],
    output: options.Output = "-",
    links: Annotated[str | None, Option(metavar="FILE", help="Links, with or without probabilities.")] = None,
    link_base: options.LinkBase = None,
    aligner: Annotated[
        str | None, Option(metavar="MODEL", help="In place of --links. By default one is trained on the two files.")
    ] = None,
    column: Annotated[
        str | None, Option("--column", metavar="COLUMN", help="The one to carry. By default the last, or UPOS.")
    ] = None,
    threshold: Annotated[float, Option(min=0, max=1, help="The least probability of a tag or a span.")] = 0.3,
    probabilities: Annotated[bool, Option("--probabilities", help="Add each tag's. JSON always has them.")] = False,
    threads: options.Threads = None,
) -> None:
    """Carry tags or entities from a text to its translation."""
    options.check_output(output, None, labelled, target, links, aligner)
    plait.tasks.project(labelled, target, output, links, link_base, aligner, column, threshold, probabilities)
