"""Where a prediction differs from the gold, with the words around it."""

from collections.abc import Iterable, Sequence
from typing import Any

from plait.data.records import Place
from plait.data.spans import Span
from plait.data.tokens import over_characters, with_offsets
from plait.metrics.report import Report, composed

Mistake = dict[str, Any]

_CONTEXT = 40


def mistake(
    kind: str, text: str, start: int, end: int, gold: str | None, predicted: str | None, place: Place
) -> Mistake:
    return {
        "kind": kind,
        "place": str(place),
        "start": start,
        "end": end,
        "before": text[max(start - _CONTEXT, 0) : start],
        "text": text[start:end],
        "after": text[end : end + _CONTEXT],
        "gold": gold,
        "predicted": predicted,
    }


def of_spans(text: str, predicted: Iterable[Span], gold: Iterable[Span], place: Place) -> list[Mistake]:
    """A wrong span that overlaps a missed one is one mistake with it."""
    found, wanted = ({span._replace(type=composed(span.type)) for span in each} for each in (predicted, gold))
    spurious, mistakes = sorted(found - wanted), []
    for span in sorted(wanted - found):
        near = [each for each in spurious if each.start < span.end and span.start < each.end]
        if not near:
            mistakes.append(mistake("missed", text, *span, None, place))
            continue
        spurious.remove(other := min(near, key=lambda each: abs(each.start - span.start) + abs(each.end - span.end)))
        if other[:2] == span[:2]:
            mistakes.append(mistake("wrong type", text, *span, other.type, place))
        else:
            mistakes.append(
                mistake("wrong bounds", text, *span, f"{other.type} [{text[other.start : other.end]}]", place)
            )
    mistakes += [mistake("spurious", text, start, end, None, kind, place) for start, end, kind in spurious]
    return sorted(mistakes, key=lambda each: each["start"])


def of_tags(
    words: Sequence[str], predicted: Sequence[str], gold: Sequence[str], spans: bool, place: Place
) -> list[Mistake]:
    text, offsets = with_offsets(words)
    predicted, gold = (list(map(composed, each)) for each in (predicted, gold))
    if spans:
        return of_spans(text, over_characters(predicted, offsets), over_characters(gold, offsets), place)
    return [mistake("wrong tag", text, *own, b, a, place) for own, a, b in zip(offsets, predicted, gold) if a != b]


def of_intent(text: str, predicted: str, gold: str, place: Place) -> list[Mistake]:
    return [mistake("wrong intent", text, 0, len(text), gold, predicted, place)] * (predicted != gold)


def listed(mistakes: list[Mistake] | None) -> Report:
    """Their part of a report, if they were asked for."""
    return {} if mistakes is None else {"errors": mistakes}
