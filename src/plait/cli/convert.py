"""`plait convert`."""

from typing import Annotated, Any

from typer import Argument, Option

import plait
from plait.cli import options
from plait.cli.flags import chosen_options, with_flags
from plait.data.files import source_name
from plait.errors import InputError


@with_flags(chosen=chosen_options("column", "labels"))
def convert(
    source: Annotated[
        str, Argument(metavar="IN", help='A file or a folder; "-" is standard input.', show_default=False)
    ],
    output: Annotated[str, Argument(metavar="OUT", help="Its ending tells the format.", show_default=False)],
    chosen: dict[str, Any],
    source_format: Annotated[str | None, Option("--from", metavar="FORMAT", help="If IN's name would mislead.")] = None,
    output_format: Annotated[str | None, Option("--to", metavar="FORMAT", help="Such as label-studio.")] = None,
) -> None:
    """Write annotated texts in another format. A warning names what that cannot hold."""
    options.check_output(output, None, source)
    if not (docs := plait.read(source, source_format, **options.parsed(chosen))):
        raise InputError("there is nothing to convert", source_name(source))
    plait.write(docs, output, output_format)
