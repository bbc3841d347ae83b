"""A text with its sentences, tokens and words, and how they are written as CoNLL-U."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from plait.data.universal import valid_text
from plait.display.drawing import draw_arcs

_ESCAPES = {" ": r"\s", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
_SPECIAL = re.compile("[^A-Za-z0-9]")


@dataclass(slots=True)
class Word:
    """A row of CoNLL-U. `start` and `end` count characters of the text; `head` counts words, with 0 for the root."""

    form: str
    start: int
    end: int
    id: int = 0
    lemma: str = "_"
    upos: str = "_"
    xpos: str = "_"
    feats: str = "_"
    head: int = -1
    deprel: str = "_"
    deps: str = "_"
    misc: str = "_"
    upos_probability: float = 1.0
    arc_probability: float = 1.0


@dataclass(slots=True)
class Token:
    """`text` is exactly the text from `start` to `end`. A token such as French "du" has several words."""

    text: str
    start: int
    end: int
    spaces_after: str
    words: list[Word]
    misc: str = "_"
    form: str = field(init=False)

    def __post_init__(self) -> None:
        self.form = valid_text(self.text)


@dataclass(slots=True)
class AnalysedSentence:
    """`comments` and `empty_nodes`, by the word that they follow, are lines of CoNLL-U that was given.

    `document` has the other fields of the record that its text is from.
    """

    tokens: list[Token]
    id: str = "1"
    starts_paragraph: bool = False
    spaces_before: str = ""
    comments: list[str] = field(default_factory=list)
    empty_nodes: dict[int, list[str]] = field(default_factory=dict)
    document: Mapping[str, Any] = field(default_factory=dict)

    @property
    def words(self) -> list[Word]:
        return [word for token in self.tokens for word in token.words]

    @property
    def start(self) -> int:
        return self.tokens[0].start

    @property
    def end(self) -> int:
        return self.tokens[-1].end

    @property
    def text(self) -> str:
        return "".join(token.text + token.spaces_after for token in self.tokens[:-1]) + self.tokens[-1].text

    def to_conllu(self, offsets: bool = False, probabilities: bool = False) -> str:
        return "\n".join([*self._heading(), *self._rows(offsets, probabilities), "", ""])

    def to_svg(self) -> str:
        words = self.words
        arcs = [(each.head, each.id, each.deprel, each.arc_probability) for each in words]
        return draw_arcs([each.form for each in words], arcs)

    _repr_svg_ = to_svg

    def _heading(self) -> list[str]:
        text = "".join(token.form + " " * bool(token.spaces_after) for token in self.tokens).rstrip()
        own = {"sent_id": f"# sent_id = {self.id}", "text": f"# text = {text}"}
        lines = [
            own.pop(key, "") if (key := comment_key(each)) in ("sent_id", "text") else each for each in self.comments
        ]
        is_marked = any(comment_key(each) in ("newpar", "newdoc") for each in self.comments)
        return [*filter(None, lines), *["# newpar"] * (self.starts_paragraph and not is_marked), *own.values()]

    def _rows(self, offsets: bool, probabilities: bool) -> Iterator[str]:
        yield from self.empty_nodes.get(0, ())
        for token in self.tokens:
            notes, words = self._notes(token), token.words
            if len(words) > 1:
                misc = _misc(token.misc, notes + [f"TokenRange={token.start}:{token.end}"] * offsets)
                yield f"{words[0].id}-{words[-1].id}\t{token.form}\t_\t_\t_\t_\t_\t_\t_\t{misc}"
            for word in words:
                own = notes if len(words) == 1 else []
                if offsets:
                    own.append(f"TokenRange={word.start}:{word.end}")
                if probabilities:
                    own += f"UposProb={word.upos_probability:.4f}", f"ArcProb={word.arc_probability:.4f}"
                yield (
                    f"{word.id}\t{word.form}\t{word.lemma}\t{word.upos}\t{word.xpos}\t{word.feats}\t{word.head}\t"
                    f"{word.deprel}\t{word.deps}\t{_misc(word.misc, own)}"
                )
                if self.empty_nodes:
                    yield from self.empty_nodes.get(word.id, ())

    def _notes(self, token: Token) -> list[str]:
        """What it takes to rebuild the text from the forms."""
        after, notes = token.spaces_after, []
        if after != " ":
            notes.append(f"SpacesAfter={_escaped(after)}" if after else "SpaceAfter=No")
        if self.spaces_before and token is self.tokens[0]:
            notes.append(f"SpacesBefore={_escaped(self.spaces_before)}")
        if token.form != token.text:
            notes.append(f"Original={_escaped(token.text)}")
        return notes


@dataclass
class Analysis:
    """What a `Pipeline` says of one text. Offsets count its code points, and `fields` are the rest of its record."""

    text: str
    sentences: list[AnalysedSentence]
    fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def tokens(self) -> list[Token]:
        return [token for sentence in self.sentences for token in sentence.tokens]

    @property
    def words(self) -> list[Word]:
        return [word for sentence in self.sentences for word in sentence.words]

    def to_conllu(self, offsets: bool = False, probabilities: bool = False) -> str:
        return "".join(each.to_conllu(offsets, probabilities) for each in self.sentences)

    def to_svg(self, sentence: int = 0) -> str:
        return self.sentences[sentence].to_svg()

    def _repr_svg_(self) -> str | None:
        return self.to_svg() if self.sentences else None


def document_comments(fields: Mapping[str, Any]) -> list[str]:
    """The lines that open a document with these fields. What is not plain text on one line is written as JSON."""

    def written(value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        return text if text.isprintable() and text == valid_text(text) else json.dumps(value, default=str)

    others = (f"# meta::{written(name)} = {written(value)}" for name, value in fields.items() if name != "id")
    return [f"# newdoc id = {written(fields['id'])}", *others]


def comment_key(line: str) -> str:
    return next(iter(line[1:].replace("=", " ", 1).split(maxsplit=1)), "")


def _misc(given: str, notes: list[str]) -> str:
    """A note takes the place of a given one with its name."""
    if given == "_":
        return "|".join(notes) or "_"
    own = {each.partition("=")[0]: each for each in notes}
    names = [(each.partition("=")[0], each) for each in given.split("|")]
    kept = (own.pop(name, each) for name, each in names if name != "SpaceAfter" or name in own)
    return "|".join([*kept, *own.values()]) or "_"


def _escaped(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        return _ESCAPES.get(match[0]) or (f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}")

    return _SPECIAL.sub(escape, text)
