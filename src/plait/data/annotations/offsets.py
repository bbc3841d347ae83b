"""Spans as annotation tools write them: character offsets into a text, checked against that text."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from plait.data.location import SourceLocation
from plait.data.records import is_record
from plait.data.spans import AnnotatedSpan, is_span_tag
from plait.data.tokens import are_strings, composed

# What tools call a record's spans, what they call the "type" of one, and what else they say of it.
SPAN_KEYS = ("slots", "entities", "ents", "spans", "label", "labels")
_TYPE_KEYS, _DETAIL_KEYS = ("entity", "label", "labels", "entity_group"), ("value", "role", "group")
# Label Studio spells out a line break in a span's own text.
_GAP = re.compile(r"\s+|\\n")
_BEYOND_UTF16 = re.compile("[\U00010000-\U0010ffff]")
_UTF16 = "the offsets count UTF-16 units, as JavaScript does, where an emoji is two; convert them to code points"
# Records that fit only the other way of counting are slips of the mouse, if they are fewer than this share.
_SLIPS = 0.1


class GivenSpan(NamedTuple):
    """A span as its file has it, with the text that the file says it has, if it does."""

    span: AnnotatedSpan
    text: str | None = None


def given_spans(record: Mapping[str, Any], location: SourceLocation, noun: str) -> list[GivenSpan] | None:
    """None if the record has no field for spans. `noun` is what a message calls one."""
    if "spans" in record and is_record(groups := record["spans"]):
        # spaCy keeps named groups of spans beside the entities. Its span categorizer's is "sc".
        lists = [record.get("ents") or record.get("entities"), *([groups["sc"]] if "sc" in groups else groups.values())]
        lists = [spans for spans in lists if not _are_tags(spans)]
    else:
        lists = [record[key] for key in filter(record.__contains__, SPAN_KEYS) if _may_be_spans(key, record[key])]
        lists = list(filter(None, lists))[:1] or lists
    if not any(lists):
        for key, value in record.items():
            if isinstance(value, list) and value and key != "tokens" and _has_offsets(value[0]):
                if not (isinstance(value[0], Mapping) and "labels" in value[0]):
                    raise location.fault(f'"{key}" seems to hold {noun}s; name it "slots", "entities" or "spans"')
                lists.append(value)
    if not any(lists):
        return [] if lists else None
    if not all(isinstance(spans, list | tuple) for spans in lists if spans):
        raise location.fault(f"the {noun}s must be a list")
    return [given for spans in lists for span in spans or () for given in _parsed(span, location, noun)]


def checked_spans(spans: Iterable[GivenSpan], text: str, location: SourceLocation, noun: str) -> list[AnnotatedSpan]:
    """In order, once each, and without the white space that a drag of the mouse takes in."""
    distinct = {}
    for given in spans:
        if cause := _fault_in(given, text, noun):
            raise location.fault(cause)
        span = _trimmed(given.span, text)
        distinct[span, span.role, span.group] = span
    return sorted(distinct.values())


def in_code_points(
    texts: Sequence[tuple[str, list[GivenSpan], SourceLocation]], is_doccano: Callable[[], bool]
) -> list[list[GivenSpan]]:
    """The spans of each text of a file, which counts either code points or UTF-16 units throughout.

    The two differ only after an emoji or the like, where the wrong count tends to cut words or to leave the text.
    If it never does, the file counts as its tool does.
    """
    if all(text.isascii() or not _BEYOND_UTF16.search(text) for text, _, _ in texts):
        return [spans for _, spans, _ in texts]
    only_points, only_units = list[SourceLocation](), list[SourceLocation]()
    for text, spans, location in texts:
        if spans and _BEYOND_UTF16.search(text) and _fits(spans, text) != _fits(_from_units(spans, text), text):
            (only_points if _fits(spans, text) else only_units).append(location)
    fewer, more = sorted([len(only_points), len(only_units)])
    if fewer > _SLIPS * more:
        raise only_units[0].fault(f"unlike those of {only_points[0]}, {_UTF16}")
    are_units = len(only_units) > len(only_points) if more else is_doccano()
    return [_from_units(spans, text) if are_units else spans for text, spans, _ in texts]


def same_text(first: str, second: str) -> bool:
    return first == second or _GAP.sub("", first) == _GAP.sub("", second)


def _may_be_spans(key: str, value: Any) -> bool:
    """A "label" may also be the class of the whole text, and spaCy's "entities" may be tags."""
    if key in ("label", "labels"):
        return isinstance(value, list) and all(isinstance(span, Mapping | list | tuple) for span in value)
    return not (key == "entities" and _are_tags(value))


def _are_tags(value: Any) -> bool:
    return bool(value) and are_strings(value) and any(map(is_span_tag, value))


def _fields(span: Any) -> list[Any]:
    """spaCy may add an ID in a knowledge base to a span's three."""
    if is_record(span):
        kind = span["type"] if "type" in span else next((span[name] for name in _TYPE_KEYS if name in span), None)
        return [span.get("start", span.get("start_offset")), span.get("end", span.get("end_offset")), kind]
    return list(span[:3]) if isinstance(span, list | tuple) and len(span) in (3, 4) else [None] * 3


def _has_offsets(span: Any) -> bool:
    start, end, span_type = _fields(span)
    return start is not None and end is not None and (isinstance(span, Mapping) or isinstance(span_type, str))


def _parsed(span: Any, location: SourceLocation, noun: str) -> list[GivenSpan]:
    """One for each of its types. Label Studio's region may have none, and Prodigy's span may be rejected."""
    (start, end, types), keys = _fields(span), span if is_record(span) else {}
    types = types if isinstance(types, list) else [types]
    if keys.get("answer") in ("reject", "ignore"):
        return []
    if not (is_whole(start) and is_whole(end) and are_strings(types) and all(map(str.strip, types))):
        raise location.fault(f'a {noun} needs a string "type", and character offsets "start" and "end"')
    details = () if keys.keys().isdisjoint(_DETAIL_KEYS) else [_as_string(keys.get(key)) for key in _DETAIL_KEYS]
    text = keys["text"] if isinstance(keys.get("text"), str) else None
    return [GivenSpan(AnnotatedSpan(int(start), int(end), name.strip(), *details), text) for name in types]


def _fault_in(given: GivenSpan, text: str, noun: str) -> str | None:
    (start, end, _), claimed = given
    name = f"the {noun} from {start} to {end}"
    if end < start:
        return f"{name} is reversed: it ends before it starts"
    if claimed is not None and start >= 0 and not same_text(claimed, text[start:end]):
        cause = f"the {noun}'s text is {claimed!r}, but its offsets give {text[start:end]!r}"
        return cause + _other_count(claimed, text, start, end)
    if end > len(text):
        hint = f"; perhaps {_UTF16}" if end <= len(_in_units(text)) // 2 else ""
        return f"{name} goes past the end of a text of {len(text)} characters{hint}"
    if start < 0 or not text[start:end].strip():
        return f"{name} covers no word of a text of {len(text)} characters"
    return None


def _trimmed(span: AnnotatedSpan, text: str) -> AnnotatedSpan:
    if (covered := text[span.start : span.end]).strip() == covered:
        return span
    return span.moved(span.end - len(covered.lstrip()), span.start + len(covered.rstrip()))


def _as_string(detail: Any) -> str | None:
    """A group or a value may be a number. A data frame has NaN where there is none."""
    if detail is None or (isinstance(detail, float) and math.isnan(detail)):
        return None
    return (detail.strip() if isinstance(detail, str) else json.dumps(detail, ensure_ascii=False, default=str)) or None


def is_whole(number: Any) -> bool:
    """A data frame with a gap in a column writes 3 as 3.0."""
    return type(number) is int or (isinstance(number, Real) and not isinstance(number, bool) and number % 1 == 0)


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


def _from_units(spans: list[GivenSpan], text: str) -> list[GivenSpan]:
    """A span with a text of its own stays, to be checked against that. So does one that cannot count units."""
    if not _BEYOND_UTF16.search(text):
        return spans
    units = itertools.accumulate((2 if character > "\uffff" else 1 for character in text), initial=0)
    points = {unit: point for point, unit in enumerate(units)}
    return [
        GivenSpan(span.moved(points[span.start], points[span.end]))
        if claimed is None and span.start in points and span.end in points
        else GivenSpan(span, claimed)
        for span, claimed in spans
    ]


def _fits(spans: list[GivenSpan], text: str) -> bool:
    """Whether all lie in the text and cut no word. Scripts without case may have no spaces to tell that by."""

    def is_edge(at: int) -> bool:
        pair = text[max(at - 1, 0) : at + 1]
        return len(pair) < 2 or not (pair.isalnum() and (pair.isdecimal() or pair.upper() != pair.lower()))

    return all(not _fault_in(given, text, "") and all(map(is_edge, _trimmed(given.span, text)[:2])) for given in spans)
