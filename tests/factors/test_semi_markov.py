import itertools
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import all_states, finite_difference

import plait
from plait.factors.semi_markov import _log_sum
from plait.testing import StructureSuite

LONGEST, LABELS = 3, 2
TRANSITION = np.array([[0.3, -np.inf], [1.1, -0.4]])


@cache
def segmentations(length):
    grids = []
    for sizes in (each for count in range(length + 1) for each in all_states(*[LONGEST] * count)):
        starts = np.cumsum([0, *sizes]) + np.arange(len(sizes) + 1)
        for labels in all_states(*[LABELS] * len(sizes)) if starts[-1] == length else ():
            grids.append(np.full((length, LONGEST), -1))
            grids[-1][starts[:-1], sizes] = labels
    return grids


class TestSemiMarkov(StructureSuite):
    def shape(self, length):
        return (length, LONGEST, LABELS)

    def build(self, scores, lengths=None):
        return plait.SemiMarkov(scores, TRANSITION, lengths)

    def configurations(self, length):
        return segmentations(length)

    def indicator(self, configuration, length):
        return (configuration[..., None] == np.arange(LABELS)).astype(float)

    def inner_score(self, configuration):
        return sum(TRANSITION[a, b] for a, b in itertools.pairwise(configuration[configuration >= 0]))


def test_segments_of_one_position_are_a_chain(rng):
    scores, transition = rng.normal(size=(3, 6, 4)), rng.normal(size=(4, 4))
    segments, chain = (
        plait.SemiMarkov(scores[:, :, None], transition, [6, 2, 0]),
        plait.Chain(scores, transition, [6, 2, 0]),
    )
    for name in ("log_partition", "entropy", "transition_marginals"):
        assert_allclose(getattr(segments, name), getattr(chain, name), atol=1e-12)


def test_transition_marginals_are_the_gradient(rng):
    scores, transition = rng.normal(size=(2, 5, 3, 2)), rng.normal(size=(2, 2))
    gradient = finite_difference(lambda each: plait.SemiMarkov(scores, each).log_partition.sum(), transition)
    assert_allclose(plait.SemiMarkov(scores, transition).transition_marginals, gradient, atol=1e-7)


def test_lengths_follow_the_mask_of_booleans(rng):
    scores = rng.normal(size=(2, 4, 2, 2))
    own = plait.SemiMarkov(scores, TRANSITION, [4, 2])
    shared = plait.SemiMarkov(plait.Booleans(scores, own.variables.mask), TRANSITION)
    assert_allclose(shared.log_partition, own.log_partition)


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"transition has shape \(3, 3\)"):
        plait.SemiMarkov(np.zeros((1, 2, 2, 2)), np.zeros((3, 3)))


@pytest.mark.parametrize("scale", [1.0, 300.0])
def test_the_kernel_equals_its_numpy_statement(rng, scale):
    scores = np.where(rng.random((5, 20, 6, 9)) < 0.1, -np.inf, scale * rng.normal(size=(5, 20, 6, 9)))
    segments = plait.SemiMarkov(scores, scale * rng.normal(size=(9, 9)), [20, 0, 1, 7, 19])
    log_z, marginals, counts = segments.count_over(scores)
    for found, wanted in zip((log_z, marginals, counts["transition"]), segments._both_ways(scores, _log_sum)):
        np.testing.assert_allclose(found, wanted, atol=1e-9)
