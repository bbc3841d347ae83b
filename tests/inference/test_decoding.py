"""`decode` under hard constraints that share variables."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import all_matchings, all_states, all_trees
from random_graphs import Tables, ring

import plait

SUMMING = [
    plait.exact,
    plait.belief_propagation,
    plait.mean_field,
    plait.tree_reweighted,
    partial(plait.gibbs, sweeps=8),
]


def permutations(scores):
    links = plait.Booleans(scores)
    return plait.FactorGraph(plait.ExactlyOne(links, axis=1), plait.ExactlyOne(links, axis=2)), links


def test_two_exactly_ones_give_the_permutation_of_least_risk(rng):
    graph, links = permutations(rng.normal(size=(60, 4, 4)))
    q = plait.belief_propagation(graph, 20)
    options = np.array([matching for matching in all_matchings(4, 4) if matching.sum() == 4])
    best = options[np.einsum("bij,pij->bp", q.marginals(links), options).argmax(axis=1)]
    assert ((q.marginals(links) > 0.5) != best).any()
    assert_array_equal(q.decode(links), best)
    assert_array_equal(q.decode(graph.factors[1]), best)


def test_ties_are_broken_and_an_infeasible_item_is_left_alone():
    scores = np.zeros((2, 5, 5))
    scores[1, :3, 2:] = -np.inf
    graph, links = permutations(scores)
    chosen = plait.belief_propagation(graph, 3).decode(links)
    assert_array_equal(chosen[0] @ chosen[0].T, np.eye(5))
    assert_array_equal(chosen[1], -1)


def test_a_tree_obeys_a_constraint_on_its_own_arcs(rng):
    scores = rng.normal(size=(20, 5, 5))
    scores[:, 1] += 1.5
    tree = plait.DependencyTree(scores)
    q = plait.belief_propagation(plait.FactorGraph(tree, plait.AtMostOne(tree.variables, axis=2)), 20)
    paths = {heads for heads in all_trees(4, False, True) if len(set(heads)) == 5}
    assert set(map(tuple, q.decode(tree).tolist())) <= paths


@pytest.mark.parametrize("infer", SUMMING)
def test_a_colouring_is_proper(infer):
    graph, y, _ = ring(np.where(np.eye(3), -np.inf, 0.0), size=5)
    colours = infer(graph).decode(y)[0]
    assert (colours != np.roll(colours, 1)).all()


@pytest.mark.parametrize("seed", range(12))
def test_exact_gives_the_least_risk_across_blocks(seed):
    case = Tables(seed, 0.3, forbidden=0.2)
    q = plait.exact(case.graph)
    for item, (truth, chosen) in enumerate(zip(case.truths, case.decode(q))):
        marginals = [row for block in case.parts[:3] for row in q.marginals(block)[item]]
        gains = {y: sum(row[state] for row, state in zip(marginals, y)) for y in truth.configurations}
        if truth.feasible:
            assert_allclose(gains[tuple(chosen)], max(gains.values()))
        else:
            assert_array_equal(chosen, -1)


def test_a_structure_with_no_max_over_is_obeyed():
    class OneOf(plait.Structure):
        boolean = True

        def sum_over(self, scores):
            log_z = np.logaddexp.reduce(scores, axis=1)
            return log_z, np.exp(scores - np.where(log_z > -np.inf, log_z, 0.0)[:, None])

    one = OneOf(np.log([[0.3, 0.4, 0.3]]))
    assert_array_equal(plait.exact(plait.FactorGraph(one)).decode(one), [[0, 1, 0]])


def at_most_one_zero(chain):
    """A Boolean mirrors each state 0 of the chain."""
    is_zero = plait.Booleans(np.zeros(chain.variables.shape))
    mirrors = np.where((np.arange(chain.variables.states) == 0)[:, None] == [False, True], 0.0, -np.inf)
    return plait.FactorGraph(chain, plait.Table(mirrors, chain.variables, is_zero), plait.AtMostOne(is_zero, axis=1))


def test_booleans_that_mirror_a_chain_do_not_vote():
    chain = plait.Chain(np.log([[[0.4, 0.35, 0.25], [0.01, 0.01, 0.98]]]), np.zeros((3, 3)))
    assert_array_equal(plait.exact(at_most_one_zero(chain)).decode(chain), [[0, 2]])


def assert_is_best_of(options, chosen, marginals):
    """`options` is (P, variables), `chosen` (B, variables) and `marginals` (B, variables, K)."""
    places = np.arange(options.shape[1])
    for states, of_item in zip(chosen, marginals):
        assert (options == states).all(axis=1).any()
        assert_allclose(of_item[places, states].sum(), of_item[places, options].sum(axis=1).max(), atol=1e-6)


@pytest.mark.parametrize("infer", [plait.exact, plait.belief_propagation])
def test_a_constrained_chain_has_the_largest_sum_of_its_marginals(rng, infer):
    chain = plait.Chain(rng.normal([2, 0, 0], size=(40, 4, 3)), rng.normal(size=(3, 3)))
    q = infer(at_most_one_zero(chain))
    options = np.array([tags for tags in all_states(3, 3, 3, 3) if tags.count(0) <= 1])
    assert_is_best_of(options, q.decode(chain), q.marginals(chain))


@pytest.mark.parametrize("infer", SUMMING)
@pytest.mark.parametrize("seed", range(8))
def test_only_the_variables_asked_for_count(seed, infer):
    case = Tables(seed, 0.3, forbidden=0.2)
    q = infer(case.graph)
    for view, places in [(case.parts[0], [0, 1, 2]), (case.parts[1], [3, 4]), (case.parts[0][:, 1:], [1, 2])]:
        for item in np.flatnonzero(case.log_z > -np.inf):
            options = np.array(case.truths[item].configurations)[:, places]
            assert_is_best_of(options, q.decode(view)[[item]], q.marginals(view)[[item]])


@pytest.mark.parametrize("infer", SUMMING)
def test_a_ban_on_a_pair_of_states_is_obeyed(rng, infer):
    y = plait.Variables(rng.normal([1.5, 0, 0], size=(40, 3, 3)))
    q = infer(plait.FactorGraph(plait.AllOn(-np.inf, y.equals(0), y[:, [1, 2, 0]].equals(0))))
    options = np.array([states for states in all_states(3, 3, 3) if states.count(0) <= 1])
    assert_is_best_of(options, q.decode(y), q.marginals(y))


def test_a_chain_that_exact_takes_as_tables_decodes_as_tables():
    chain = plait.Chain(np.zeros((1, 30, 3)), np.zeros((3, 3)))
    differ = plait.Table(np.where(np.eye(3), -np.inf, 0.0), chain.variables[:, 2:], chain.variables[:, :-2])
    tags = plait.exact(plait.FactorGraph(chain, differ)).decode(chain)[0]
    assert (tags[2:] != tags[:-2]).all()


def test_parts_that_are_decoded_together_agree_in_tensors_too():
    torch = pytest.importorskip("torch")
    first, second = plait.Variables(torch.zeros(1, 1, 2)), plait.Variables(torch.zeros(1, 1, 2))
    q = plait.exact(plait.FactorGraph(plait.Table(np.where(np.eye(2), -np.inf, 0.0), first, second)))
    assert torch.cat(q.decode([first, second])).sum() == 1
