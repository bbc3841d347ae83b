"""Expectation propagation for a product of latent chains over the same labels (Hall and Klein 2012).

The approximation q is one chain over the labels. Each expert has a site: scores of that chain which stand for it.

    q  <-  the chain with the pair marginals of   expert(y) q(y) / site(y)            site  <-  site q_new / q_old

So each step runs one expert over its own K L states, where the exact product of M has K L^M.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.factors.chain import Chain
from plait.factors.latent_chain import LatentChain
from plait.graph.arrays import sum_to_shape, weigh
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Assignment, Estimate, Gradients, Parts, Posterior
from plait.kernels import Floats, Ints

_LEAST = 1e-300


class _Scores(NamedTuple):
    labels: Floats  # (B, T, K)
    steps: Floats  # (B, T - 1, K, K)


class ProductPosterior(Posterior):
    """`chain` is the approximation itself, with its `argmax`, `top_k`, `sample` and `entropy`."""

    def __init__(self, chain: Chain, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.chain = chain


def propagate(graph: FactorGraph, max_iterations: int, tolerance: float, damping: float) -> ProductPosterior:
    experts, chains = _parts(graph)
    view, lengths = experts[0].variables, experts[0].lengths
    base = _base(graph, experts, chains)
    sites = [_Scores(*map(np.zeros_like, base)) for _ in experts]
    belief, last = _Scores(*map(np.copy, base)), np.zeros(base.labels.shape)
    converged, iterations = np.zeros(graph.items, dtype=bool), np.zeros(graph.items, dtype=np.int64)
    for _ in range(max_iterations):
        if not len(items := np.flatnonzero(~converged)):
            break
        change = np.zeros(len(items))
        for expert, site in zip(experts, sites):
            cavity = _Scores(*(whole[items] - of_site[items] for whole, of_site in zip(belief, site)))
            marginals, target = _projected(expert, _tilted(expert, cavity, items))
            for whole, of_site, new in zip(belief, site, target):
                gap = np.subtract(new, whole[items], out=np.zeros(new.shape), where=whole[items] > -np.inf)
                step = (1 - damping) * gap
                whole[items] += step
                of_site[items] += step
            change = np.maximum(change, np.abs(marginals - last[items]).max(axis=(1, 2), initial=0))
            last[items] = marginals
        converged[items] = change <= tolerance
        iterations[items] += 1
    approximation = Chain(*belief, lengths)

    def estimate(weights: Floats) -> Estimate:
        """log Z ≈ Σ_m log Z(expert m times its cavity) - (M - 1) log Z(q)."""
        log_z = (1 - len(experts)) * np.where(feasible, approximation.log_partition, 0.0)
        gradients = Gradients()
        for expert, site in zip(experts, sites):
            tilted = _tilted(expert, _Scores(*map(np.subtract, belief, site)), expert.row_items)
            log_z, steps = log_z + tilted.log_partition, weigh(tilted.transition_marginals, weights)
            of_latent = {"latent_scores": weigh(tilted.marginals, weights)}
            gradients[expert] = of_latent | {"transition": sum_to_shape(steps, expert.transition.shape)}
        for chain in chains:
            steps = sum_to_shape(weigh(approximation.transition_marginals, weights), chain.transition.shape)
            gradients[chain] = {"transition": steps, **chain._counts_at_ends(approximation.marginals, weights)}
        return Estimate(log_z, gradients)

    def decode(q: Posterior, parts: Parts, threshold: float) -> Assignment:
        one_hot, states = graph.unary.zeros(), approximation.min_risk(q._gains(view, threshold))
        one_hot.set_states(view, states)
        return Assignment(graph, one_hot, feasible, converged, iterations)

    feasible = (approximation.log_partition > -np.inf) & (last.any(axis=(1, 2)) | (lengths == 0))
    values, progress = graph.unary.zeros(), (feasible, converged & feasible, iterations)
    values.set(view, approximation.marginals)
    return ProductPosterior(approximation, graph, values, *progress, estimate, decoder=decode)


def _parts(graph: FactorGraph) -> tuple[list[LatentChain], list[Chain]]:
    experts = [factor for factor in graph.factors if isinstance(factor, LatentChain)]
    chains, rows = [factor for factor in graph.factors if isinstance(factor, Chain)], experts[0].variables.block.rows
    has_others = len(graph.blocks) > 1 or len(experts) + len(chains) < len(graph.factors)
    if has_others or not all(np.array_equal(structure.variables.rows, rows) for structure in graph.structures):
        wanted = "only LatentChains and Chains, all over the whole of one block of labels"
        raise ValueError(f"a product takes {wanted}; for any other graph, use belief_propagation")
    return experts, chains


def _base(graph: FactorGraph, experts: Sequence[LatentChain], chains: Sequence[Chain]) -> _Scores:
    """What needs no approximation: plain chains, and whatever an expert forbids in all of its latent states."""
    labels = graph.unary.get(experts[0].variables).copy()
    items, length, size = labels.shape
    steps = np.zeros((items, max(length - 1, 0), size, size))
    for chain in chains:
        labels, steps = chain._with_ends(labels), steps + chain.transition
    for expert in experts:
        is_allowed = expert.transition.reshape(*expert.transition.shape[:-2], *(size, expert.substates) * 2) > -np.inf
        labels[(expert.latent_scores.reshape(*labels.shape, expert.substates) == -np.inf).all(axis=3)] = -np.inf
        steps = np.where(is_allowed.any(axis=(-3, -1)), steps, -np.inf)
    return _Scores(labels, steps)


def _tilted(expert: LatentChain, cavity: _Scores, items: Ints) -> Chain:
    """The expert times its cavity, over the latent states."""
    is_shared = expert.transition.ndim == 2 or len(expert.transition) == 1
    scores = expert.latent_scores[items] + cavity.labels.repeat(expert.substates, axis=2)
    steps = cavity.steps.repeat(expert.substates, axis=2).repeat(expert.substates, axis=3)
    steps += expert.transition if is_shared else expert.transition[items]
    return Chain(scores, steps, expert.lengths[items])


def _projected(expert: LatentChain, tilted: Chain) -> tuple[Floats, _Scores]:
    """The labels' marginals, and the chain that has their pair marginals: P(y_0) and P(y_{t+1} | y_t)."""
    size, substates, latent = expert.variables.states, range(expert.substates), tilted.transition_marginals
    pairs = sum(latent[:, :, i :: len(substates), j :: len(substates)] for i in substates for j in substates)
    marginals = expert.visible(tilted.marginals)
    first = np.where(np.arange(marginals.shape[1])[:, None] == 0, np.log(marginals + _LEAST), 0.0)
    return marginals, _Scores(first, np.log(pairs + _LEAST) - np.log(marginals[:, :-1, :, None] + size * _LEAST))
