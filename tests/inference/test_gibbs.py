import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_graphs import Factorial, Tables, ring

import plait


@pytest.mark.parametrize(("kind", "sweeps"), [(Tables, 5000), (Factorial, 500)])
def test_samples_approach_the_true_marginals(kind, sweeps):
    case = kind(1, scale=0.7)
    sampled, truth = plait.gibbs(case.graph, sweeps), plait.exact(case.graph)
    assert sampled.converged.all()
    for part in case.parts:
        assert_allclose(sampled.marginals(part), truth.marginals(part), atol=0.08 if kind is Factorial else 0.03)


def test_the_diagnostic_sees_chains_that_never_meet():
    result = plait.gibbs(ring(30.0 * np.eye(2), size=3)[0], sweeps=100, chains=8)
    assert result.r_hat[0] > 2
    assert not result.converged[0]


@pytest.mark.parametrize("seed", range(6))
def test_forbidden_states_are_never_visited(seed):
    case = Tables(seed, forbidden=0.3)
    sampled, truth = plait.gibbs(case.graph, 20), plait.exact(case.graph)
    for part in case.parts:
        assert not sampled.marginals(part)[truth.marginals(part) == 0].any()
    assert_array_equal(case.decode(sampled)[:, 0] >= 0, case.log_z > -np.inf)


def test_the_seed_decides_and_there_is_no_log_z():
    graph, y, _ = ring(np.eye(3))
    first, again, other = (plait.gibbs(graph, 50, seed=seed) for seed in (0, 0, 1))
    assert_array_equal(first.marginals(y), again.marginals(y))
    assert (first.marginals(y) != other.marginals(y)).any()
    with pytest.raises(ValueError, match="no log Z"):
        _ = first.log_partition


@pytest.mark.parametrize("chains", [1, 4])
def test_chains_frozen_in_one_wrong_mode_have_not_converged(chains):
    rng = np.random.default_rng(1)
    grid = plait.Grid(1e4 * rng.normal(size=(60, 3, 3, 3)), 1e4 * rng.normal(size=(3, 3)))
    sampled, truth = plait.gibbs(grid, 20, chains, burn_in=10), plait.exact(grid)
    is_right = np.abs(sampled.marginals(grid.variables) - truth.marginals(grid.variables)).max(axis=(1, 2, 3)) < 0.01
    assert not is_right.all()
    assert is_right[sampled.converged].all()
    assert sampled.converged.sum() > 20


def test_one_chain_in_one_of_two_equal_modes_has_not_converged():
    assert not plait.gibbs(plait.Grid(np.zeros((8, 2, 2, 2)), 1e4), 20, chains=1).converged.any()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("coupling", "states"), [(1.0, 2), (2.0, 2), (2.5, 3), (1e4, 3)])
def test_one_chain_that_claims_convergence_is_right(seed, coupling, states):
    """At a coupling of 2, each variable flickers, so no state goes unseen, but the grid as a whole keeps its mode."""
    grid = plait.Grid(0.1 * np.random.default_rng(seed).normal(size=(16, 4, 4, states)), coupling)
    sampled, truth = plait.gibbs(grid, chains=1, seed=seed), plait.exact(grid)
    errors = np.abs(sampled.marginals(grid.variables) - truth.marginals(grid.variables)).max(axis=(1, 2, 3))
    assert (errors[sampled.converged] < 0.25).all()
    assert coupling > 1 or sampled.converged.mean() > 0.7
