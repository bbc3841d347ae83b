from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import all_labelled_trees, finite_difference

import plait
from plait.testing import StructureSuite

RULES = np.random.default_rng(1).normal(size=(2, 2, 2))
RULES[1, 0, 1] = -np.inf
ROOT = np.array([0.3, -0.4])


class TestSpanTree(StructureSuite):
    def shape(self, length):
        return (length, length, 2)

    def build(self, scores, lengths=None):
        return plait.SpanTree(scores, lengths)

    def configurations(self, length):
        return all_labelled_trees(length, 2)

    def indicator(self, configuration, length):
        return configuration[..., None] == np.arange(2)


class TestCFG(TestSpanTree):
    def build(self, scores, lengths=None):
        return plait.CFG(scores, RULES, lengths, ROOT)

    def configurations(self, length):
        return [tree for tree in super().configurations(length) if self.inner_score(tree) > -np.inf]

    def inner_score(self, tree):
        total = ROOT[tree[0, -1]] if len(tree) else 0.0
        for first, last in np.argwhere(np.triu(tree >= 0, 1)):
            split = first + np.flatnonzero(tree[first, first:last] >= 0)[-1]
            total += RULES[tree[first, last], tree[first, split], tree[split + 1, last]]
        return total


def test_bracketings_are_catalan():
    assert_allclose(np.exp(plait.SpanTree(np.zeros((6, 6, 6, 1)), range(1, 7)).log_partition), [1, 1, 2, 5, 14, 42])


@pytest.mark.parametrize("scale", [1, 8, 300])
def test_a_grammar_with_no_preferences_is_a_span_tree(rng, scale):
    scores, lengths = scale * rng.normal(size=(3, 37, 37, 3)), [37, 9, 20]
    tree, grammar = plait.SpanTree(scores, lengths), plait.CFG(scores, np.zeros((3, 3, 3)), lengths)
    assert_allclose(tree.log_partition, grammar.log_partition)
    assert_allclose(tree.marginals, grammar.marginals, atol=1e-9)
    assert_array_equal(tree.argmax, grammar.argmax)


def test_the_lower_triangle_is_never_read(rng):
    scores = rng.normal(size=(1, 3, 3, 2))
    spoilt = np.where(np.tri(3, k=-1)[..., None], np.nan, scores)
    for tree in (plait.SpanTree(spoilt), plait.SpanTree(plait.Booleans(scores))):
        assert_array_equal(tree.marginals, plait.SpanTree(scores).marginals)
        assert_allclose(plait.exact(tree).marginals(tree), tree.marginals)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_expected_counts_are_the_gradient(rng, batch):
    scores, rules, root = (
        rng.normal(size=(2, 4, 4, 2)),
        rng.normal(size=(*batch, 2, 2, 2)),
        rng.normal(size=(*batch, 2)),
    )

    def log_z(rules, root):
        return plait.CFG(scores, rules, [4, 3], root).log_partition.sum()

    grammar = plait.CFG(scores, rules, [4, 3], root)
    assert_allclose(grammar.rule_marginals, finite_difference(lambda moved: log_z(moved, root), rules), atol=1e-7)
    assert_allclose(grammar.root_marginals, finite_difference(lambda moved: log_z(rules, moved), root), atol=1e-7)
    observed = plait.exact(plait.FactorGraph(grammar).observe(grammar, grammar.argmax))
    counts = observed.marginals(grammar, "rule_scores")
    assert_allclose([counts.sum(), np.abs(counts - counts.round()).max()], [5, 0], atol=1e-9)


def test_listed_rules(rng):
    scores, rules = rng.normal(size=(2, 5, 5, 2)), rng.permutation(np.argwhere(-np.inf < RULES))
    dense, sparse = plait.CFG(scores, RULES), plait.CFG(scores, RULES[*rules.T], rules=rules)
    assert_allclose(sparse.marginals, dense.marginals)
    assert_allclose(sparse.rule_marginals, dense.rule_marginals[*rules.T])


def test_words_and_labels_stay_text_in_the_picture():
    picture = ElementTree.fromstring(plait.SpanTree(np.zeros((1, 2, 2, 1))).to_svg(["<b>", "&"], ["</g>"]))
    assert [node.text for node in picture.iter("{http://www.w3.org/2000/svg}text")] == ["<b>", "&", *["</g>"] * 3]


@pytest.mark.parametrize("scale", [1, 100])
def test_float32_scores_agree_with_float64(rng, scale):
    scores = (scale * rng.normal(size=(3, 9, 9, 11))).astype(np.float32)
    scores[rng.random(scores.shape) < 0.2], scores[:, 4, 2], scores[0, 1, 3] = -np.inf, np.nan, -np.inf
    single, double = (plait.SpanTree(given, [9, 0, 5]) for given in (scores, scores.astype(np.float64)))
    assert single.marginals.dtype == np.float32
    np.testing.assert_allclose(single.marginals, double.marginals, atol=1e-6)
    np.testing.assert_allclose(single.log_partition, double.log_partition, atol=1e-5)
    np.testing.assert_allclose(plait.exact(single).marginals(single), double.marginals, atol=1e-12)


@pytest.mark.parametrize("shift", [-200, -25, -20, 20, 25, 200])
def test_float32_spans_may_be_far_from_zero(rng, shift):
    scores = rng.normal(size=(2, 6, 6, 9)).astype(np.float32)
    scores[:, 1, 3] += shift
    single, double = (plait.SpanTree(given) for given in (scores, scores.astype(np.float64)))
    np.testing.assert_allclose(single.marginals, double.marginals, rtol=1e-4, atol=1e-30)
