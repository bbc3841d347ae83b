"""Picking one of a few candidates for each item, where there are far too many possible ones to score them all."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from plait.features.hashing import ODD, Hashes, Strings
from plait.features.matrix import conjoin
from plait.features.weights import hash_table_size, zeros
from plait.graph.variables import Variables
from plait.kernels import Bools, Ints
from plait.learning.likelihood import Lesson
from plait.learning.settings import Training
from plait.learning.training import learn
from plait.learning.weights import Weights
from plait.tasks.model import OnProgress


class Choices(NamedTuple):
    """Each candidate has a few names. A feature is one of its names with one feature of its item."""

    keys: Hashes  # (candidates of all items, features)
    live: Bools  # (items, candidates)

    @classmethod
    def of(cls, *parts: tuple[Hashes, Sequence[Sequence[str]]]) -> Self:
        """From pairs of the items' features (items, F) and, for each item, a name for each of its candidates."""
        counts = np.array([len(each) for each in parts[0][1]], dtype=np.int64)
        keys = [
            conjoin(
                features.repeat(counts, axis=0), Strings.of([name for each in names for name in each]).whole()[:, None]
            )
            for features, names in parts
        ]
        return cls(np.hstack(keys), np.arange(counts.max(initial=1)) < counts[:, None])

    def rows(self, size: int) -> Ints:
        """(items, candidates, features), below `size`, which is a power of 2."""
        rows = np.full((*self.live.shape, self.keys.shape[1]), -1, dtype=np.int32)
        rows[self.live] = (self.keys * ODD >> np.uint64(33)).astype(np.int32) & (size - 1)
        return rows


def fit_chooser(choices: Choices, gold: Ints, seed: int, progress: OnProgress) -> Weights:
    weights = zeros(hash_table_size(choices.keys.size // 2, most_bits=20))
    rows, others = choices.rows(len(weights.values)), np.arange(choices.live.shape[1]) != gold[:, None]
    margins = np.where(choices.live, others, -np.inf)

    def lesson(items: Ints) -> Lesson:
        scorer = weights.select(rows[items])
        chosen = Variables(scorer.scores + margins[items])
        return Lesson(chosen, gold[items], [(scorer, chosen)])

    if len(gold):
        training = Training(epochs=8, batch_size=min(len(gold) // 100 + 1, 256), learning_rate=0.2, seed=seed)
        learn([weights], lesson, len(gold), training=training, progress=progress)
    return weights


def choose(weights: Weights, choices: Choices) -> list[int]:
    return np.where(choices.live, weights.select(choices.rows(len(weights.values))).scores, -np.inf).argmax(1).tolist()
