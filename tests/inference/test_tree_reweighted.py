import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import seeds
from random_graphs import Factorial, Tables, ring

import plait

zeros = st.sampled_from([0.0, 0.25])


@given(seeds, st.sampled_from([Tables, Factorial]), st.sampled_from([1.0, 300.0]), zeros, st.sampled_from([1, 50]))
def test_it_brackets_log_z_with_mean_field_even_before_convergence(seed, kind, scale, forbidden, iterations):
    case = kind(seed, scale, forbidden)
    assert (plait.mean_field(case.graph).log_partition <= case.log_z + 1e-7).all()
    assert (case.log_z <= plait.tree_reweighted(case.graph, iterations).log_partition + 1e-7).all()


@given(seeds, zeros)
def test_a_tree_is_exact(seed, forbidden):
    case = Tables(seed, 1.0, forbidden, loopy=False)
    case.assert_is_exact(plait.tree_reweighted(case.graph))


def test_messages_tighten_the_bound(rng):
    graph, *_ = ring(rng.normal(size=(3, 3)), 6, rng.normal(size=(1, 6, 3)))
    early, late = (plait.tree_reweighted(graph, iterations) for iterations in (1, 1000))
    assert late.converged[0]
    assert late.log_partition[0] < early.log_partition[0]
    assert_allclose(late.log_partition, plait.exact(graph).log_partition, rtol=0.05)


def test_structures_that_share_variables_are_refused():
    links = plait.Booleans(np.zeros((1, 3, 3)))
    tree = plait.DependencyTree(links)
    with pytest.raises(ValueError, match="use belief_propagation"):
        plait.tree_reweighted(plait.FactorGraph(tree, plait.AllOn(np.ones(1), links[:, 0, 1], links[:, 1, 2])))
