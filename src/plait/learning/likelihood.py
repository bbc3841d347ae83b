"""Conditional likelihood and its gradient: expected counts minus observed counts, for any graph."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Posterior
from plait.graph.variables import Variables
from plait.inference.observed import point_mass
from plait.kernels import Floats
from plait.learning.weights import Linear, Weights

Inference = Callable[[FactorGraph], Posterior]
Source = tuple[Linear | Weights, Variables | Factor] | tuple[Linear | Weights, Factor, str]


class Lesson(NamedTuple):
    """One batch of training examples.

    Attributes:
        graph: the model of the batch under the present weights.
        observed: the same graph with the right answers observed. What is left unobserved is summed over.
        sources: where the trainable scores went, as (scorer, variables or factor), or (scorer, factor, name) for a
            factor's other arrays. The scorer is `Weights`, or the result of their `select`. Constants may be added to
            its scores on the way.
    """

    graph: FactorGraph
    observed: FactorGraph
    sources: Sequence[Source]


class Loss(NamedTuple):
    """A batch's negative log-likelihood, and its gradient with respect to each scorer's scores."""

    value: float
    gradients: list[tuple[Linear, Floats]]


def negative_log_likelihood(lesson: Lesson, inference: Inference) -> Loss:
    expected = inference(lesson.graph)
    observed = point_mass(lesson.observed) or inference(lesson.observed)
    if (observed.log_partition == -np.inf).any():
        item = int(observed.log_partition.argmin())
        raise ValueError(f"the model forbids what is observed in item {item} of a batch, so it cannot learn from it")
    gradients = [
        (
            scorer.whole() if isinstance(scorer, Weights) else scorer,
            expected.marginals(part, *name) - observed.marginals(part, *name),
        )
        for scorer, part, *name in lesson.sources
    ]
    return Loss(float((expected.log_partition - observed.log_partition).sum()), gradients)
