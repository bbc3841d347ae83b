"""Entropy, samples, clusters and marginal MAP of whole graphs, against enumeration."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Enumeration, all_states, all_trees, finite_difference
from random_graphs import Factorial, Tables
from scipy.special import entr
from scipy.stats import binom

import plait

DRAWS = 2_000


def assert_follow(draws, truth):
    seen = Counter(tuple(draw[draw >= 0]) for draw in draws)
    counts = np.array([seen.pop(tuple(states), 0) for states in truth.configurations])
    fewest, most = binom.interval(1 - 1e-7, len(draws), truth.probabilities.clip(max=1))
    assert ((fewest <= counts) & (counts <= most)).all()
    assert not seen if truth.feasible else (draws == -1).all()


@pytest.mark.parametrize("forbidden", [0.0, 0.2])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", [Tables, Factorial])
def test_exact_gives_entropy_and_joint_samples(kind, seed, forbidden):
    case = kind(seed, forbidden=forbidden)
    q = plait.exact(case.graph)
    assert_allclose(q.entropy, [truth.entropy for truth in case.truths], atol=1e-9)
    draws = np.concatenate(q.sample(case.parts[: 3 if kind is Tables else 2], DRAWS, seed=0), axis=2)
    for own, truth in zip(draws, case.truths):
        assert_follow(own, truth)


def test_a_long_factorial_chain_is_exact_by_its_tables(rng):
    scores, transitions, table = rng.normal(size=(2, 2, 30, 3)), rng.normal(size=(2, 3, 3)), rng.normal(size=(3, 3))
    first, second = (plait.Chain(*arrays, [30, 7]) for arrays in zip(scores, transitions))
    graph = plait.FactorGraph(first, second, plait.Table(table, first.variables, second.variables))
    both = (scores[0][..., None] + scores[1][..., None, :] + table).reshape(2, 30, 9)
    product = plait.Chain(both, (transitions[0][:, None, :, None] + transitions[1][:, None]).reshape(9, 9), [30, 7])
    q = plait.exact(graph)
    assert_allclose([q.log_partition, q.entropy], [product.log_partition, product.entropy])
    assert_allclose(q.marginals(second, "transition"), product.transition_marginals.reshape(3, 3, 3, 3).sum((0, 2)))
    assert_array_equal(plait.exact_map(graph).decode(first), product.argmax // 3)


def test_mean_field_is_a_product_of_its_components():
    case = Factorial(0)
    q = plait.mean_field(case.graph, tolerance=1e-12)
    alone = [plait.Chain(q._incoming(chain), chain.transition, chain.lengths) for chain in case.parts[:2]]
    assert_allclose(q.entropy, alone[0].entropy + alone[1].entropy)
    assert_allclose((q.sample(case.parts[0], DRAWS, seed=0) == 1).mean(axis=1), alone[0].marginals[..., 1], atol=0.05)
    tables = Tables(0)
    q = plait.mean_field(tables.graph)
    assert_allclose(q.entropy, sum(entr(q.marginals(view)).sum(axis=(1, 2)) for view in tables.parts[:3]))


def test_beliefs_are_no_distribution_to_sample():
    with pytest.raises(NotImplementedError, match="exact or mean_field"):
        plait.belief_propagation(Factorial(0).graph).sample([], 1)


@pytest.mark.parametrize("forbidden", [0.0, 0.15])
@pytest.mark.parametrize("seed", range(4))
def test_one_cluster_of_everything_is_exact(seed, forbidden):
    case = Tables(seed, forbidden=forbidden)
    case.assert_is_exact(q := plait.mean_field(case.graph, clusters=[case.parts[:3]]))
    assert_allclose(q.entropy, [truth.entropy for truth in case.truths], atol=1e-9)


def test_clusters_across_two_chains_give_a_bound_with_its_gradient():
    def solve(case, arrays, size):
        graph, parts = case.build(arrays)
        columns = [[chain.variables[:, t] for chain in parts[:size]] for t in range(3)]
        return plait.mean_field(graph, 1_000, 1e-12, clusters=columns), parts

    case = Factorial(1)
    (naive, _), (q, parts) = (solve(case, case.arrays, size) for size in (0, 2))
    assert (q.log_partition < case.log_z).all()
    assert not np.allclose(q.log_partition, naive.log_partition)
    for at, found in [(3, q.marginals(parts[1], "transition")), (4, q.marginals(parts[2]))]:

        def elbo(array, at=at):
            return solve(case, [*case.arrays[:at], array, *case.arrays[at + 1 :]], 2)[0].log_partition.sum()

        assert_allclose(found, finite_difference(elbo, case.arrays[at]), atol=1e-6)


def test_clusters_that_cannot_be_are_refused():
    y, tree = plait.Variables(np.zeros((1, 3, 2))), plait.DependencyTree(np.zeros((1, 3, 3)))
    graph = plait.FactorGraph(tree, plait.Table(np.zeros((2, 2, 2)), y[:, 0], y[:, 1], y[:, 2]))
    for clusters, cause in [([y, y[:, 0]], "share"), ([y[:, :2]], "one outside"), ([tree.variables], "by itself")]:
        with pytest.raises(ValueError, match=cause):
            plait.mean_field(graph, clusters=clusters)


@pytest.mark.parametrize("seed", range(8))
def test_marginal_map_of_tables(seed):
    case = Tables(seed, forbidden=0.1)
    best = plait.marginal_map(case.graph, [case.parts[0][:, 1], case.parts[1]])
    for truth, found, score in zip(case.truths, case.decode(best), best.score):
        totals = Counter()
        for y, weight in zip(truth.configurations, np.exp(truth.scores)):
            totals[-1, y[1], -1, y[3], y[4], -1] += weight
        states, weight = (*totals.most_common(1), ((-1,) * 6, 0.0))[0]
        assert (tuple(found), np.exp(score)) == (states, pytest.approx(weight))


def test_marginal_map_sums_over_a_chain_or_a_tree(rng):
    case = Factorial(0)
    first, truth = case.parts[0], case.truths[0]
    totals = {y: truth.mean(lambda states, y=y: states[:3] == y) for y in all_states(2, 2, 2)}
    assert tuple(plait.marginal_map(case.graph, first.variables).decode(first)[0]) == max(totals, key=totals.get)

    arcs, pull = rng.normal(size=(4, 4)), rng.normal(size=(4, 4, 2, 3))
    tree, topic = plait.DependencyTree(arcs[None]), plait.Variables(np.zeros((1, 1, 1, 3)))
    best = plait.marginal_map(plait.FactorGraph(tree, plait.Table(pull[None], tree.variables, topic)), topic)

    def score(heads, k):
        is_on = np.arange(4)[:, None] == np.array(heads)
        return (arcs * is_on).sum() + np.where(is_on, pull[..., 1, k], pull[..., 0, k]).sum()

    log_z = [Enumeration(all_trees(3, False, True), lambda heads, k=k: score(heads, k)).log_z for k in range(3)]
    assert (best.decode(topic).item(), best.score[0]) == (np.argmax(log_z), pytest.approx(max(log_z)))
