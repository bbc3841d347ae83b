"""One annotation of each text, from those of several people or rules."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from plait.data.annotations.exports import ANNOTATOR_KEYS
from plait.data.doc import Doc, LabelPosterior
from plait.data.files import is_path, source_name
from plait.data.options import ReadOptions
from plait.data.sources import GOLD, AnnotatedText, gathered, read_sources, shown_id
from plait.data.spans import AnnotatedSpan
from plait.data.views import Prediction, Predictions
from plait.errors import InputError, warn
from plait.features.rules import GivenRules, Rules, apply_rules, read_rules
from plait.tasks.labels.layers import Layer, in_layers, intents_said
from plait.tasks.labels.report import SourceReport

# The best F1 is had at half of that F1 (Lipton et al. 2014).
_THRESHOLD = 0.4
_OF_ONE_ANNOTATION = {*ANNOTATOR_KEYS, "_task_hash", "_timestamp", "intent", "intent_probability", "accept", "cats"}


@dataclass(eq=False)
class LabelModel:
    """Learns how far to trust each source, with no gold, and gives each span and intent a probability.

    Args:
        rules: a file of rules, or the same as a dict. Each pattern and each list of names is one more source.
        kind: of the other sources. A rule's silence is no vote against a span. By default their habits tell.

    Example:
        >>> marks = {"ann": [[7, 11, "city"]], "bo": [[7, 11, "city"]], "cy": [[0, 3, "city"]]}
        >>> records = [{"text": "fly to Oslo", "annotator": name, "entities": marks[name]} for name in marks]
        >>> [answer] = plait.tasks.LabelModel().fit(records).predict(records)
        >>> [entity["text"] for entity in answer["entities"]]
        ['Oslo']
    """

    rules: GivenRules = None
    kind: Literal["annotator", "rule"] | None = None
    _records: list[Doc] = field(default_factory=list, init=False, repr=False)

    def fit(self, annotations: Any, gold: Any = None, column: str | None = None) -> Self:
        """Estimate the sources, and the labels of these texts.

        Args:
            annotations: records with an `annotator`, or a file of them; a list with a file or folder for each source,
                or a dict of those by name; or, with `rules`, bare texts.
            gold: the right labels of some of the texts, or of others for the rules to be tried on.
            column: of a spreadsheet, the one with the texts.

        Raises:
            InputError: there is only one source, or two records of one ID have different texts.
        """
        if self.kind not in (None, "annotator", "rule"):
            raise InputError(f"kind must be annotator or rule, not {self.kind!r}")
        self._rules, self._options = read_rules(self.rules), ReadOptions(column=column)
        records = list(read_sources(annotations, self._options))
        self._gold = [] if gold is None else list(read_sources(gold, ReadOptions()))
        if self._gold and not self._gold[0].annotator:
            raise InputError("there are no labels in the gold", source_name(gold))
        texts, place = gathered(records, self._gold), source_name(annotations) if is_path(annotations) else None
        rules = add_rules(texts, self._rules)
        names = list(dict.fromkeys(name for text in texts for name in text.annotations if name is not GOLD))
        if len(names) < 2:
            cause = f"there is only one source, {names[0]}" if names else "nothing is labelled"
            raise InputError(f'{cause}; give records with an "annotator", a file for each source, or rules', place)
        if all(len(text.annotations) < 2 for text in texts):
            warn(InputError("no two sources have annotated the same text, so they cannot be compared", place))
        self._records, self._report = records, infer(texts, rules, self.kind)
        return self

    def predict(self, annotations: Any = None) -> Predictions:
        """A record for each text, in order of first appearance. By default they are those of `fit`.

        Other texts are judged together with those, so that what is known of their sources counts.
        """
        if not self._records:
            raise ValueError("this LabelModel is not trained: call fit")
        records = self._records if annotations is None else list(read_sources(annotations, self._options))
        docs = self._report.docs
        if list(map(_content, records)) != list(map(_content, self._records)):
            new = {doc.text for doc in records}
            earlier = [doc.replace(text_id=None) for doc in self._records if doc.text not in new]
            texts = gathered([*records, *earlier], [doc.replace(text_id=None) for doc in self._gold])
            docs = infer(texts, add_rules(texts, self._rules), self.kind).docs
        return Predictions(_record(doc, number) for number, doc in enumerate(docs[: len(gathered(records))]))

    @property
    def sources(self) -> dict[str, dict[str, Any]]:
        """By name: each one's `kind`, `texts`, `coverage`, `spans`, `precision`, `recall` and `agreement`."""
        return self.report().sources

    def report(self) -> SourceReport:
        """The sources, the `pairs` of them that agree, and the `doubtful` texts. A notebook shows it."""
        if not self._records:
            raise ValueError("this LabelModel is not trained: call fit")
        return self._report


def _content(doc: Doc) -> tuple[Any, ...]:
    return doc.text_id, doc.annotator, doc.text, list(doc.spans), doc.intent


def _record(doc: Doc, number: int) -> Prediction:
    doc = doc.replace(fields={"id": shown_id(doc, number), **doc.fields})
    doc.annotate("spans")
    if doc.intent is not None:
        doc.fields = {**doc.fields, "intent": doc.intent or None, "intent_probability": doc.intent_probability}
    return Prediction(doc)


def add_rules(texts: Sequence[AnnotatedText], rules: Rules) -> set[str]:
    """Each rule annotates every text. Returns their names."""
    names = set()
    for name, kind, matches in apply_rules(rules, [text.doc for text in texts]):
        names.add(name)
        for text, spans in zip(texts, matches):
            said: dict[str, Any] = (
                {"spans": [], "intent": kind if spans else None} if rules[kind].is_intent else {"spans": spans}
            )
            text.annotations[name] = Doc(text.doc.text, **said)
    return names


def infer(texts: Sequence[AnnotatedText], rules: set[str], kind: str | None = None) -> SourceReport:
    """The report's `docs` have each text's likeliest labels, and its `posterior`."""
    sources = sorted({name for text in texts for name in text.annotations if name is not GOLD})
    is_rule = np.array([name in rules or kind == "rule" for name in sources], dtype=bool)
    by_text, strings = list(map(in_layers, texts)), [text.doc.text for text in texts]
    candidates = [[list[AnnotatedSpan]() for _ in layers] for layers in by_text]
    compared = []
    for depth in range(max(map(len, by_text))):
        numbers = [number for number, layers in enumerate(by_text) if depth < len(layers)]
        layer = Layer([strings[at] for at in numbers], [by_text[at][depth] for at in numbers], sources)
        if not layer.types:
            continue
        if depth == 0:
            compared.append(layer.views.pairs)
            is_rule |= kind is None and layer.views.look_like_rules(layer.attribute("form"))
        for number, span, probability in layer.posterior(is_rule):
            candidates[numbers[number]][depth].append(AnnotatedSpan(*span, probability=probability))
    intents, said = [dict[str, float]() for _ in texts], list(map(intents_said, texts))
    if any(said):
        layer = Layer(strings, said, sources, whole=True)
        compared.append(layer.views.pairs)
        for number, span, probability in layer.posterior(is_rule):
            intents[number][span.type] = probability
    kinds = dict(zip(sources, is_rule.tolist()))
    docs, no_intent = [], "" if any(said) else None
    for text, layers, shares in zip(texts, candidates, intents):
        by_rules = all(kinds.get(name or "") for name in text.annotations)
        docs.append(_likeliest(text, LabelPosterior(layers, dict(sorted(shares.items())), by_rules), no_intent))
    return SourceReport(texts, docs, kinds, compared[0] if compared else None)


def _likeliest(text: AnnotatedText, posterior: LabelPosterior, no_intent: str | None) -> Doc:
    """Two spans overlap only if a source marked both. A span has the last value, role and group that it was given."""
    details = {
        span: span for doc in text.annotations.values() for span in doc.spans if span.value or span.role or span.group
    }
    marked = [set(doc.spans) for doc in text.annotations.values()]
    chosen, chosen_at = list[AnnotatedSpan](), dict[int, list[AnnotatedSpan]]()
    for span in sorted(posterior.spans, key=lambda span: (-(span.probability or 0), span.start - span.end, span)):
        if (span.probability or 0) <= _THRESHOLD:
            break
        overlapped = {other for at in range(span.start, span.end) for other in chosen_at.get(at, ())}
        if span not in overlapped and all(any({span, other} <= spans for spans in marked) for other in overlapped):
            given = details.get(span, span)
            span.value, span.role, span.group = given.value, given.role, given.group
            chosen.append(span)
            for at in range(span.start, span.end):
                chosen_at.setdefault(at, []).append(span)
    first, intents = text.doc, posterior.intents
    fields = {key: value for key, value in first.fields.items() if key not in _OF_ONE_ANNOTATION}
    doc = Doc(
        first.text, location=first.location.of_word(0), spans=sorted(chosen), fields=fields, text_id=first.text_id
    )
    doc.posterior, doc.intent = posterior, max(intents, key=intents.__getitem__, default=no_intent)
    doc.intent_probability = intents.get(doc.intent or "")
    return doc
