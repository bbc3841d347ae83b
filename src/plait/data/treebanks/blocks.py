"""Files with a word a line. A sentence keeps its lines, so that output differs from input only where it must."""

import re
from collections.abc import Iterable, Iterator

from plait.data.options import OneColumn
from plait.data.tokens import split_on_spaces
from plait.errors import InputError

MOST_WORDS = 50_000
DOCSTART = re.compile(r"-DOCSTART-(?![^ \t])")


def read_blocks(
    lines: Iterable[str], name: str, heading: str | None = None, is_one_column: OneColumn | None = None
) -> Iterator[tuple[int, list[str], int]]:
    """The lines up to and including each sentence break, between the number of the first and how many are no break."""
    first, block = 1, []
    for line in lines:
        block.append(line)
        is_blank = not line or (line.isspace() and not (is_one_column and is_one_column([split_on_spaces(line)])))
        if is_blank or line == heading or (line[0] == "-" and DOCSTART.match(line)):
            yield first, block, len(block) - 1
            first, block = first + len(block), []
        elif len(block) > MOST_WORDS:
            cause = f"this sentence has more than {MOST_WORDS:,} lines, the limit; put a blank line between sentences"
            raise InputError(cause, name, first)
    if block:
        yield first, block, len(block)
