"""What `predict_file` writes for each task, and so which names it may be given."""

from inspect import signature
from pathlib import Path
from typing import Any

from plait.data import outputs
from plait.data.files import PathLike, extension
from plait.data.outputs import Content, check_ending, check_not_input
from plait.data.records import opens_json, with_first_line
from plait.errors import InputError

_CONTENTS = {
    "intent": outputs.JSON_LINES,
    "entities": outputs.JSON_LINES,
    "parser": outputs.CONLLU,
    "pipeline": outputs.CONLLU,
    "bilingual": outputs.CONLLU,
    "constituency": outputs.TREES,
    "aligner": outputs.TSV,
    "joint": outputs.TSV,
}
# The option that an ending stands for, in the tasks that have it, and what is then written.
_FORMS = {"html": outputs.HTML, "as_json": outputs.JSON_LINES}


def options_for_output(model: Any, source: PathLike, output: PathLike, options: dict[str, Any]) -> dict[str, Any]:
    """`options` with the form that the output's ending asks for.

    Raises:
        InputError: the task cannot write that form, or an output would take the place of something that it lacks.
    """
    accepted = signature(model._write_predictions).parameters
    if not any(map(options.get, _FORMS)):
        asked = (name for name, form in _FORMS.items() if name in accepted and extension(output) in form.endings)
        options = options | dict.fromkeys(asked, True)
    content = _content(model.task, source, options)
    check_ending(output, content)
    check_not_input(output, options.get("target_text"))
    if not (outputs.is_among(output, [source]) and _holds_input(model, content, source)):
        check_not_input(output, source)
    if (links := options.get("links_out")) is not None:
        check_ending(links, outputs.TSV)
        check_not_input(links, source, options.get("target_text"))
        if str(links) == str(output) or outputs.is_among(links, [output]):
            raise InputError("two outputs have this name; choose another for one of them", links)
    return options


def _content(task: str, source: PathLike, options: dict[str, Any]) -> Content:
    if options.get("html"):
        return outputs.HTML
    if options.get("as_json") or options.get("n_best"):
        return outputs.JSON_LINES
    return _CONTENTS.get(task) or outputs.columns_like(source)


def _holds_input(model: Any, content: Content, source: PathLike) -> bool:
    """Whether the output has all of the input but for what is predicted, and so may take its place."""
    task = model.task
    if content is outputs.HTML or task in ("aligner", "bilingual") or outputs.is_brat(source):
        return False
    if task in ("intent", "entities"):
        # Only plain texts come back whole.
        is_plain = Path(source).is_file() and extension(source) in ("", ".txt")
        return is_plain and not opens_json(with_first_line(source)[0])
    return content is not outputs.JSON_LINES and (task != "pipeline" or extension(source) == ".conllu")
