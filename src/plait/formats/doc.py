"""A text with its annotations: what every reader of texts gives, whatever the format and the task."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from plait.formats.marks import Marks
from plait.formats.records import Place
from plait.formats.spans import AnnotatedSpan
from plait.formats.tokens import Offsets


class Document(NamedTuple):
    """What the input does not give is None.

    Attributes:
        spans: entities or slots, over characters and in order, however they were given. They may overlap.
        fields: those of its record that a prediction carries along, such as an ID.
        offsets: of its tokens.
        tags: one for each token, if that is how the spans were given. Only these can be partial.
        intent: "" if an annotator was asked for one, and chose none.
    """

    text: str
    spans: Sequence[AnnotatedSpan] = ()
    place: Place = Place()
    fields: Mapping[str, Any] = {}
    offsets: Offsets | None = None
    tags: list[str] | None = None
    intent: str | None = None

    @property
    def tokens(self) -> list[str]:
        return [self.text[start:end] for start, end in self.offsets or ()]


class ReadOptions(NamedTuple):
    """What a task tells a reader.

    Attributes:
        of_queries: only formats with intents are read, and messages speak of queries and slots.
        tag_names: stand for tags that are numbers.
        marks: of partial tags.
        to_keep: the labels are constraints on a prediction, so tags without tokens are for the model's own tokens.
    """

    of_queries: bool = False
    tag_names: Sequence[str] = ()
    marks: Marks = Marks()
    to_keep: bool = False

    @property
    def text_noun(self) -> str:
        return "query" if self.of_queries else "text"

    @property
    def span_noun(self) -> str:
        return "slot" if self.of_queries else "span"
