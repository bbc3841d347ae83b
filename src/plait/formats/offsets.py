"""Spans as annotation tools write them: character offsets into a text, checked against that text."""

import itertools
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

from plait.errors import InputError
from plait.formats.metrics import composed
from plait.formats.spans import AnnotatedSpan, Scheme
from plait.formats.tokens import Offsets, over_characters

# What tools call a record's spans, and the start, the end and the type of one.
SPAN_KEYS = ("slots", "entities", "spans", "label", "labels")
_FIELDS = (("start", "start_offset"), ("end", "end_offset"), ("type", "entity", "label", "labels", "entity_group"))
# Label Studio spells out a line break in a span's own text.
_GAP = re.compile(r"\s+|\\n")
_BEYOND_UTF16 = re.compile("[\U00010000-\U0010ffff]")
_UTF16 = "the offsets count UTF-16 units, as JavaScript does, where an emoji is two; convert them to code points"

Fault = Callable[[str], InputError]


def read_offsets(record: Mapping[str, Any], text: str, fault: Fault, noun: str) -> list[AnnotatedSpan] | None:
    """In order, or None if the record has no field for spans. `noun` is what a message calls one."""
    keys = [key for key in SPAN_KEYS if key in record and (key in SPAN_KEYS[:3] or _may_be_spans(record[key]))]
    if not any(record[key] for key in keys):
        # Label Studio's short export names them after the control of its interface.
        for other, value in record.items():
            if other != "tokens" and isinstance(value, list) and value and None not in _fields(value[0])[:2]:
                if not (isinstance(value[0], Mapping) and "labels" in value[0]):
                    raise fault(f'"{other}" seems to hold {noun}s; name it "slots", "entities" or "spans"')
                keys.append(other)
    if not (key := next((key for key in keys if record[key]), None)):
        return [] if keys else None
    if not isinstance(record[key], list | tuple):
        raise fault(f'"{key}" must be a list')
    given = [each for span in record[key] for each in _checked(span, text, fault, noun)]
    if _fits_only_utf16(given, text):
        raise fault(f"a {noun} after an emoji begins or ends inside a word: {_UTF16}")
    return sorted({trimmed(span, text) for span in given})


def tagged_spans(tags: Sequence[str], offsets: Offsets, strict: Scheme | None = None) -> list[AnnotatedSpan]:
    return [AnnotatedSpan(*span) for span in over_characters(tags, offsets, strict)]


def trimmed(span: AnnotatedSpan, text: str) -> AnnotatedSpan:
    """Without the white space that a drag of the mouse takes in."""
    own = text[span.start : span.end]
    return span.moved(span.end - len(own.lstrip()), span.start + len(own.rstrip()))


def same_text(first: str, second: str) -> bool:
    return first == second or _GAP.sub("", first) == _GAP.sub("", second)


def _may_be_spans(value: Any) -> bool:
    """A "label" may also be the class of the whole text."""
    return isinstance(value, list) and all(isinstance(each, Mapping | list | tuple) for each in value)


def _fields(span: Any) -> list[Any]:
    if isinstance(span, Mapping):
        return [next((span[name] for name in names if name in span), None) for names in _FIELDS]
    return list(span) if isinstance(span, list | tuple) and len(span) == 3 else [None] * 3


def _checked(span: Any, text: str, fault: Fault, noun: str) -> list[AnnotatedSpan]:
    start, end, types = _fields(span)
    types = types if isinstance(types, list) else [types]
    are_offsets = _is_whole(start) and _is_whole(end)
    if not (are_offsets and types and all(isinstance(each, str) and each.strip() for each in types)):
        raise fault(f'a {noun} needs a string "type", and character offsets "start" and "end"')
    start, end, name = int(start), int(end), f"the {noun} from {start} to {end}"
    claimed = span.get("text") if isinstance(span, Mapping) else None
    if end < start:
        raise fault(f"{name} is reversed: it ends before it starts")
    if isinstance(claimed, str) and start >= 0 and not same_text(claimed, text[start:end]):
        cause = f"the {noun}'s text is {claimed!r}, but its offsets give {text[start:end]!r}"
        raise fault(cause + _other_count(claimed, text, start, end))
    if end > len(text):
        in_units = end <= len(_in_units(text)) // 2
        raise fault(f"{name} goes past the end of a text of {len(text)} characters" + f"; perhaps {_UTF16}" * in_units)
    if start < 0 or not text[start:end].strip():
        raise fault(f"{name} covers no word of a text of {len(text)} characters")
    details = [_as_string(span.get(key)) for key in ("value", "role", "group")] if isinstance(span, Mapping) else []
    return [AnnotatedSpan(start, end, span_type.strip(), *details) for span_type in types]


def _as_string(detail: Any) -> str | None:
    """A group or a value may be a number. A data frame has NaN where there is none."""
    if detail is None or (isinstance(detail, float) and math.isnan(detail)):
        return None
    return (detail.strip() if isinstance(detail, str) else json.dumps(detail, ensure_ascii=False, default=str)) or None


def _is_whole(number: Any) -> bool:
    """A data frame with a gap in a column writes 3 as 3.0."""
    return isinstance(number, Real) and not isinstance(number, bool) and number % 1 == 0


def _in_units(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")


def _other_count(claimed: str, text: str, start: int, end: int) -> str:
    if composed(text) != text and composed(text)[start:end] == composed(claimed):
        return ": the text's accents were decomposed after it was annotated; convert it to NFC"
    readings = {
        _UTF16: _in_units(text)[2 * start : 2 * end].decode("utf-16-le", "replace"),
        "the offsets count bytes; convert them to code points": text.encode(errors="replace")[start:end].decode(
            errors="replace"
        ),
        "the end must be one past the last character": text[start : end + 1],
        "the offsets count each CRLF as one character": text.replace("\r\n", "\n")[start:end],
        "the offsets count from 1, and must count from 0": text[max(start - 1, 0) : end - 1],
    }
    return next((f": {cause}" for cause, reading in readings.items() if same_text(claimed, reading)), "")


def _fits_only_utf16(spans: list[AnnotatedSpan], text: str) -> bool:
    """Spans without a text of their own give themselves away by cutting words."""

    def is_edge(at: int) -> bool:
        pair = text[max(at - 1, 0) : at + 1]
        return len(pair) < 2 or not (pair.isalnum() and pair.upper() != pair.lower())

    edges = [edge for span in spans for edge in span[:2]]
    if all(map(is_edge, edges)) or not _BEYOND_UTF16.search(text, 0, max(edges)):
        return False
    units = itertools.accumulate((1 + (each > "\uffff") for each in text[: max(edges)]), initial=0)
    as_points = {unit: point for point, unit in enumerate(units)}
    return all(each in as_points and is_edge(as_points[each]) for each in edges)
