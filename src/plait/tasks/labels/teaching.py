"""Training data from several annotators or from rules: a posterior for each text, and labels drawn from it."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from plait.data.doc import Doc
from plait.data.sources import AnnotatedText, gathered
from plait.data.spans import OUTSIDE, SCHEMES, AnnotatedSpan, is_span_tag, write_tags
from plait.data.tokens import over_tokens
from plait.errors import InputError, warn
from plait.features.rules import Rules

_DRAWS = 8
# Drawing costs time, and is skipped where it would change less than this share of the labels.
_LEAST_DOUBT = 0.01


def combined(docs: list[Doc]) -> list[Doc]:
    """One doc for each text. A text that only one source annotated stays as it is."""
    # SciPy's sparse matrices are slow to import, and prediction needs none.
    from plait.tasks.labels.model import infer

    texts = gathered(doc for doc in docs if doc.annotator)
    if all(len(text.annotations) == 1 for text in texts):
        return docs
    merged = (
        doc if len(text.annotations) > 1 else next(iter(text.annotations.values()))
        for text, doc in zip(texts, infer(texts, set()).docs)
    )
    return [*merged, *(doc for doc in docs if not doc.annotator)]


def labelled_by(rules: Rules, docs: list[Doc], with_intents: bool, unknown: str) -> list[Doc]:
    """The rules give the spans if no doc has any, and likewise the intents. Other labels stay as they are."""
    from plait.tasks.labels.model import add_rules, infer

    lacks_spans, lacks_intents = (
        not any(doc.spans for doc in docs),
        with_intents and not any(doc.intent for doc in docs),
    )
    needed = {name: rule for name, rule in rules.items() if (lacks_intents if rule.is_intent else lacks_spans)}
    if docs and lacks_intents and not any(rule.is_intent for rule in needed.values()):
        raise docs[0].location.fault("no query has an intent, and no rule gives one; add some with kind: intent")
    if not docs or not (names := add_rules(texts := [AnnotatedText(doc) for doc in docs], needed)):
        return docs
    report = infer(texts, names)
    if idle := [name for name in sorted(names) if not report.sources[name]["coverage"]]:
        if len(idle) == len(names):
            raise InputError("no rule matches any text", next(iter(needed.values())).location.name)
        warn(InputError(f"these rules match nothing: {'; '.join(idle)}", next(iter(needed.values())).location.name))
    for doc, ruled in zip(docs, report.docs):
        doc.posterior, doc.intent = ruled.posterior, (ruled.intent or unknown) if lacks_intents else doc.intent
        if lacks_spans:
            doc.spans, doc.tags = ruled.spans, None
    return docs


def drawn_labels(docs: Sequence[Doc]) -> Iterator[list[Doc]]:
    """Copies of the docs, in which each span and intent is as frequent as it is likely. None if there is no doubt.

    Training on each in turn maximises E_q[log p(y | x)]. A label that is the best guess nowhere is never drawn.
    """
    shares = [span.probability or 0.0 for doc in docs if doc.posterior for span in doc.posterior.spans]
    shares += [share for doc in docs if doc.posterior for share in doc.posterior.intents.values()]
    if sum(min(share, 1 - share) for share in shares) <= _LEAST_DOUBT * sum(shares):
        return
    types, intents = {span.type for doc in docs for span in doc.spans}, {doc.intent for doc in docs}
    for number in range(_DRAWS):
        # Each choice has its own offset, and the draws step evenly through the unit interval from there.
        offsets = np.random.default_rng(0)
        uniforms = iter(lambda: (offsets.random() + number * 3 / _DRAWS) % 1, None)  # noqa: B023
        yield [_drawn(doc, uniforms, types, intents) if doc.posterior else doc for doc in docs]


def _drawn(doc: Doc, uniforms: Iterator[float], types: Collection[str], intents: Collection[str | None]) -> Doc:
    assert doc.posterior
    spans = [span for layer in doc.posterior.layers for span in _drawn_spans(layer, uniforms) if span.type in types]
    drawn, left = doc.replace(), next(uniforms)
    if doc.posterior.spans:
        drawn.spans, drawn.tags = sorted(spans), None
    if doc.posterior.spans and doc.tags and doc.offsets:
        tags = write_tags(over_tokens(drawn.spans, doc.offsets), len(doc), SCHEMES["IOB2"])
        drawn.tags = [new if is_span_tag(old) or new != OUTSIDE else old for old, new in zip(doc.tags, tags)]
    for intent, share in doc.posterior.intents.items():
        if 0 <= left < share and intent in intents:
            drawn.intent = intent
        left -= share
    return drawn


def _drawn_spans(layer: Sequence[AnnotatedSpan], uniforms: Iterator[float]) -> Iterator[AnnotatedSpan]:
    """From left to right. Where none is open, a span starts with P(span) / P(no span is open there)."""
    start, end, left, open_spans = -1, 0, 0.0, list[AnnotatedSpan]()
    for span in sorted(layer):
        if span.start > start:
            start, open_spans = span.start, [other for other in open_spans if other.end > span.start]
            left = next(uniforms) * (1 - sum(other.probability or 0.0 for other in open_spans))
        open_spans.append(span)
        if end <= start and (left := left - (span.probability or 0.0)) < 0:
            end = span.end
            yield span


def teaching_rules(rules: Rules, docs: Sequence[Doc]) -> Rules:
    """Those of the kinds that labelled these docs."""
    posteriors = [doc.posterior for doc in docs if doc.posterior and doc.posterior.by_rules]
    gave_intents, gave_spans = any(given.intents for given in posteriors), any(given.spans for given in posteriors)
    return {name: rule for name, rule in rules.items() if (gave_intents if rule.is_intent else gave_spans)}
