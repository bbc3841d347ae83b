from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Enumeration, all_derivations, all_matchings, bispans_of

import plait
from plait.testing import StructureSuite


class TestITG(StructureSuite):
    can_be_infeasible = False

    def shape(self, length):
        return (length, length)

    def build(self, scores, lengths=None):
        return plait.ITG(scores, None if lengths is None else np.stack([lengths, lengths], axis=1))

    def configurations(self, length):
        return all_matchings(length, length, itg=True)

    def indicator(self, configuration, length):
        return configuration


def test_counts_of_permutations():
    sizes = np.arange(1, 6)
    itg = plait.ITG(np.full((5, 5, 5), 50.0), np.stack([sizes, sizes], axis=1))
    assert_allclose(np.exp(itg.log_partition - 50 * sizes), [1, 2, 6, 22, 90])


@pytest.mark.parametrize("shape", [(1, 5), (5, 2), (4, 6), (0, 3)])
@pytest.mark.parametrize("listed", [False, True])
def test_each_alignment_counts_once(rng, shape, listed):
    scores = rng.normal(size=(1, *shape))
    bispans = rng.permutation(np.array(bispans_of(*shape), dtype=int).reshape(-1, 4))[None] if listed else None
    itg = plait.ITG(scores, bispans=bispans, normal_form=True)
    truth = Enumeration(all_matchings(*shape, itg=True), lambda grid: (grid * scores).sum())
    assert_allclose(itg.log_partition, truth.log_z)
    assert_allclose(itg.marginals[0], truth.mean(lambda grid: grid))


@pytest.mark.parametrize("scale", [1, 1e3])
@pytest.mark.parametrize("seed", range(5))
def test_a_pruned_chart_against_its_derivations(seed, scale):
    rng = np.random.default_rng(seed)
    kept = [bispan for bispan in bispans_of(3, 3) if bispan == (0, 2, 0, 2) or rng.random() < 0.8]
    scores, bispan_scores = scale * rng.normal(size=(3, 3)), scale * rng.normal(size=len(kept))
    derivations = [derivation for derivation in all_derivations(3, 3) if derivation <= set(kept)]

    def links(derivation):
        return np.array([[(i, i, k, k) in derivation for k in range(3)] for i in range(3)], dtype=int)

    def used(derivation):
        return np.array([bispan in derivation for bispan in kept])

    truth = Enumeration(
        derivations, lambda derivation: (links(derivation) * scores).sum() + used(derivation) @ bispan_scores
    )
    padded = np.pad(scores, [(0, 1), (0, 2)], constant_values=np.nan)[None]
    itg = plait.ITG(padded, [[3, 3]], [[(-1,) * 4, *kept]], [[np.nan, *bispan_scores]])
    assert_allclose(itg.log_partition, truth.log_z)
    assert_allclose(itg.entropy, truth.entropy, atol=1e-8)
    assert_allclose(itg.marginals[0, :3, :3], truth.mean(links), atol=1e-9)
    assert_allclose(itg.bispan_marginals[0, 1:], truth.mean(used), atol=1e-9)
    best = links(truth.configurations[truth.scores.argmax()])
    assert_array_equal(itg.argmax[0, :3, :3], best)
    same = [np.array_equal(links(derivation), best) for derivation in truth.configurations]
    assert_allclose(np.exp(itg.log_prob(itg.argmax)), truth.probabilities[same].sum())

    side = rng.normal(size=len(kept))
    graph = plait.FactorGraph(itg, plait.AllOn(side[None], itg.bispan_variables[:, 1:])).observe(itg, itg.argmax)
    given = [score + used(derivation) @ side for derivation, score in zip(truth.configurations, truth.scores)]
    for infer in (plait.exact, plait.mean_field, plait.belief_propagation):
        q = infer(graph)
        assert_allclose(q.log_partition, np.logaddexp.reduce(np.array(given)[same]), atol=1e-7)
        assert_array_equal(q.decode(itg), itg.argmax)
        assert_array_equal(q.decode(itg.variables), itg.argmax)


def test_a_pruned_chart_takes_long_sentences():
    bispans = [(i, i, i, i) for i in range(400)] + [(0, i, 0, i) for i in range(1, 400)]
    assert_array_equal(plait.ITG(np.ones((1, 400, 400)), bispans=[bispans]).argmax[0], np.eye(400))


def test_bad_arguments():
    with pytest.raises(ValueError, match="40 × 40 words"):
        plait.ITG(np.zeros((1, 40, 40)))
    with pytest.raises(ValueError, match=r"bispans\[0, 0\]"):
        plait.ITG(np.zeros((1, 2, 2)), bispans=[[(0, 2, 0, 1)]])
    with pytest.raises(ValueError, match="twice"):
        plait.ITG(np.zeros((1, 2, 2)), bispans=[[(0, 1, 0, 1)] * 2])


def test_words_stay_text_in_the_picture():
    picture = ElementTree.fromstring(plait.ITG(np.ones((1, 2, 1))).to_svg(["<b>", "&"], ['"']))
    assert [node.text for node in picture.iter("{http://www.w3.org/2000/svg}text")] == ["<b>", "&", '"']


@pytest.mark.parametrize("listed", [False, True])
def test_top_k_lists_each_alignment_once_however_many_derivations_it_has(rng, listed):
    scores = rng.normal(size=(1, 2, 3))
    grids, best = plait.ITG(scores, bispans=[bispans_of(2, 3)] if listed else None, normal_form=False).top_k(6)
    wanted = plait.ITG(scores).top_k(6)
    assert_array_equal(grids, wanted[0])
    assert_allclose(best, wanted[1])
