"""`decode` under hard constraints that share variables."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import all_matchings, all_trees
from random_graphs import Tables, ring

import plait


def permutations(scores):
    links = plait.Booleans(scores)
    return plait.FactorGraph(plait.ExactlyOne(links, axis=1), plait.ExactlyOne(links, axis=2)), links


def test_two_exactly_ones_give_the_permutation_of_least_risk(rng):
    graph, links = permutations(rng.normal(size=(60, 4, 4)))
    q = plait.belief_propagation(graph, 20)
    options = np.array([each for each in all_matchings(4, 4) if each.sum() == 4])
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


@pytest.mark.parametrize(
    "infer",
    [plait.exact, plait.belief_propagation, plait.mean_field, plait.tree_reweighted, partial(plait.gibbs, sweeps=8)],
)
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
