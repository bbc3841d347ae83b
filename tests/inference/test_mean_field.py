import itertools

import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal
from oracle import seeds
from random_graphs import SIZES, Factorial, Tables, ring

import plait

scales, zeros = strategies.sampled_from([1.0, 4.0, 1e3]), strategies.sampled_from([0.0, 0.25])


@given(seeds, scales, zeros, strategies.sampled_from([Tables, Factorial]))
def test_the_elbo_never_falls_and_never_passes_log_z(seed, scale, forbidden, kind):
    case = kind(seed, scale, forbidden)
    bounds = [plait.mean_field(case.graph, iterations, 0).log_partition for iterations in range(1, 6)]
    for lower, upper in itertools.pairwise([*bounds, case.log_z]):
        assert (lower <= upper + 1e-9).all()
    assert_array_equal(bounds[0] > -np.inf, case.log_z > -np.inf)


def test_structures_give_a_tighter_bound_than_single_variables(rng):
    scores, transition = 0.3 * rng.normal(size=(1, 12, 3)), 2 * np.eye(3)
    y, chain = plait.Variables(scores), plait.Chain(scores, transition)
    naive = plait.mean_field(plait.FactorGraph(plait.Table(transition, y[:, :-1], y[:, 1:])))
    assert_allclose(plait.mean_field(plait.FactorGraph(chain)).log_partition, chain.log_partition)
    assert naive.log_partition[0] < chain.log_partition[0] - 0.5


def test_hard_zeros_restart_from_a_feasible_assignment():
    different = np.where(np.eye(3), -np.inf, 0)
    graph, y, _ = ring(different, size=9)
    q = plait.mean_field(graph)
    colours = q.decode(y)[0]
    assert q.converged[0]
    assert 0 <= q.log_partition[0] <= np.log(2**9 - 2)
    assert (colours != np.roll(colours, 1)).all()


def test_nothing_feasible():
    graph, y, table = ring(np.where(np.eye(2), -np.inf, 0), size=5)
    q = plait.mean_field(graph)
    assert q.log_partition[0] == -np.inf
    assert not q.converged[0]
    assert not q.marginals(y).any()
    assert not q.marginals(table).any()
    assert plait.icm(graph).score[0] == -np.inf


def test_init_chooses_the_mode():
    graph, y, _ = ring(3 * np.eye(2))
    for state in (0, 1):
        by_states = plait.mean_field(graph, init={y: np.full((1, 4), state)})
        by_marginals = plait.mean_field(graph, init={y: np.full((1, 4, 2), 0.1) + 0.8 * np.eye(2)[state]})
        assert_array_equal(by_states.decode(y), state)
        assert_allclose(by_marginals.marginals(y), by_states.marginals(y), atol=1e-6)
        assert plait.mean_field(graph, init=by_states).iterations[0] == 1
        assert_array_equal(plait.icm(graph, init=by_states).decode(y), state)
    with pytest.raises(ValueError, match="sum to 1"):
        plait.mean_field(graph, init={y: np.ones((1, 4, 2))})


def test_overlapping_components_point_to_belief_propagation():
    tree = plait.DependencyTree(np.zeros((1, 3, 3)))
    for other in (
        plait.AtMostOne(tree.variables, 2),
        plait.AllOn(1.0, tree.variables[:, 0, 1], tree.variables[:, 1, 2]),
    ):
        with pytest.raises(ValueError, match="use belief_propagation"):
            plait.mean_field(plait.FactorGraph(tree, other))


@given(seeds, scales, zeros)
def test_icm_reaches_a_local_optimum(seed, scale, forbidden):
    case = Tables(seed, scale, forbidden)
    best = plait.icm(case.graph)
    assert_array_equal(best.converged, case.log_z > -np.inf)
    for item in np.flatnonzero(best.converged):
        states = list(case.decode(best)[item])
        assert_allclose(best.score[item], case.score(item, states))
        for variable, size in enumerate(SIZES):
            for state in range(size):
                assert case.score(item, [*states[:variable], state, *states[variable + 1 :]]) <= best.score[item] + 1e-8
