"""Conditional likelihood and its gradient: expected counts minus observed counts, for any graph."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Posterior
from plait.graph.structure import Structure
from plait.graph.variables import Variables
from plait.inference.observed import point_mass
from plait.kernels import Floats
from plait.learning.weights import Weights


class Scorer(Protocol):
    """Scores that a trainer can trace to its parameters: sums of sparse weights, or the output of a network."""

    @property
    def scores(self) -> Floats: ...


Inference = Callable[[FactorGraph], Posterior]
Source = tuple[Scorer | Weights, Variables | Factor] | tuple[Scorer | Weights, Factor, str]


class Lesson(NamedTuple):
    """One batch of training examples.

    Attributes:
        graph: the model of the batch under the present weights.
        observed: the same graph with the right answers observed. What is left unobserved is summed over.
        sources: where the trainable scores went, as (scorer, variables or factor), or (scorer, factor, name) for a
            factor's other arrays. The scorer is `Weights`, or the result of their `select`. Constants may be added to
            its scores on the way, and its axes of size 1 may be broadcast.

    `graph` and `observed` may instead be two lone structures, the second with wrong answers forbidden. That saves
    building their variables. The sources then all name the first.
    """

    graph: FactorGraph | Structure
    observed: FactorGraph | Structure
    sources: Sequence[Source]


class Loss(NamedTuple):
    """A batch's negative log-likelihood, and its gradient with respect to each scorer's scores."""

    value: float
    gradients: list[tuple[Any, Floats]]


def negative_log_likelihood(lesson: Lesson, inference: Inference) -> Loss:
    expected: Posterior | Structure
    observed: Posterior | Structure
    if isinstance(lesson.graph, Structure) and isinstance(lesson.observed, Structure):
        expected, observed = lesson.graph, lesson.observed
        differences = [expected.marginals - observed.marginals] * len(lesson.sources)
    else:
        expected, given = inference(as_graph(lesson.graph)), as_graph(lesson.observed)
        observed = point_mass(given) or inference(given)
        differences = [
            expected.marginals(part, *name) - observed.marginals(part, *name) for _, part, *name in lesson.sources
        ]
    if (observed.log_partition == -np.inf).any():
        item = int(observed.log_partition.argmin())
        raise ValueError(f"the model forbids what is observed in item {item} of a batch, so it cannot learn from it")
    scorers = [scorer.whole() if isinstance(scorer, Weights) else scorer for scorer, *_ in lesson.sources]
    return Loss(float((expected.log_partition - observed.log_partition).sum()), list(zip(scorers, differences)))
