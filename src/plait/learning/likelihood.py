"""Conditional likelihood and its gradient, for any graph (Lafferty, McCallum and Pereira 2001).

loss = log Z - log Z(observed)            ∂ loss / ∂ scores = expected counts - observed counts
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from plait.graph.arrays import require_shape
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Posterior
from plait.graph.structure import Structure
from plait.graph.variables import Variables
from plait.inference.exact import exact
from plait.inference.observed import Observations, point_mass, point_mass_at
from plait.kernels import Floats, Ints, kernel
from plait.kernels.logspace import softmax
from plait.learning.weights import Weights


class TracedScores(Protocol):
    """Scores that a trainer can trace to its parameters: sums of sparse weights, or the output of a network."""

    @property
    def scores(self) -> Floats: ...


class Derived(NamedTuple):
    """Scores that are linear in those of other scorers. `pull_back` turns their gradient into each one's."""

    scores: Floats
    pull_back: Callable[[Floats], list[tuple[Any, Floats]]]


def scattered(scorer: TracedScores, places: tuple[Ints, ...], onto: Floats) -> Derived:
    """A flat scorer's scores, added to an array at distinct places. This changes the array."""
    onto[places] += scorer.scores
    return Derived(onto, lambda gradient: [(scorer, gradient[places])])


def summed(first: TracedScores, *others: TracedScores) -> Derived:
    """The sum of several scorers' scores. The others may have axes of size 1, or the first's shape."""
    total = sum((other.scores for other in others), first.scores)
    return Derived(total, lambda gradient: [(part, gradient) for part in (first, *others)])


Inference = Callable[[FactorGraph], Posterior]
_Given = Observations | FactorGraph | Factor
Source = tuple[TracedScores | Weights, Variables | Factor] | tuple[TracedScores | Weights, Factor, str]


class Lesson(NamedTuple):
    """One batch of training examples.

    Attributes:
        graph: the model of the batch under the present weights.
        observed: the right answers, as a dict from parts to what `observe` takes; or the graph with those observed.
            What is left unobserved is summed over.
        sources: where the trainable scores went, as (scorer, variables or factor), or (scorer, factor, name) for a
            factor's other arrays. The scorer is `Weights`, or the result of their `select`. Constants may be added to
            its scores on the way, and its axes of size 1 may be broadcast.

    `graph` may instead be a lone structure, which all the sources name. `observed` is then the right configuration, in
    the form of its `argmax` with -1 where unknown, or a second structure with wrong answers forbidden. Either saves
    building a graph. So do lone `Variables`, which make a classifier, with their states.
    """

    graph: FactorGraph | Structure | Variables
    observed: Observations | FactorGraph | Structure | Ints
    sources: Sequence[Source]


class Loss(NamedTuple):
    """A batch's negative log-likelihood, and its gradient with respect to each scorer's scores."""

    value: float
    gradients: list[tuple[Any, Floats]]


def negative_log_likelihood(lesson: Lesson, inference: Inference) -> Loss:
    graph, given, sources = lesson
    if isinstance(graph, Structure | Variables) and not isinstance(given, FactorGraph | Mapping):
        solve: Any = _of_lone_structure if isinstance(graph, Structure) else _of_lone_variables
        losses, by_name = solve(graph, given)
        names = [source[2] if len(source) == 3 else "scores" for source in sources]
        if unknown := set(names) - by_name.keys():
            raise ValueError(f"{type(graph).__name__} has no scores named {min(unknown)!r}, only {', '.join(by_name)}")
        gradients = [by_name[name] for name in names]
    elif isinstance(given, Mapping | FactorGraph | Factor):
        losses, gradients = _of_graph(as_graph(graph), given, [source[1:] for source in sources], inference)
    else:
        raise TypeError("a Lesson takes a bare configuration only for a lone structure; give {part: states}")
    if not (losses < np.inf).all():
        item = int((losses < np.inf).argmin())
        raise ValueError(f"the model forbids what is observed in item {item} of a batch, so it cannot learn from it")
    pairs = (pulled_back(source[0], gradient) for source, gradient in zip(sources, gradients))
    return Loss(float(losses.sum()), list(chain.from_iterable(pairs)))


def pulled_back(scores: TracedScores | Weights, gradient: Floats) -> list[tuple[Any, Floats]]:
    """The chain rule, down to the scores that come straight from weights or from a network."""
    if isinstance(scores, Derived):
        return [pair for part in scores.pull_back(gradient) for pair in pulled_back(*part)]
    return [(scores.whole() if isinstance(scores, Weights) else scores, gradient)]


def excess_counts(structure: Structure, states: Ints, weights: Floats) -> tuple[Floats, dict[str, Floats]]:
    """Each item's loss (B,) when all `states` are known, and by name the gradients of their sum times `weights`."""
    view, scores = structure.variables, structure.state_scores
    log_z, excess, counts = structure.solve(scores, weights)
    inner, excess = structure.inner_score(states, weights), np.ascontiguousarray(excess)
    by_item = (len(states), states[:1].size, view.states)
    score = _take_off(states.reshape(by_item[:2]), scores.reshape(by_item), weights, excess.reshape(by_item))
    gradients = {name: expected - inner.gradients[name] for name, expected in counts.items()}
    return _gap(log_z, score + inner.by_row), {"scores": view.present(excess), **gradients}


def _gap(log_z: Floats, observed: Floats) -> Floats:
    return np.where(observed > -np.inf, log_z, 0.0) - observed


def _held(graph: FactorGraph, given: _Given, inference: Inference) -> Posterior:
    """The posterior given the answers."""
    if not isinstance(given, Mapping):
        graph = as_graph(given)
    elif whole := point_mass_at(graph, given):
        return whole
    else:
        for part, states in given.items():
            graph = graph.observe(part, states)
    return point_mass(graph) or inference(graph)


def _of_graph(
    graph: FactorGraph, given: _Given, ports: Sequence[tuple[Any, ...]], inference: Inference
) -> tuple[Floats, list[Floats]]:
    graph._is_for_learning = True
    free, held = inference(graph), _held(graph, given, inference)
    # Several sources may add up to one array, whose difference is large and is taken once.
    differences = {port: free.marginals(*port) - held.marginals(*port) for port in set(ports)}
    return _gap(free.log_partition, held.log_partition), [differences[port] for port in ports]


def _of_lone_structure(free: Structure, given: Structure | Ints) -> tuple[Floats, dict[str, Floats]]:
    if isinstance(given, Structure):
        gradients = {name: getattr(free, counts) - getattr(given, counts) for name, counts in free.score_arrays.items()}
        return _gap(free.log_partition, given.log_partition), gradients
    view, states = free.all_variables, free.states_of(given)
    require_shape(states, "the observation", view.shape)
    known = states[mask := view.mask]
    if view is free.variables and 0 <= known.min(initial=0) <= known.max(initial=0) < view.states:
        return excess_counts(free, np.where(mask, states, -1), np.ones(len(states)))
    graph, names = FactorGraph(free), list(free.score_arrays)
    losses, by_port = _of_graph(graph, {free: given}, [(free, name) for name in names], exact)
    return losses, dict(zip(names, by_port))


def _of_lone_variables(free: Variables, states: Ints) -> tuple[Floats, dict[str, Floats]]:
    block, states = free.block, np.asarray(states)
    if free.is_whole and free.shape == states.shape == block.live.shape and block.live.all():  # noqa: SIM102
        if states.dtype.kind == "i" and 0 <= states.min(initial=0) <= states.max(initial=0) < free.states:
            losses, excess = _cross_entropy(block.scores, states.astype(np.int64))
            return losses, {"scores": free.present(excess)}
    losses, [gradient] = _of_graph(FactorGraph(free), {free: states}, [(free,)], exact)
    return losses, {"scores": gradient}


@kernel
def _cross_entropy(scores: Floats, states: Ints) -> tuple[Floats, Floats]:
    losses, excess = np.empty(len(states)), np.empty(scores.shape)
    for item, state in enumerate(states):
        losses[item] = softmax(scores[item], excess[item]) - scores[item, state]
        excess[item, state] -= 1.0
    return losses, excess


@kernel
def _take_off(states: Ints, scores: Floats, weights: Floats, marginals: Floats) -> Floats:
    """Turn the marginals into weight * (marginal - [state is observed]), and return the observed states' scores."""
    totals = np.zeros(len(states))
    for item, weight in enumerate(weights):
        for place, state in enumerate(states[item]):
            if state >= 0:
                totals[item] += scores[item, place, state]
                marginals[item, place, state] -= 1.0
        if weight != 1.0:
            marginals[item] *= weight
    return totals
