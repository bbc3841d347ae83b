"""The algorithms that maximise, against enumeration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import all_trees, seeds
from random_graphs import Factorial, Tables, ring

import plait

zeros = st.sampled_from([0.0, 0.25])
scales = st.sampled_from([0.0, 1.0, 1e4])


def best_scores(case):
    return np.array([truth.scores.max(initial=-np.inf) for truth in case.truths])


def assert_scores_its_own_states(case, result):
    for item, states in enumerate(case.decode(result)):
        assert_allclose(result.score[item], case.score(item, states) if states[0] >= 0 else -np.inf, atol=1e-8)


@given(seeds, scales, zeros)
def test_the_junction_tree_finds_the_best(seed, scale, forbidden):
    case = Tables(seed, scale, forbidden)
    result = plait.exact_map(case.graph)
    assert_allclose(result.score, best_scores(case), atol=1e-8)
    assert_scores_its_own_states(case, result)


@pytest.mark.parametrize("maximise", [plait.max_product, plait.dual_decomposition])
@given(seeds, scales, zeros)
def test_a_tree_is_solved_even_with_ties(maximise, seed, scale, forbidden):
    case = Tables(seed, scale, forbidden, loopy=False)
    assert_allclose(maximise(case.graph).score, best_scores(case), atol=1e-5)


@pytest.mark.parametrize("maximise", [plait.max_product, plait.dual_decomposition])
@given(seeds, scales, zeros)
def test_with_loops_a_feasible_configuration_is_found(maximise, seed, scale, forbidden):
    case = Tables(seed, scale, forbidden)
    result = maximise(case.graph, max_iterations=20)
    assert_array_equal(result.score > -np.inf, best_scores(case) > -np.inf)
    assert_scores_its_own_states(case, result)


@given(seeds, st.sampled_from([Tables, Factorial]), zeros)
def test_the_dual_brackets_the_best_score(seed, kind, forbidden):
    case = kind(seed, 1.0, forbidden)
    result, best = plait.dual_decomposition(case.graph), best_scores(case)
    assert (result.score <= best + 1e-8).all()
    assert (best <= result.bound + 1e-8).all()
    assert_allclose(result.score[result.certified], best[result.certified], atol=1e-6)


@pytest.mark.parametrize("maximise", [plait.max_product, plait.dual_decomposition, plait.exact_map])
def test_coupled_chains_are_mostly_solved(maximise):
    cases = [Factorial(seed) for seed in range(15)]
    assert np.mean([np.isclose(maximise(case.graph).score, best_scores(case)) for case in cases]) > 0.9


def test_a_frustrated_loop_gets_no_certificate():
    result = plait.dual_decomposition(ring(1.0 - np.eye(2), size=3)[0])
    assert (result.score[0], result.certified[0]) == (2.0, False)
    assert result.bound[0] == pytest.approx(3.0)


def test_the_dual_decodes_a_tree_with_grandparents(rng):
    arcs, chains = rng.normal(size=(12, 5, 5)), np.array([(0, 1, 2), (1, 2, 3), (4, 3, 2), (0, 4, 1), (2, 1, 4)])
    bonus, tree = rng.normal(size=(12, 5)), plait.DependencyTree(arcs)
    top, middle, bottom = chains.T
    both = plait.AllOn(bonus, tree.variables[:, top, middle], tree.variables[:, middle, bottom])
    result = plait.dual_decomposition(plait.FactorGraph(tree, both))

    def score(item, heads):
        heads = np.asarray(heads)
        return arcs[item, heads[1:], range(1, 5)].sum() + bonus[item] @ (
            (heads[middle] == top) & (heads[bottom] == middle)
        )

    best = [max(score(item, heads) for heads in all_trees(4, False, True)) for item in range(12)]
    assert_allclose([score(item, heads) for item, heads in enumerate(result.decode(tree))], best)
    assert result.certified.mean() > 0.7


def test_the_dual_joins_structures_that_share_variables(rng):
    scores = rng.normal(size=(10, 1, 2, 3))
    y = plait.Variables(scores[:, 0])
    forward, backward = rng.normal(size=(2, 3, 3))
    result = plait.dual_decomposition(plait.FactorGraph(plait.Chain(y, forward), plait.Chain(y, backward)))
    assert result.certified.mean() > 0.7
    truth = plait.Chain(scores[:, 0], forward + backward).argmax
    assert_array_equal(result.decode(y)[result.certified], truth[result.certified])
