"""Which columns of a file a tagger reads, and which it predicts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from plait.errors import InputError
from plait.formats.conll import CONLLU_FIELDS

Column = int | str


class Columns(NamedTuple):
    """Columns of the training file, counted from 0."""

    inputs: list[int]
    targets: list[int]
    width: int
    is_conllu: bool

    @classmethod
    def choose(
        cls, inputs: Sequence[Column], targets: Sequence[Column], width: int, is_conllu: bool, source: str
    ) -> "Columns":
        """From the user's 1-based numbers or field names, either list empty for the default."""

        def index(column: Column) -> int:
            if str(column).upper() in CONLLU_FIELDS and is_conllu:
                return CONLLU_FIELDS.index(str(column).upper())
            if not str(column).isdecimal():
                names = f"or one of {', '.join(CONLLU_FIELDS[1:])}" if is_conllu else "since the file is not CoNLL-U"
                raise InputError(f"a column must be a number from 1 up, {names}, not {column!r}", source)
            if not 1 <= int(column) <= width:
                raise InputError(f"there is no column {column}: the columns are 1 to {width}", source)
            return int(column) - 1

        read, predicted = [index(each) for each in inputs], [index(each) for each in targets]
        predicted = predicted or [CONLLU_FIELDS.index("UPOS") if is_conllu else width - 1]
        read = read or ([1] if is_conllu else [column for column in range(width) if column not in predicted])
        columns = cls(read, predicted, width, is_conllu)
        if not read:
            raise InputError("no column is left for the words; each line needs a word and then its tag", source)
        for column in read + predicted:
            if (read + predicted).count(column) > 1:
                raise InputError(f"{columns.name(column)} is named twice among the inputs and targets", source)
        if is_conllu and 0 in predicted:
            raise InputError("ID cannot be a target", source)
        return columns

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Columns":
        inputs, targets = ([each + 1 for each in fields[name]] for name in ("inputs", "targets"))
        return cls.choose(inputs, targets, int(fields["width"]), bool(fields["is_conllu"]), "its columns")

    def name(self, column: int) -> str:
        return CONLLU_FIELDS[column] if self.is_conllu else f"column {column + 1}"

    def locate(self, width: int, is_conllu: bool, with_gold: bool, source: object, line: int | None) -> "Columns":
        """The same columns in another file. One to predict on may lack the targets, or hold the inputs alone."""
        if is_conllu and not self.is_conllu:
            raise InputError("this is CoNLL-U, but the model was trained on plain columns", source, line)
        if is_conllu or width == self.width:
            return self
        inputs, targets = self.inputs, self.targets
        if self.is_conllu or (width == len(inputs) and not with_gold):
            order = sorted(inputs)
            inputs, targets = [order.index(each) for each in inputs], [len(inputs) + i for i in range(len(targets))]
        elif width == self.width - len(targets) and not with_gold:
            inputs = [each - sum(target < each for target in targets) for each in inputs]
        needed = self.inputs + self.targets if with_gold else self.inputs
        if max(inputs + targets if with_gold else inputs) >= width:
            wanted = ", ".join(map(self.name, needed))
            raise InputError(f"{width} column{'s' * (width != 1)} here, but the model needs {wanted}", source, line)
        return Columns(inputs, targets, width, is_conllu)
