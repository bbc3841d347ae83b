"""What entities and slots share: spans that overlap or are long, and their values, roles and groups."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait.data.doc import Doc
from plait.data.formats import read
from plait.data.marks import Marks
from plait.data.options import ReadOptions
from plait.data.spans import AnnotatedSpan, Span
from plait.features.resources import Resources
from plait.features.rules import Rules, read_rules, with_rules
from plait.features.teachers import as_teachers, favouring_matches
from plait.graph.factor_graph import FactorGraph
from plait.learning.settings import Training
from plait.store.model_file import ModelState
from plait.tasks.base.batch import TaskBatch
from plait.tasks.base.options import Options
from plait.tasks.base.saving import part_at
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData, in_stage
from plait.tasks.base.words import EncodedWords
from plait.tasks.calibration import Platt, rounded
from plait.tasks.labeller.details import SpanDetails
from plait.tasks.labeller.layers import Layer, trained_layer
from plait.tasks.labeller.model import Labeller
from plait.tasks.labels.teaching import combined, drawn_labels, labelled_by, teaching_rules

# The intent of a query that no rule matches.
_UNKNOWN = "?"
# Rules go by the words themselves. What they miss can be found only from the context.
_DROPOUT_UNDER_RULES = 0.3


def _load_layers(model: "SpanLabeller", saved: ModelState) -> list[Layer]:
    parts = (part_at(str(number), settings, saved) for number, settings in enumerate(saved.settings))
    return [Layer.from_saved(part, model.resources) for part in parts]


@dataclass(eq=False, kw_only=True)
class SpanLabeller(Labeller):
    output_format = "jsonl"

    further: list[Layer] = learnt([], load=_load_layers)
    details: SpanDetails = learnt(SpanDetails())
    # The rules that labelled the training data, whose matches prediction favours.
    teachers: Resources = learnt(Resources())

    @abstractmethod
    def further_gold(self, encoded: EncodedWords) -> Sequence[Sequence[Span]]:
        """For each further layer, its spans over the training words end to end."""

    def field_names(self) -> list[str]:
        return sorted({*super().field_names(), *(kind for layer in self.further for kind in layer.tagset.types)})

    @abstractmethod
    def relabel(self, encoded: EncodedWords, docs: list[Doc], marks: Marks) -> None:
        """Give a copy of the encoded training docs other labels of their texts, as far as the model holds them."""

    def _with_drawn(self, encoded: EncodedWords, docs: list[Doc], marks: Marks) -> EncodedWords:
        self.relabel(drawn := copy.copy(encoded), docs, marks)
        drawn.costs = self.costs(drawn)
        return drawn

    def read_training(self, source: Any, options: Options) -> Iterable[Any]:
        rules = read_rules(getattr(self, "rules", None))
        if any(rule.patterns or rule.names for rule in rules.values()):
            asked = ReadOptions(column=options.column, tag_names=options.labels, marks=options.marks, combine=combined)
            source = labelled_by(
                rules, list(filter(None, read(source, asked))), self.layer == "intent", options.unknown or _UNKNOWN
            )
        return super().read_training(source, options)

    def default_training(self, docs: TrainingData) -> Training:
        defaults = super().default_training(docs)
        return (
            replace(defaults, dropout=_DROPOUT_UNDER_RULES)
            if defaults.dropout and not self.encoding and docs.by_rules
            else defaults
        )

    def scored(self, encoded: EncodedWords, options: Options) -> EncodedWords:
        encoded = super().scored(encoded, options)
        if self.teachers.matches:
            texts = map(encoded.text_of, range(len(encoded.docs)))
            encoded.score = favouring_matches(encoded.score, self.teachers, self.heads(), encoded.words, texts)
        return encoded

    def _take_rules(self, docs: TrainingData) -> Rules:
        """Returns those that gave the labels. The others become features."""
        docs.rules = read_rules(getattr(self, "rules", None))
        teachers, unknown = teaching_rules(docs.rules, docs), docs.options.unknown or _UNKNOWN
        with_rules(docs.lexicon, {name: rule for name, rule in docs.rules.items() if name not in teachers})
        if docs.by_rules:
            from plait.tasks.labels.silence import open_doubtful_words

            # A tree of nested entities takes no partial tags.
            open_doubtful_words([] if getattr(self, "nested", False) else docs, unknown)
            # Calibration would hold against the model all that it finds and the rules miss.
            docs.options = replace(docs.options, unknown=unknown, calibrate=False)
        return teachers

    def train(self, docs: TrainingData) -> None:
        """Further layers that are there go on from their weights."""
        teachers = self._take_rules(docs)
        encoded, seed = self.initialize(docs), self.training.seed
        if self.training.optimizer != "lbfgs":
            encoded.draws = [self._with_drawn(encoded, drawn, docs.options.marks) for drawn in drawn_labels(docs)]
        further_gold = self.further_gold(encoded)
        self.learn(docs, encoded)
        for number, spans in enumerate(further_gold):
            earlier, progress = self.further[number : number + 1], in_stage(f"layer {number + 2}", docs.progress)
            how = encoded.words, self.opens_text(encoded), self.resources, seed, progress
            self.further[number : number + 1] = [trained_layer(earlier[0] if earlier else None, spans, *how)]
        self.details = self.details.trained(docs, docs.lexicon.synonyms, seed)
        self.teachers = as_teachers(teachers) if teachers else self.teachers

    def further_spans(self, encoded: EncodedWords, calibrated: Platt) -> Iterator[tuple[int, AnnotatedSpan]]:
        """Each with the item that it starts in."""
        for layer in self.further:
            for start, end, kind, marginal in layer.find(encoded.words, self.opens_text(encoded)):
                item = int(np.searchsorted(encoded.words.starts, start, "right")) - 1
                bounds = encoded.offsets[start][0], encoded.offsets[end - 1][1]
                yield item, AnnotatedSpan(*bounds, kind, probability=float(calibrated(marginal, encoded.novelty[item])))

    def named_graph(self, batch: TaskBatch) -> FactorGraph:
        """The further layers of a part "spans" are the chains "spans 2", "spans 3" and so on."""
        first, words, opens = super().named_graph(batch), batch.encoded.words, self.opens_text(batch.encoded)
        layers = {f"{self.part_names[0]} {number}": layer for number, layer in enumerate(self.further, 2)}
        chains = {name: layer.chain(words, opens) for name, layer in layers.items()}
        labels = {name: layer.tagset.states for name, layer in layers.items()}
        return FactorGraph(first, *chains.values())._named({**first.parts, **chains}, {**first.labels, **labels})

    def summary(self) -> dict[str, Any]:
        layers = {"further_layers": [layer.tagset.types for layer in self.further]} if self.further else {}
        rules = {"rules": self.teachers.describe()} if self.teachers.matches else {}
        return {**layers, **rules, **self.details.describe(), **super().summary()}

    def check(self) -> None:
        super().check()
        self.details.check()


def in_order(spans: Sequence[AnnotatedSpan]) -> list[AnnotatedSpan]:
    """Each once, with its greatest probability rounded, and before those inside it."""
    distinct = dict[Span, AnnotatedSpan]()
    for span in spans:
        span.probability = rounded(span.probability or 0.0)
        if span not in distinct or span.probability > (distinct[span].probability or 0.0):
            distinct[span] = span
    return sorted(distinct.values(), key=lambda span: (span.start, -span.end))
