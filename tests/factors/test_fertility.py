import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Enumeration, all_matchings, all_states, finite_difference, random_scores

import plait
from plait.testing import StructureSuite


class CountingSuite(StructureSuite):
    longest = 3
    axis, open_ended = 2, False

    def shape(self, length):
        return (length, length)

    def links(self, scores, lengths):
        present = np.arange(scores.shape[1]) < (scores.shape[1] if lengths is None else lengths[:, None])
        return plait.Booleans(scores, np.broadcast_to(present[..., None] & present[..., None, :], scores.shape))

    def build(self, scores, lengths=None):
        return plait.Fertility(self.links(scores, lengths), self.counts, self.axis, self.open_ended)

    def configurations(self, length):
        grids = (np.array(states, dtype=int).reshape(length, length) for states in all_states(*[2] * length**2))
        return [grid for grid in grids if self.inner_score(grid) > -np.inf]

    def indicator(self, configuration, length):
        return configuration

    def inner_score(self, configuration):
        scores = [*self.counts, *[self.counts[-1] if self.open_ended else -np.inf] * 3]
        return sum(scores[count] for count in configuration.sum(axis=self.axis - 1))


class TestAtMostOne(CountingSuite):
    counts, axis, can_be_infeasible = (0.0, 0.0), 1, False

    def build(self, scores, lengths=None):
        return plait.AtMostOne(self.links(scores, lengths), axis=1)


class TestExactlyOne(CountingSuite):
    counts = (-np.inf, 0.0)

    def build(self, scores, lengths=None):
        return plait.ExactlyOne(self.links(scores, lengths))


class TestFertility(CountingSuite):
    counts, can_be_infeasible = (0.3, -0.5, 1.2), False


class TestOpenEndedFertility(CountingSuite):
    counts, axis, open_ended, can_be_infeasible = (-0.7, 0.4, -0.2), 1, True, False


@pytest.mark.parametrize("shape", [(3,), (1, 4, 3), (2, 4, 3), (2, 1, 3)])
def test_count_marginals_are_the_gradient(rng, shape):
    scores, counts = rng.normal(size=(2, 5, 4)), rng.normal(size=shape)
    gradient = finite_difference(lambda moved: plait.Fertility(scores, moved, 1, True).log_partition.sum(), counts)
    assert_allclose(plait.Fertility(scores, counts, 1, True).count_marginals, gradient, atol=1e-7)


@pytest.mark.parametrize("scale", [1, 50, 1e4])
def test_messages_keep_their_digits_when_one_link_dominates(rng, scale):
    scores, side = random_scores(rng, (30, 6), scale), random_scores(rng, (30, 6), scale)
    links = plait.Booleans(scores + side)
    q = plait.belief_propagation(plait.FactorGraph(plait.AtMostOne(links), plait.AllOn(-side, links)), 1)
    log_z = np.logaddexp(0, np.logaddexp.reduce(scores, axis=1))
    assert_allclose(q.log_partition, log_z, atol=1e-8)
    assert_allclose(q.marginals(links), np.exp(scores - log_z[:, None]), rtol=1e-7, atol=1e-290)


def matching(scores):
    links = plait.Booleans(scores)
    return links, plait.FactorGraph(plait.AtMostOne(links, axis=1), plait.AtMostOne(links, axis=2))


def test_a_matching(rng):
    scores = rng.normal(size=(1, 3, 3))
    truth = Enumeration(all_matchings(3, 3), lambda grid: (grid * scores).sum())
    links, graph = matching(scores)
    assert_allclose(plait.exact(graph).marginals(links)[0], truth.mean(lambda grid: grid))
    q = plait.belief_propagation(graph)
    assert q.converged.all()
    assert_allclose(q.marginals(links)[0], truth.mean(lambda grid: grid), atol=0.05)
    assert q.log_partition[0] <= truth.log_z
    with pytest.raises(ValueError, match="belief_propagation"):
        plait.mean_field(graph)


def test_an_observed_link_turns_off_its_row_and_column():
    links, graph = matching(np.zeros((2, 2, 2)))
    q = plait.belief_propagation(graph.observe(links, [[[1, -1], [-1, -1]], [[1, 1], [-1, -1]]]))
    assert_allclose(q.marginals(links), [[[1, 0], [0, 0.5]], np.zeros((2, 2))])
    assert_allclose(q.log_partition, [np.log(2), -np.inf])


def test_ties_go_to_the_lowest_index():
    assert_array_equal(plait.ExactlyOne(np.zeros((1, 3))).argmax, [[1, 0, 0]])


def test_a_long_line():
    assert_allclose(plait.AtMostOne(np.full((1, 100_000), 3.0)).marginals, 1 / (100_000 + np.exp(-3)))


def test_bad_arguments():
    with pytest.raises(ValueError, match="batch"):
        plait.AtMostOne(np.zeros((2, 3)), axis=0)
    with pytest.raises(ValueError, match="counts must have shape"):
        plait.Fertility(np.zeros((2, 3, 4)), np.zeros((3, 2)))
