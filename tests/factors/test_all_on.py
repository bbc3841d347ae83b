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
