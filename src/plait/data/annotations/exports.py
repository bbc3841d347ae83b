"""Records of JSON as documents, whether plait, Prodigy, doccano, spaCy, Label Studio or Hugging Face wrote them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from plait.data.annotations import label_studio
from plait.data.annotations.offsets import (
    SPAN_KEYS,
    GivenSpan,
    checked_spans,
    given_spans,
    in_code_points,
    tagged_spans,
)
from plait.data.annotations.voting import vote
from plait.data.doc import Document
from plait.data.options import ReadOptions
from plait.data.records import Place
from plait.data.spans import is_span_tag
from plait.data.tokens import Offsets, are_strings, at_ends, between_spaces, with_offsets
from plait.errors import warn

TAG_KEYS = ("ner_tags", "tags", "labels")
_LABEL_KEYS = {*SPAN_KEYS, *TAG_KEYS, "answer"}

Records = Iterable[tuple[Any, Place]]


class _Annotation(NamedTuple):
    """One annotator's record, whose offsets are not yet checked. Records of one `subject` are about one text."""

    record: Mapping[str, Any]
    document: Document
    spans: list[GivenSpan] | None
    subject: Hashable


def from_records(records: Records, options: ReadOptions) -> Iterator[Document]:
    """One document for each text that was annotated. All are read first, since what a field means may show in any."""
    annotations = [
        _annotation(record, place, number, options)
        for number, (record, place) in enumerate(_accepted(label_studio.annotations_of(list(records))))
    ]
    by_subject: dict[Hashable, list[_Annotation]] = {}
    for annotation, document in zip(annotations, _with_labels(annotations, options)):
        by_subject.setdefault(annotation.subject, []).append(annotation._replace(document=document))
    for group in by_subject.values():
        # Prodigy asks about one text again for each type or span, so its records add up.
        yield vote([annotation.document for annotation in group], 0.0 if "_input_hash" in group[0].record else 0.5)


def to_predict(records: Records, options: ReadOptions) -> Iterator[Document]:
    """One document for each record or text, as it comes. Its labels are read only if they are `keep`."""
    for record, place in label_studio.texts_of(records):
        if isinstance(record, str):
            yield Document(record, location=place)
        elif isinstance(record, Document):
            yield record
        elif options.keep:
            [document] = _with_labels([_annotation(record, place, 0, options)], options)
            yield document._replace(intent=document.intent or "?")
        else:
            yield _unlabelled(record, place, options)


def _accepted(records: Records) -> Iterator[tuple[Any, Place]]:
    left_out = []
    for record, place in records:
        if isinstance(record, Mapping) and record.get("answer") in ("reject", "ignore"):
            left_out.append(place)
        else:
            yield record, place
    if left_out:
        cause = f"records that were rejected, skipped or never annotated are left out: {len(left_out):,}, from here"
        warn(left_out[0].fault(cause))


def _unlabelled(record: Any, place: Place, options: ReadOptions) -> Document:
    text, tokens = (record.get("text"), tokens_of(record)) if isinstance(record, Mapping) else (None, None)
    if not isinstance(text, str) and tokens is None:
        example = 'a string "intent", and ' if options.of_queries and not isinstance(record, Mapping) else ""
        raise place.fault(f'a record needs {example}a string "text", or "tokens" and "tags" that are lists of strings')
    fields = {key: value for key, value in record.items() if key not in _LABEL_KEYS}
    return Document(text if isinstance(text, str) else " ".join(tokens or ()), place=place, fields=fields)


def tokens_of(record: Mapping[str, Any]) -> list[str] | None:
    return next((record[key] for key in ("tokens", "words") if are_strings(record.get(key))), None)


def _annotation(record: Any, place: Place, number: int, options: ReadOptions) -> _Annotation:
    if isinstance(record, Document):
        return _Annotation({}, record, None, number)
    document = _unlabelled(record, place, options)._replace(intent=_intent(record, place, options))
    key = next((key for key in ("_input_hash", label_studio.TASK) if record.get(key) is not None), None)
    subject = (key, str(record[key]), document.text) if key else number
    return _Annotation(record, document, given_spans(record, place, options.span_noun), subject)


def _intent(record: Mapping[str, Any], place: Place, options: ReadOptions) -> str | None:
    """Several classes of one text are one intent, joined by + as in Rasa."""
    if "intent" in record and not isinstance(record["intent"], list):
        if options.keep and not isinstance(record["intent"], str):
            raise place.fault('"intent" must be a string')
        return (record["intent"].strip() or None) if isinstance(record["intent"], str) else None
    # With tokens, a list of "label"s is their tags. An empty one is doccano's list of spans.
    label = None if tokens_of(record) and isinstance(record.get("label"), list) else record.get("label") or None
    for classes in (record.get("intent"), record.get("cats"), record.get("accept"), label):
        if isinstance(classes, Mapping) and classes and all(isinstance(score, Real) for score in classes.values()):
            classes = [name for name, score in classes.items() if score == max(classes.values()) > 0]
        if are_strings(names := [classes] if isinstance(classes, str) else classes):
            return "+".join(sorted({name.strip() for name in names}))
    return None


def _with_labels(annotations: Sequence[_Annotation], options: ReadOptions) -> Iterator[Document]:
    texts = [(document.text, spans or [], document.place) for _, document, spans, _ in annotations]
    converted = in_code_points(texts, is_doccano=any(_is_doccano(annotation.record) for annotation in annotations))
    for (record, document, given, _), spans in zip(annotations, converted):
        tags = _given_tags(record, document, given, options)
        if tags is not None:
            yield with_given_tags(document, tokens_of(record), tags, options)
        elif spans:
            yield document._replace(spans=checked_spans(spans, document.text, document.place, options.span_noun))
        elif options.keep and (tokens := tokens_of(record)) is not None:
            text, offsets = with_offsets(tokens, document.text)
            yield document._replace(text=text, offsets=offsets)
        else:
            yield document._replace(spans=list(document.spans))


def _is_doccano(record: Mapping[str, Any]) -> bool:
    def opens_with(key: str, kind: type) -> bool:
        return isinstance(record.get(key), list) and bool(record[key]) and isinstance(record[key][0], kind)

    has_offset_keys = opens_with("entities", Mapping) and "start_offset" in record["entities"][0]
    has_triples = opens_with("label", list) or opens_with("labels", list)
    return has_offset_keys or has_triples or "Comments" in record or isinstance(record.get("cats"), list)


def _given_tags(record: Mapping[str, Any], document: Document, spans: Any, options: ReadOptions) -> Any:
    """None if the record has none. Its "tags" may also be parts of speech, or keywords of the whole text."""
    if spans and not options.keep:
        return None
    has_tokens = tokens_of(record) is not None
    for key in ("entities", *(TAG_KEYS if has_tokens else TAG_KEYS[:2])):
        tags = record[key] if are_strings(record.get(key)) else []
        if any(is_span_tag(tag) for given in tags for tag in options.marks.options(given.strip())):
            return tags
    if spans is None and has_tokens:
        return next((record[key] for key in TAG_KEYS if record.get(key) is not None), None)
    tags = record.get("tags")
    return tags if spans is None and are_strings(tags) and 0 < len(tags) == len(document.text.split()) else None


def with_given_tags(document: Document, tokens: list[str] | None, given: Any, options: ReadOptions) -> Document:
    tags = _named(given, document.place, options)
    if tokens is None and options.keep:
        return document._replace(tags=tags)
    text = document.text
    text, offsets = (text, _likely_tokens(text, len(tags))) if tokens is None else with_offsets(tokens, text)
    if len(tags) != len(offsets):
        advice = '; list them as "tokens" or "words"' if tokens is None else ""
        raise document.place.fault(f"{len(tags)} tags for {len(offsets)} tokens{advice}")
    return document._replace(text=text, spans=tagged_spans(tags, offsets), offsets=offsets, tags=tags)


def _likely_tokens(text: str, count: int) -> Offsets:
    """The words between spaces; or without their punctuation, as spaCy has them, where that leaves no doubt."""
    words, pieces = between_spaces(text), at_ends(text)
    is_plain = all(end - start == 1 or text[start:end].isalnum() for start, end in pieces)
    return pieces if is_plain and len(words) != count == len(pieces) else words


def _named(tags: Any, place: Place, options: ReadOptions) -> list[str]:
    if isinstance(tags, list) and tags and all(isinstance(tag, Integral) for tag in tags) and not options.of_queries:
        if not (names := options.tag_names):
            raise place.fault("the tags are numbers; name them in order with --labels, such as O,B-PER,I-PER")
        if wrong := [tag for tag in tags if not 0 <= tag < len(names)]:
            raise place.fault(f"the tag {wrong[0]} has no name: the labels are 0 to {len(names) - 1}")
        tags = [names[tag] for tag in tags]
    if not are_strings(tags):
        raise place.fault('"tokens" and "tags" must be lists of strings')
    tags = [tag.strip() for tag in tags]
    for tag in (tag for given in tags for tag in options.marks.options(given)):
        if not is_span_tag(tag):
            raise place.fault(f"{tag!r} is not a {options.span_noun} tag such as O, B-city or I-city")
    return tags
