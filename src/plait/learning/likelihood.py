"""Conditional likelihood and its gradient: expected counts minus observed counts, for any graph."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from plait.graph.arrays import require_shape, sum_by_item
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Posterior
from plait.graph.structure import Structure
from plait.graph.variables import Variables
from plait.inference.exact import exact
from plait.inference.observed import point_mass
from plait.kernels import Floats, Ints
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

    `graph` may instead be a lone structure, which all the sources name. `observed` is then the right configuration, in
    the form of its `argmax` with -1 where unknown, or a second structure with wrong answers forbidden. Either saves
    building a graph.
    """

    graph: FactorGraph | Structure
    observed: FactorGraph | Structure | Ints
    sources: Sequence[Source]


class Loss(NamedTuple):
    """A batch's negative log-likelihood, and its gradient with respect to each scorer's scores."""

    value: float
    gradients: list[tuple[Any, Floats]]


class _Counts(NamedTuple):
    """log Z (B,), and its gradient with respect to the scores of each source."""

    log_z: Floats
    by_source: list[Floats]


def negative_log_likelihood(lesson: Lesson, inference: Inference) -> Loss:
    graph, given, sources = lesson
    if not isinstance(graph, Structure) or isinstance(given, FactorGraph):
        if not isinstance(given, FactorGraph | Factor):
            raise TypeError("a Lesson takes a bare configuration only for a lone structure; use graph.observe")
        expected = _of_posterior(inference(as_graph(graph)), sources)
        observed = _of_observed(as_graph(given), sources, inference)
    elif isinstance(given, Structure):
        expected, observed = _of_structure(graph, sources), _of_structure(given, sources)
    else:
        expected, observed = _of_structure(graph, sources), _of_configuration(graph, given, sources)
    if (observed.log_z == -np.inf).any():
        item = int(observed.log_z.argmin())
        raise ValueError(f"the model forbids what is observed in item {item} of a batch, so it cannot learn from it")
    scorers = [scorer.whole() if isinstance(scorer, Weights) else scorer for scorer, *_ in sources]
    names = [(part, *name) for _, part, *name in sources]
    # Several sources may add up to one array, whose difference is large and is taken once.
    pairs = dict(zip(names, zip(expected.by_source, observed.by_source)))
    differences = {name: first - second for name, (first, second) in pairs.items()}
    return Loss(float((expected.log_z - observed.log_z).sum()), list(zip(scorers, map(differences.__getitem__, names))))


def _of_posterior(q: Posterior, sources: Sequence[Source]) -> _Counts:
    return _Counts(q.log_partition, [q.marginals(part, *name) for _, part, *name in sources])


def _of_observed(graph: FactorGraph, sources: Sequence[Source], inference: Inference) -> _Counts:
    return _of_posterior(point_mass(graph) or inference(graph), sources)


def _array_names(sources: Sequence[Source]) -> list[str]:
    return [source[2] if len(source) == 3 else "scores" for source in sources]


def _of_structure(structure: Structure, sources: Sequence[Source]) -> _Counts:
    names, arrays = _array_names(sources), structure.score_arrays
    if unknown := set(names) - arrays.keys():
        raise ValueError(f"{type(structure).__name__} has no scores named {min(unknown)!r}, only {', '.join(arrays)}")
    return _Counts(structure.log_partition, [getattr(structure, arrays[name]) for name in names])


def _of_configuration(structure: Structure, configuration: Ints, sources: Sequence[Source]) -> _Counts:
    """Counts straight from the states, if they leave nothing to sum over."""
    view, states = structure.all_variables, structure.states_of(configuration)
    require_shape(states, "the observation", view.shape)
    live = np.nonzero(view.mask)
    chosen = states[live]
    if view is not structure.variables or not 0 <= chosen.min(initial=0) <= chosen.max(initial=0) < view.states:
        return _of_observed(FactorGraph(structure).observe(structure, configuration), sources, exact)
    one_hot = np.zeros(structure.state_scores.shape)
    one_hot[*live, chosen] = 1.0
    inner = structure.inner_score(one_hot, np.ones(len(states)))
    score = inner.by_row + sum_by_item(structure.state_scores[*live, chosen], live[0], len(states))
    counts = {"scores": view.present(one_hot), **inner.gradients}
    return _Counts(score, [counts[name] for name in _array_names(sources)])
