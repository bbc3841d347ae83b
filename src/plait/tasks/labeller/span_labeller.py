"""What entities and slots share: spans that overlap or are long, and their values, roles and groups."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.data.spans import AnnotatedSpan, Span
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Bools
from plait.store.model_file import ModelState
from plait.tasks.base.batch import TaskBatch
from plait.tasks.base.saving import part_at
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData, in_stage
from plait.tasks.base.words import EncodedWords
from plait.tasks.calibration import Platt, rounded
from plait.tasks.labeller.details import SpanDetails
from plait.tasks.labeller.layers import Layer, trained_layer
from plait.tasks.labeller.model import Labeller


def _load_layers(model: "SpanLabeller", saved: ModelState) -> list[Layer]:
    parts = (part_at(str(number), settings, saved) for number, settings in enumerate(saved.settings))
    return [Layer.from_saved(part, model.resources) for part in parts]


@dataclass(eq=False, kw_only=True)
class SpanLabeller(Labeller):
    output_format = "jsonl"

    further: list[Layer] = learnt([], load=_load_layers)
    details: SpanDetails = learnt(SpanDetails())

    @abstractmethod
    def further_gold(self, encoded: EncodedWords) -> Sequence[Sequence[Span]]:
        """For each further layer, its spans over the training words end to end."""

    def opens_text(self, encoded: EncodedWords) -> Bools:
        """Which items are the first of a text."""
        return np.ones(len(encoded.sizes), dtype=bool)

    def train(self, docs: TrainingData) -> None:
        """Further layers that are there go on from their weights."""
        encoded, seed = self.initialize(docs), self.training.seed
        further_gold = self.further_gold(encoded)
        self.learn(docs, encoded)
        for number, spans in enumerate(further_gold):
            earlier, progress = self.further[number : number + 1], in_stage(f"layer {number + 2}", docs.progress)
            how = encoded.words, self.opens_text(encoded), self.resources, seed, progress
            self.further[number : number + 1] = [trained_layer(earlier[0] if earlier else None, spans, *how)]
        self.details = self.details.trained(docs, docs.lexicon.synonyms, seed)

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
        return {**layers, **self.details.describe(), **super().summary()}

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
