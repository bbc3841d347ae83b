"""Which columns of a file a tagger reads, and which it predicts."""

import itertools
import warnings
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from plait.data.conllu_rows import CONLLU_FIELDS
from plait.data.doc import Doc
from plait.data.files import source_name
from plait.data.location import SourceLocation
from plait.errors import InputError, InputWarning

Column = int | str
Choice = Column | Sequence[Column]

_SAMPLE, _MOST_COLUMNS = 1_000, 1_000_000
# More lines than this, all with the same number of words, are columns and not text.
_MOST_EVEN_LINES = 30


class Columns(NamedTuple):
    """Columns of the training file, counted from 0."""

    inputs: list[int]
    targets: list[int]
    width: int
    is_conllu: bool
    word_parts: int = 1  # the most that spaces divide a word of training into
    blank_words: tuple[str, ...] = ()  # the words of training that are white space, such as U+3000

    @classmethod
    def choose(cls, inputs: Choice, targets: Choice, width: int, is_conllu: bool, source: str) -> "Columns":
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

        read, predicted = list(map(index, as_list(inputs))), list(map(index, as_list(targets)))
        predicted = predicted or [CONLLU_FIELDS.index("UPOS") if is_conllu else width - 1]
        read = read or ([1] if is_conllu else [column for column in range(width) if column not in predicted])
        columns = cls(read, predicted, width, is_conllu)
        if not read:
            raise InputError("no column is left for the words", source)
        for column in read + predicted:
            if (read + predicted).count(column) > 1:
                raise InputError(f"{columns.name(column)} is named twice among the inputs and targets", source)
        if is_conllu and 0 in predicted:
            raise InputError("ID cannot be a target", source)
        return columns

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Columns":
        inputs, targets = ([column + 1 for column in fields[name]] for name in ("inputs", "targets"))
        if int(fields["width"]) > _MOST_COLUMNS:
            raise ValueError("no file has so many columns")
        columns = cls.choose(inputs, targets, int(fields["width"]), bool(fields["is_conllu"]), "its columns")
        if columns.is_conllu and columns.width != len(CONLLU_FIELDS):
            raise ValueError("CoNLL-U has ten columns")
        blank_words = tuple(map(str, fields["blank_words"]))
        return columns._replace(word_parts=int(fields["word_parts"]), blank_words=blank_words)

    def name(self, column: int) -> str:
        return CONLLU_FIELDS[column] if self.is_conllu else f"column {column + 1}"

    def key(self, column: int) -> str:
        """Among a doc's columns."""
        return self.name(column).lower()

    def locate(self, first: Doc, with_gold: bool) -> "Columns":
        """The same columns in another file. One to predict on may lack the targets, or hold the inputs alone."""
        width, is_conllu, fault = first.location.width, "form" in first.columns, first.location.fault
        if is_conllu and not self.is_conllu:
            raise fault("this is CoNLL-U, but the model was trained on plain columns")
        if is_conllu or (width == self.width and not self.is_conllu):
            return self
        inputs, targets = self.inputs, self.targets
        if self.is_conllu or (width == len(inputs) and not with_gold):
            order = sorted(inputs)
            inputs, targets = list(map(order.index, inputs)), [len(inputs) + i for i in range(len(targets))]
        elif width == self.width - len(targets) and not with_gold:
            inputs = [column - sum(target < column for target in targets) for column in inputs]
        needed = self.inputs + self.targets if with_gold else self.inputs
        if max(inputs + targets if with_gold else inputs) >= width:
            wanted = ", ".join(map(self.name, needed))
            cause = f"{width} column{'' if width == 1 else 's'} here, but the model needs {wanted}"
            raise fault(f"{cause}; {with_labels(first.location.name)}" if with_gold else cause)
        return self._replace(inputs=inputs, targets=targets, width=width, is_conllu=is_conllu)

    def arranged(self, docs: list[Doc], found: "Columns") -> list[Doc]:
        """With their words as forms, and the other columns that were `found` under the names that the model has."""
        places = dict(zip(map(self.key, self.inputs + self.targets), map(found.key, found.inputs + found.targets)))
        words, are_moved = found.key(found.inputs[0]), list(places) != list(places.values())
        for doc in filter(len, docs):
            doc.forms = doc.columns[words]
            if are_moved:
                doc.columns = {key: doc.columns[place] for key, place in places.items() if place in doc.columns}
        return docs

    def trained_on(self, docs: Sequence[Doc], column: int, source: str) -> "Columns":
        """With a record of what the words of training, which are in `column`, are like."""
        sentences = [doc.column(column) for doc in docs]
        words = set(itertools.chain.from_iterable(sentences))
        if len(words) > 2 and docs[0].location.width > 1 and _are_ids(sentences):
            cause = f"column {column + 1} is read as the words, but only counts; name their column with --input"
            warnings.warn(f"{source}: {cause}", InputWarning, stacklevel=2)
        word_parts = max(self.word_parts, *(word.count(" ") + 1 for word in words))
        blank_words = {*self.blank_words, *filter(str.isspace, words)}
        return self._replace(word_parts=word_parts, blank_words=tuple(sorted(blank_words)))

    def is_one_column(self, labels: Set[str], rows: list[list[str]]) -> bool:
        """Whether lines to predict on, here split at their spaces, are words such as "New York"."""
        if len(rows) == 1 and not (text := " ".join(rows[0])).strip():
            return len(self.inputs) == 1 and text in self.blank_words
        if self.word_parts == 1 or len(self.inputs) > 1:
            return False
        sizes = sorted(map(len, rows))
        is_counted, is_labelled = _are_ids([[row[0] for row in rows]]), all(row[-1] in labels for row in rows)
        if sizes[0] == sizes[-1] > 1 and (len(rows) > 2 or is_counted or is_labelled):
            return False
        return sizes[(len(sizes) - 1) // 2] <= self.word_parts

    def check(self, docs: Sequence[Doc], found: "Columns", labels: Set[str], with_gold: bool) -> None:
        """Columns beyond the inputs may hold labels of any kind. Refuse those that show the words to be elsewhere."""
        if found.is_conllu:
            return
        rows = list(itertools.islice((row for doc in docs for row in zip(*doc.columns.values())), _SAMPLE))
        spare = {at: {row[at] for row in rows} for at in range(len(rows[0])) if at not in found.inputs}
        # A full stop is a label in many tag sets, and also a word.
        labelled = {at for at, values in spare.items() if any(map(_has_letter, values & labels))}
        in_place, words = labelled.intersection(found.targets), found.inputs[0]
        if in_place and len(found.inputs) > 1:
            return
        # A column that training did not read may hold anything. States without names read no target.
        read = self.inputs + ([] if all(map(str.isdecimal, labels)) else self.targets)
        unread = set() if self.is_conllu else set(range(self.width)).difference(read)
        if found.width < self.width:
            unread = set(spare) if unread.difference(self.targets) else set()
        has_other_words = any(sum(map(_has_letter, spare[at])) > 1 for at in spare.keys() - in_place)
        if has_other_words and _are_ids([doc.column(words) for doc in docs]):
            cause = f"column {words + 1} only counts, where the model expects the words"
        elif with_gold and not in_place and (elsewhere := labelled - unread):
            cause = f"the model's labels are in column {min(elsewhere) + 1}, not {found.targets[0] + 1}"
        elif not (with_gold or labelled) and _is_running_text(docs[0].location, rows, spare.keys() - unread):
            cause = "this looks like running text; give one word a line, or separate columns with tabs"
        else:
            return
        raise docs[0].location.fault(f"the columns do not match training: {cause}")


def as_list(columns: Choice) -> list[Column]:
    return [columns] if isinstance(columns, int | str) else list(columns)


def with_labels(source: object) -> str:
    """How labels are given, for a message about data that has none."""
    if source == source_name(None):
        return "tags go beside their words, as in fit([list(zip(words, tags)), ...]), since fit takes no separate y"
    return "a tag goes after its word on each line, with a tab or a space between"


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


def _are_ids(columns: Sequence[list[str]]) -> bool:
    """Whether each sentence's column holds the numbers of its words, or its own number."""
    return max(map(len, columns)) > 1 and all(
        all(value.isdecimal() and len(value) < 20 for value in column)
        and {int(b) - int(a) for a, b in itertools.pairwise(column)} in (set(), {0}, {1})
        for column in columns
    )


def _is_running_text(first: SourceLocation, rows: list[tuple[str, ...]], spare: Set[int]) -> bool:
    """Tags nearly always start with capitals or signs, as NN and B-city do, and lemmas start as their words do."""
    if not first.lines or "\t" in first.lines[first.word_lines[0]].rstrip() or len(rows) > _MOST_EVEN_LINES:
        return False
    unlike = [at for at in spare if 2 * sum(row[at][0].lower() == row[0][0].lower() for row in rows) <= len(rows)]
    return any(letter.isalpha() and not letter.isupper() for row in rows for at in unlike for letter in row[at][:2])
