"""The residual schedule, odds and Potts tables, each against the general code."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import seeds
from random_graphs import Factorial, Tables

import plait


@given(seeds, st.sampled_from([Tables, Factorial]), st.sampled_from([0.0, 0.1]))
def test_the_residual_schedule_reaches_the_same_fixed_point(seed, kind, forbidden):
    case = kind(seed, 0.5, forbidden)
    first, second = (plait.belief_propagation(case.graph, 500, 1e-9, schedule=s) for s in ("sequential", "residual"))
    both = first.converged & second.converged
    assert_array_equal(second.converged[first.converged], True)
    assert_allclose(first.log_partition[both], second.log_partition[both], atol=1e-6)
    assert_allclose(first.marginals(case.parts[0])[both], second.marginals(case.parts[0])[both], atol=1e-6)


@pytest.mark.parametrize("schedule", ["sequential", "parallel"])
@pytest.mark.parametrize("damping", [0.0, 0.3, 0.5])
@pytest.mark.parametrize("iterations", [2, 200])
def test_odds_take_the_steps_of_the_general_loop(rng, monkeypatch, schedule, damping, iterations):
    scores = rng.normal(size=(3, 4, 5, 2)) * [[[[1]]], [[[3]]], [[[1e3]]]]
    scores[0, 1, 1, 0] = -np.inf
    grid = plait.Grid(plait.Variables(scores, rng.random((3, 4, 5)) < 0.9), rng.normal(size=(2, 2)))
    assert plait.inference.odds.suits(grid)
    fast = plait.belief_propagation(grid, iterations, 1e-9, damping, schedule)
    monkeypatch.setattr("plait.inference.odds.suits", lambda graph: False)
    general = plait.belief_propagation(grid, iterations, 1e-9, damping, schedule)
    assert_array_equal(fast.converged[:2], general.converged[:2])
    assert_allclose(fast.log_partition, general.log_partition, atol=1e-7)
    for part in (grid.variables, grid.across):
        assert_allclose(fast.marginals(part), general.marginals(part), atol=1e-7)


@pytest.mark.parametrize("infer", [plait.belief_propagation, plait.mean_field])
@pytest.mark.parametrize(("strength", "scale"), [(1.5, 1.0), (-1.5, 1.0), (-60.0, 40.0), (1e4, 1e4)])
def test_potts_tables_give_what_full_tables_give(rng, infer, strength, scale):
    scores = scale * rng.normal(size=(2, 3, 3, 5))
    fast, general = plait.Grid(scores, strength), plait.Grid(scores, strength)
    assert fast.across._is_potts
    general.across._is_potts = general.down._is_potts = False
    first, second = infer(fast, 5), infer(general, 5)
    assert_allclose(first.log_partition, second.log_partition, rtol=1e-9)
    assert_allclose(first.marginals(fast.variables), second.marginals(general.variables), atol=1e-8)
