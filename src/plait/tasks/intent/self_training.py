"""Learning from unlabelled queries: a first model labels them, and a second learns from those that it is sure of."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from plait.data.doc import Doc

_SHARE_KEPT = 0.8


def surest(docs: Iterable[Doc], certainty: Callable[[Doc], float]) -> list[dict[str, Any]]:
    """As training records. Each intent keeps the same share of its queries, or the easy ones would take over."""
    by_intent = defaultdict(list)
    for doc in docs:
        if doc.in_scope:
            by_intent[doc.intent].append(doc)
    return [
        {"text": doc.text, "intent": intent, "slots": [[slot.start, slot.end, slot.type] for slot in doc.spans]}
        for intent, queries in by_intent.items()
        for doc in sorted(queries, key=certainty, reverse=True)[: round(_SHARE_KEPT * len(queries))]
    ]
