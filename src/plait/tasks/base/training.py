"""A run of training as a task sees it, and the defaults that most tasks share."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from plait.caching import cached_property
from plait.data.annotations.rasa import Lexicon, read_lexicon
from plait.data.files import source_name
from plait.features.rules import Rules
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Posterior
from plait.inference.belief_propagation import belief_propagation
from plait.inference.exact import exact
from plait.inference.mean_field import mean_field
from plait.learning.likelihood import Inference
from plait.learning.settings import OnProgress, Training
from plait.tasks.base.options import Options

_LBFGS = {"epochs": 100, "l2": 0.5}
_BATCHES, MOST_EPOCHS = 250, 30
# An intent that is this much less likely than the best is left out of the slots' marginals, or of their gradients.
UNLIKELY_CASE, _UNLIKELY_IN_TRAINING = 1e-3, 1e-2


class TrainingData(list[Any]):
    """The training docs, with all else that `fit` or `fit_more` was given.

    Attributes:
        source: the file or the data that they were read from. `name` is how messages call it.
        dev: the dev docs, which may be none.
        choices: the fields of `Training` that the user set.
        earlier: how many examples the model has been trained on before.
    """

    def __init__(
        self,
        docs: Iterable[Any],
        source: Any,
        dev: list[Any],
        options: Options,
        progress: OnProgress,
        choices: dict[str, Any],
        earlier: int = 0,
    ) -> None:
        super().__init__(docs)
        self.source, self.name, self.dev, self.options = source, source_name(source), dev, options
        self.progress, self.choices, self.earlier = progress, choices, earlier
        self.rules: Rules = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's workers get the docs alone, and not the progress bar."""
        return list, (self[:],)

    @cached_property
    def lexicon(self) -> Lexicon:
        """The synonyms, lookups and regexes that come with Rasa's data."""
        return read_lexicon(self.source)

    @cached_property
    def by_rules(self) -> bool:
        """Whether rules alone gave the labels."""
        return all(doc.posterior and doc.posterior.by_rules for doc in self)

    def training(self, defaults: Training) -> Training:
        """A task's defaults, which may depend on the data, under the user's own choices."""
        for_optimizer: dict[str, Any] = _LBFGS if self.choices.get("optimizer") == "lbfgs" else {}
        return replace(defaults, **for_optimizer | self.choices)


def default_training(
    examples: int, has_dev: bool, steps: int = 2_500, fewest_epochs: int = 5, most_epochs: int = MOST_EPOCHS
) -> Training:
    """A small corpus gets smaller batches and more passes, because what AdaGrad needs is a number of steps."""
    batch_size = min(max(examples // _BATCHES, 2), 16)
    epochs = min(max(math.ceil(steps * batch_size / examples), fewest_epochs), most_epochs)
    return Training(epochs=2 * epochs if has_dev else epochs, batch_size=batch_size)


def in_stage(stage: str, progress: OnProgress) -> OnProgress:
    return progress and (lambda state: progress(state._replace(stage=stage)))


def engine(inference: str, iterations: int) -> Inference:
    """The algorithm behind a task's `inference` setting."""
    if inference == "bp":
        return partial(belief_propagation, max_iterations=iterations, tolerance=0.05)
    if inference == "mean-field":
        return partial(mean_field, max_iterations=iterations, tolerance=0.01)
    return _exact_among_likely_cases


def _exact_among_likely_cases(graph: FactorGraph) -> Posterior:
    return exact(graph, negligible=_UNLIKELY_IN_TRAINING if graph._is_for_learning else UNLIKELY_CASE)
