import itertools

import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Enumeration, all_states, finite_difference, one_hot, path_score, random_scores, seeds
from scipy.special import logsumexp

import plait
from plait.testing import SCALES, StructureSuite


class TestChain(StructureSuite):
    transition = np.array([[0.3, -1.0, 0.8], [-np.inf, 0.5, -0.2], [1.1, 0.1, -0.7]])

    def shape(self, length):
        return (length, 3)

    def build(self, scores, lengths=None):
        return plait.Chain(scores, self.transition, lengths)

    def configurations(self, length):
        return all_states(*[3] * length)

    def indicator(self, configuration, length):
        return one_hot(configuration, 3)

    def inner_score(self, configuration):
        return sum(self.transition[pair] for pair in itertools.pairwise(configuration))


class TestChainWithEnds(TestChain):
    start, end = np.array([0.4, -np.inf, -0.9]), np.array([-0.6, 1.2, -np.inf])

    def build(self, scores, lengths=None):
        return plait.Chain(scores, self.transition, lengths, self.start, self.end)

    def inner_score(self, configuration):
        ends = self.start[configuration[0]] + self.end[configuration[-1]] if len(configuration) else 0.0
        return super().inner_score(configuration) + ends


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_start_and_end_marginals_are_the_gradient(rng, shape):
    scores, transition, ends = rng.normal(size=(2, 4, 3)), rng.normal(size=(3, 3)), rng.normal(size=(2, *shape))
    chain = plait.Chain(scores, transition, [4, 1], *ends)
    gradient = finite_difference(
        lambda moved: plait.Chain(scores, transition, [4, 1], *moved).log_partition.sum(), ends
    )
    assert_allclose([chain.start_marginals, chain.end_marginals], gradient, atol=1e-7)
    skip = plait.Table(np.zeros((3, 3)), chain.variables[:, :2], chain.variables[:, 2:])
    q = plait.mean_field(plait.FactorGraph(chain, skip), clusters=[chain])
    assert_allclose([q.marginals(chain, "start"), q.marginals(chain, "end")], gradient, atol=1e-7)


@given(seeds, strategies.sampled_from(SCALES), strategies.sampled_from([(), (3, 3), (1, 3), (3, 1), (1, 1)]))
def test_every_shape_of_transition(seed, scale, leading):
    rng = np.random.default_rng(seed)
    scores, lengths = random_scores(rng, (3, 4, 3), scale, 0.1), rng.integers(0, 5, 3)
    transition = random_scores(rng, (*leading, 3, 3), scale, 0.2)
    chain, counts = plait.Chain(scores, transition, lengths), np.zeros((3, 3, 3, 3))
    for item, length in enumerate(lengths):
        steps = np.broadcast_to(transition, counts.shape)[item]
        truth = Enumeration(all_states(*[3] * length), lambda tags: path_score(tags, scores[item], steps))  # noqa: B023
        assert_allclose(chain.log_partition[item], truth.log_z, rtol=1e-12, atol=1e-10)
        assert_allclose(chain.entropy[item], truth.entropy, atol=1e-6)
        assert_allclose(chain.top_k(2)[1][item, 0], truth.scores.max(initial=-np.inf))
        for tags, probability in zip(truth.configurations, truth.probabilities):
            for t, pair in enumerate(itertools.pairwise(tags)):
                counts[(item, t, *pair)] += probability
    shared = tuple(axis for axis in (0, 1) if not leading or leading[axis] == 1)
    assert_allclose(chain.transition_marginals, counts.sum(axis=shared).reshape(transition.shape), atol=1e-8)


def reference_marginals(scores, transition):
    alpha, beta = scores.copy(), np.zeros(scores.shape)
    for t in range(1, len(scores)):
        alpha[t] += logsumexp(alpha[t - 1][:, None] + transition, axis=0)
        beta[-t - 1] = logsumexp(transition + scores[-t] + beta[-t], axis=1)
    return np.exp(alpha + beta - logsumexp(alpha[-1]))


def test_ten_thousand_positions_in_float32(rng):
    scores, transition = (3 * rng.normal(size=shape).astype(np.float32) for shape in [(1, 10_000, 5), (5, 5)])
    expected = reference_marginals(scores[0].astype(float), transition.astype(float))
    assert_allclose(plait.Chain(scores, transition).marginals[0], expected, atol=1e-8)


def test_a_path_that_underflows_at_both_ends_still_wins():
    # Neither pass alone sees state 1, and no single step is extreme.
    scores = np.zeros((1, 500, 2))
    scores[0, :, 1] = [-10.0] * 100 + [10.0] * 300 + [-10.0] * 100
    chain = plait.Chain(scores, np.where(np.eye(2), 0.0, -np.inf))
    assert_allclose(chain.log_partition, [1000.0])
    assert_allclose(chain.marginals[0, :, 1], 1.0)


def test_bio_constraints_leave_a_state_unreachable():
    outside, begin, inside = range(3)
    transition = np.zeros((3, 3))
    transition[outside, inside] = -np.inf
    scores = np.array([[[0, -np.inf, -np.inf], [0, 1, 900], [0, 0, 0]]], float)
    chain = plait.Chain(scores, transition)
    assert chain.marginals[0, 1, inside] == 0
    assert np.isfinite(chain.transition_marginals).all()
    assert_array_equal(chain.argmax, [[outside, begin, outside]])


def test_ties_go_to_the_first_path_in_dictionary_order():
    assert_array_equal(plait.Chain(np.zeros((1, 2, 2)), [[0, 1], [1, 0]]).argmax, [[0, 1]])


def test_padding_in_transitions_is_not_read(rng):
    scores, transition = rng.normal(size=(2, 3, 2)), rng.normal(size=(2, 2, 2, 2))
    clean = plait.Chain(scores, transition, [3, 2])
    transition[1, 1] = np.nan
    assert_array_equal(plait.Chain(scores, transition, [3, 2]).transition_marginals, clean.transition_marginals)


def test_a_chain_over_a_view(rng):
    scores, transition = rng.normal(size=(2, 6, 3)), rng.normal(size=(3, 3))
    y = plait.Variables(scores)
    chain = plait.Chain(y[:, ::2], transition, [3, 2])
    alone = plait.Chain(scores[:, ::2], transition, [3, 2])
    assert_allclose(chain.marginals, alone.marginals)
    for infer in (plait.exact, plait.belief_propagation, plait.mean_field):
        free = logsumexp(scores, axis=2)
        expected = alone.log_partition + free[:, 1::2].sum(axis=1) + [0, free[1, 4]]
        assert_allclose(infer(plait.FactorGraph(chain)).log_partition, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((4, 3)), np.zeros((3, 3))), r"\(B, T, K\)"),
        ((np.zeros((2, 4, 3)), np.zeros((2, 2))), "transition must have shape"),
        ((np.zeros((3, 4, 3)), np.zeros((3, 3, 3))), "transition must have shape"),
        ((np.zeros((2, 4, 3)), np.full((3, 3), np.nan)), r"transition\[0, 0\] is nan"),
        ((np.zeros((2, 4, 3)), np.zeros((3, 3)), [1, 5]), r"lengths\[1\] is 5"),
        ((np.zeros((2, 4, 3)), np.zeros((3, 3)), [1.5, 2]), "whole numbers"),
        ((plait.Variables(np.zeros((1, 3, 2)), [[1, 0, 1]]), np.zeros((2, 2))), "padding must come after"),
        ((plait.Variables(np.zeros((2, 3, 2)))[::-1], np.zeros((2, 2))), "batch as their first axis"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        plait.Chain(*arguments)


def test_log_prob_refuses_a_tag_out_of_range():
    with pytest.raises(ValueError, match=r"\[0, 1\] is 2"):
        plait.Chain(np.zeros((1, 2, 2)), np.zeros((2, 2))).log_prob([[0, 2]])


def test_items_that_go_in_step_get_the_answers_that_they_get_alone(rng):
    scores, transition, lengths = rng.normal(size=(11, 6, 19)), rng.normal(size=(19, 19)), rng.integers(7, size=11)
    lengths[:3], scores[1, 2] = 6, -np.inf
    scores[2] *= 500
    chain = plait.Chain(scores, transition, lengths)
    alone = [plait.Chain(scores[item, None], transition, lengths[item, None]) for item in range(11)]
    for name in ("log_partition", "marginals"):
        assert np.array_equal(getattr(chain, name), np.concatenate([getattr(single, name) for single in alone]))
    assert_allclose(chain.transition_marginals, sum(single.transition_marginals for single in alone))


def test_scores_that_are_copied_on_threads_are_checked(on_threads):
    scores = np.zeros((300, 50, 64), dtype=np.float32)
    scores[299, 49, 3] = np.nan
    with pytest.raises(ValueError, match=r"scores\[299, 49, 3\] is nan"):
        on_threads(2, lambda: plait.Chain(scores, np.zeros((64, 64))))
    assert_allclose(plait.Chain(scores, np.zeros((64, 64)), np.full(300, 49)).log_partition, 49 * np.log(64))


@pytest.mark.parametrize("scale", [1.0, 200.0])
def test_transitions_that_forbid_most_pairs_are_split_and_give_the_same_sums(rng, scale):
    """As span tags do. The twin's transitions are each item's own, so they stay whole."""
    allowed = rng.random((60, 60)) < 0.02
    allowed[np.ix_(rng.permutation(60)[:20], rng.permutation(60)[:23])] = True
    transition, scores = np.where(allowed, rng.normal(size=(60, 60)), -np.inf), scale * rng.normal(size=(7, 6, 60))
    scores[2, 1], lengths, weights = -np.inf, [6, 0, 4, 1, 6, 3, 5], rng.random(7)
    split, whole = (plait.Chain(scores, each, lengths) for each in (transition, np.tile(transition, (7, 1, 1, 1))))
    assert len(split._steps.weights.rows) == 20 and len(split._steps.weights.outside)
    ours, theirs = (chain.solve(chain.state_scores, weights) for chain in (split, whole))
    assert_allclose(ours.log_z, theirs.log_z)
    assert_allclose(ours.marginals, theirs.marginals, atol=1e-12)
    assert_allclose(ours.gradients["transition"], theirs.gradients["transition"].sum(axis=(0, 1)), atol=1e-12)
