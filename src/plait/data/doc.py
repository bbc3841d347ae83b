"""A text with its annotations: what every reader gives, every task fills, and every writer and scorer takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from plait.caching import cached_property
from plait.data.conllu_rows import conllu_of
from plait.data.location import SourceLocation
from plait.data.spans import SCHEMES, AnnotatedSpan, is_span_tag, write_tags
from plait.data.tokens import TOKEN_OR_ADDRESS, Offsets, over_characters, over_tokens, with_offsets
from plait.data.words import Token, Word, noun_phrases
from plait.display.drawing import draw_arcs
from plait.display.pages import as_html

if TYPE_CHECKING:
    from plait.data.tree import Tree

_NOWHERE = SourceLocation()


class Predicted(NamedTuple):
    """How sure a model is of a column that it filled.

    Attributes:
        probabilities: of each word's label.
        span_probabilities: of each span, if the labels are span tags.
        n_best: the likeliest labellings, each a dict as JSON has it.
    """

    probabilities: Sequence[float] = ()
    span_probabilities: Sequence[float] | None = None
    n_best: Sequence[Mapping[str, Any]] | None = None


class LabelPosterior(NamedTuple):
    """What may be true of a text that several people or rules labelled. A layer's true spans do not overlap."""

    layers: Sequence[Sequence[AnnotatedSpan]]
    intents: Mapping[str, float]
    by_rules: bool = False

    @property
    def spans(self) -> list[AnnotatedSpan]:
        return [span for layer in self.layers for span in layer]


class Multiword(NamedTuple):
    """A token of several words, as French "du" is. `stop` is one past its last word."""

    stop: int
    misc: str = "_"


class Doc:
    """A sentence, or a text of several. Give it a text, the forms of its words, or both.

    Attributes:
        text: if it is not given, the forms with spaces between.
        forms: the words as strings. Empty if the text is not tokenised.
        offsets: of each word in `text`. None if the text is not tokenised.
        columns: a label for each word, by name: CoNLL-U's fields in lower case, "tags" for span tags, or a plain
            file's "column 1", "column 2" and so on. "_" is not known.
        spans: entities or slots, over characters and in order. They may overlap. If not given, those of "tags".
        intent: "" if an annotator was asked for one, and chose none.
        tree: its constituents.
        fields: those of its record that a prediction carries along, such as an ID.
        annotator, text_id: who labelled it, and what other annotations of the text share. An annotation tool's number
            for a text holds only within one project, so that ID is a pair of the number and the text.
        predicted: what a model has filled: columns by name, "spans", "intent" or "tree".
        start: of a sentence's `text` within the whole text.
        multiwords: by their first word.
    """

    # Most are never set, so that a sentence costs little more than its lists.
    intent: str | None = None
    intent_probability: float | None = None
    intent_marginals: tuple[Sequence[str], Sequence[float]] = (), ()
    typicality: float | None = None
    in_scope: bool | None = None
    annotator: str | None = None
    text_id: Any = None
    posterior: LabelPosterior | None = None
    tree: Tree | None = None
    fields: Mapping[str, Any] = {}
    predicted: Mapping[str, Predicted] = {}
    # A sentence of running text has these too. `comments` and `empty_nodes` are lines of CoNLL-U.
    id = "1"
    start = 0
    starts_paragraph = False
    spaces_before = spaces_after = ""
    multiwords: Mapping[int, Multiword] = {}
    comments: Sequence[str] = ()
    empty_nodes: Mapping[int, Sequence[str]] = {}
    _sentences: list[Doc] | None = None

    def __init__(
        self,
        text: str | None = None,
        forms: list[str] | None = None,
        columns: dict[str, list[str]] | None = None,
        location: SourceLocation = _NOWHERE,
        **attributes: Any,
    ) -> None:
        self.columns, self.location = {} if columns is None else columns, location
        if attributes:
            self._set(attributes)
        if text is not None:
            self.text = text
        if forms is None:
            offsets = vars(self).setdefault("offsets", None)
            forms = [self.text[start:end] for start, end in offsets or ()] if text else []
        self.forms: list[str] = forms

    @classmethod
    def of_sentences(cls, text: str, sentences: list[Doc], **attributes: Any) -> Self:
        """The whole text, whose columns are those of its sentences end to end. Heads count within a sentence."""
        names = dict.fromkeys(name for sentence in sentences for name in sentence.columns)
        columns = {name: [label for sentence in sentences for label in sentence.column(name)] for name in names}
        forms = [form for sentence in sentences for form in sentence.forms]
        offsets = [(part.start + start, part.start + end) for part in sentences for start, end in part.offsets or ()]
        return cls(text, forms, columns, offsets=offsets, _sentences=sentences, **attributes)

    def _set(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            if name not in vars(self) and not hasattr(Doc, name):
                raise TypeError(f"a Doc has no {name!r}")
            if name == "spans" and not all(type(span) is AnnotatedSpan for span in value):
                value = [span if isinstance(span, AnnotatedSpan) else AnnotatedSpan(*span) for span in value]
            setattr(self, name, value)

    @cached_property
    def text(self) -> str:
        return " ".join(self.forms)

    @cached_property
    def offsets(self) -> Offsets | None:
        return with_offsets(self.forms, self.text)[1]

    @cached_property
    def spans(self) -> Sequence[AnnotatedSpan]:
        return over_characters(self.tags, self.offsets or []) if self.tags else []

    @property
    def tags(self) -> list[str] | None:
        """Span tags, if that is how the spans were given. Only these can be partial."""
        return self.columns.get("tags")

    @tags.setter
    def tags(self, tags: list[str] | None) -> None:
        others = {name: labels for name, labels in self.columns.items() if name != "tags"}
        self.columns = others if tags is None else {**others, "tags": tags}

    @property
    def heads(self) -> list[int]:
        """Each word's, counted from 1, with 0 for the root and -1 where it is not given.

        Raises:
            InputError: one is out of range, or they form a cycle.
        """
        heads = [-1]
        for word, head in enumerate(self.column("head")):
            if head != "_" and not (head.isdecimal() and len(head) < 9 and int(head) <= len(self)):
                raise self.location.fault(f"HEAD is {head!r}, but must be _ or a number from 0 to {len(self)}", word)
            heads.append(-1 if head == "_" else int(head))
        reached_from = [0] * len(heads)
        for start in range(1, len(heads)):
            word = start
            while word > 0 and not reached_from[word]:
                reached_from[word], word = start, heads[word]
            if word > 0 and reached_from[word] == start:
                raise self.location.fault(f"the heads form a cycle through word {word}", word - 1)
        return heads[1:]

    def check_heads(self) -> None:
        _ = self.heads

    @property
    def cats(self) -> dict[str, float]:
        """Each intent's probability, the likeliest first. The rivals share what calibration leaves them."""
        if not self.intent:
            return {}
        share = 1.0 if self.intent_probability is None else self.intent_probability
        rivals = {name: float(marginal) for name, marginal in zip(*self.intent_marginals) if name != self.intent}
        scale = (1 - share) / (sum(rivals.values()) or 1.0)
        ranked = sorted(rivals, key=rivals.__getitem__, reverse=True)
        return {self.intent: share} | {name: round(min(scale * rivals[name], share), 4) for name in ranked}

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_filler(self) -> bool:
        """Lines of a file that hold no sentence, such as a second blank line. They are there to be written back."""
        return not self.forms and bool(self.location.lines)

    def __len__(self) -> int:
        return len(self.forms)

    def __bool__(self) -> bool:
        return bool(self.forms or self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Doc) and self._content() == other._content()

    def _content(self) -> tuple[Any, ...]:
        layers = self.columns, list(self.spans), self.intent, self.tree, self.predicted
        return self.text, self.forms, self.offsets, layers

    def __repr__(self) -> str:
        return f"Doc({self.text!r})"

    def column(self, key: str | int) -> list[str]:
        """By name, or by its place among the columns. One that is absent is all "_"."""
        if isinstance(key, int):
            return list(self.columns.values())[key] if self.columns else []
        return self.columns.get(key) or ["_"] * len(self.forms)

    def probabilities(self, column: str) -> Sequence[float]:
        return self.predicted[column].probabilities if column in self.predicted else ()

    def annotate(self, layer: str, labels: list[str] | None = None, *confidence: Any, **named: Any) -> None:
        """Record that a model has filled a layer. For a column, give its labels, and any fields of `Predicted`."""
        if labels is not None:
            self.columns[layer] = labels
        self.predicted = {**self.predicted, layer: Predicted(*confidence, **named)}

    def replace(self, **changes: Any) -> Self:
        """A copy that can be annotated without changing this one. New `offsets` bring their own `forms`."""
        copy = object.__new__(type(self))
        copy.__dict__ = vars(self) | {"columns": dict(self.columns)}
        if changes:
            copy._set(changes)
            if "offsets" in changes and "forms" not in changes:
                copy.forms = [copy.text[start:end] for start, end in copy.offsets or ()]
        return copy

    def without(self, *columns: str) -> Self:
        """A copy in which these columns are not known, and which has no spans, intent or tree."""
        unknown = {name: ["_"] * len(self) for name in columns if name in self.columns}
        return self.replace(columns=self.columns | unknown, spans=[], intent=None, tree=None)

    def select(self, words: Sequence[int]) -> Doc:
        """A sentence of some of the words, with their columns, their offsets and their lines for messages."""
        lines, offsets = self.location.word_lines, self.offsets or []
        return Doc(
            self.text,
            [self.forms[word] for word in words],
            {name: [labels[word] for word in words] for name, labels in self.columns.items()},
            self.location._replace(word_lines=[lines[word] for word in words] if lines else ()),
            offsets=[offsets[word] for word in words],
        )

    def tokenized(self) -> Self:
        """Itself if it has words. Otherwise cut wherever the kind of character changes, but not in an address."""
        return self if self.forms else self.replace(offsets=[m.span() for m in TOKEN_OR_ADDRESS.finditer(self.text)])

    @property
    def sentences(self) -> list[Doc]:
        if self._sentences is not None:
            return self._sentences
        return [self] if self.forms else []

    @sentences.setter
    def sentences(self, sentences: list[Doc]) -> None:
        self._sentences = sentences

    @property
    def words(self) -> list[Word]:
        return [Word(sentence, index) for sentence in self.sentences for index in range(len(sentence))]

    @property
    def tokens(self) -> list[Token]:
        return [
            Token(text, part.start + start, part.start + end, spaces, [Word(part, index) for index in words])
            for part in self.sentences
            for words, start, end, text, spaces in part.token_rows()
        ]

    def token_rows(self) -> Iterator[tuple[range, int, int, str, str]]:
        """For each token of a sentence: its words, its offsets, its text and the spaces after it."""
        offsets, text, first = self.offsets or [], self.text, 0
        while first < len(offsets):
            stop = self.multiwords[first].stop if first in self.multiwords else first + 1
            start, end = offsets[first][0], offsets[stop - 1][1]
            spaces = text[end : offsets[stop][0]] if stop < len(offsets) else text[end:] + self.spaces_after
            yield range(first, stop), start, end, text[start:end], spaces
            first = stop

    @property
    def noun_phrases(self) -> list[AnnotatedSpan]:
        """The innermost NPs of its constituents; or, by its dependencies, each noun with the modifiers before it."""
        return [
            AnnotatedSpan(first.start - self.start, last.end - self.start, "NP")
            for sentence in self.sentences
            for first, last in noun_phrases(sentence)
        ]

    def tagged(self) -> Self:
        """With words, and with its spans as their `tags`. Of spans that overlap, those are the first and outermost."""
        doc = self.tokenized()
        if doc.tags is not None:
            return doc
        spans = over_tokens(sorted(self.spans, key=lambda span: (span.start, -span.end)), doc.offsets or [])
        return doc.replace(tags=write_tags(spans, len(doc), SCHEMES["IOB2"]))

    def spans_of(self, column: str) -> list[AnnotatedSpan]:
        """What a column marks, with any probabilities: its spans if it holds span tags, or else each word."""
        labels, offsets = self.column(column), self.offsets or []
        of_words, of_spans, _ = self.predicted.get(column, Predicted())
        if of_spans is not None or (column not in self.predicted and all(map(is_span_tag, labels))):
            spans, probabilities = over_characters(labels, offsets), of_spans or ()
        else:
            spans, probabilities = [AnnotatedSpan(*bounds, label) for bounds, label in zip(offsets, labels)], of_words
        return [
            AnnotatedSpan(span.start, span.end, span.type, probability=share)
            for span, share in zip_longest(spans, probabilities)
        ]

    def label_columns(self) -> dict[str, list[str]]:
        """Those that say something: not the words or their numbers, nor a field of CoNLL-U that is all "_"."""
        return {
            name: labels
            for name, labels in self._distinct_columns()
            if "form" not in self.columns or name in self.predicted or set(labels) - {"_"}
        }

    def _distinct_columns(self) -> Iterator[tuple[str, list[str]]]:
        """A plain file's columns may be the `forms` and the `tags` too."""
        for name, labels in self.columns.items():
            is_twin = name.startswith("column ") and (labels is self.forms or labels is self.tags)
            if name not in ("id", "form") and not is_twin:
                yield name, labels

    def to_columns(self) -> dict[str, list[Any]]:
        """A list for each field of its words, with the probabilities of those that a model filled."""
        columns: dict[str, list[Any]] = {"id": [word.id for word in self.words], "form": self.forms}
        columns.update(self._distinct_columns())
        for name in self.columns:
            if probabilities := [share for sentence in self.sentences for share in sentence.probabilities(name)]:
                columns[f"{name}_probability"] = probabilities
        return columns

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each word. Heads are numbers, with -1 where one is not known."""
        import pandas

        doc = self if self.forms else self.tagged()
        numbers = [number for number, sentence in enumerate(doc.sentences, 1) for _ in sentence.forms]
        columns = {"sentence": numbers, **doc.to_columns()}
        for name in ("head", "start", "end") if "head" in columns else ("start", "end"):
            columns[name] = [getattr(word, name) for word in doc.words]
        return pandas.DataFrame(columns)

    def to_conllu(self, offsets: bool = False, probabilities: bool = False) -> str:
        """Each sentence, with a blank line after it. `offsets` and `probabilities` go in MISC."""
        texts = (conllu_of(sentence, offsets, probabilities) for sentence in self.sentences)
        return "".join(text.strip("\n").rstrip() + "\n\n" for text in texts)

    def to_svg(self, sentence: int = 0) -> str:
        """A sentence's dependencies, or else its constituents, shaded by probability."""
        doc = self.sentences[sentence] if self.sentences else self
        if doc.tree is not None and ("head" not in doc.columns or "tree" in doc.predicted):
            return doc.tree.to_svg()
        arcs = [(word.head, word.id, word.deprel, word.arc_probability) for word in doc.words if word.head >= 0]
        return draw_arcs(doc.forms, arcs)

    def _repr_svg_(self) -> str | None:
        return self.to_svg() if self.forms and (self.tree is not None or "head" in self.columns) else None

    def _repr_html_(self) -> str:
        return as_html(self)
