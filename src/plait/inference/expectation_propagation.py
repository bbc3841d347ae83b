"""Expectation propagation (Minka 2001): each factor in turn is replaced by its best stand-in from a simple family.

    cavity = q / site_f            q  <-  the member of the family with the moments of  factor_f · cavity

The family is independent Gaussians for `Gaussians`, and one chain for a product of `LatentChain`s. For other discrete
graphs it is independent variables, which is belief propagation.
"""

import inspect

import numpy as np

from plait.factors.latent_chain import LatentChain
from plait.graph.algorithm import algorithm
from plait.graph.arrays import sum_by_item
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Estimate, Posterior
from plait.graph.values import Values
from plait.graph.variables import Kind
from plait.inference import chain_products
from plait.inference.belief_propagation import belief_propagation
from plait.inference.settings import check_damping, check_stopping
from plait.kernels import Floats


@algorithm
def expectation_propagation(
    graph: FactorGraph, max_iterations: int = 100, tolerance: float = 1e-6, damping: float = 0.0
) -> Posterior:
    """Marginals, or `means` and `variances`, and an estimate of log Z.

    Args:
        tolerance: an item has converged when an iteration moves no marginal by more, or no Gaussian's mean or
            standard deviation by more than this many standard deviations.
        damping: the share of the old site that is kept, from 0 up to but not including 1.

    Returns:
        A `Posterior`, whose `log_partition`, `converged` and `iterations` are (B,).

    Raises:
        ValueError: a setting is out of range, the graph mixes those families, or nothing bounds a Gaussian.

    Example:
        >>> skill = plait.Gaussians(np.zeros((1, 2)), 1.0)
        >>> q = plait.expectation_propagation(plait.GreaterThan(skill[:, 0], skill[:, 1]))
        >>> q.means(skill).round(3), np.exp(q.log_partition).round(3)
        (array([[ 0.564, -0.564]]), array([0.5]))
    """
    graph = as_graph(graph, takes=Kind.GAUSSIAN)
    check_stopping(max_iterations, tolerance)
    check_damping(damping)
    if any(block.kind is Kind.GAUSSIAN for block in graph.blocks):
        has_tables = any(hasattr(factor, "scores") for factor in graph.factors)
        if has_tables or any(block.kind is not Kind.GAUSSIAN for block in graph.blocks):
            wanted = "Linear, Probit and GreaterThan, and no discrete variables or tables"
            raise ValueError(f"a graph of Gaussians takes {wanted}")
        return _over_gaussians(graph, max_iterations, tolerance, damping)
    if any(isinstance(factor, LatentChain) for factor in graph.factors):
        return chain_products.propagate(graph, max_iterations, tolerance, damping)
    return inspect.unwrap(belief_propagation)(graph, max_iterations, tolerance, damping)


def _over_gaussians(graph: FactorGraph, max_iterations: int, tolerance: float, damping: float) -> Posterior:
    beliefs, messages = graph.unary.copy(), {factor: factor.new_messages() for factor in graph.factors}
    converged, iterations = np.zeros(graph.items, dtype=bool), np.zeros(graph.items, dtype=np.int64)
    live, items = graph.is_live, graph.variable_items[graph.is_live]
    moments = _moments(beliefs)[live]
    for _ in range(max_iterations):
        if converged.all():
            break
        # There and back, so that news crosses a series in either direction at once.
        for factor in graph.factors:
            rows = factor.rows_of(~converged)
            factor.send(beliefs, beliefs, messages[factor], np.concatenate([rows, rows[::-1]]), damping)
        iterations[~converged] += 1
        before, moments = moments, _moments(beliefs)[live]
        with np.errstate(invalid="ignore"):
            is_still = np.abs(moments - before) <= tolerance * moments[:, 1:]
        converged |= np.bincount(items[~(is_still[:, 0] & is_still[:, 1])], minlength=graph.items) == 0
    if not np.isfinite(moments).all():
        item = items[~np.isfinite(moments).all(axis=1)][0]
        advice = "give it a prior, or factors that can all hold"
        raise ValueError(f"a Gaussian of item {item} has no finite variance: {advice}")

    def estimate(weights: Floats) -> Estimate:
        """Besides the factors' terms, each variable has log prior / belief at the mean of its belief."""
        pulls, precisions = graph.unary.flat.reshape(-1, 2)[live].T
        sizes = np.where(precisions > 0, precisions, 2 * np.pi)
        by_variable = np.log(sizes * moments[:, 1] ** 2) - (precisions * moments[:, 0] - pulls) ** 2 / sizes
        terms = {factor: factor.bethe_terms(beliefs, messages[factor], weights) for factor in graph.factors}
        return Estimate.from_terms(sum_by_item(by_variable / 2, items, graph.items), terms)

    values = graph.unary.zeros()
    values.flat.reshape(-1, 2)[live] = moments ** np.array([1, 2])
    return Posterior(graph, values, np.ones(graph.items, dtype=bool), converged, iterations, estimate)


def _moments(beliefs: Values) -> Floats:
    """Each variable's mean and standard deviation, which are NaN while it has no precision."""
    pulls, precisions = beliefs.flat.reshape(-1, 2).T
    variances = 1 / np.where(precisions > 0, precisions, np.nan)
    return np.column_stack([pulls * variances, np.sqrt(variances)])
