"""What a reader or a writer is told."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plait.data.marks import Marks

# Whether some lines, which are given split at their spaces, are each one word. It is asked of a file's first sentence,
# and of any line of white space beyond ASCII's.
OneColumn = Callable[[list[list[str]]], bool]


class ReadOptions(NamedTuple):
    """What a task tells a reader.

    Attributes:
        layer: what the task works on: "columns", "spans", "intent", "dependencies", "tree", or "text" for running
            text. With None, all that the file holds is read.
        gold: the layer is to be trained on or scored, so the file must hold it. Otherwise it is to be predicted, and
            lines that hold no sentence come too, for writing back.
        keep: the labels are constraints on a prediction, so tags without tokens are for the model's own tokens.
        column: of a spreadsheet, the one with the texts: its name, or its number from 1.
        tag_names: stand for tags that are numbers.
        marks: of partial tags.
        whole: a file is one text.
        expect_conllu: half of its fields are enough to know CoNLL-U by, so that a damaged row is reported as such.
        predicted: a spreadsheet's `predicted_intent` and the like are read in place of the gold's column beside them.
        combine: makes one doc of those that several annotators gave for a text. Without it, each stays.
        expect_columns: lines of no other format are a word and its labels, and not texts.
        format: its name, if the file is not to be known by its ending and its first line.
    """

    layer: str | None = None
    gold: bool = True
    keep: bool = False
    column: str | None = None
    tag_names: Sequence[str] = ()
    marks: Marks = Marks()
    whole: bool = False
    is_one_column: OneColumn | None = None
    expect_conllu: bool = False
    expect_columns: bool = False
    target_text: Any = None
    links: Any = None
    link_base: int | None = None
    predicted: bool = False
    combine: Callable[[list[Any]], list[Any]] | None = None
    format: str | None = None

    @property
    def of_queries(self) -> bool:
        return self.layer == "intent"

    @property
    def text_noun(self) -> str:
        return "query" if self.of_queries else "text"

    @property
    def span_noun(self) -> str:
        return "slot" if self.of_queries else "span"


class WriteOptions(NamedTuple):
    """`offsets` are those of words in CoNLL-U, `scores` those of pairs, and `ending` is that of the output's name.

    `types` are those of spans that each have a column.
    """

    probabilities: bool = False
    offsets: bool = False
    scores: bool = False
    ending: str = ""
    types: Sequence[str] = ()
