import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import finite_difference
from scipy.special import log_ndtr, ndtr
from scipy.stats import multivariate_normal

import plait
from plait import expectation_propagation


@pytest.mark.parametrize("lead", [3.0, 0.0, -4.9, -5.1, -50.0, -1e4])
def test_one_comparison_is_a_truncated_normal_however_unlikely(lead):
    skills = plait.Gaussians([[lead, 0.0]], 0.5)
    q = expectation_propagation(plait.GreaterThan(skills[:, 0], skills[:, 1]))
    gaps = np.linspace(0, 40 / max(-lead, 3), 400_001)
    density = np.exp(lead * gaps - gaps**2 / 2)
    mean, square = (np.trapezoid(density * gaps**power) / np.trapezoid(density) for power in (1, 2))
    assert_allclose(q.means(skills), [[(lead + mean) / 2, (lead - mean) / 2]], atol=1e-7)
    assert_allclose(q.variances(skills), (1 + square - mean**2) / 4, atol=1e-7)
    assert_allclose(q.log_partition, log_ndtr(lead), rtol=1e-7)


@pytest.mark.parametrize("damping", [0.0, 0.4])
def test_a_random_walk_is_the_kalman_smoother(rng, damping):
    seen = rng.normal(size=(2, 7, 1))
    level = plait.Gaussians(np.ones((2, 7)), [2.0, *[np.inf] * 6], np.arange(7) < np.array([[7], [3]]))
    steps = plait.Linear([-0.9, 1.0], level[:, :-1], level[:, 1:], variance=0.3)
    graph = plait.FactorGraph(steps, plait.Linear([2.0], level[..., None], value=seen[..., 0], variance=0.5))
    q = expectation_propagation(graph, 200, 1e-10, damping)
    chain = plait.GaussianChain(seen, [[0.9]], [[0.3]], [[2.0]], [[0.5]], [1.0], [[2.0]], [7, 3])
    assert q.converged.all()
    assert_allclose(q.means(level), chain.means[..., 0])
    assert_allclose(q.variances(level), chain.covariances[..., 0, 0])
    assert_allclose(q.log_partition, chain.log_partition)


def test_a_variable_that_an_equation_defines():
    parts, total = plait.Gaussians([[1.0, 2.0]], [[1.0, 3.0]]), plait.Gaussians([0.0], np.inf)
    q = expectation_propagation(plait.Linear([1, 1, -1], parts[:, 0], parts[:, 1], total))
    assert_allclose([q.means(total), q.variances(total), q.log_partition], [[3], [4], [0]], atol=1e-12)
    with pytest.raises(ValueError, match="no finite variance"):
        expectation_propagation(total)


def test_probit_regression_is_near_quadrature(rng):
    signed = rng.normal(size=(25, 2)) + np.array([0.5, 0.0])
    weights = plait.Gaussians(np.zeros((1, 2)), 1.0)
    q = expectation_propagation(plait.Probit(signed[None], weights[:, None]))
    grid = np.array(list(itertools.product(np.linspace(-4, 4, 161), repeat=2)))
    density = multivariate_normal.pdf(grid, [0, 0]) * ndtr(grid @ signed.T).prod(axis=1) * 0.05**2
    assert_allclose(q.means(weights)[0], density @ grid / density.sum(), atol=0.02)
    assert_allclose(q.log_partition, np.log(density.sum()), atol=0.1)


def test_kinds_of_variable_are_not_mixed():
    x = plait.Gaussians(np.zeros((1, 2)), 1.0)
    with pytest.raises(ValueError, match="go in expectation_propagation"):
        plait.mean_field(plait.GreaterThan(x[:, 0], x[:, 1]))
    with pytest.raises(ValueError, match="no discrete variables or tables"):
        expectation_propagation(plait.Table(np.eye(2), x[:, 0], x[:, 1]))
    with pytest.raises(ValueError, match=r"variance\[0, 1\] is -1"):
        plait.Gaussians(0.0, [[1, -1]])


class Product:
    def __init__(self, rng, experts, substates=2):
        self.scores, self.steps = (
            rng.normal(size=(experts, 3, 6, 3 * substates)),
            rng.normal(size=(experts, *[3 * substates] * 2)),
        )
        self.steps[0, :substates, -substates:] = -np.inf
        self.base = plait.Chain(rng.normal(size=(3, 6, 3)), rng.normal(size=(3, 3)), [6, 1, 0])
        states = np.array(
            [
                [k, *np.add(own, k * substates)]
                for k in range(3)
                for own in itertools.product(range(substates), repeat=experts)
            ]
        ).T
        scores = sum(own[..., at] for own, at in zip([self.base.state_scores, *self.scores], states))
        self.exact = plait.Chain(
            scores, sum(own[np.ix_(at, at)] for own, at in zip([self.base.transition, *self.steps], states)), [6, 1, 0]
        )
        self.marginals = self.exact.marginals.reshape(3, 6, 3, -1).sum(axis=3)

    def graph(self, steps=None):
        pairs = zip(self.scores, self.steps if steps is None else steps)
        return plait.FactorGraph(self.base, *(plait.LatentChain(self.base.variables, *arrays) for arrays in pairs))


@pytest.mark.parametrize(("experts", "substates"), [(1, 3), (3, 1)])
def test_a_product_with_one_latent_chain_or_no_latent_states_is_exact(rng, experts, substates):
    case = Product(rng, experts, substates)
    q = expectation_propagation(case.graph())
    assert_allclose(q.marginals(case.base), case.marginals, atol=1e-9)
    assert_allclose(q.log_partition, case.exact.log_partition, atol=1e-9)


def test_a_product_is_nearer_than_belief_propagation_and_obeys_its_experts(rng):
    case = Product(rng, 4)
    q, factorised = expectation_propagation(case.graph()), plait.belief_propagation(case.graph())
    errors = [np.abs(result.marginals(case.base) - case.marginals).max() for result in (q, factorised)]
    assert q.converged.all() and errors[0] < min(0.02, errors[1])
    assert_allclose(q.log_partition, case.exact.log_partition, atol=0.05)
    paths = np.vstack([q.chain.sample(500, seed=0)[0], q.decode(case.base)[:1]])
    assert not ((paths[:, :-1] == 0) & (paths[:, 1:] == 2)).any()


def test_an_experts_counts_are_the_gradient_of_the_estimate(rng):
    case = Product(rng, 2)
    graph = case.graph()

    def log_z(second):
        return expectation_propagation(case.graph([case.steps[0], second]), 200, 1e-12).log_partition.sum()

    found = expectation_propagation(graph, 200, 1e-12).marginals(graph.factors[2], "transition")
    assert_allclose(found, finite_difference(log_z, case.steps[1]), atol=1e-6)


def test_a_latent_chain_alone_and_with_an_impossible_item(rng):
    scores, steps = rng.normal(size=(2, 4, 4)), rng.normal(size=(4, 4))
    labels = plait.Variables(np.zeros((2, 4, 2)))
    latent = plait.LatentChain(labels, scores, steps)
    assert_allclose(latent.entropy, plait.Chain(scores, steps).entropy)
    scores[1, 2] = -np.inf
    q = expectation_propagation(plait.FactorGraph(latent, plait.LatentChain(labels, scores, steps)))
    assert np.isfinite(q.log_partition).tolist() == [True, False]
