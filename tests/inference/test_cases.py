"""One variable that a table joins to all of a structure, whose cases `exact` takes in one batch."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal
from oracle import random_scores, seeds

import plait
from plait.inference import cases

STRUCTURES = {
    "chain": lambda draw: plait.Chain(draw(3, 4, 3), draw(3, 3), [4, 0, 2]),
    "chain with steps of its own": lambda draw: plait.Chain(draw(3, 4, 3), draw(3, 3, 3, 3), [4, 1, 2], end=draw(3)),
    "tree": lambda draw: plait.DependencyTree(draw(3, 4, 4), [3, 1, 2]),
    "segments": lambda draw: plait.SemiMarkov(draw(3, 3, 2, 2), draw(2, 2), [3, 1, 2]),
}


def joined(structure, prior, coupling, swapped=False):
    selector = plait.Variables(prior)
    view = selector[(slice(None), *[None] * (len(structure.variables.shape) - 1))]
    table = (
        plait.Table(coupling.T, structure.variables, view)
        if swapped
        else plait.Table(coupling, view, structure.variables)
    )
    return plait.FactorGraph(structure, table), selector, table


@pytest.mark.parametrize("name", STRUCTURES)
@given(seeds, strategies.sampled_from([1.0, 30.0, 1e3]), strategies.sampled_from([0.0, 0.2]), strategies.booleans())
def test_it_agrees_with_one_case_at_a_time(name, seed, scale, forbidden, swapped):
    def draw(*shape):
        return random_scores(rng, shape, scale, forbidden)

    rng = np.random.default_rng(seed)
    structure = STRUCTURES[name](draw)
    graph, selector, table = joined(structure, draw(3, 5), draw(5, structure.variables.states), swapped)
    with patch.object(cases, "_MOST_CELLS", 1 if seed % 2 else 2**21):
        q, best = plait.exact(graph), plait.exact_map(graph)
    with patch.object(cases.Cases, "of", return_value=None):
        truth, true_best = plait.exact(graph), plait.exact_map(graph)
    assert structure in q._mixtures and not truth._mixtures
    assert_allclose(q.log_partition, truth.log_partition, atol=1e-9)
    for part in [(selector,), (structure,), (table,), *((structure, name) for name in structure.parameter_names)]:
        assert_allclose(q.marginals(*part), truth.marginals(*part), atol=1e-7)
    assert_allclose(best.score, true_best.score)


@given(seeds, strategies.sampled_from([1e-1, 1e-3]))
def test_exactly_the_negligible_cases_are_left_out(seed, negligible):
    """A strong table overturns the priors, which is where a beam would go wrong."""
    rng = np.random.default_rng(seed)
    chain = plait.Chain(rng.normal(size=(6, 5, 3)), rng.normal(size=(3, 3)), rng.integers(1, 6, 6))
    graph, selector, _ = joined(chain, 10 * rng.normal(size=(6, 12)), 3 * rng.normal(size=(12, 3)))
    q, truth = plait.exact(graph, negligible=negligible), plait.exact(graph, negligible=0)
    shares = truth.marginals(selector)
    assert_array_equal(q._mixtures[chain][:2], np.nonzero(shares >= negligible * shares.max(axis=1, keepdims=True)))
    assert_allclose(q.marginals(selector), shares, atol=12 * negligible)
    assert (q.log_partition >= truth.log_partition - 1e-12).all()
    assert_allclose(q.marginals(chain), truth.marginals(chain), atol=12 * negligible)


def test_the_bound_spares_the_sums_of_unlikely_cases(rng):
    chain = plait.Chain(rng.normal(size=(1, 5, 3)), rng.normal(size=(3, 3)))
    graph, *_ = joined(chain, -40.0 * (np.arange(100) > 0)[None], rng.normal(size=(100, 3)))
    with patch.object(plait.Chain, "_run", autospec=True, side_effect=plait.Chain._run) as run:
        plait.exact(graph, negligible=1e-6)
    assert [len(call.args[1]) for call in run.call_args_list] == [2, 1]


def test_an_item_has_the_same_answer_in_any_batch(rng):
    scores, prior, steps, coupling = (3 * rng.normal(size=shape) for shape in [(7, 5, 3), (7, 9), (3, 3), (9, 3)])

    def marginals(items):
        chain = plait.Chain(scores[items], steps)
        return plait.exact(joined(chain, prior[items], coupling)[0], negligible=1e-2).marginals(chain)

    assert_array_equal(marginals(slice(None)), np.concatenate([marginals([item]) for item in range(7)]))
