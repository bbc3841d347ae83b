import itertools
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import all_states, finite_difference

import plait
from plait.testing import StructureSuite

LONGEST, LABELS = 3, 2
TRANSITION = np.array([[0.3, -np.inf], [1.1, -0.4]])


@cache
def segmentations(length):
    grids = []
    for sizes in (states for count in range(length + 1) for states in all_states(*[LONGEST] * count)):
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
    gradient = finite_difference(lambda moved: plait.SemiMarkov(scores, moved).log_partition.sum(), transition)
    assert_allclose(plait.SemiMarkov(scores, transition).transition_marginals, gradient, atol=1e-7)


def test_lengths_follow_the_mask_of_booleans(rng):
    scores = rng.normal(size=(2, 4, 2, 2))
    own = plait.SemiMarkov(scores, TRANSITION, [4, 2])
    shared = plait.SemiMarkov(plait.Booleans(scores, own.variables.mask), TRANSITION)
    assert_allclose(shared.log_partition, own.log_partition)


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"transition has shape \(3, 3\)"):
        plait.SemiMarkov(np.zeros((1, 2, 2, 2)), np.zeros((3, 3)))


def as_a_chain(scores, transition):
    """One unpadded item. State (d, k) is the last position of a segment, or one with d more to come, of label k."""
    length, longest, labels = scores.shape
    steps = np.full((length - 1, longest, labels, longest, labels), -np.inf)
    steps[:, 0] = transition[:, None] + scores[1:, None]
    for d, k in itertools.product(range(1, longest), range(labels)):
        steps[:, d, k, d - 1, k] = 0.0
    unary, states = np.zeros(scores.shape), longest * labels
    unary[0] = scores[0]
    unary[-1, 1:] = -np.inf
    return plait.Chain(unary.reshape(1, length, states), steps.reshape(1, length - 1, states, states))


@pytest.mark.parametrize("scale", [1.0, 300.0])
def test_long_items_equal_a_chain_that_counts_down(rng, scale):
    scores = np.where(rng.random((5, 20, 6, 9)) < 0.1, -np.inf, scale * rng.normal(size=(5, 20, 6, 9)))
    segments = plait.SemiMarkov(scores, scale * rng.normal(size=(9, 9)), [20, 0, 1, 7, 19])
    log_z, marginals, counts = segments.count_over(scores)
    best, labels = segments.max_over(scores)
    assert log_z[1] == best[1] == 0 and not marginals[1].any() and not counts["transition"][1].any()
    assert_allclose(segments.log_prob(labels), best - log_z, atol=1e-9)
    for item in np.flatnonzero(segments.lengths):
        length = segments.lengths[item]
        chain = as_a_chain(scores[item, :length], segments.transition)
        starts = chain.transition_marginals.reshape(length - 1, 6, 9, 6, 9)[:, 0]
        wanted = np.concatenate([chain.marginals[:, 0].reshape(1, 6, 9), starts.sum(axis=1)])
        assert_allclose([log_z[item], best[item]], [chain.log_partition[0], chain.top_k(1)[1][0, 0]], atol=1e-9)
        assert_allclose(marginals[item], np.pad(wanted, [(0, 20 - length), (0, 0), (0, 0)]), atol=1e-9)
        assert_allclose(counts["transition"][item], starts.sum(axis=(0, 2)), atol=1e-9)
