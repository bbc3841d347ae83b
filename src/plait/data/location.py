"""Where a text came from."""

from collections.abc import Sequence
from typing import NamedTuple

from plait.errors import InputError


class SheetRow(NamedTuple):
    header: Sequence[str]
    cells: Sequence[str]
    delimiter: str


class SourceLocation(NamedTuple):
    """For messages and, in a file with a word a line, for writing the input back.

    Attributes:
        name: of the file, or of a record within one.
        line: where `lines` start, counted from 1.
        format: the name of its reader.
        lines: the sentence as the file has it, with its comments and the break after it.
        word_lines: which of `lines` are the words.
        width: the number of columns in the file.
        row: in a spreadsheet.
    """

    name: object = None
    line: int | None = None
    format: str | None = None
    lines: Sequence[str] = ()
    word_lines: Sequence[int] = ()
    width: int = 0
    row: SheetRow | None = None

    def __str__(self) -> str:
        parts = self.name, self.line and f"line {self.line_of(0)}"
        return ", ".join(str(part) for part in parts if part)

    def line_of(self, word: int) -> int | None:
        return self.line + self.word_lines[word] if self.line and self.word_lines else self.line

    def of_word(self, word: int) -> "SourceLocation":
        return SourceLocation(self.name, self.line_of(word))

    def fault(self, cause: str, word: int = 0) -> InputError:
        return InputError(cause, self.name, self.line_of(word))
