"""A sentence as the lines of CoNLL-U: its own with some fields replaced, or new ones."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from plait.data.universal import valid_text

if TYPE_CHECKING:
    from plait.data.doc import Doc

CONLLU_FIELDS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
CONLLU_COLUMNS = tuple(map(str.lower, CONLLU_FIELDS))

_Tokens = Sequence[tuple[range, int, int, str, str]]
_ESCAPES = {" ": r"\s", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
_SPECIAL = re.compile("[^A-Za-z0-9]")


def as_fields(labels: Sequence[str]) -> Sequence[str]:
    """A program may train on labels that no field of a file can hold."""
    if all(map(str.strip, labels)) and "".join(labels).isprintable():
        return labels
    return [re.sub(r"[\t\n\r\0]", " ", label) if label.strip() else "_" for label in labels]


def conllu_of(sentence: Doc, offsets: bool = False, probabilities: bool = False) -> str:
    """One that was read from CoNLL-U comes back as it was, but for the fields that have changed."""
    notes = _word_notes(sentence, offsets, probabilities)
    if sentence.location.format == "conllu" and sentence.location.lines:
        return "\n".join([*_updated_lines(sentence, notes), ""])
    tokens = list(sentence.token_rows())
    return "\n".join([*_heading(sentence, tokens), *_new_rows(sentence, tokens, notes, offsets), "", ""])


def document_comments(fields: Mapping[str, Any]) -> list[str]:
    """The lines that open a document with these fields. What is not plain text on one line is written as JSON."""

    def written(value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        return text if text.isprintable() and text == valid_text(text) else json.dumps(value, default=str)

    others = (f"# meta::{written(name)} = {written(value)}" for name, value in fields.items() if name != "id")
    return [f"# newdoc id = {written(fields['id'])}", *others]


def comment_key(line: str) -> str:
    return next(iter(line[1:].replace("=", " ", 1).split(maxsplit=1)), "")


def starts_paragraph(comments: Sequence[str]) -> bool:
    return any(comment_key(line) in ("newpar", "newdoc") for line in comments)


def _word_notes(sentence: Doc, offsets: bool, probabilities: bool) -> list[tuple[str, ...]]:
    """For each word's MISC. The list is empty if none are wanted."""
    notes, shift = [], sentence.start
    if offsets:
        notes.append([f"TokenRange={shift + start}:{shift + end}" for start, end in sentence.offsets or ()])
    for name in filter(sentence.probabilities, CONLLU_COLUMNS) if probabilities else ():
        key = "Arc" if name == "head" else name.title()
        notes.append([f"{key}Prob={probability:.4f}" for probability in sentence.probabilities(name)])
    return list(zip(*notes))


def _updated_lines(sentence: Doc, notes: Sequence[Sequence[str]]) -> list[str]:
    lines, places = list(sentence.location.lines), sentence.location.word_lines
    rows = [lines[place].split("\t") for place in places]
    for index, name in enumerate(CONLLU_COLUMNS):
        if name in (sentence.predicted or sentence.columns):
            for row, label in zip(rows, sentence.column(name)):
                if row[index] != label and (name in sentence.predicted or row[index].strip(" ") != label):
                    row[index] = label if label.isalnum() else as_fields([label])[0]
    for row, word_notes in zip(rows, notes):
        row[9] = _with_notes(row[9].strip(" "), word_notes)
    for place, row in zip(places, rows):
        lines[place] = "\t".join(row)
    return lines


def _heading(sentence: Doc, tokens: _Tokens) -> list[str]:
    """The ID and the text stay where the given comments have them."""
    text = "".join([valid_text(token) + (" " if spaces else "") for _, _, _, token, spaces in tokens]).rstrip()
    ours = {"sent_id": f"# sent_id = {sentence.id}", "text": f"# text = {text}"}
    lines = [
        ours.pop(key, "") if (key := comment_key(line)) in ("sent_id", "text") else line for line in sentence.comments
    ]
    if sentence.starts_paragraph and not starts_paragraph(sentence.comments):
        lines.append("# newpar")
    return [*filter(None, lines), *ours.values()]


def _new_rows(sentence: Doc, tokens: _Tokens, notes: Sequence[Sequence[str]], offsets: bool) -> Iterator[str]:
    columns = [sentence.forms, *map(sentence.column, CONLLU_COLUMNS[2:9])]
    rows, misc = list(map("\t".join, zip(*map(as_fields, columns)))), sentence.column("misc")
    yield from sentence.empty_nodes.get(0, ())
    for words, start, end, text, spaces in tokens:
        spacing = _spacing_notes(text, spaces, "" if words.start else sentence.spaces_before)
        if len(words) > 1:
            if offsets:
                spacing.append(f"TokenRange={sentence.start + start}:{sentence.start + end}")
            of_token = _with_notes(sentence.multiwords[words.start].misc, spacing, "SpaceAfter")
            yield f"{words.start + 1}-{words.stop}\t{valid_text(text)}\t_\t_\t_\t_\t_\t_\t_\t{of_token}"
            spacing = []
        for word in words:
            of_word = _with_notes(misc[word], [*spacing, *notes[word]] if notes else spacing, "SpaceAfter")
            yield f"{word + 1}\t{rows[word]}\t{of_word}"
            yield from sentence.empty_nodes.get(word + 1, ())


def _spacing_notes(token: str, after: str, before: str) -> list[str]:
    """What it takes to rebuild the text from the forms."""
    notes = []
    if after != " ":
        notes.append(f"SpacesAfter={_escaped(after)}" if after else "SpaceAfter=No")
    if before:
        notes.append(f"SpacesBefore={_escaped(before)}")
    if valid_text(token) != token:
        notes.append(f"Original={_escaped(token)}")
    return notes


def _with_notes(misc: str, notes: Sequence[str], outdated: str = "") -> str:
    """A note takes the place of a given one with its name. A given one named `outdated` goes in any case."""
    if misc == "_":
        return "|".join(notes) or "_"
    new = {note.partition("=")[0]: note for note in notes}
    given = [(note.partition("=")[0], note) for note in misc.split("|") if note]
    kept = [new.pop(name, note) for name, note in given if name != outdated or name in new]
    return "|".join([*kept, *new.values()]) or "_"


def _escaped(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        return _ESCAPES.get(match[0]) or (f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}")

    return _SPECIAL.sub(escape, text)
