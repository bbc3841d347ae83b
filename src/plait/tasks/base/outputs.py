"""The format that `predict_file` writes, and whether its output may have the name that it is given."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from plait.data import outputs
from plait.data.files import PathLike, Source, extension
from plait.data.formats import FORMATS, format_named_by, format_of
from plait.data.options import ReadOptions, WriteOptions
from plait.errors import InputError
from plait.tasks.base.options import Options

# Every task can write these, and they always have probabilities.
_GENERAL = ("jsonl", "json", "html", "table")


def plan(task: Any, source: PathLike, output: PathLike, options: Options) -> tuple[str, WriteOptions, Options]:
    """The format that the options or the output's ending ask for, and the options for its writer and for the task.

    Raises:
        InputError: the ending would be false, or an output would take the place of something that it lacks.
    """
    form, named = task.output_format, format_named_by(output)
    content = outputs.CONLLU if form == "columns" and _may_be_conllu(source) else FORMATS[form].content
    if options.html or options.as_json or options.n_best:
        form = "html" if options.html else "json" if named == "json" else "jsonl"
    elif options.fields:
        form = "fields"
    elif named in _GENERAL and extension(output) not in content.endings:
        form = named
    outputs.check_ending(output, content if form == task.output_format else FORMATS[form].content)
    outputs.check_not_input(output, options.target_text)
    if not (outputs.is_among(output, [source]) and _holds_input(task, form, source, options)):
        outputs.check_not_input(output, source)
    if (links := options.links_out) is not None:
        outputs.check_ending(links, outputs.TSV)
        outputs.check_not_input(links, source, options.target_text)
        if str(links) == str(output) or outputs.is_among(links, [output]):
            raise InputError("two outputs have this name; choose another for one of them", links)
    written = WriteOptions(options.probabilities, options.offsets, options.scores, extension(output))
    written = written._replace(types=task.field_names()) if options.fields else written
    return form, written, replace(options, probabilities=options.probabilities or form in _GENERAL)


def _may_be_conllu(source: PathLike) -> bool:
    """A pipe cannot be looked into."""
    return not Path(source).is_file() or format_of(Source(source), ReadOptions("columns", gold=False)) == "conllu"


def _holds_input(task: Any, form: str, source: PathLike, options: Options) -> bool:
    """Whether the output will have all that the input has, and so may take its place."""
    if form != task.output_format or str(source) == "-" or outputs.is_brat(source) or options.target_text:
        return False

    def is_held(doc: Any) -> bool:
        origin = doc.location.format
        if (origin == "conllu" and form in ("columns", "conllu")) or origin == form == "trees":
            return not task.overwrites(doc, options)
        # Columns are appended to, and a line of text comes back whole in its record.
        return origin == form == "columns" or (form == "jsonl" and extension(source) in ("", ".txt") and not doc.fields)

    return all(map(is_held, task.read(source, options)))
