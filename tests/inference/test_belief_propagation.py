import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal
from oracle import seeds
from random_graphs import Factorial, Tables, ring

import plait


@given(seeds, strategies.sampled_from([1.0, 1e2, 1e6]), strategies.sampled_from([0.0, 0.25]))
def test_one_pass_is_exact_on_a_tree(seed, scale, forbidden):
    case = Tables(seed, scale, forbidden, loopy=False)
    q = plait.belief_propagation(case.graph, max_iterations=1, damping=0.5)
    case.assert_is_exact(q)
    assert_array_equal(q.converged, case.log_z > -np.inf)
    assert_array_equal(q.iterations, 1)


def test_a_long_path_of_tables_equals_the_chain(rng):
    scores, transition = rng.normal(size=(1, 3000, 3)), 3 * rng.normal(size=(3, 3))
    y, shuffled = plait.Variables(scores), rng.permutation(2999)
    table = plait.Table(transition, y[:, shuffled], y[:, shuffled + 1])
    q, chain = plait.belief_propagation(plait.FactorGraph(table), max_iterations=1), plait.Chain(scores, transition)
    assert_allclose(q.log_partition, chain.log_partition)
    assert_allclose(q.marginals(y), chain.marginals, atol=1e-10)
    assert_allclose(q.marginals(table), chain.transition_marginals)


@pytest.mark.parametrize("scale", [1.0, 1e3])
def test_chains_joined_at_one_place_are_a_tree(rng, scale):
    first, second = (plait.Chain(scale * rng.normal(size=(3, 5, 3)), scale * rng.normal(size=(3, 3))) for _ in range(2))
    table = plait.Table(scale * rng.normal(size=(3, 3)), first.variables[:, 1], second.variables[:, 4])
    graph = plait.FactorGraph(first, second, table)
    q, truth = plait.belief_propagation(graph, max_iterations=1), plait.exact(graph)
    assert q.converged.all()
    assert_allclose(q.log_partition, truth.log_partition)
    assert_allclose(q.marginals(first), truth.marginals(first), atol=1e-9)


def test_a_chain_factor_reaches_the_fixed_point_of_its_tables():
    case = Factorial(0)
    mask = np.arange(3) < np.array(case.lengths)[:, None]
    a, b = plait.Variables(case.arrays[0], mask), plait.Variables(case.arrays[2], mask)
    steps = plait.Table(case.arrays[1], a[:, :-1], a[:, 1:]), plait.Table(case.arrays[3], b[:, :-1], b[:, 1:])
    plain = plait.belief_propagation(plait.FactorGraph(*steps, plait.Table(case.arrays[4], a, b)), tolerance=1e-12)
    structured = plait.belief_propagation(case.graph, tolerance=1e-12)
    assert_allclose(structured.log_partition, plain.log_partition)
    assert_allclose(structured.marginals(case.parts[0]), plain.marginals(a), atol=1e-9)


@pytest.mark.parametrize(
    "settings", [{"damping": 0.6}, {"schedule": "parallel"}, {"schedule": "parallel", "damping": 0.3}]
)
@pytest.mark.parametrize("kind", [Tables, Factorial])
def test_schedules_and_damping_share_a_fixed_point(kind, settings):
    case = kind(1, scale=0.7)
    usual = plait.belief_propagation(case.graph, tolerance=1e-10)
    other = plait.belief_propagation(case.graph, 500, 1e-10, **settings)
    assert other.converged.all()
    assert (other.iterations > usual.iterations).all()
    assert_allclose(other.log_partition, usual.log_partition)


def test_damping_calms_an_oscillation():
    y, (first, second) = plait.Variables(np.log([[[1.2, 1]] * 6])), np.triu_indices(6, 1)
    graph = plait.FactorGraph(plait.Table([[0, 2], [2, 0]], y[:, first], y[:, second]))
    wild = plait.belief_propagation(graph, max_iterations=200, schedule="parallel")
    assert not wild.converged[0]
    assert wild.iterations[0] == 200
    assert plait.belief_propagation(graph, max_iterations=200, schedule="parallel", damping=0.7).converged[0]


def test_converges_when_hard_constraints_drive_a_state_to_zero():
    graph, y, _ = ring(np.where(np.eye(2), 0, -np.inf), unary=np.log([[[1, 2]] * 4]))
    q = plait.belief_propagation(graph)
    assert q.converged[0]
    assert_allclose(q.marginals(y)[0], [[0, 1]] * 4, atol=1e-5)


@given(seeds, strategies.sampled_from([1.0, 1e3]))
def test_loopy_graphs_with_zeros_never_lose_a_possible_state(seed, scale):
    case = Tables(seed, scale, forbidden=0.25)
    q = plait.belief_propagation(case.graph, max_iterations=20)
    assert not np.isnan(q.log_partition).any()
    assert (q.log_partition[case.log_z > -np.inf] > -np.inf).all()
    assert all(np.isfinite(q.marginals(part)).all() for part in case.parts)


@pytest.mark.parametrize("settings", [{"damping": 1}, {"schedule": "random"}, {"max_iterations": 0}, {"tolerance": -1}])
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        plait.belief_propagation(Tables(0).graph, **settings)
