"""Scores that are linear in a vector for each part: score = scale · (vector - centre) · W."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.features.scorer import Head, Reasons, Scorer, Scoring
from plait.features.weights import add_shared_columns, saved_weights, to_arrays, widened, zeros
from plait.kernels import Floats
from plait.learning.settings import Training
from plait.learning.weights import Linear, TiedLinear, Weights, untied
from plait.store.model_file import ModelState

REASON = "the embedder"
_SAMPLE = 20_000


@dataclass(eq=False)
class Scaler:
    centre: np.ndarray
    scale: float

    @classmethod
    def fit(cls, vectors: Floats, norm: float) -> "Scaler":
        """To give them a mean of 0 and about this length, which sets how fast they learn beside sparse features."""
        sample = vectors[:: len(vectors) // _SAMPLE + 1].astype(np.float32)
        centre = sample.sum(axis=0) / max(len(sample), 1)
        spread = float(np.sqrt(np.square(sample - centre).sum() / max(len(sample), 1)))
        return cls(centre, norm / spread if spread > 1e-3 else 0.0)

    def __call__(self, vectors: Floats) -> Floats:
        return (vectors - self.centre) * np.float32(self.scale)


class DenseScorer(Scorer[Floats]):
    """Its inputs are (parts, width). Each number is a feature with a strength, so the sparse kernels serve."""

    def __init__(self, norm: float = 1.0) -> None:
        self.norm, self.scaler, self.tables = norm, Scaler(np.zeros(0, np.float32), 0.0), list[Weights]()
        self._groups: dict[int, Floats] = {}

    @property
    def weights(self) -> Sequence[Weights]:
        return self.tables

    def prepare(self, heads: Sequence[Head], inputs: Floats, training: Training | None = None) -> Scoring:
        if not self.tables:
            self.scaler, self.tables = Scaler.fit(inputs, self.norm), [zeros(inputs.shape[1], 0)] * len(heads)
        for number, (head, old) in enumerate(zip(heads, self.tables)):
            self.tables[number] = table = widened(old, inputs.shape[1], len(head.labels))
            # A number may be of either sign, so no weight counts against a new label.
            table.values[:, old.values.shape[1] :] = 0.0
            if head.groups is not None and len(head.groups):
                self._groups[number] = head.groups.astype(np.float32)
                add_shared_columns(table, len(head.groups))
        return self.read(inputs)

    def read(self, inputs: Floats) -> Scoring:
        return lambda batch: self.scores(inputs[batch.positions], batch.positions >= 0)

    def scores(self, vectors: Floats, is_live: Any = True) -> list[Linear]:
        """For each head (..., labels), from (..., width)."""
        rows = np.empty(vectors.shape, dtype=np.int32)
        rows[...], strengths = np.arange(vectors.shape[-1], dtype=np.int32), self.scaler(vectors)
        rows[np.logical_not(is_live)] = -1
        return [
            TiedLinear(table, rows, strengths, self._groups[head])
            if head in self._groups
            else table.select(rows, strengths)
            for head, table in enumerate(self.tables)
        ]

    @contextmanager
    def learning(self) -> Iterator[None]:
        try:
            yield
        finally:
            while self._groups:
                head, groups = self._groups.popitem()
                self.tables[head].values = untied(self.tables[head].values, groups)

    def reasons(self, inputs: Floats, head: int = 0) -> list[Reasons]:
        return [([REASON], added[None]) for added in self.scores(inputs)[head].scores]

    def describe(self) -> dict[str, Any]:
        return {}

    def to_saved(self) -> ModelState:
        tables = to_arrays({f"head.{number}": table for number, table in enumerate(self.tables)})
        return ModelState(
            "", {"scale": self.scaler.scale, "heads": len(self.tables)}, {"centre": self.scaler.centre, **tables}
        )

    @classmethod
    def from_saved(cls, saved: ModelState) -> "DenseScorer":
        scorer, width = cls(), len(saved.arrays["centre"])
        scorer.scaler = Scaler(saved.numbers("centre", (width,)), float(saved.settings["scale"]))
        for name in map("head.{}".format, range(saved.settings["heads"])):
            scorer.tables.append(saved_weights(saved, name, width, saved.arrays[name].shape[1]))
        return scorer

    def check(self, width: int, *labels: int) -> None:
        """After loading: there are so many labels for each head."""
        if [table.values.shape for table in self.tables] != [(width, count) for count in labels]:
            raise ValueError("the weights of the embedder's states have the wrong shape")


def with_reasons(first: Sequence[Reasons], second: Sequence[Reasons]) -> list[Reasons]:
    return [([*a, *b], np.vstack([of_a, of_b])) for (a, of_a), (b, of_b) in zip(first, second)]
