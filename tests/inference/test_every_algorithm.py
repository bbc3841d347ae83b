from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import finite_difference
from random_graphs import Factorial, Tables

import plait

ITERATIVE = [plait.belief_propagation, plait.mean_field]
TIGHT = [plait.exact, *(partial(infer, max_iterations=500, tolerance=1e-12) for infer in ITERATIVE)]
TIGHT.append(partial(plait.tree_reweighted, tolerance=1e-12))


@pytest.mark.parametrize("infer", TIGHT)
@pytest.mark.parametrize("kind", [Tables, Factorial])
def test_marginals_are_the_gradient_of_the_estimate(infer, kind):
    case, rng = kind(3, scale=0.6), np.random.default_rng(0)
    q = infer(case.graph)
    gradients = case.gradients(q) if kind is Factorial else [q.marginals(part) for part in case.parts]
    for index, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape)

        def along(step, index=index, direction=direction):
            arrays = [array + step * direction if i == index else array for i, array in enumerate(case.arrays)]
            return infer(case.build(arrays)[0]).log_partition.sum()

        assert_allclose(finite_difference(along, np.zeros(())), (gradient * direction).sum(), atol=1e-6)


def coupled(scores, lengths):
    rng = np.random.default_rng(1)
    first, second = (
        plait.Chain(scores[..., part], rng.normal(size=(3, 3)), lengths) for part in (slice(3), slice(3, 6))
    )
    table = plait.Table(rng.normal(size=(3, 3)), first.variables, second.variables)
    return plait.FactorGraph(first, second, table), first, table


@pytest.mark.parametrize("infer", ITERATIVE)
def test_items_converge_one_by_one(rng, infer):
    scores, lengths = rng.normal(size=(6, 9, 6)), [9, 0, 1, 4, 2, 9]
    graph, chain, _ = coupled(scores, lengths)
    together = infer(graph, tolerance=1e-3)
    assert len(set(together.iterations)) > 2
    for item, length in enumerate(lengths):
        graph, own_chain, _ = coupled(scores[item : item + 1, :length], None)
        alone = infer(graph, tolerance=1e-3)
        assert alone.iterations[0] == together.iterations[item]
        assert alone.log_partition[0] == together.log_partition[item]
        assert_array_equal(alone.marginals(own_chain)[0], together.marginals(chain)[item, :length])


@pytest.mark.parametrize("infer", ITERATIVE)
def test_thread_count_changes_nothing(rng, infer, on_threads, monkeypatch):
    monkeypatch.setattr("plait.kernels.threads._SHARD_COST", 2000)
    graph, chain, table = coupled(rng.normal(size=(30, 9, 6)), rng.integers(0, 10, 30))

    def run():
        q = infer(graph)
        return q.log_partition, q.marginals(chain), q.marginals(chain, "transition"), q.marginals(table)

    for one, many in zip(on_threads(1, run), on_threads(4, run)):
        assert_array_equal(one, many)


@pytest.mark.parametrize("infer", ITERATIVE)
def test_a_slow_factor_is_asked_less_often(rng, infer):
    calls = []

    class Slow(plait.Structure):
        def sum_over(self, scores):
            calls.append(1)
            return plait.Chain(scores, np.eye(3)).sum_over(scores)

    slow, quick = Slow(rng.normal(size=(1, 5, 3))), plait.Chain(rng.normal(size=(1, 5, 3)), np.eye(3))
    graph = plait.FactorGraph(slow, quick, plait.Table(rng.normal(size=(3, 3)), slow.variables, quick.variables))
    infer(graph, max_iterations=7, tolerance=0, every={slow: 3})
    assert len(calls) == 1 + 3
    seldom = infer(graph, tolerance=1e-9, every={slow: 3})
    assert seldom.converged[0]
    assert_allclose(seldom.marginals(slow), infer(graph, tolerance=1e-9).marginals(slow), atol=1e-7)
    with pytest.raises(ValueError, match="not a factor of the graph"):
        infer(plait.FactorGraph(quick), every={slow: 3})
