import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose
from oracle import Enumeration, all_states, one_hot, path_score, random_scores, seeds
from random_graphs import Factorial, Tables

import plait
from plait.inference.elimination_order import cheapest_order

scales, zeros = strategies.sampled_from([1.0, 1e3]), strategies.sampled_from([0.0, 0.25])


@given(seeds, scales, zeros)
def test_tables(seed, scale, forbidden):
    case = Tables(seed, scale, forbidden)
    case.assert_is_exact(plait.exact(case.graph))


@given(seeds, scales, zeros)
def test_a_chain_joined_to_one_variable(seed, scale, forbidden):
    rng = np.random.default_rng(seed)
    prior, scores, transition, coupling = (
        random_scores(rng, s, scale, forbidden) for s in [(1, 1, 3), (1, 4, 2), (2, 2), (3, 2)]
    )
    intent, chain = plait.Variables(prior), plait.Chain(scores, transition)
    table = plait.Table(coupling, intent, chain.variables)
    q = plait.exact(plait.FactorGraph(chain, table))
    truth = Enumeration(
        all_states(3, 2, 2, 2, 2),
        lambda y: prior[0, 0, y[0]] + path_score(y[1:], scores[0], transition) + coupling[y[0], y[1:]].sum(),
    )
    assert_allclose(q.log_partition, [truth.log_z])
    assert_allclose(q.marginals(intent)[0, 0], truth.mean(lambda y: one_hot(y[0], 3)), atol=1e-9)
    assert_allclose(q.marginals(chain)[0], truth.mean(lambda y: one_hot(y[1:], 2)), atol=1e-9)
    expected = truth.mean(lambda y: np.outer(one_hot(y[0], 3), one_hot(y[1:], 2).sum(axis=0)))
    assert_allclose(q.marginals(table), expected, atol=1e-9)


@given(seeds, scales, zeros)
def test_two_short_chains(seed, scale, forbidden):
    case = Factorial(seed, scale, forbidden)
    assert_allclose(plait.exact(case.graph).log_partition, case.log_z)


def test_a_table_that_touches_a_chain_twice(rng):
    scores, transition, skip = rng.normal(size=(1, 4, 3)), rng.normal(size=(3, 3)), rng.normal(size=(3, 3))
    chain = plait.Chain(scores, transition)
    q = plait.exact(plait.FactorGraph(chain, plait.Table(skip, chain.variables[:, 0], chain.variables[:, 3])))
    truth = Enumeration(all_states(3, 3, 3, 3), lambda y: path_score(y, scores[0], transition) + skip[y[0], y[3]])
    assert_allclose(q.log_partition, [truth.log_z])
    assert_allclose(q.marginals(chain)[0], truth.mean(lambda y: one_hot(y, 3)))


def test_unconnected_chains_of_any_length(rng):
    scores = rng.normal(size=(2, 2, 50, 4))
    scores[1, 1, 7] = -np.inf
    first, second = (plait.Chain(unary, rng.normal(size=(4, 4))) for unary in scores)
    q = plait.exact(plait.FactorGraph(first, second))
    assert_allclose(q.log_partition, first.log_partition + second.log_partition)
    assert_allclose(q.marginals(first, "transition").sum(), 49)
    assert not q.marginals(first)[1].any()


def test_refuses_a_large_tree_that_is_coupled_throughout():
    first, second = (plait.DependencyTree(np.zeros((1, 7, 7))) for _ in range(2))
    graph = plait.FactorGraph(first, second, plait.Table(np.zeros((2, 2)), first.variables, second.variables))
    with pytest.raises(ValueError, match=r"2\^36.0 joint states.*belief_propagation"):
        plait.exact(graph)


def test_refuses_a_wide_grid_until_evidence_cuts_it():
    y, square = plait.Variables(np.zeros((1, 40, 40, 2))), np.zeros((2, 2))
    graph = plait.FactorGraph(plait.Table(square, y[:, 1:], y[:, :-1]), plait.Table(square, y[:, :, 1:], y[:, :, :-1]))
    with pytest.raises(ValueError, match="bytes of memory"):
        plait.exact(graph)
    striped = graph.observe(y[:, ::2], np.zeros((1, 20, 40), int))
    assert_allclose(plait.exact(striped).log_partition, [800 * np.log(2)])


@pytest.mark.parametrize(("states", "limit"), [(2, 10**6), (20, 10**3)])
def test_the_plan_for_a_star_takes_linear_time(states, limit):
    # Work in proportion to the hub's degree at each step would take minutes. Twenty states are over the limit, which
    # sends the planner on to an order that eliminates the hub second.
    leaves = 20_000
    found = cheapest_order(dict.fromkeys(range(leaves + 1), states), [(0, leaf + 1) for leaf in range(leaves)], limit)
    assert found.entries == leaves * 4 + 2 if states == 2 else found.entries > limit


@given(seeds)
def test_each_step_of_a_plan_adds_the_fewest_edges(seed):
    rng = np.random.default_rng(seed)
    joined = np.triu(rng.random((12, 12)) < 0.3, 1)
    cliques = cheapest_order(dict.fromkeys(range(12), 2), map(tuple, np.argwhere(joined).tolist()), 10**6).cliques
    joined, left = joined | joined.T | np.eye(12, dtype=bool), list(range(12))
    for variable, clique in cliques.items():
        fills = [(~joined[np.ix_(joined[candidate], joined[candidate])]).sum() for candidate in left]
        assert variable == left.pop(np.argmin(fills))
        assert sorted(clique) == np.flatnonzero(joined[variable]).tolist()
        joined[np.ix_(clique, clique)] = True
        joined[variable] = joined[:, variable] = False
