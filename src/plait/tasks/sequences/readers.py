"""From words to scores, by sparse features or by an encoder. The tagger and the intent model work with either."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from plait.errors import InputError
from plait.formats.files import PathLike
from plait.learning.likelihood import Scorer
from plait.learning.model_file import Saved
from plait.learning.settings import Training
from plait.learning.training import learn
from plait.learning.weights import Weights
from plait.tasks.encoding import Encoding, network_from_saved, network_to_saved
from plait.tasks.features.index import FeatureIndex
from plait.tasks.features.templates import Features, Templates, Words
from plait.tasks.sequences.chain_scorer import Batch
from plait.tasks.weights import MOST_WEIGHTS, saved_weights, zeros

# The scores of a batch, for each head.
Scoring = Callable[[Batch], Sequence[Scorer]]


class Head(NamedTuple):
    """Scores (B, T, size), or (B, 1, size) if `pooled`. `view` names the templates that a sparse reader uses for it."""

    size: int
    view: str = "words"
    pooled: bool = False


class Reader(ABC):
    encoding: Encoding | None = None

    @staticmethod
    def untrained(
        heads: Sequence[Head],
        words: Words,
        views: Mapping[str, Templates],
        encoding: Encoding | None,
        training: Training,
    ) -> "Reader":
        if encoding:
            return NeuralReader(encoding, encoding.network(partial(_network, heads), words.inputs, training))
        widths = {view: sum(head.size for head in heads if head.view == view) for view in views}
        features = {view: Features.fit(each, words, MOST_WEIGHTS // widths[view]) for view, each in views.items()}
        return SparseReader(heads, features, [zeros(len(features[head.view]), head.size) for head in heads])

    @staticmethod
    def from_saved(saved: Saved, heads: Sequence[Head], inputs: int) -> "Reader":
        if "templates" not in saved.settings:
            return NeuralReader(*network_from_saved(partial(_network, heads), saved))
        features = {
            view: Features(Templates(texts, inputs), FeatureIndex(saved.array(f"features.{view}", np.uint64)))
            for view, texts in saved.settings["templates"].items()
        }
        sizes = [(len(features[head.view]), head.size) for head in heads]
        return SparseReader(heads, features, [saved_weights(saved, f"head.{i}", *each) for i, each in enumerate(sizes)])

    @abstractmethod
    def read(self, words: Words) -> Scoring: ...

    @abstractmethod
    def learn(self, checkpoint: PathLike | None, tables: Sequence[Weights], *course: Any) -> None:
        """Train this reader with the model's `tables`. `course` is the rest of the arguments of `plait.learn`."""

    @abstractmethod
    def describe(self) -> dict[str, Any]: ...

    @abstractmethod
    def to_saved(self) -> Saved: ...


class SparseReader(Reader):
    def __init__(self, heads: Sequence[Head], features: dict[str, Features], weights: list[Weights]) -> None:
        self.heads, self.features, self.weights = heads, features, weights

    def read(self, words: Words) -> Scoring:
        rows = {view: features.rows(words) for view, features in self.features.items()}

        def score(batch: Batch) -> list[Scorer]:
            padded = {view: batch.take(each) for view, each in rows.items()}
            return [
                weights.select(padded[view].reshape(len(batch.lengths), 1, -1) if pooled else padded[view])
                for (_, view, pooled), weights in zip(self.heads, self.weights)
            ]

        return score

    def learn(self, checkpoint: PathLike | None, tables: Sequence[Weights], *course: Any) -> None:
        if checkpoint is not None:
            raise InputError("a checkpoint file is for a model with an encoder")
        learn([*self.weights, *tables], *course)
        # A pooled score sums over a whole sentence, so even its small weights add up.
        for view in {head.view for head in self.heads if not head.pooled}:
            self.features[view].prune(*(each for head, each in zip(self.heads, self.weights) if head.view == view))

    def describe(self) -> dict[str, Any]:
        return {"features": sum(map(len, self.features.values()))}

    def to_saved(self) -> Saved:
        arrays = {f"features.{view}": each.index.keys for view, each in self.features.items()}
        arrays |= {f"head.{number}": each.values for number, each in enumerate(self.weights)}
        return Saved("", {"templates": {view: each.templates.texts for view, each in self.features.items()}}, arrays)


class NeuralReader(Reader):
    encoding: Encoding

    def __init__(self, encoding: Encoding, network: Any) -> None:
        self.encoding, self.network = encoding, network

    def read(self, words: Words) -> Scoring:
        return lambda batch: self.network([words.sentence(number) for number in batch.sentences])

    def learn(self, checkpoint: PathLike | None, tables: Sequence[Weights], *course: Any) -> None:
        from plait.nn.training import learn_with

        learn_with(self.network, checkpoint, tables, *course)

    def describe(self) -> dict[str, Any]:
        return {"encoder": self.encoding._asdict()}

    def to_saved(self) -> Saved:
        return network_to_saved(self.network)


def _network(heads: Sequence[Head], encoder: Any) -> Any:
    from plait.nn.heads import TaggingNetwork

    return TaggingNetwork(encoder, [(head.size, head.pooled) for head in heads])
