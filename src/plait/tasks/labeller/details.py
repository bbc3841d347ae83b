"""What an answer says of a span beside its type: the value that it stands for, its role and its group.

A role or a group is a class of the span, from its context: p(class | span) ∝ exp Σ_features weight[feature, class].
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from plait.data.doc import Doc
from plait.data.spans import Span
from plait.data.tokens import by_kind, composed
from plait.features.hashing import ABSENT, Hashes, Strings
from plait.features.index import FeatureIndex
from plait.features.normalizer import fold_case
from plait.features.weights import MOST_WEIGHTS, widened, zeros
from plait.graph.variables import Variables
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Lesson
from plait.learning.training import learn
from plait.learning.weights import Weights
from plait.tasks.base.saving import require_shape
from plait.tasks.base.training import default_training

_ATTRIBUTES = ("role", "group")
# The class of a span that has no role, or no group; and the type of a synonym that holds for all.
_NONE = ""
# How far the features of a span look, in characters; and how far they count.
_WINDOW, _MOST_COUNTED = 80, 9


class SpanClassifier(NamedTuple):
    """`options` has the classes that each type of span had in training."""

    classes: list[str]
    options: dict[str, list[str]]
    features: FeatureIndex
    weights: Weights

    def trained(self, texts: Sequence[Doc], attribute: str, seed: int) -> "SpanClassifier":
        labelled = [(composed(span.type), getattr(span, attribute) or _NONE) for text in texts for span in text.spans]
        pairs = {*labelled, *((kind, name) for kind, names in self.options.items() for name in names)}
        options = defaultdict(list)
        for kind, name in sorted(pairs):
            options[kind].append(name)
        classes = self.classes + sorted({name for _, name in pairs}.difference(self.classes))
        features = (names for text in texts for names in _features(text.text, text.spans, text.intent))
        examples = [(*pair, names) for pair, names in zip(labelled, features) if options[pair[0]] != [_NONE]]
        if not examples:
            return self
        types, answers, names = zip(*examples)
        hashes, weights = _hashed(names), widened(self.weights, len(self.features), len(classes))
        index = FeatureIndex.of(hashes, MOST_WEIGHTS // len(classes)).joined(self.features, weights)
        model = SpanClassifier(classes, dict(options), index, weights)
        rows, forbidden, right = index.rows(hashes), model._forbidden(types), np.array([*map(classes.index, answers)])

        def lesson(chosen: Ints) -> Lesson:
            scorer = weights.select(rows[chosen])
            variables = Variables(scorer.scores + forbidden[chosen])
            return Lesson(variables, right[chosen], [(scorer, variables)])

        learn([weights], lesson, len(rows), training=replace(default_training(len(rows), has_dev=False), seed=seed))
        return model

    def classify(self, types: Sequence[str], hashes: Hashes) -> list[str]:
        scores = self.weights.select(self.features.rows(hashes)).scores + self._forbidden(types)
        return [self.classes[best] for best in scores.argmax(axis=1)]

    def _forbidden(self, types: Sequence[str]) -> Floats:
        allowed = [[name in self.options.get(kind, [_NONE]) for name in self.classes] for kind in types]
        return np.where(allowed, 0.0, -np.inf)


class SpanDetails(NamedTuple):
    """By default, that of a model whose training data has none. It adds nothing to an answer.

    Attributes:
        values: for each type, the value of each text in one letter case.
        classifiers: for "role" and "group", if training had them.
    """

    values: Mapping[str, Mapping[str, str]] = {}
    classifiers: Mapping[str, SpanClassifier] = {}

    def trained(self, texts: Sequence[Doc], synonyms: Mapping[str, str], seed: int) -> "SpanDetails":
        """With what these texts and synonyms add. A text with several values for one type takes the commonest."""
        classifiers = dict(self.classifiers)
        for attribute in _ATTRIBUTES:
            if attribute in classifiers or any(getattr(span, attribute) for text in texts for span in text.spans):
                untrained = SpanClassifier([_NONE], {}, FeatureIndex(np.zeros(0, np.uint64)), zeros(0, 0))
                classifiers[attribute] = classifiers.get(attribute, untrained).trained(texts, attribute, seed)
        given = [(doc.text[span.start : span.end], span) for doc in texts for span in doc.spans if span.value]
        if not (given or synonyms or classifiers):
            return self
        values = defaultdict(dict, {kind: dict(known) for kind, known in self.values.items()})
        values[_NONE] |= {_key(text): value for text, value in synonyms.items()}
        counts = Counter((composed(span.type), _key(text), span.value) for text, span in given if span.value != text)
        for (kind, key, value), _ in reversed(counts.most_common()):
            values[kind][key] = str(value)
        return SpanDetails(dict(values), classifiers)

    def add_to(self, doc: Doc) -> None:
        """Give each span of an answer its value, and any role and group, unless it has them."""
        if not (self.values and doc.spans):
            return
        for span in doc.spans:
            key, known = _key(text := doc.text[span.start : span.end]), self.values.get(composed(span.type), {})
            span.value = span.value or known.get(key) or self.values.get(_NONE, {}).get(key, text)
        for attribute, classifier in self.classifiers.items():
            hashes = _hashed(_features(doc.text, doc.spans, doc.intent))
            for span, name in zip(doc.spans, classifier.classify([composed(span.type) for span in doc.spans], hashes)):
                setattr(span, attribute, getattr(span, attribute) or name or None)

    def describe(self) -> dict[str, Any]:
        classes = {f"{attribute}s": sorted(known.classes[1:]) for attribute, known in self.classifiers.items()}
        return {"synonyms": sum(map(len, self.values.values())), **classes} if self.values else {}

    def check(self) -> None:
        for attribute, classifier in self.classifiers.items():
            require_shape(classifier.weights, len(classifier.features), len(classifier.classes))
            if attribute not in _ATTRIBUTES or not classifier.classes:
                raise ValueError(f"a span has no {attribute!r} to choose")


def _key(text: str) -> str:
    return " ".join(composed(fold_case(composed(text))).replace("’", "'").split())


def _words(text: str) -> list[str]:
    """Without marks, which one person types and the next does not."""
    return [_key(text[start:end]) for start, end in by_kind(text) if text[start].isalnum()]


def _features(text: str, spans: Sequence[Span], intent: str | None) -> list[list[str]]:
    """For each span. A model file holds their hashes, so what one means must never change."""
    order = sorted(range(len(spans)), key=lambda number: spans[number][:3])
    types = [_NONE, *(composed(spans[number].type) for number in order), _NONE]
    totals, seen, features = Counter(types), Counter[str](), {}
    for place, number in enumerate(order, 1):
        (start, end, _), kind = spans[number], types[place]
        seen[kind] += 1
        before, after = _words(text[max(start - _WINDOW, 0) : start])[::-1], _words(text[end : end + _WINDOW])
        rank, rank_from_end = min(seen[kind], _MOST_COUNTED), min(totals[kind] - seen[kind], _MOST_COUNTED)
        of_type = ["", f"text={_key(text[start:end])}", f"intent={intent}", f"rank={rank}", f"last={rank_from_end}"]
        shared = [*_of_context("before", before, types[place - 1]), *_of_context("after", after, types[place + 1])]
        counts = (f"seen {other}={min(count, _MOST_COUNTED)}" for other, count in seen.items())
        features[number] = [*(f"{kind} {name}" for name in of_type + shared), *shared, *counts]
        features[number] += [f"word before={word}" for word in dict.fromkeys(before)]
    return [features[number] for number in range(len(spans))]


def _of_context(side: str, words: Sequence[str], next_type: str) -> Iterator[str]:
    """`words` begin with the nearest."""
    first, second, third = itertools.islice(itertools.chain(words, itertools.repeat("")), 3)
    yield from (f"{side} 1={first}", f"{side} 2={second}", f"{side} 3={third}", f"{side} pair={first} {second}")
    yield from (f"{side} near={first}", f"{side} near={second}", f"{side} span={next_type}")


def _hashed(features: Sequence[Sequence[str]]) -> Hashes:
    """(spans, the most features that one has)."""
    counts = np.array([len(names) for names in features])
    hashes = np.full((len(features), counts.max()), ABSENT, dtype=np.uint64)
    hashes[np.arange(counts.max()) < counts[:, None]] = Strings.of(list(itertools.chain(*features))).whole()
    return hashes
