import itertools

import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Enumeration, all_labelled_trees, seeds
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


@pytest.mark.parametrize("schedule", ["sequential", "parallel", "residual"])
@pytest.mark.parametrize("as_table", [False, True])
def test_messages_that_cancel_in_a_belief_are_not_convergence(schedule, as_table):
    v, scores = plait.Booleans([[0, 30, 60]]), np.array([[-60.0, 60, 30]])
    views = v, v[:, [1, 2, 0]]
    factor = (
        plait.Table(np.multiply.outer(scores, [[0, 0], [0, 1]]), *views) if as_table else plait.AllOn(scores, *views)
    )
    q = plait.belief_propagation(plait.FactorGraph(factor), damping=0.5, schedule=schedule)
    assert q.converged[0]
    assert_allclose(q.log_partition, [150.0], atol=1e-4)


@pytest.mark.parametrize("schedule", ["sequential", "parallel"])
@pytest.mark.parametrize("scale", [1.0, 1e3], ids=["odds", "logs"])
def test_heavy_damping_is_not_convergence(rng, schedule, scale):
    graph, _, _ = ring(scale * np.eye(2), unary=rng.normal(size=(1, 4, 2)))
    assert plait.inference.odds.suits(graph) == (scale == 1)
    assert not plait.belief_propagation(graph, 5, 0.01, 0.999, schedule).converged[0]


@pytest.mark.parametrize("infer", [plait.max_product, plait.tree_reweighted])
def test_heavy_damping_is_not_convergence_in_the_variants(rng, infer):
    assert not infer(ring(np.eye(2), unary=rng.normal(size=(1, 4, 2)))[0], 5, 0.01, 0.999).converged[0]


def sharp(rng, *shape):
    return rng.uniform(30, 100, shape) * rng.choice([-1, 1], shape)


@pytest.mark.parametrize("infer", [plait.belief_propagation, plait.tree_reweighted])
def test_sharp_span_trees_joined_at_one_place_are_exact(rng, infer):
    scores, joint = sharp(rng, 2, 30, 4, 4, 1), 2 * sharp(rng, 30)
    first, second = map(plait.SpanTree, scores)
    both = plait.AllOn(joint, first.variables[:, 0, 1, 0], second.variables[:, 1, 2, 0])
    q = infer(plait.FactorGraph(first, second, both))
    assert q.converged.all()
    for item in range(30):
        truth = Enumeration(
            itertools.product(all_labelled_trees(4, 1), repeat=2),
            lambda y, i=item: scores[:, i, ..., 0][np.array(y) == 0].sum() + joint[i] * (y[0][0, 1] == y[1][1, 2] == 0),
        )
        assert_allclose(q.log_partition[item], truth.log_z, atol=1e-5)
        assert_allclose(q.marginals(first)[item, ..., 0], truth.mean(lambda y: y[0] == 0), atol=1e-5)


@pytest.mark.parametrize("iterations", [3, 30])
def test_converged_factors_agree_with_the_sharp_spans_that_they_join(rng, iterations):
    tree = plait.SpanTree(sharp(rng, 60, 4, 4, 1))
    views = tree.variables[:, [0, 1, 0], [1, 2, 2], 0], tree.variables[:, [2, 1, 1], [3, 3, 2], 0]
    both = plait.AllOn(sharp(rng, 60, 3), *views)
    q = plait.belief_propagation(plait.FactorGraph(tree, both), iterations)
    on, first, second = (q.marginals(part)[q.converged] for part in (both, *views))
    assert len(on) > (45 if iterations == 30 else 5)
    assert (on < np.minimum(first, second) + 1e-4).all()
    assert (on > first + second - 1 - 1e-4).all()
