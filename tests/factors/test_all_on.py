import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal
from oracle import random_scores, seeds

import plait


@given(seeds, strategies.integers(1, 3), strategies.sampled_from([1.0, 20.0, 500.0]), strategies.sampled_from([0, 0.2]))
def test_agrees_with_its_own_table(seed, arity, scale, forbidden):
    rng = np.random.default_rng(seed)
    flags = plait.Booleans(random_scores(rng, (3, 5), scale, forbidden), rng.random((3, 5)) < 0.9)
    items, places = rng.integers(0, 3, 12), np.array([rng.permutation(5)[:arity] for _ in range(12)])
    views = [flags[items, column] for column in places.T]
    scores = random_scores(rng, 12, scale, forbidden)
    dense = np.zeros((12, 2**arity))
    dense[:, -1] = scores
    all_on, table = plait.AllOn(scores, *views), plait.Table(dense.reshape(12, *[2] * arity), *views)
    evidence = rng.choice([-1, -1, -1, 0, 1], size=(3, 5))
    for infer in (plait.exact, plait.mean_field, lambda graph: plait.belief_propagation(graph, 4, 0, damping=0.3)):
        ours, theirs = (infer(plait.FactorGraph(factor).observe(flags, evidence)) for factor in (all_on, table))
        assert_allclose(ours.log_partition, theirs.log_partition, atol=1e-7)
        assert_allclose(ours.marginals(flags), theirs.marginals(flags), atol=1e-7)
        assert_allclose(ours.marginals(all_on), theirs.marginals(table).reshape(12, -1)[:, -1], atol=1e-7)


@given(seeds, strategies.sampled_from([1.0, 300.0]), strategies.sampled_from(["sequential", "parallel"]))
def test_many_moderate_pairs_of_sharp_and_certain_booleans_send_what_a_table_does(seed, scale, schedule):
    rng = np.random.default_rng(seed)
    flags, scores = plait.Booleans(random_scores(rng, (2, 40), scale, 0.1)), rng.normal(size=600) * 3
    items, first = rng.integers(0, 2, 600), rng.integers(0, 40, 600)
    views = flags[items, first], flags[items, (first + rng.integers(1, 40, 600)) % 40]
    all_on, table = plait.AllOn(scores, *views), plait.Table(scores[:, None, None] * [[0, 0], [0, 1]], *views)
    evidence = np.where((rng.random((2, 40)) < 0.2) & (flags.block.scores.reshape(2, 40, 2)[..., 1] > -np.inf), 1, -1)
    graphs = (plait.FactorGraph(factor).observe(flags, evidence) for factor in (all_on, table))
    ours, theirs = (plait.belief_propagation(graph, 3, 0, schedule=schedule) for graph in graphs)
    assert all_on._pair_weights is not None
    assert_allclose(ours.log_partition, theirs.log_partition, atol=1e-7)
    assert_allclose(ours.marginals(flags), theirs.marginals(flags), atol=1e-9)
    assert_allclose(ours.marginals(all_on), theirs.marginals(table)[:, 1, 1], atol=1e-9)


def test_one_score_for_all_rows_sums_their_marginals(rng):
    flags = plait.Booleans(rng.normal(size=(2, 4)))
    shared, separate = (plait.AllOn(scores, flags[:, :-1], flags[:, 1:]) for scores in (0.7, np.full((2, 3), 0.7)))
    totals = [plait.belief_propagation(plait.FactorGraph(factor)).marginals(factor) for factor in (shared, separate)]
    assert totals[0].shape == ()
    assert_allclose(totals[0], totals[1].sum())


def test_no_rows():
    flags, none = plait.Booleans(np.zeros((2, 3))), np.zeros(0, int)
    all_on = plait.AllOn(np.zeros(0), flags[none, none], flags[none, none])
    for infer in (plait.exact, plait.mean_field, plait.belief_propagation):
        q = infer(plait.FactorGraph(all_on))
        assert_array_equal(q.marginals(flags), np.full((2, 3), 0.5))
        assert q.marginals(all_on).shape == (0,)


def test_takes_only_booleans():
    with pytest.raises(TypeError, match="Booleans"):
        plait.AllOn(0.0, plait.Variables(np.zeros((1, 2))))
