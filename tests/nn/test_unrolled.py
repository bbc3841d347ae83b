"""Gradients through a fixed number of rounds, against finite differences of the compiled algorithms."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

import plait


def factorial(first, second, transition, table):
    one, other = plait.Chain(first, transition, [3, 1, 2]), plait.Chain(second, transition.T, [3, 1, 2])
    joint = plait.Table(table, one.variables, other.variables)
    graph = plait.FactorGraph(one, other, joint).observe(other, [[-1, 0, -1], [-1] * 3, [-1] * 3])
    return graph, [(one,), (other, "transition"), (joint,)]


def skip_chain(scores, transition, start, table):
    chain = plait.Chain(scores, transition, start=start)
    skips = plait.Table(table, chain.variables[:, :-2], chain.variables[:, 2:])
    return plait.FactorGraph(chain, skips), [(chain,), (chain, "start"), (skips,)]


def tagged_tree(arcs, tags, scores):
    tree, words = plait.DependencyTree(arcs), plait.Variables(tags)
    both = plait.AllOn(scores, tree.variables[:, 1:, 1:], words[:, None].equals(1))
    return plait.FactorGraph(tree, both).observe(tree, [[-1, -1, 3, -1]]), [(tree,), (words,), (both,)]


def edits(match, gaps, links, scores):
    path, others = plait.EditAlignment(match, gaps, gaps), plait.Booleans(links)
    both = plait.AllOn(scores, path.variables, others[:, None])
    return plait.FactorGraph(path, both), [(path,), (path, "insert"), (both,)]


def binary_grid(scores, table):
    grid = plait.Grid(scores, table)
    return grid, [(grid.variables,), (grid.down,)]


def potts_grid(scores, across, down):
    grid = plait.Grid(scores + torch.tensor([[0, 0, -np.inf], [0, 0, 0], [0, 0, 0]]), (across, down))
    return grid, [(grid.variables,), (grid.down,)]


GRAPHS = {
    factorial: [(3, 3, 2), (3, 3, 2), (2, 2), (2, 2)],
    skip_chain: [(2, 4, 3), (3, 3), (3,), (3, 3)],
    tagged_tree: [(1, 4, 4), (1, 3, 2), (1, 3, 3)],
    edits: [(1, 3, 3), (1, 3), (1, 3), (1, 3, 3)],
    binary_grid: [(2, 3, 3, 2), (2, 2)],
    potts_grid: [(1, 3, 3, 3), (1, 3, 2), (1, 2, 3)],
}
ALGORITHMS = {
    "bp": plait.belief_propagation,
    "damped": partial(plait.belief_propagation, damping=0.3),
    "parallel": partial(plait.belief_propagation, schedule="parallel"),
    "mean field": plait.mean_field,
}


def check(build, shapes, infer):
    def results(*scores):
        graph, wanted = build(*scores)
        q = infer(graph, max_iterations=2, tolerance=0)
        assert not q.converged.all()
        return q.log_partition, *(q.marginals(*each) for each in wanted)

    torch.manual_seed(0)
    inputs = [torch.randn(each).double().requires_grad_() for each in shapes]
    assert gradcheck(results, inputs, fast_mode=True, atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("build", GRAPHS)
def test_two_rounds_have_their_own_gradient(build, name):
    check(build, GRAPHS[build], ALGORITHMS[name])


@pytest.mark.parametrize("infer", [plait.belief_propagation, plait.mean_field])
def test_a_slow_factor_keeps_its_turns(infer):
    check(factorial, GRAPHS[factorial], lambda graph, **how: infer(graph, every={graph.factors[0]: 2}, **how))


def test_a_dense_grid_learns_its_weights(rng):
    image = rng.random((2, 4, 5, 3))

    def dense(scores, weight, table):
        grid = plait.DenseGrid(scores, [(weight, 1.5), (table, 3.0, image, 0.4)])
        return grid, [(grid.variables,), *zip(grid.kernels)]

    check(dense, [(2, 4, 5, 3), (), (3, 3)], plait.mean_field)


def test_an_order_that_cannot_be_unrolled_warns():
    scores = torch.randn(1, 3, 3, 3, generator=torch.manual_seed(0)).requires_grad_()
    q = plait.belief_propagation(grid := plait.Grid(scores, 1.0), 1, schedule="residual")
    with pytest.warns(RuntimeWarning, match="not converged"):
        q.marginals(grid.variables)[..., 0].sum().backward()
