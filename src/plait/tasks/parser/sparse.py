"""The parser's three models over sparse features: a pruner, the arcs' scorer and a labeller."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from plait.features.index import FeatureIndex
from plait.features.parts import attributes_in
from plait.features.resources import Resources
from plait.features.weights import hash_table_size, hashed_weights, saved_weights, to_arrays, zeros
from plait.kernels import Ints
from plait.learning.held_out import HeldOut
from plait.learning.settings import Training
from plait.learning.weights import Weights
from plait.store.model_file import ModelState
from plait.tasks.model import OnProgress, default_training, in_stage
from plait.tasks.parser.arc_scorer import SparseArcScorer
from plait.tasks.parser.labeller import Labeller
from plait.tasks.parser.templates import choose_templates
from plait.tasks.parser.training import GoldTrees


class SparseModels:
    def __init__(
        self, templates: dict[str, list[str]], order: int, labels: list[str], weights: Weights, pruner: Weights
    ) -> None:
        self.templates = templates
        self.attributes = names = attributes_in([text for each in templates.values() for text in each], "hdsglmrpn")
        pairs = (templates["siblings"], templates["grandparents"]) if order == 2 else ()
        self.scorer = SparseArcScorer(weights, names, templates["arcs"], *pairs)
        self.pruner = SparseArcScorer(pruner, names, templates["pruner"]) if order == 2 else None
        self.labeller = Labeller(labels, templates["labels"], names)

    @classmethod
    def untrained(
        cls, words: int, fields: list[str], morphology: list[str], order: int, labels: list[str], resources: Resources
    ) -> Self:
        """For a treebank with so many words and roots, these fields, and these names in FEATS."""
        looked_up = [*resources.classes[1::2], *["name"] * bool(resources.gazetteer)]
        templates = choose_templates(fields, morphology, looked_up)
        size = hash_table_size(100 * words, most_bits=23)
        return cls(templates, order, labels, zeros(size), zeros(size // 8))

    @staticmethod
    def training(sentences: int, has_dev: bool) -> Training:
        defaults = default_training(sentences, has_dev, steps=800, fewest_epochs=3, most_epochs=8)
        return replace(defaults, learning_rate=0.025)

    def fit(
        self,
        gold: GoldTrees,
        heads: Ints,
        labels: Ints,
        training: Training,
        dev_score: Callable[[], float] | None,
        progress: OnProgress,
        held_out: HeldOut | None,
        examples: int,
    ) -> None:
        candidates = self.fit_helpers(gold, heads, labels, training.seed, progress, examples)
        gold.fit(self.scorer, candidates, training, dev_score, in_stage("arcs", progress), held_out)

    def fit_helpers(
        self, gold: GoldTrees, heads: Ints, labels: Ints, seed: int, progress: OnProgress, examples: int
    ) -> Ints | None:
        """Train the labeller and any pruner, and return what that keeps.

        `labels` go with `heads`, the trees as they were given. `examples` counts those of earlier runs too.
        """
        by_words = Training(
            epochs=4, batch_size=16 * default_training(examples, False).batch_size, learning_rate=0.1, seed=seed
        )
        self.labeller.fit(gold.corpus, heads, labels, by_words, in_stage("labels", progress))
        if not self.pruner:
            return None
        gold.fit(self.pruner, None, _pruner_training(examples, seed), None, in_stage("pruner", progress))
        return gold.prune(self.pruner)

    def to_saved(self) -> ModelState:
        pruner = self.pruner.weights if self.pruner else zeros(1)
        arrays = to_arrays({"arcs": self.scorer.weights, "pruner": pruner, "labels.weights": self.labeller.weights})
        arrays["labels.features"] = self.labeller.index.keys
        return ModelState("", {"templates": self.templates}, arrays)

    @classmethod
    def from_saved(cls, saved: ModelState, order: int, labels: list[str]) -> Self:
        weights = hashed_weights(saved, "arcs"), hashed_weights(saved, "pruner")
        models = cls(saved.settings["templates"], order, labels, *weights)
        models.labeller.index = FeatureIndex(saved.array("labels.features", np.uint64))
        models.labeller.weights = saved_weights(saved, "labels.weights", len(models.labeller.index), len(labels))
        return models


def _pruner_training(examples: int, seed: int) -> Training:
    """A pruner that knew its treebank by heart would leave no rivals to learn from, and prune right arcs later."""
    brief = default_training(examples, False, 400, fewest_epochs=1, most_epochs=4)
    return replace(brief, learning_rate=0.03, l2=3.0, seed=seed)
