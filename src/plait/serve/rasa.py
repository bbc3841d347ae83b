"""Rasa's `POST /model/parse`."""

import itertools
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from plait.data.doc import Doc
from plait.data.spans import AnnotatedSpan
from plait.serve.service import Service

# As Rasa's own classifiers have them.
_RANKED, _FALLBACK = 10, "nlu_fallback"


class Message(BaseModel):
    text: str


def add_routes(router: APIRouter, service: Service) -> None:
    @router.post("/model/parse")
    async def parse(body: Message, model: str | None = None) -> dict[str, Any]:
        """The intent and the entities, as Rasa gives them. A query that is out of scope has the intent nlu_fallback."""
        served = service.find(model, "intent", "spans")
        [doc] = await service.annotate(served, [{"text": body.text}], len(body.text))
        ranking = [{"name": name, "confidence": share} for name, share in itertools.islice(doc.cats.items(), _RANKED)]
        if doc.in_scope is False:
            ranking.insert(0, {"name": _FALLBACK, "confidence": round(1 - doc.typicality, 4)})
        intent = ranking[0] if ranking else {"name": None, "confidence": 0.0}
        entities = [_entity(span, doc) for span in doc.spans]
        return {"text": doc.text, "intent": intent, "entities": entities, "intent_ranking": ranking}


def _entity(span: AnnotatedSpan, doc: Doc) -> dict[str, Any]:
    value = doc.text[span.start : span.end] if span.value is None else span.value
    entity = {"entity": span.type, "start": span.start, "end": span.end, "value": value}
    entity |= {name: detail for name, detail in [("role", span.role), ("group", span.group)] if detail is not None}
    return entity | {"confidence_entity": span.probability, "extractor": "plait"}
