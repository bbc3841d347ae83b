"""`plait combine`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from rich import box
from rich.table import Column, Table
from typer import Argument, Option

import plait
from plait.cli import options
from plait.cli.display import console, show_json
from plait.cli.flags import chosen_options, with_flags
from plait.data import outputs
from plait.data.files import writing
from plait.data.formats import FORMATS, format_named_by, write_chunks
from plait.data.options import WriteOptions
from plait.display.showing import printable
from plait.errors import InputError

_MOST_ROWS = 5


@with_flags(chosen=chosen_options("column"))
def combine(
    annotations: Annotated[
        list[str],
        Argument(
            metavar="ANNOTATIONS...",
            help='Records with an "annotator", an export, or a file or folder for each source. With --rules, texts.',
            show_default=False,
        ),
    ],
    chosen: dict[str, Any],
    output: Annotated[str | None, Option("--output", "-o", metavar="OUT", help="Where to write the records.")] = None,
    rules: Annotated[str | None, Option(metavar="FILE", help="Patterns and lists of names, as more sources.")] = None,
    gold: Annotated[str | None, Option(metavar="FILE", help="The right labels of some texts.")] = None,
    report: Annotated[str | None, Option(metavar="FILE.html", help="Write the report as a page too.")] = None,
    kind: Annotated[
        Literal["annotator", "rule"] | None, Option(help="What the sources are. By default their habits tell.")
    ] = None,
    as_json: options.AsJson = False,
    threads: options.Threads = None,
) -> None:
    """Make one annotation of each text from those of several people or rules, and report how each source does."""
    inputs = [*annotations, rules, gold]
    form = "json" if output and format_named_by(output) == "json" else "jsonl"
    for path, content in [(output, FORMATS[form].content), (report, outputs.HTML)]:
        if path is not None:
            options.check_output(path, content, *inputs)
    if output and report:
        options.check_distinct(output, report)
    if as_json and "-" in (output, report):
        raise InputError("--json prints the report, so the other output needs a file")
    model = plait.tasks.LabelModel(rules, kind).fit(
        annotations[0] if len(annotations) == 1 else list(map(Path, annotations)), gold, **chosen
    )
    if output is not None:
        with writing(output) as out:
            write_chunks([[record.doc for record in model.predict()]], out, form, WriteOptions())
    estimates = model.report()
    if report is not None:
        with writing(report) as page:
            page.write(estimates.to_html())
    if as_json:
        show_json({"sources": estimates.sources, "pairs": estimates.pairs, "doubtful": estimates.doubtful})
        return
    screen = console(stderr="-" in (output, report))
    for title, (header, *rows) in estimates.tables(_MOST_ROWS).items():
        table = Table(
            *(Column(name, overflow="fold") for name in header),
            title=title,
            title_justify="left",
            box=box.SIMPLE_HEAD,
            pad_edge=False,
            collapse_padding=True,
        )
        for row in rows:
            table.add_row(*map(printable, row))
        screen.print(table)
    screen.print(estimates.note, end="\n" if estimates.note else "")
