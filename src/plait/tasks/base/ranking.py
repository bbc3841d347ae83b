"""Which texts to label next: those that a model is least sure of."""

import heapq
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

from plait.data.annotations.label_studio import pair_to_task, to_task
from plait.data.doc import Doc
from plait.tasks.calibration import rounded


def least_certain(docs: Iterable[Any], certainty: Callable[[Any], float], top: int | None) -> list[dict[str, Any]]:
    """As tasks for Label Studio."""
    rated = ((rounded(certainty(doc)), doc) for doc in docs if (doc.text.strip() if isinstance(doc, Doc) else doc))
    least = heapq.nsmallest(sys.maxsize if top is None else top, rated, lambda pair: pair[0])
    return [(to_task if isinstance(doc, Doc) else pair_to_task)(doc, score) for score, doc in least]


def product_of_probabilities(doc: Doc) -> float:
    """Of each decision that has one."""
    of_labels = math.prod(share for layer in doc.predicted.values() for share in layer.probabilities)
    return of_labels * (1.0 if doc.intent_probability is None else doc.intent_probability)
