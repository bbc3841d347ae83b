"""From the marginals of a sentence's spans to the entities of a text."""

import heapq
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.data.doc import Doc, Predicted
from plait.data.marks import Marks
from plait.data.spans import OUTSIDE, AnnotatedSpan
from plait.data.tokens import over_characters
from plait.data.views import span_record
from plait.kernels import Floats
from plait.tasks.base.batch import TaskBatch
from plait.tasks.calibration import Platt, rounded
from plait.tasks.entities.gold import Label
from plait.tasks.entities.structures import SpanGraph

# A span with a smaller marginal is no candidate, whatever the threshold.
LEAST_MARGINAL = 0.01


class Candidates(NamedTuple):
    """Of one sentence. `confidence` has how sure the model is of taking or leaving each, and any best readings."""

    spans: Sequence[AnnotatedSpan]
    confidence: Predicted
    novelty: float
    # For the constraints. Once they have chosen among the spans, the threshold has no more say.
    beliefs: Any = None
    is_final: bool = False


def add_candidates(
    batch: TaskBatch, graph: SpanGraph, marginals: Floats, labels: Sequence[Label], calibrated: Platt
) -> None:
    """Give each sentence the spans that fit beside all that are likelier."""
    encoded, items = batch.encoded, batch.items.tolist()

    def spans_at(row: int, first: int, more: int, label: int, share: float | None = None) -> list[AnnotatedSpan]:
        offsets, kinds = encoded.offsets_of(items[row]), labels[graph.label_numbers[label] - 1]
        return [AnnotatedSpan(offsets[first][0], offsets[first + more][1], kind, probability=share) for kind in kinds]

    places = np.flatnonzero(marginals > LEAST_MARGINAL)
    places = places[places % marginals.shape[-1] > 0]
    places = places[np.argsort(-marginals.flat[places], kind="stable")]
    index = np.unravel_index(places, marginals.shape)
    shares = calibrated(marginals.flat[places], encoded.novelty[batch.items][index[0]])
    found, sureness = [list[AnnotatedSpan]() for _ in items], [list[float]() for _ in items]
    for row, first, more, label, share in zip(*(axis.tolist() for axis in index), shares.tolist()):
        spans = spans_at(row, first, more, label, share)
        sureness[row].append(max(share, 1 - share))
        if all(graph.can_hold(spans[0], other) for other in found[row]):
            found[row] += spans
    readings: list[Any] = [[] for _ in items]
    if batch.options.n_best:
        ranked, scores = graph["spans"].top_k(batch.options.n_best)
        chances = np.exp(scores - graph["spans"].log_partition[:, None])
        for row, rank in np.argwhere(chances > 0).tolist():
            segments = [(*place, ranked[row, rank][*place]) for place in np.argwhere(ranked[row, rank] > 0).tolist()]
            spans = [span for segment in segments for span in spans_at(row, *segment)]
            readings[row].append({"probability": chances[row, rank], "spans": spans})
    for doc, spans, of_doc, n_best in zip(batch.docs, found, sureness, readings):
        doc.spans = spans
        doc.annotate("spans", None, of_doc, None, n_best)


def leave_open(sentences: Sequence[Doc]) -> None:
    """For those whose spans the constraints will choose."""
    for sentence in sentences:
        sentence.spans = []
        sentence.annotate("spans", None, [], None, [{"probability": 1.0, "spans": []}])


def add_candidate(sentence: Doc, span: AnnotatedSpan) -> None:
    """One of a further layer."""
    sureness, _, n_best = sentence.predicted["spans"]
    sentence.spans, share = [*sentence.spans, span], span.probability or 0.0
    sentence.annotate("spans", None, [*sureness, max(share, 1 - share)], None, n_best)


def best_readings(text: str, sentences: Sequence[Candidates], count: int) -> list[dict[str, Any]] | None:
    """Of a text's first layer. Its sentences are independent, so the best readings are products of theirs."""
    best: list[tuple[float, list[AnnotatedSpan]]] = [(1.0, [])]
    for sentence in sentences if count else ():
        pairs = itertools.product(best, sentence.confidence.n_best or ())
        chosen = heapq.nlargest(count, pairs, key=lambda pair: pair[0][0] * pair[1]["probability"])
        best = [(share * more["probability"], spans + more["spans"]) for (share, spans), more in chosen]
    records = [{"entities": [span_record(s, text) for s in spans], "probability": rounded(p)} for p, spans in best]
    return records if count else None


def beside_kept(found: list[AnnotatedSpan], kept: Sequence[AnnotatedSpan], may_overlap: bool) -> list[AnnotatedSpan]:
    """The spans that the user gave, as certain, and those that were found and are no rivals of theirs."""

    def is_rival(span: AnnotatedSpan, given: AnnotatedSpan) -> bool:
        return span.start < given.end and given.start < span.end and (span.type == given.type or not may_overlap)

    others = [span for span in found if not any(is_rival(span, given) for given in kept)]
    return [*(AnnotatedSpan(*span, span.value, span.role, span.group, 1.0) for span in kept), *others]


def drop_open_spans(doc: Doc, marks: Marks) -> None:
    """Where its tags are partial, a doc's spans are those of the tags that are whole."""
    if (tags := doc.tags or []) and doc.offsets is None:
        raise doc.location.fault('these tags need their "tokens"')
    if (whole := [tag if marks.options(tag) == (tag,) else OUTSIDE for tag in tags]) != tags:
        doc.spans = [AnnotatedSpan(*span) for span in over_characters(whole, doc.offsets or [])]
