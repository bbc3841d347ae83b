import itertools
import math
from decimal import Decimal, localcontext
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Enumeration, all_states, all_trees, random_scores, seeds
from scipy.special import logsumexp

import plait
from plait.testing import StructureSuite

KINDS = list(itertools.product([False, True], repeat=2))


class TreeSuite(StructureSuite):
    def shape(self, length):
        return (length + 1, length + 1)

    def build(self, scores, lengths=None):
        return plait.DependencyTree(scores, lengths, self.projective, self.single_root)

    def configurations(self, length):
        return all_trees(length, self.projective, self.single_root)

    def indicator(self, configuration, length):
        return np.arange(length + 1)[:, None] == np.array(configuration)


class TestSpanning(TreeSuite):
    projective, single_root = False, True


class TestSpanningForest(TreeSuite):
    projective, single_root = False, False


class TestProjective(TreeSuite):
    projective, single_root = True, True


class TestProjectiveForest(TreeSuite):
    projective, single_root = True, False


class TestLabelled(TreeSuite):
    projective, single_root, longest = False, True, 3

    def shape(self, length):
        return (length + 1, length + 1, 2)

    def configurations(self, length):
        trees = super().configurations(length)
        return [np.stack([heads, (-1, *labels)], axis=1) for heads in trees for labels in all_states(*[2] * length)]

    def indicator(self, configuration, length):
        return super().indicator(configuration[:, 0], length)[..., None] & (configuration[:, 1:] == np.arange(2))


class TestLabelledProjective(TestLabelled):
    projective = True


def test_a_head_may_be_observed_without_its_label(rng):
    tree = plait.DependencyTree(scores := rng.normal(size=(1, 3, 3, 2)))
    q = plait.exact(plait.FactorGraph(tree).observe(tree, [[[-1, -1], [2, -1], [-1, 1]]]))
    assert_allclose(q.log_partition, logsumexp(scores[0, 2, 1]) + scores[0, 0, 2, 1])


def test_counts_of_trees():
    n = np.arange(1, 6)
    trees = [plait.DependencyTree(np.zeros((5, 6, 6)), n, *kind) for kind in KINDS]
    expected = [(n + 1) ** (n - 1), n ** (n - 1), [1, 3, 12, 55, 273], [1, 2, 7, 30, 143]]
    assert_allclose([np.exp(tree.log_partition) for tree in trees], expected)


@settings(max_examples=150)
@given(seeds, strategies.sampled_from(KINDS), strategies.sampled_from([1, 20, 60, 1e4]), strategies.floats(0, 0.7))
def test_log_marginals_of_pruned_sharp_trees_keep_their_digits(seed, kind, scale, forbidden):
    scores = random_scores(np.random.default_rng(seed), (1, 7, 7), scale, forbidden)
    heads = np.array(all_trees(6, *kind))[:, 1:]
    totals = scores[0, heads, np.arange(1, 7)].sum(axis=1)
    tree = plait.DependencyTree(scores, None, *kind)
    assert_allclose(tree.log_partition, logsumexp(totals), rtol=1e-12, atol=1e-10)
    assert_allclose(tree.max_over(scores)[0], totals.max(), rtol=1e-12, atol=1e-10)
    if totals.max() > -np.inf:
        logs = tree.solve(tree.state_scores, np.ones(1), "log_marginals").marginals[0]
        log_z = logsumexp(totals)
        for head, word in itertools.product(range(7), range(1, 7)):
            has_arc = heads[:, word - 1] == head
            expected = [np.logaddexp.reduce(totals[trees] - log_z) for trees in (~has_arc, has_arc)]
            assert_allclose(logs[head, word], expected, rtol=1e-10, atol=1e-9)
        assert_allclose(tree.marginals[0], np.exp(logs[..., 1]), atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("gap", [15, 40, 300, 1e5])
def test_two_words_that_prefer_each_other(kind, gap):
    scores = np.zeros((1, 3, 3))
    scores[0, 1, 2] = scores[0, 2, 1] = gap
    assert_allclose(plait.DependencyTree(scores, None, *kind).marginals[0, 1, 2], 0.5, atol=1e-6)


@pytest.mark.parametrize(("length", "scale"), [(200, 50), (60, 8)])
def test_long_sharp_sentences_against_high_precision(rng, length, scale):
    scores = rng.normal(size=(length + 1, length + 1)) * scale
    with localcontext(prec=300):
        weights = np.vectorize(Decimal, otypes=[object])(np.exp(scores))
        np.fill_diagonal(weights, 0)
        laplacian = np.diag(weights[1:, 1:].sum(axis=0)) - weights[1:, 1:]
        laplacian[0] = weights[0, 1:]
        # Solving against the last column gives the cofactors that the last word's marginals are made of.
        rows, unit = laplacian.T.copy(), np.array([0] * (length - 1) + [Decimal(1)])
        for k in range(length):
            rows[k + 1 :, k:] -= np.outer(rows[k + 1 :, k] / rows[k, k], rows[k, k:])
        for k in reversed(range(length)):
            unit[k] = (unit[k] - rows[k, k + 1 :] @ unit[k + 1 :]) / rows[k, k]
        log_z = float(np.prod(np.diag(rows)).ln())
        last = weights[:, -1] * np.array([unit[0], unit[-1], *(unit[-1] - unit[1:])])
    tree = plait.DependencyTree(scores[None])
    assert_allclose(tree.log_partition, log_z, rtol=1e-13)
    assert_allclose(tree.marginals[0, :, -1], last.astype(float), atol=1e-11)
    assert_allclose(tree.marginals[0, :, 1:].sum(axis=0), 1, atol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1, 5, 200])
def test_algorithms_agree_on_longer_sentences(rng, kind, scale):
    scores, lengths = random_scores(rng, (12, 38, 38), scale, 0.2), rng.integers(8, 38, 12)
    tree, frozen = (plait.DependencyTree(scores * sharpness, lengths, *kind) for sharpness in (1, 1e6))
    assert_allclose(plait.belief_propagation(tree).marginals(tree), tree.marginals, atol=1e-10)
    assert_allclose(tree.marginals.sum(axis=(1, 2)), lengths)
    assert_allclose(frozen.log_prob(tree.argmax), 0, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_some_heads_observed(rng, kind):
    scores = rng.normal(size=(1, 5, 5))
    tree = plait.DependencyTree(scores, None, *kind)
    given_two = [heads for heads in all_trees(4, *kind) if heads[2] == 4]
    truth = Enumeration(given_two, lambda heads: scores[0, heads[1:], range(1, 5)].sum())
    for infer in (plait.exact, plait.belief_propagation, plait.mean_field):
        assert_allclose(infer(plait.FactorGraph(tree).observe(tree, [[-1, -1, 4, -1, -1]])).log_partition, truth.log_z)


def test_cycles_and_crossings_have_no_probability():
    heads = [[-1, 2, 1, 0], [-1, 0, 0, 1], [-1, 3, 0, 2], [-1, 1, 0, 2], [-1, 2, 0, 2]]
    tree = plait.DependencyTree(np.zeros((5, 4, 4)), projective=True)
    assert_array_equal(tree.log_prob(heads) > -np.inf, [False, False, False, False, True])


def test_unused_scores_are_never_read_and_masked_arcs_are_off(rng):
    scores, mask = rng.normal(size=(1, 4, 4)), np.ones((1, 4, 4), bool)
    mask[0, 1, 2] = False
    shared = plait.DependencyTree(plait.Booleans(scores, mask))
    scores[0, :, 0] = scores[0, 2, 2] = np.nan
    scores[0, 1, 2] = -np.inf
    assert_allclose(shared.marginals, plait.DependencyTree(scores).marginals)
    assert_allclose(shared.entropy, plait.DependencyTree(scores).entropy)


def test_belief_propagation_comes_close_with_second_order_scores(rng):
    first, second = rng.normal(size=(1, 6, 6)), rng.normal(size=(6, 6, 6)) / 3
    tree = plait.DependencyTree(first)
    g, h, d = np.array([triple for triple in itertools.permutations(range(6), 3) if 0 not in triple[1:]]).T
    graph = plait.FactorGraph(tree, plait.AllOn(second[g, h, d], tree.variables[0, g, h], tree.variables[0, h, d]))

    def score(heads):
        return sum(first[0, h, d] + (second[heads[h], h, d] if h else 0) for d, h in enumerate(heads) if d)

    truth = Enumeration(all_trees(5, False, True), score)
    expected = truth.mean(lambda heads: np.arange(6)[:, None] == np.array(heads))
    q = plait.belief_propagation(graph)
    assert q.converged.all()
    assert np.abs(q.marginals(tree)[0] - expected).max() < np.abs(tree.marginals[0] - expected).max() / 3


@pytest.mark.parametrize("length", [150, 203])
def test_a_sentence_with_more_projective_trees_than_plain_weights_can_count(length):
    tree = plait.DependencyTree(np.zeros((1, length + 1, length + 1)), projective=True)
    by_root = [math.comb(3 * side, side) // (2 * side + 1) for side in range(length)]
    counts = [left * right for left, right in zip(by_root, reversed(by_root))]
    assert_allclose(tree.log_partition, [math.log(sum(counts))], rtol=1e-12)
    assert_allclose(tree.marginals[0, 0, 1:], [count / sum(counts) for count in counts], rtol=1e-9)
    assert_allclose(arcs := tree.marginals[0, 1:, 1:], arcs[::-1, ::-1], rtol=1e-9)


def test_a_picture_keeps_words_as_text():
    tree = plait.DependencyTree(np.zeros((1, 3, 3)))
    picture = ElementTree.fromstring(tree.to_svg(["<script>", "a&\x00"]))
    assert {"<script>", r"a&\x00"} <= {node.text for node in picture.iter()}
    assert tree._repr_svg_().startswith("<svg")
