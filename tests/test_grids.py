"""Weights for each edge, the fully connected CRF, and segmenting a photograph."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import random_scores
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.special import softmax

import plait


@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize("infer", [plait.belief_propagation, plait.mean_field, plait.exact, plait.tree_reweighted])
def test_weights_for_each_edge_are_their_tables(rng, infer, scale):
    scores, weights = (
        random_scores(rng, (2, 3, 3, 3), scale, 0.1),
        [rng.normal(size=s) * scale for s in [(2, 3, 2), (1, 2, 3)]],
    )
    grid = plait.Grid(scores, weights)
    tables = [plait.Table(own[..., None, None] * np.eye(3), *each.scope) for own, each in zip(weights, grid.factors)]
    q, wanted = (infer(each) if infer is plait.exact else infer(each, 4) for each in (grid, plait.FactorGraph(*tables)))
    assert_allclose(q.log_partition, wanted.log_partition)
    assert_allclose(q.marginals(grid.variables), wanted.marginals(grid.variables), atol=1e-9)
    assert_allclose(q.marginals(grid.down), wanted.marginals(tables[1]).trace(axis1=3, axis2=4), atol=1e-9)


def test_a_dense_grid_is_near_the_sum_over_all_pairs(rng):
    image = 100.0 * (np.indices((16, 20))[1] > 8) + 5 * rng.normal(size=(16, 20))
    scores, table = rng.normal(size=(16, 20, 3)), np.diag([3.0, 2.0, 4.0]) - 0.5
    features = np.column_stack([np.argwhere(np.isfinite(image)) / 4, image.reshape(-1) / 20])
    kernel = np.exp(-cdist(features, features, "sqeuclidean") / 2)
    kernel /= np.sqrt(np.outer(kernel.sum(axis=1), kernel.sum(axis=1)))
    wanted = softmax(unary := scores.reshape(-1, 3), axis=1)
    for _ in range(3):
        wanted = softmax(unary + kernel @ wanted @ table, axis=1)
    grid = plait.DenseGrid(scores[None], [plait.GaussianKernel(table, 4.0, image[None], 20.0)])
    error = np.abs(plait.mean_field(grid, 3).marginals(grid.variables).reshape(-1, 3) - wanted)
    assert error.mean() < 0.005 < 0.1 < np.abs(softmax(unary, axis=1) - wanted).mean()


def test_a_dense_item_is_the_same_alone_and_beside_an_infeasible_one(rng):
    scores, image, mask = rng.normal(size=(2, 4, 5, 2)), rng.random((2, 4, 5, 3)), np.ones((2, 4, 5), bool)
    mask[0, 3], scores[0, 3], image[0, 3], scores[1, 0, 0] = False, np.nan, np.nan, -np.inf
    both = plait.DenseGrid(plait.Variables(scores, mask), [(2.0, 2.0, image, 0.5)])
    alone = plait.DenseGrid(scores[:1, :3], [(2.0, 2.0, image[:1, :3], 0.5)])
    q, wanted = plait.mean_field(both), plait.mean_field(alone)
    assert_allclose(q.log_partition, [wanted.log_partition[0], -np.inf])
    assert_array_equal(q.marginals(both.variables)[0, :3], wanted.marginals(alone.variables)[0])


@pytest.mark.parametrize("infer", [plait.belief_propagation, plait.exact, plait.gibbs, plait.icm, plait.max_product])
def test_other_algorithms_refuse_a_dense_grid(infer):
    with pytest.raises(ValueError, match="only mean_field"):
        infer(plait.DenseGrid(np.zeros((1, 2, 2, 2)), [(1.0, 1.0)]))


@pytest.mark.parametrize("paper", ["clear", "white", "photograph"])
def test_segment_follows_the_edge_between_two_strokes(command, rng, paper):
    is_disc = np.hypot(*(np.indices((60, 80)) - 30)) < 18
    pixels = (np.where(is_disc[..., None], [200, 120, 40], [60, 110, 150]) + rng.normal(0, 12, (60, 80, 3))).clip(
        0, 255
    )
    Image.fromarray(pixels.astype(np.uint8)).save("photo.png")
    strokes = (
        Image.open("photo.png")
        if paper == "photograph"
        else Image.new("RGBA", (80, 60), "white" * (paper == "white") or 0)
    )
    strokes.paste("red", (25, 28, 35, 32))
    strokes.paste("lime", (70, 5, 71, 50))
    strokes.save("strokes.png")
    command("segment", "photo.png", "strokes.png", "out.png")
    assert (np.asarray(Image.open("out.png")) == np.where(is_disc[..., None], [255, 0, 0], [0, 255, 0])).mean() > 0.995
    assert "two colours" in command("segment", "photo.png", "photo.png", "out.png", fails=True)
    strokes.resize((8, 6)).save("small.png")
    assert "8 by 6 pixels" in command("segment", "photo.png", "small.png", "out.png", fails=True)


@pytest.mark.parametrize("damping", [0.0, 0.5])
def test_a_wide_binary_grid_goes_by_runs_to_the_same_marginals(damping, rng):
    scores, pairwise, mask = rng.normal(size=(2, 3, 600, 2)), rng.normal(size=(2, 2)), rng.random((2, 3, 600)) > 0.005
    # A third state that is forbidden changes nothing but the kernel.
    padded = np.pad(scores, [(0, 0)] * 3 + [(0, 1)], constant_values=-np.inf), np.pad(pairwise, (0, 1))
    grids = [plait.Grid(plait.Variables(own, mask), table) for own, table in [(scores, pairwise), padded]]
    by_odds, general = (plait.belief_propagation(g, 4, 0.0, damping, "parallel").marginals(g.variables) for g in grids)
    assert_allclose(by_odds, general[..., :2], atol=1e-12)
