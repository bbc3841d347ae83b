"""A `Doc` as the JSON object that is written for it, and as `predict` returns it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from plait.data.conllu_rows import CONLLU_COLUMNS
from plait.data.doc import Doc
from plait.data.spans import AnnotatedSpan, read_spans

if TYPE_CHECKING:
    from plait.data.parallel.pair import DocPair

_MOST_SHOWN = 200


class Prediction(dict[str, Any]):
    """The record of its `doc`, which a notebook shows with the spans shaded by probability."""

    def __init__(self, doc: Doc) -> None:
        super().__init__(as_record(doc))
        self.doc = doc

    def _repr_html_(self) -> str:
        return self.doc._repr_html_()


class Predictions(list[Prediction]):
    def _repr_html_(self) -> str:
        more = f"<p>and {len(self) - _MOST_SHOWN:,} more</p>" if len(self) > _MOST_SHOWN else ""
        return "".join(prediction._repr_html_() for prediction in self[:_MOST_SHOWN]) + more


@dataclass(init=False)
class Parse:
    """One entry a word of its `doc`. Heads count from 1, with 0 for the root; a probability is that of the word's arc.

    `n_best`, if asked for, has a dict of `heads`, `labels` and `probability` for each of the likeliest trees.
    """

    words: list[str]
    heads: list[int]
    labels: list[str]
    probabilities: list[float]
    n_best: list[Mapping[str, Any]] = field(default_factory=list)

    def __init__(self, doc: Doc) -> None:
        vars(self).update(_parse_record(doc), doc=doc)
        self.to_svg = self._repr_svg_ = doc.to_svg

    def to_conllu(self, probabilities: bool = False) -> str:
        """The sentence as it was given, with HEAD and DEPREL filled and a blank line at its end."""
        return vars(self)["doc"].to_conllu(probabilities=probabilities)


def as_record(doc: "Doc | DocPair") -> dict[str, Any]:
    """What a model has said of it, with the `fields` of its input. If no model has, all that it holds."""
    if not isinstance(doc, Doc):
        return doc.to_dict()
    predicted = doc.predicted
    if "intent" in predicted:
        return _query_record(doc)
    if "spans" in predicted:
        entities = [span_record(span, doc.text) for span in doc.spans]
        return {**doc.fields, "text": doc.text, "entities": entities, **_ranked(doc, "spans")}
    if "head" in predicted:
        return _sentence_record(doc) if "lemma" in predicted else _parse_record(doc)
    if "tree" in predicted and doc.tree is not None:
        nodes = [node._asdict() for node in doc.tree.nodes]
        return {
            "words": doc.forms,
            "tags": doc.tree.tags,
            "tree": str(doc.tree),
            "nodes": nodes,
            **_ranked(doc, "tree"),
        }
    if not predicted:
        return _given_record(doc)
    targets = {name.upper() if name in CONLLU_COLUMNS else name: _column_record(doc, name) for name in predicted}
    return {**doc.fields, "tokens": doc.forms, **({"targets": targets} if len(targets) > 1 else targets.popitem()[1])}


def span_record(span: AnnotatedSpan, text: str) -> dict[str, Any]:
    start, end, kind = span
    record = {"type": kind, "text": text[start:end], "start": start, "end": end}
    return _with_details(record, span)


def _slot_record(slot: AnnotatedSpan, text: str) -> dict[str, Any]:
    """As `span_record`, in the order in which a query's answer has its keys."""
    start, end, kind = slot
    record = {"type": kind, "start": start, "end": end, "probability": slot.probability, "text": text[start:end]}
    return _with_details(record, slot) if slot.value or slot.role or slot.group else record


def _with_details(record: dict[str, Any], span: AnnotatedSpan) -> dict[str, Any]:
    for name in ("probability", "value", "role", "group"):
        if (detail := getattr(span, name, None)) is not None:
            record[name] = detail
    return record


def _ranked(doc: Doc, layer: str) -> dict[str, Any]:
    n_best = doc.predicted[layer].n_best if layer in doc.predicted else None
    return {} if n_best is None else {"n_best": n_best}


def _column_record(doc: Doc, name: str) -> dict[str, Any]:
    """Here a span's `start` and `end` count words."""
    tags, (probabilities, span_probabilities, _) = doc.column(name), doc.predicted[name]
    record: dict[str, Any] = {"tags": tags, "tag_probabilities": list(probabilities)}
    if span_probabilities is not None:
        record["spans"] = [
            {"type": kind, "start": start, "end": end, "probability": share, "text": " ".join(doc.forms[start:end])}
            for (start, end, kind), share in zip(read_spans(tags), span_probabilities)
        ]
    return record | _ranked(doc, name)


def _query_record(doc: Doc) -> dict[str, Any]:
    record = {**doc.fields, "text": doc.text, "tokens": doc.forms, "intent": doc.intent}
    record["intent_probability"] = doc.intent_probability
    record |= {"tags": doc.tags or [], "tag_probabilities": list(doc.probabilities("tags")), **_ranked(doc, "tags")}
    if doc.typicality is not None:
        record["typicality"] = doc.typicality
    record["slots"] = [_slot_record(slot, doc.text) for slot in doc.spans]
    return record if doc.in_scope is None else record | {"in_scope": doc.in_scope}


def _parse_record(doc: Doc) -> dict[str, Any]:
    return {
        "words": doc.forms,
        "heads": list(map(int, doc.column("head"))),
        "labels": doc.column("deprel"),
        "probabilities": list(doc.probabilities("head")),
        "n_best": _ranked(doc, "head").get("n_best", []),
    }


def _sentence_record(doc: Doc) -> dict[str, Any]:
    record: dict[str, Any] = {"id": doc.id, "text": doc.text, "start": doc.start, "end": doc.end}
    record |= {"document": doc.fields} if doc.fields else {}
    return record | {"words": [word.to_dict() for word in doc.words], **_ranked(doc, "head")}


def _given_record(doc: Doc) -> dict[str, Any]:
    record, columns = {**doc.fields, "text": doc.text}, doc.label_columns()
    if doc.intent is not None:
        record["intent"] = doc.intent
    if doc.spans or doc.tags or not (doc.forms or doc.location.format in ("text", "table")):
        record["entities" if doc.intent is None else "slots"] = [span_record(span, doc.text) for span in doc.spans]
    if doc.tree is not None and doc.tree.nodes:
        record["tree"] = str(doc.tree)
    if "tags" not in columns and (unnamed := [name for name in columns if name not in CONLLU_COLUMNS]):
        columns["tags"] = columns.pop(unnamed[-1])
    return record | ({"tokens": doc.forms, **columns} if doc.forms else {})
