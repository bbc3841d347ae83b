"""Scores as sums of the weights of features, which are found by an index or by hashing alone."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from plait.features.dropout import FeatureDropout
from plait.features.hashing import ABSENT, ODD
from plait.features.index import FeatureIndex, Tally, by_first_use, renumbered
from plait.features.matrix import FeatureMatrix
from plait.features.scorer import Head, Reasons, Scorer, Scoring
from plait.features.tf_idf import TfIdf
from plait.features.weights import (
    MOST_WEIGHTS,
    add_shared_columns,
    coarsen,
    move_rows,
    saved_weights,
    to_arrays,
    widened,
    zeros,
)
from plait.features.words import Batch
from plait.kernels import Floats, Ints
from plait.learning.settings import Training
from plait.learning.weights import Linear, TiedLinear, Weights, untied
from plait.store.model_file import ModelState

# Features are hashed. A model keeps the text of this many for each label, the strongest.
_NAMED = 10


class LinearScorer(Scorer[FeatureMatrix]):
    def scores(self, features: FeatureMatrix, head: int = 0) -> Linear:
        """(..., labels), for features that are made anew for each batch."""
        return self._select(head, *self._look_up(features))

    def read(self, inputs: FeatureMatrix) -> Scoring:
        return self._scoring(*self._look_up(inputs))

    def reasons(self, inputs: FeatureMatrix, head: int = 0) -> list[Reasons]:
        rows, strengths = self._look_up(inputs)
        reasons, matrix = [], self.weights[head].matrix
        for part, place in enumerate(np.ndindex(rows.shape[:-1])):
            known = np.flatnonzero(rows[place] >= 0)
            added = matrix[rows[place][known]] * (1 if strengths is None else strengths[place][known, None])
            reasons.append(([inputs.spelled(part, column) for column in known.tolist()], added))
        return reasons

    def describe(self) -> dict[str, Any]:
        return {"features": len(self.weights[0].values)}

    @abstractmethod
    def _look_up(self, features: FeatureMatrix) -> tuple[Ints, Floats | None]:
        """The row of the weights for each feature, or -1, and its strength."""

    def _select(self, head: int, rows: Ints, strengths: Floats | None) -> Linear:
        return self.weights[head].select(rows, strengths)

    def _scoring(self, rows: Ints, strengths: Floats | None, dropout: FeatureDropout | None = None) -> Scoring:
        is_pooled = [head.pooled for head in self.heads] or [False]

        def scoring(batch: Batch) -> list[Linear]:
            chosen, values, scores = batch.take(rows), None if strengths is None else batch.take(strengths), []
            if dropout:
                dropout.hide(chosen)
            for head, pooled in enumerate(is_pooled):
                shape = (len(chosen), 1, -1) if pooled else chosen.shape
                scores.append(
                    self._select(head, chosen.reshape(shape), None if values is None else values.reshape(shape))
                )
            return scores

        return scoring


class HashedScorer(LinearScorer):
    """One table with a power of 2 of rows, in which every feature has a row, and a few share one.

    It suits parts that are too many to list, such as all the arcs that a treebank could have had.
    """

    def __init__(self, table: Weights) -> None:
        self.table = table

    @property
    def weights(self) -> Sequence[Weights]:
        return [self.table]

    def __len__(self) -> int:
        return len(self.table.values)

    def prepare(self, heads: Sequence[Head], inputs: FeatureMatrix, training: Training | None = None) -> Scoring:
        return self.read(inputs)

    def to_saved(self) -> ModelState:
        return ModelState("", {}, to_arrays({"weights": self.table}))

    @classmethod
    def from_saved(cls, saved: ModelState, *row_shape: int) -> Self:
        power_of_2 = 2 ** (len(saved.arrays["weights"]).bit_length() - 1)
        return cls(saved_weights(saved, "weights", power_of_2, *row_shape))

    def _look_up(self, features: FeatureMatrix) -> tuple[Ints, Floats | None]:
        if (keys := features.keys).dtype != np.uint64:
            return keys, features.strengths
        rows = (keys * ODD >> np.uint64(33)).astype(np.int32) & (len(self) - 1)
        rows[keys == ABSENT] = -1
        return rows, features.strengths


class IndexedScorer(LinearScorer):
    """Only the features of the training data have weights. The heads share one index."""

    # The length of a text's TF-IDF strengths. It suits the step size that the other weights are trained with.
    text_norm = 3.0

    def __init__(
        self,
        heads: Sequence[Head] = (),
        index: FeatureIndex | None = None,
        weights: Sequence[Weights] = (),
        names: Mapping[str, str] | None = None,
        tf_idf: TfIdf | None = None,
    ) -> None:
        self.heads, self._weights, self.tf_idf = heads, weights, tf_idf
        self.index = FeatureIndex(np.zeros(0, dtype=np.uint64)) if index is None else index
        self.names = {f"{int(key, 16):x}": str(name) for key, name in (names or {}).items()}
        # The rest is set only while training runs.
        self._has_strengths = False
        self._to_name: FeatureMatrix | None = None
        # After training, each group's weights are added into those of its members.
        self._groups: dict[int, Floats] = {}
        # Where the weights of each row of the index are.
        self._places: Ints | None = None

    @property
    def weights(self) -> Sequence[Weights]:
        return self._weights

    @property
    def is_in_training(self) -> bool:
        """Its weights are then in another order, and may have columns for groups."""
        return self._places is not None or bool(self._groups)

    def grow(self, heads: Sequence[Head], features: FeatureMatrix, fewest: int = 1, most: int = MOST_WEIGHTS) -> Tally:
        """Make room for the labels, and for features that occur `fewest` times, as far as `most` weights allow."""
        earlier, self.heads = self._weights or [zeros(0, 0)] * len(heads), heads
        self._weights = [widened(old, len(old.values), len(head.labels)) for head, old in zip(heads, earlier)]
        for number, head in enumerate(heads):
            if head.groups is not None and len(head.groups):
                self._groups[number] = head.groups.astype(np.float32)
                add_shared_columns(self._weights[number], len(head.groups))
        width = sum(table.values.shape[1] for table in self._weights)
        tally = Tally.of(features.keys)
        index = tally.commonest(most // width, fewest).joined(self.index, *self._weights)
        self.tf_idf, self.index = self.tf_idf and self.tf_idf.extended(self.index, index), index
        self._has_strengths, self._to_name = features.strengths is not None, features if features.spell else None
        return tally

    def prepare(
        self,
        heads: Sequence[Head],
        inputs: FeatureMatrix,
        training: Training | None = None,
        fewest: int = 1,
        most: int = MOST_WEIGHTS,
    ) -> Scoring:
        is_new = not self._weights
        keys, counts, numbers = self.grow(heads, inputs, fewest, most)
        of_keys, strengths = self.index.rows(keys), inputs.strengths
        for head in heads:
            if is_new and head.classes is not None:
                classes = np.repeat(head.classes, np.asarray(inputs.lengths))
                self.tf_idf = TfIdf.fit(of_keys[numbers], classes, len(self.index))
        if self.tf_idf:
            strengths = self._strengths(inputs, of_keys[numbers])
        self._places = by_first_use(of_keys, len(self.index))
        for table in self._weights:
            move_rows(table, slice(None), self._places[:-1], len(table.values))
        places = self._places[of_keys]
        rows = renumbered(numbers, places)
        if not (training and training.dropout) or inputs.lengths is None or any(head.pooled for head in heads):
            return self._scoring(rows, strengths)
        # A few more sentences cannot tell which features are rare.
        sentences = len(inputs.lengths) if is_new else None
        by_row = np.zeros(len(self.index) + 1, dtype=np.int64)
        by_row[places[places >= 0]] = counts[places >= 0]
        return self._scoring(rows, strengths, FeatureDropout(by_row, training.dropout, sentences, training.seed))

    @contextmanager
    def learning(self) -> Iterator[None]:
        to_name, self._to_name = self._to_name, None
        try:
            yield
        finally:
            while self._groups:
                head, groups = self._groups.popitem()
                self._weights[head].values = untied(self._weights[head].values, groups)
            if (places := self._places) is not None:
                self._places = None
                for table in self._weights:
                    move_rows(table, places[:-1], slice(None), len(table.values))
        # Small weights add up on a feature with large values, or in a score that sums over a sentence.
        if not self._has_strengths:
            if not any(head.pooled for head in self.heads):
                self.index = self.index.pruned(*self._weights)
            for table in (table for head, table in zip(self.heads, self._weights) if head.is_choice):
                coarsen(table)
        if to_name is not None:
            keys = self.index.keys[np.unique(np.hstack([_strongest_rows(table.values) for table in self._weights]))]
            kept = {name: self.names[name] for key in keys.tolist() if (name := f"{key:x}") in self.names}
            self.names = kept | to_name.names(keys)

    def strongest(self, head: int = 0) -> dict[str, Any]:
        values, keys = self._weights[head].values, self.index.keys
        return {
            label: [
                [self.names[f"{keys[row]:x}"], round(float(values[row, number]), 3)]
                for row in rows
                if values[row, number] > 0 and f"{keys[row]:x}" in self.names
            ]
            for number, (label, rows) in enumerate(zip(self.heads[head].labels, _strongest_rows(values).T))
        }

    def to_saved(self) -> ModelState:
        """For one head."""
        [head], [table] = self.heads, self._weights
        settings = {"labels": list(head.labels), "pooled": head.pooled, "names": self.names}
        return ModelState("", settings, {"features": self.index.keys, **to_arrays({"weights": table})})

    @classmethod
    def from_saved(cls, saved: ModelState, head: Head | None = None) -> Self:
        """A model that keeps the labels itself gives the `head`, so that the weights are checked against those."""
        head = head or Head(saved.strings("labels"), pooled=saved.flag("pooled"))
        index = FeatureIndex(saved.array("features", np.uint64))
        return cls(
            [head], index, [saved_weights(saved, "weights", len(index), len(head.labels))], saved.settings["names"]
        )

    def _look_up(self, features: FeatureMatrix) -> tuple[Ints, Floats | None]:
        rows = self.index.rows(features.keys)
        return rows if self._places is None else self._places[rows], self._strengths(features, rows)

    def _strengths(self, features: FeatureMatrix, rows: Ints) -> Floats | None:
        if not self.tf_idf:
            return features.strengths
        by_rarity = self.tf_idf.strengths(features.keys, rows, np.asarray(features.lengths), self.text_norm)
        return by_rarity if features.strengths is None else by_rarity * features.strengths

    def _select(self, head: int, rows: Ints, strengths: Floats | None) -> Linear:
        if head in self._groups:
            return TiedLinear(self._weights[head], rows, strengths, self._groups[head])
        return super()._select(head, rows, strengths)


def _strongest_rows(values: Floats) -> Ints:
    """(at most _NAMED, labels), the strongest first."""
    # The strongest rows of a sample give a floor, and few rows are above it.
    sample = np.sort(values[:: len(values) // 5_000 + 1], axis=0)[-_NAMED:]
    above = map(np.flatnonzero, np.ascontiguousarray((values >= sample.min(axis=0, initial=np.inf)).T))
    strongest = [rows[np.argsort(-values[rows, label], kind="stable")[:_NAMED]] for label, rows in enumerate(above)]
    return np.stack(strongest, axis=1)
