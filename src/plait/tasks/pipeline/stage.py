"""The tasks that run before and after a pipeline's tags and tree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait.features.hashing import ABSENT, Hashes, Strings
from plait.features.linear import HashedScorer
from plait.features.matrix import FeatureMatrix, conjoin
from plait.features.normalizer import Normalizer
from plait.features.weights import hash_table_size, round_off, zeros
from plait.graph.variables import Variables
from plait.kernels import Ints
from plait.learning.settings import Training
from plait.metrics.running_text import UDMetric
from plait.tasks.base.batch import Encoded, Evidence, TaskBatch, TaskGraph, TaskPosterior
from plait.tasks.base.options import Options
from plait.tasks.base.settings import learnt
from plait.tasks.base.task import Task
from plait.tasks.base.training import TrainingData, in_stage


@dataclass(eq=False)
class Stage(Task):
    """Its `initialize` settles its own `training`, since its examples are not the sentences."""

    layer = "text"

    def train_within(self, docs: TrainingData, normalizer: Normalizer, seed: int) -> None:
        """On a pipeline's docs, going on from its weights if it has any. A treebank may have nothing to teach it."""
        run = TrainingData(docs, docs.source, [], Options(calibrate=False), in_stage(self.task, docs.progress), {})
        self.normalizer, self.training = normalizer, Training(seed=seed)
        if len((encoded := self.initialize(run)).sizes):
            self.learn(run, encoded)
            if isinstance(self, Chooser):
                round_off(self.scorer.table)
        self.is_trained = True

    def metrics(self, options: Options) -> UDMetric:
        return UDMetric(options.confusion, options.errors)


@dataclass
class Choices(Encoded):
    """Items, each with `counts` candidates, whose features are rows of `keys`. `chosen` is the gold or the answer."""

    keys: Hashes
    counts: Ints
    chosen: Ints

    def __post_init__(self) -> None:
        self.starts = self.counts.cumsum() - self.counts

    @classmethod
    def of(cls, items: Sequence[Any], counts: Sequence[int], *groups: tuple[Hashes, Sequence[str]]) -> "Choices":
        """From pairs of the items' rows of features and a name for each of their candidates, end to end.

        A candidate's feature is one of its names with one feature of its item.
        """
        sizes = np.array(counts, dtype=np.int64)
        keys = [conjoin(rows.repeat(sizes, axis=0), Strings.of(names).whole()[:, None]) for rows, names in groups]
        return cls(items, np.ones_like(sizes), np.hstack(keys), sizes, np.zeros_like(sizes))


@dataclass(eq=False)
class Chooser(Stage):
    """Picks one of a few candidates for each item, where there are far too many possible ones to score them all."""

    scorer: HashedScorer = learnt()

    def with_gold(self, choices: Choices, gold: Sequence[int]) -> Choices:
        if not self.is_trained:
            self.scorer = HashedScorer(zeros(hash_table_size(choices.keys.size // 2, most_bits=20)))
        self.training = replace(self.training, epochs=8, batch_size=min(len(gold) // 100 + 1, 256), learning_rate=0.2)
        return replace(choices, chosen=np.array(gold, dtype=np.int64))

    def build(self, batch: TaskBatch) -> TaskGraph:
        choices, counts = batch.encoded, batch.encoded.counts[batch.items, None]
        is_live = (ranks := np.arange(counts.max())) < counts
        keys = np.full((*is_live.shape, choices.keys.shape[1]), ABSENT)
        keys[is_live] = choices.keys[(choices.starts[batch.items, None] + ranks)[is_live]]
        margins = np.where(ranks == choices.chosen[batch.items, None], 0.0, 1.0) if batch.is_training else 0.0
        scores = self.scorer.scores(FeatureMatrix(keys))
        choice = Variables(scores.scores + np.where(is_live, margins, -np.inf))
        return TaskGraph({"choice": choice}, [(scores, choice)])

    def observe(self, graph: TaskGraph, batch: TaskBatch) -> Evidence:
        return {graph["choice"]: batch.encoded.chosen[batch.items]} if batch.is_training else {}

    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        """`finish` writes the choices into the docs, since a doc's items may be in several batches."""
        batch.encoded.chosen[batch.items] = posterior.decode("choice")
