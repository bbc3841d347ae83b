import numpy as np
from numpy.testing import assert_allclose
from random_graphs import ring

import plait


def pair(potential, unary=(1, 1)):
    y = plait.Variables(np.log([[unary, unary]]))
    return plait.FactorGraph(plait.Table(np.log(potential), y[:, 0], y[:, 1])), y


def test_two_variables():
    graph, y = pair([[2, 5], [2, 1]])
    for infer in (plait.exact, plait.belief_propagation):
        assert_allclose(infer(graph).marginals(y), [[[0.7, 0.3], [0.4, 0.6]]])
    first_sweep = plait.mean_field(graph, max_iterations=1)
    assert_allclose(first_sweep.marginals(y), [[[0.691, 0.309], [0.397, 0.603]]], atol=5e-4)
    assert_allclose(plait.mean_field(graph).marginals(y), [[[0.730, 0.270], [0.382, 0.618]]], atol=5e-4)


def test_mean_field_is_exact_without_coupling():
    graph, y = pair([[1, 1], [1, 1]], unary=(2, 1))
    assert_allclose(plait.mean_field(graph).marginals(y), [[[2 / 3, 1 / 3]] * 2])
    assert_allclose(plait.mean_field(graph).log_partition, [np.log(9)])


def test_mean_field_is_overconfident():
    graph, y = pair([[9, 1], [1, 5]])
    assert_allclose(plait.exact(graph).marginals(y), [[[0.625, 0.375]] * 2])
    assert_allclose(plait.mean_field(graph).marginals(y), [[[0.8185, 0.1815]] * 2], atol=5e-5)


def test_ring_of_four():
    graph, y, _ = ring(np.log([[5, 1], [1, 10]]))
    truth, loopy = plait.exact(graph), plait.belief_propagation(graph)
    assert_allclose(np.exp(truth.log_partition), [11_327])
    assert_allclose(truth.marginals(y)[..., 1], 0.9205, atol=5e-5)
    assert_allclose(loopy.marginals(y)[..., 1], 0.9642, atol=5e-5)
    assert_allclose(loopy.log_partition, [9.2866], atol=5e-5)
