"""Where a prediction differs from the gold, with the words around it."""

from collections.abc import Iterable, Sequence
from typing import Any

from plait.data.doc import Doc
from plait.data.location import SourceLocation
from plait.data.spans import Span
from plait.data.tokens import composed, over_characters, with_offsets
from plait.data.words import Word

Mistake = dict[str, Any]

_CONTEXT = 40


def mistake(
    kind: str, text: str, start: int, end: int, gold: str | None, predicted: str | None, location: SourceLocation
) -> Mistake:
    return {
        "kind": kind,
        "place": str(location),
        "start": start,
        "end": end,
        "before": text[max(start - _CONTEXT, 0) : start],
        "text": text[start:end],
        "after": text[end : end + _CONTEXT],
        "gold": gold,
        "predicted": predicted,
    }


def of_spans(text: str, predicted: Iterable[Span], gold: Iterable[Span], location: SourceLocation) -> list[Mistake]:
    """A wrong span that overlaps a missed one is one mistake with it."""
    answers, wanted = ({Span(span.start, span.end, composed(span.type)) for span in side} for side in (predicted, gold))
    spurious, mistakes = sorted(answers - wanted), []
    for span in sorted(wanted - answers):
        near = [rival for rival in spurious if rival.start < span.end and span.start < rival.end]
        if not near:
            mistakes.append(mistake("missed", text, *span, None, location))
            continue
        spurious.remove(other := min(near, key=lambda rival: abs(rival.start - span.start) + abs(rival.end - span.end)))
        if other[:2] == span[:2]:
            mistakes.append(mistake("wrong type", text, *span, other.type, location))
        else:
            mistakes.append(
                mistake("wrong bounds", text, *span, f"{other.type} [{text[other.start : other.end]}]", location)
            )
    mistakes += [mistake("spurious", text, start, end, None, kind, location) for start, end, kind in spurious]
    return sorted(mistakes, key=lambda listed: listed["start"])


def of_tags(
    words: Sequence[str], predicted: Sequence[str], gold: Sequence[str], spans: bool, location: SourceLocation
) -> list[Mistake]:
    text, offsets = with_offsets(words)
    predicted, gold = (list(map(composed, side)) for side in (predicted, gold))
    if spans:
        return of_spans(text, over_characters(predicted, offsets), over_characters(gold, offsets), location)
    return [
        mistake("wrong tag", text, *bounds, b, a, location) for bounds, a, b in zip(offsets, predicted, gold) if a != b
    ]


def of_word(kind: str, word: Word, gold: str | None, predicted: str | None) -> Mistake:
    sentence = word.sentence
    start, end = (sentence.offsets or [])[word.index]
    return mistake(kind, sentence.text, start, end, gold, predicted, sentence.location.of_word(word.index))


def of_arc(gold: Doc, gold_word: int, predicted: Doc, word: int, is_attached: bool) -> Mistake:
    def arc(word: Word) -> str:
        return f"{word.deprel.partition(':')[0]} of {word.parent.form if word.parent else 'the root'} ({word.head})"

    wanted = Word(gold, gold_word)
    return of_word("wrong relation" if is_attached else "wrong head", wanted, arc(wanted), arc(Word(predicted, word)))
