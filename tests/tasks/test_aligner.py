import itertools
import warnings

import numpy as np
import pytest
from corpora import translations
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from oracle import is_separable, seeds

import plait
from plait.errors import InputWarning
from plait.tasks import Aligner
from plait.tasks.aligner import bispans
from plait.tasks.aligner.counts import Counts

TEXT, GOLD, TEST = translations(200), translations(24, seed=1), translations(30, seed=2)


def test_it_learns_without_gold():
    losses = []
    model = Aligner().fit_text(TEXT, progress=lambda state: state.ends_epoch and losses.append(state.loss))
    assert model.evaluate(TEST)["aer"] < 25
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("structure", ["fertility", "matching", "itg", "independent"])
def test_gold_helps_and_survives_saving(structure, tmp_path):
    model = Aligner(structure, epochs=4).fit(GOLD, text=TEXT)
    assert model.evaluate(TEST)["aer"] < Aligner().fit_text(TEXT).evaluate(TEST)["aer"] - 3
    model.save(tmp_path / "model")
    for ours, loaded in zip(model.predict(TEST), plait.load(tmp_path / "model").predict(TEST)):
        assert ours.links == loaded.links
        assert_array_equal(ours.probabilities, loaded.probabilities)


@pytest.mark.parametrize("supervised", [False, True])
def test_a_pair_is_the_same_alone(supervised):
    model = Aligner(epochs=1).fit(GOLD, text=TEXT) if supervised else Aligner().fit_text(TEXT)
    pairs = [*TEST, ("new", "neu"), ("", "x"), ("a b", "x")]
    for pair, together in zip(pairs, model.predict(pairs)):
        assert_allclose(model.predict([pair])[0].probabilities, together.probabilities, atol=1e-4)


def test_threads_change_nothing(on_threads):
    def run():
        return np.hstack([each.probabilities.ravel() for each in Aligner().fit_text(TEXT).predict(TEST)])

    assert_array_equal(on_threads(1, run), on_threads(3, run))


def test_matching_decodes_one_to_one():
    for each in Aligner().fit_text(TEXT).predict(TEST, decode="matching", threshold=0.01):
        assert len({i for i, _ in each.links}) == len({k for _, k in each.links}) == len(each.links) > 0


def test_links_that_a_structure_cannot_hold_are_counted():
    gold = [("a b c d", "w x y z", [(0, 1), (1, 3), (2, 0), (3, 2)]), ("a", "w x", "0-0 0-1")]
    for structure, count in [("itg", 2), ("matching", 1)]:
        with pytest.warns(InputWarning, match=f"{count} of 6 sure links"):
            Aligner(structure, epochs=1).fit(gold)
    with warnings.catch_warnings(action="error"):
        Aligner(epochs=1).fit(gold)


@given(seeds)
def test_a_chart_derives_its_reference(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 9, size=2)
    scores, candidates = rng.random((n, m)), rng.random((n, m)) < 0.3
    links = bispans.derivable(scores, candidates)
    for i, k in np.argwhere(candidates & ~links):
        order = np.argwhere(links | np.outer(np.arange(n) == i, np.arange(m) == k))[:, 1]
        assert links[i].any() or links[:, k].any() or not is_separable(order)
    chart = bispans.likely_bispans(rng.random((n, m)) ** 8, links)
    for normal_form in (False, True):
        assert plait.ITG(scores[None], bispans=chart[None], normal_form=normal_form).log_prob(links[None]) > -np.inf


def test_counts_add_up_as_the_table_grows(rng):
    keys, counts = rng.integers(2**62, size=5000, dtype=np.uint64) * np.uint64(2), Counts()
    for part in itertools.chain(np.split(keys, 10), [keys[:100]]):
        counts.add(part, np.ones(len(part)))
    assert len(counts) == 5000
    assert_array_equal(counts.of(np.append(keys, np.uint64(12345)))[:, 0], [2] * 100 + [1] * 4900 + [0])


@pytest.mark.parametrize("structure", [None, "fertility", "matching", "itg"])
def test_given_links_are_kept_and_move_the_others(structure):
    model = Aligner(structure, epochs=2).fit(GOLD, text=TEXT) if structure else Aligner().fit_text(TEXT)
    source, target, _ = TEST[0]
    [free] = model.predict([(source, target)])
    i, k = max(free.links, key=free.marginals.__getitem__)
    wrong = i, (k + 1) % len(target)
    [kept] = model.predict([(source, target, [wrong])], keep=True)
    assert wrong in set(kept.links) - set(free.links)
    assert kept.probabilities[wrong] == 1
    assert ((i, k) in kept.links) == (structure is None) or structure == "fertility"
    assert model.predict([(source, target, [wrong])])[0].links == free.links


def test_going_on_adds_gold_to_a_model_without_and_new_words_to_its_lexicon():
    model = Aligner().fit_text(TEXT)
    before = model.evaluate(TEST)["aer"]
    assert model.fit_more(GOLD, epochs=4).evaluate(TEST)["aer"] < before - 3
    text, test = (
        [([f"q{word}" for word in source], [f"j{word}" for word in target], links) for source, target, links in pairs]
        for pairs in (TEXT, TEST)
    )
    unknown = model.evaluate(test)["aer"]
    assert model.fit_more(GOLD[:4], text=text).evaluate(test)["aer"] < unknown / 2
    assert model.evaluate(TEST)["aer"] < before - 3


@pytest.mark.parametrize("supervised", [False, True])
def test_the_reasons_for_a_link_add_up_to_its_log_odds(supervised):
    model = Aligner(epochs=1).fit(GOLD, text=TEXT) if supervised else Aligner().fit_text(TEXT)
    alignment, explanations = model.predict(TEST[:1])[0], model.explain(TEST[0])
    for link, explanation in zip(alignment.links, explanations, strict=True):
        reasons = dict(explanation["reasons"])
        assert "the lexicon" in reasons
        assert 1 / (1 + np.exp(-sum(reasons.values()))) == pytest.approx(alignment.marginals[link], abs=0.01)
