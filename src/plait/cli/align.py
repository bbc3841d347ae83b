"""`plait align`."""

from typing import Annotated, Literal

from typer import Argument, Option

import plait
from plait.cli import options
from plait.cli.display import note, progress_bar
from plait.errors import InputError
from plait.formats.files import writing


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
    epochs: Annotated[int | None, Option(min=1, help="Passes of the HMMs over the text. By default 3.")] = None,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
) -> None:
    """Align words with no gold. Writes one line of 0-based i-j links for each pair."""
    if target and target_text:
        raise InputError("the target sentences are named twice")
    target_text = target or target_text
    options.check_output(output, bitext, target_text)
    if save is not None:
        options.check_model_output(save, bitext, target_text)
        options.check_distinct(save, output)
    model = plait.tasks.Aligner(epochs=epochs)
    with progress_bar() as progress:
        # The text is read once, and so may come from a pipe.
        corpus = model._fit_text(bitext, target_text, progress)
    model.threshold = model.threshold if threshold is None else threshold
    if save is not None:
        model.save(save)
        note(f"saved {save}")
    with writing(output) as out:
        out.writelines(model._lines_of(corpus, probabilities, decode))
