"""Scores for words from a network."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from plait.data.files import PathLike
from plait.errors import InputError
from plait.features.encoding import Encoding, network_from_saved, network_to_saved
from plait.features.scorer import Head, Reasons, Scorer, Scoring
from plait.features.words import Words
from plait.learning.settings import Training
from plait.store.model_file import ModelState


class EncoderScorer(Scorer[Words]):
    def __init__(self, encoding: Encoding, network: Any = None, heads: Sequence[Head] = ()) -> None:
        self.encoding, self.network, self.heads = encoding, network, heads

    def prepare(self, heads: Sequence[Head], inputs: Words, training: Training | None = None) -> Scoring:
        if self.network is None:
            self.network = self.encoding.network(partial(_network, heads), inputs.inputs, training or Training())
            self.heads = heads
        if new := [label for head, old in zip(heads, self.heads) for label in head.labels[len(old.labels) :]]:
            raise InputError(f"a trained model with an encoder cannot take a new label, such as {new[0]!r}")
        return self.read(inputs)

    def read(self, inputs: Words) -> Scoring:
        return lambda batch: self.network([inputs.sentence(number) for number in batch.sentences])

    def learn(self, checkpoint: PathLike | None, others: Sequence[Any], *arguments: Any, **named: Any) -> None:
        """`others` are whole tables, such as transitions."""
        from plait.nn.training import learn_with

        learn_with(self.network, checkpoint, others, *arguments, **named)

    def reasons(self, inputs: Words, head: int = 0) -> list[Reasons]:
        raise InputError("a model with an encoder has no features to explain a prediction by")

    def describe(self) -> dict[str, Any]:
        return {"encoder": self.encoding._asdict()}

    def to_saved(self) -> ModelState:
        return network_to_saved(self.network)

    @classmethod
    def from_saved(cls, saved: ModelState, heads: Sequence[Head]) -> Self:
        return cls(*network_from_saved(partial(_network, heads), saved), heads)


def _network(heads: Sequence[Head], encoder: Any) -> Any:
    from plait.nn.heads import TaggingNetwork

    return TaggingNetwork(encoder, [(len(head.labels), head.pooled) for head in heads])
