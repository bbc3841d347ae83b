"""Records of JSON as documents, whether plait, Prodigy, doccano, spaCy, Label Studio or Hugging Face wrote them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from plait.data.annotations import label_studio
from plait.data.annotations.offsets import (
    SPAN_KEYS,
    GivenSpan,
    checked_spans,
    given_spans,
    in_code_points,
)
from plait.data.doc import Doc
from plait.data.location import SourceLocation
from plait.data.options import ReadOptions
from plait.data.records import is_record
from plait.data.spans import is_span_tag
from plait.data.tokens import Offsets, are_strings, at_ends, between_spaces, over_characters, with_offsets
from plait.errors import warn

TAG_KEYS = ("ner_tags", "tags", "labels")
_MAY_BE_TAGS = ("entities", *TAG_KEYS)
_PRODIGY = "_input_hash"
ANNOTATOR_KEYS = ("annotator", "_annotator_id", "_session_id")
_IDENTIFYING = {*ANNOTATOR_KEYS, "id", _PRODIGY, label_studio.TASK}
_LABEL_KEYS = {*SPAN_KEYS, *TAG_KEYS, "answer", label_studio.TASK}

Records = Iterable[tuple[Any, SourceLocation]]


class _Annotation(NamedTuple):
    """One annotator's record, whose offsets are not yet checked."""

    record: Mapping[str, Any]
    doc: Doc
    spans: list[GivenSpan] | None


def from_records(records: Records, options: ReadOptions) -> Iterator[Doc]:
    """One for each annotation, or each text. All are read first, since what a field means may show in any."""
    accepted = _accepted(label_studio.annotations_of(list(records)))
    annotations = [_annotation(record, location, options) for record, location in accepted]
    docs: dict[Any, list[Doc]] = {}
    for number, ((record, _, _), doc) in enumerate(zip(annotations, _with_labels(annotations, options))):
        if not record.keys().isdisjoint(_IDENTIFYING):
            _identify(doc, record)
        docs.setdefault(number if record.get(_PRODIGY) is None else (doc.text_id, doc.annotator), []).append(doc)
    whole = list(map(_added_up, docs.values()))
    has_several = len({doc.annotator for doc in whole} - {None}) > 1
    yield from options.combine(whole) if options.combine and has_several else whole


def _identify(doc: Doc, record: Mapping[str, Any]) -> None:
    doc.annotator = next((str(record[key]) for key in ANNOTATOR_KEYS if record.get(key) not in (None, "")), None)
    key = next((key for key in (_PRODIGY, label_studio.TASK) if record.get(key) is not None), None)
    doc.text_id = record.get("id") if key is None else (str(record[key]), doc.text)


def _added_up(docs: list[Doc]) -> Doc:
    """Prodigy asks about one text again for each type or span. Of two records' spans that overlap, the longer stays."""
    if len(docs) == 1:
        return docs[0]
    kept: list[Any] = []
    for span in sorted({span for doc in docs for span in doc.spans}, key=lambda span: (span.start - span.end, span)):
        overlapped = (other for other in kept if other.start < span.end and span.start < other.end)
        if all(any(span in doc.spans and other in doc.spans for doc in docs) for other in overlapped):
            kept.append(span)
    intents = Counter(sorted(doc.intent for doc in docs if doc.intent))
    intent = max(intents, key=intents.__getitem__, default=docs[0].intent)
    return docs[0].replace(spans=sorted(kept), intent=intent, offsets=None, tags=None)


def to_predict(records: Records, options: ReadOptions) -> Iterator[Doc]:
    """One for each record or text, as it comes. Its labels are read only to `keep` them."""
    for record, location in label_studio.texts_of(records):
        if isinstance(record, str):
            yield Doc(record, location=SourceLocation(location.name, location.line, "text"))
        elif isinstance(record, Doc):
            yield record
        elif options.keep:
            [doc] = _with_labels([_annotation(record, location, options)], options)
            doc.intent = doc.intent or "?"
            yield doc
        else:
            yield _unlabelled(record, location, options)


def _accepted(records: Records) -> Iterator[tuple[Any, SourceLocation]]:
    left_out = []
    for record, location in records:
        if is_record(record) and record.get("answer") in ("reject", "ignore"):
            left_out.append(location)
        else:
            yield record, location
    if left_out:
        cause = f"records that were rejected, skipped or never annotated are left out: {len(left_out):,}, from here"
        warn(left_out[0].fault(cause))


def _unlabelled(record: Any, location: SourceLocation, options: ReadOptions) -> Doc:
    text = record.get("text") if is_record(record) else None
    if not isinstance(text, str) and is_record(record) and (tokens := tokens_of(record)) is not None:
        text = " ".join(tokens)
    if not isinstance(text, str):
        example = 'a string "intent", and ' if options.of_queries and not is_record(record) else ""
        raise location.fault(
            f'a record needs {example}a string "text", or "tokens" and "tags" that are lists of strings'
        )
    doc = Doc(text, location=location)
    doc.fields = {key: value for key, value in record.items() if key not in _LABEL_KEYS}
    return doc


def tokens_of(record: Mapping[str, Any]) -> list[str] | None:
    tokens, words = record.get("tokens"), record.get("words")
    return tokens if are_strings(tokens) else words if are_strings(words) else None


def _annotation(record: Any, location: SourceLocation, options: ReadOptions) -> _Annotation:
    if isinstance(record, Doc):
        return _Annotation({}, record.replace(), None)
    doc = _unlabelled(record, location, options)
    doc.intent = _intent(record, location, options)
    return _Annotation(record, doc, given_spans(record, location, options.span_noun))


def _intent(record: Mapping[str, Any], location: SourceLocation, options: ReadOptions) -> str | None:
    """Several classes of one text are one intent, joined by + as in Rasa."""
    if "intent" in record and not isinstance(record["intent"], list):
        if options.keep and not isinstance(record["intent"], str):
            raise location.fault('"intent" must be a string')
        if record["intent"] is None and "intent_probability" in record:
            return ""  # as `plait combine` writes it, where no source gave one
        return (record["intent"].strip() or None) if isinstance(record["intent"], str) else None
    if record.keys().isdisjoint(("intent", "cats", "accept", "label")):
        return None
    # With tokens, a list of "label"s is their tags. An empty one is doccano's list of spans.
    label = None if tokens_of(record) and isinstance(record.get("label"), list) else record.get("label") or None
    for classes in (record.get("intent"), record.get("cats"), record.get("accept"), label):
        if isinstance(classes, Mapping) and classes and all(isinstance(score, Real) for score in classes.values()):
            classes = [name for name, score in classes.items() if score == max(classes.values()) > 0]
        if are_strings(names := [classes] if isinstance(classes, str) else classes):
            return "+".join(sorted({name.strip() for name in names}))
    return None


def _with_labels(annotations: Sequence[_Annotation], options: ReadOptions) -> Iterator[Doc]:
    texts = [(doc.text, spans or [], doc.location) for _, doc, spans in annotations]
    converted = in_code_points(texts, lambda: any(_is_doccano(record) for record, _, _ in annotations))
    for (record, doc, given), spans in zip(annotations, converted):
        if (tags := _given_tags(record, doc, given, options)) is not None:
            doc = with_given_tags(doc, tokens_of(record), tags, options)
        elif spans:
            doc.spans = checked_spans(spans, doc.text, doc.location, options.span_noun)
        elif options.keep and (tokens := tokens_of(record)) is not None:
            doc.forms, (doc.text, doc.offsets) = tokens, with_offsets(tokens, doc.text)
        elif record:
            doc.spans = []
        yield doc


def _is_doccano(record: Mapping[str, Any]) -> bool:
    def opens_with(key: str, kind: type) -> bool:
        return isinstance(record.get(key), list) and bool(record[key]) and isinstance(record[key][0], kind)

    has_offset_keys = opens_with("entities", Mapping) and "start_offset" in record["entities"][0]
    has_triples = opens_with("label", list) or opens_with("labels", list)
    return has_offset_keys or has_triples or "Comments" in record or isinstance(record.get("cats"), list)


def _given_tags(record: Mapping[str, Any], doc: Doc, spans: Any, options: ReadOptions) -> Any:
    """None if the record has none. Its "tags" may also be parts of speech, or keywords of the whole text."""
    if spans is not None and ((spans and not options.keep) or not any(map(record.get, _MAY_BE_TAGS))):
        return None
    if record.keys().isdisjoint(_MAY_BE_TAGS):
        return None
    has_tokens = tokens_of(record) is not None
    for key in ("entities", *(TAG_KEYS if has_tokens else TAG_KEYS[:2])):
        tags = record[key] if are_strings(record.get(key)) else []
        if any(is_span_tag(tag) for given in tags for tag in options.marks.options(given.strip())):
            return tags
    if spans is None and has_tokens:
        return next((record[key] for key in TAG_KEYS if record.get(key) is not None), None)
    tags = record.get("tags")
    return tags if spans is None and are_strings(tags) and 0 < len(tags) == len(doc.text.split()) else None


def with_given_tags(doc: Doc, tokens: list[str] | None, given: Any, options: ReadOptions) -> Doc:
    doc.columns["tags"] = tags = _named(given, doc.location, options)
    if tokens is None and options.keep:
        return doc
    if tokens is None:
        doc.offsets = offsets = _likely_tokens(doc.text, len(tags))
        doc.forms = [doc.text[start:end] for start, end in offsets]
    else:
        doc.text, offsets = with_offsets(tokens, doc.text)
        doc.forms, doc.offsets = tokens, offsets
    if len(tags) != len(offsets):
        advice = '; list them as "tokens" or "words"' if tokens is None else ""
        raise doc.location.fault(f"{len(tags)} tags for {len(offsets)} tokens{advice}")
    doc.spans = over_characters(tags, offsets)
    return doc


def _likely_tokens(text: str, count: int) -> Offsets:
    """The words between spaces; or without their punctuation, as spaCy has them, where that leaves no doubt."""
    words, pieces = between_spaces(text), at_ends(text)
    is_plain = all(end - start == 1 or text[start:end].isalnum() for start, end in pieces)
    return pieces if is_plain and len(words) != count == len(pieces) else words


def _named(tags: Any, location: SourceLocation, options: ReadOptions) -> list[str]:
    if not options.of_queries and isinstance(tags, list) and tags and all(isinstance(tag, Integral) for tag in tags):
        if not (names := options.tag_names):
            raise location.fault("the tags are numbers; name them in order with --labels, such as O,B-PER,I-PER")
        if wrong := [tag for tag in tags if not 0 <= tag < len(names)]:
            raise location.fault(f"the tag {wrong[0]} has no name: the labels are 0 to {len(names) - 1}")
        tags = [names[tag] for tag in tags]
    if not are_strings(tags):
        raise location.fault('"tokens" and "tags" must be lists of strings')
    if all(map(is_span_tag, distinct := set(tags))) and all(tag == tag.strip() for tag in distinct):
        return list(tags)
    tags = [tag.strip() for tag in tags]
    for tag in (tag for given in dict.fromkeys(tags) for tag in options.marks.options(given)):
        if not is_span_tag(tag):
            raise location.fault(f"{tag!r} is not a {options.span_noun} tag such as O, B-city or I-city")
    return tags
