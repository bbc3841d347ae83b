import numpy as np
import pytest
from corpora import clauses, hidden
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose
from scipy.special import gammaln

from plait.tasks import HMM

TRAIN, TEST = clauses(80), clauses(20, seed=1)
RAW = [[row[0] for row in rows] for rows in TRAIN]


@pytest.mark.parametrize("target", [2, 3])
def test_it_learns_tags_and_spans(target):
    assert HMM(target).fit(TRAIN).evaluate(TEST)["accuracy"] == 100


def test_endings_and_capitals_place_unknown_words():
    words = {"V": ["walking", "singing", "eating"], "A": ["slowly", "gladly", "badly"], "N": ["Rome", "Oslo", "Lima"]}
    model = HMM().fit([[(word, tag)] for tag in words for word in words[tag]])
    assert model.predict([["running"], ["sadly"], ["Bern"], ["SLOWLY"]]) == [["V"], ["A"], ["N"], ["A"]]


@pytest.mark.parametrize("estimator", ["em", "vb"])
@pytest.mark.parametrize("labels", ["none", "some", "spans", "earlier"])
def test_the_objective_never_falls(estimator, labels):
    model = HMM(3 if labels == "spans" else 2, states=4 if labels == "none" else None, estimator=estimator, epochs=15)
    if labels == "earlier":
        model.fit(TEST).fit_more(RAW, epochs=15)
    else:
        model.fit(RAW if labels == "none" else hidden(TRAIN, 0.8), unknown="?")
    assert len(model.objectives) >= 14
    assert (np.diff(model.objectives) > -1e-8).all()
    assert model.objectives[-1] >= model.objectives[0]
    assert labels == "none" or model.evaluate(TEST)["accuracy"] > 95


def test_with_one_state_the_bound_is_the_evidence():
    model = HMM(states=1, estimator="vb", emission_prior=0.3, epochs=2).fit(RAW)
    counts = np.unique(np.concatenate(RAW), return_counts=True)[1]
    evidence = gammaln(0.3 * len(counts)) - gammaln((counts + 0.3).sum()) + (gammaln(counts + 0.3) - gammaln(0.3)).sum()
    assert model.objectives == pytest.approx([evidence])


def test_em_agrees_with_hmmlearn(rng):
    vocabulary, words = np.unique(np.concatenate(RAW), return_inverse=True)
    start = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 3), rng.dirichlet(np.ones(len(vocabulary)), 3)
    theirs = CategoricalHMM(3, n_iter=10, tol=0, init_params="")
    theirs.startprob_, theirs.transmat_, theirs.emissionprob_ = start
    theirs.fit(words[:, None], list(map(len, RAW)))
    ours = HMM(states=3, epochs=10).fit(RAW, init=start)
    assert_allclose(ours.objectives, theirs.monitor_.history)
    for mine, other in zip(ours.probabilities, (theirs.startprob_, theirs.transmat_, theirs.emissionprob_)):
        assert_allclose(mine, other, atol=1e-9)


def test_states_without_names_are_scored_by_their_commonest_label():
    report = HMM(states=8, epochs=40).fit(RAW).evaluate([[row[:2] for row in rows] for rows in TEST])
    assert report["many_to_one"] > 70


def test_more_labels_add_to_the_counts():
    whole, in_parts = HMM().fit(TRAIN + TEST), HMM().fit(TRAIN).fit_more(TEST)
    # A model that goes on keeps the calibration of its first part.
    in_parts.calibrations = whole.calibrations
    assert in_parts.predict_details(RAW) == whole.predict_details(RAW)


@pytest.mark.parametrize(
    ("estimator", "fit"),
    [
        ("vb", lambda **settings: HMM(2, **settings).fit(hidden(TRAIN, 0.9), unknown="?")),
        ("vb", lambda **settings: HMM(2, **settings).fit(TEST).fit_more(RAW)),
        ("em", lambda **settings: HMM(states=4, **settings).fit(RAW)),
    ],
)
def test_the_default_estimator_suits_the_labels(estimator, fit):
    other = "em" if estimator == "vb" else "vb"
    assert fit().objectives == fit(estimator=estimator).objectives != fit(estimator=other).objectives


def ambiguous_text(count, seed):
    """Four tags in a noisy cycle. Words are rare, and their last letter tells the tag four times in five."""
    rng = np.random.default_rng(seed)
    tags = rng.choice([1, 1, 1, 1, 2, 3], size=(count, 8)).cumsum(axis=1) % 4
    endings = np.where(rng.random(tags.shape) < 0.8, tags, rng.integers(4, size=tags.shape))
    stems = rng.integers(300, size=tags.shape)
    words = [[f"w{stem}{'abcd'[ending]}" for stem, ending in zip(*rows)] for rows in zip(stems, endings)]
    return [list(zip(forms, ("ABCD"[tag] for tag in row))) for forms, row in zip(words, tags)]


def test_unlabelled_sentences_do_not_draw_it_away_from_a_few_labelled_ones():
    train, test = ambiguous_text(300, 0), ambiguous_text(200, 1)
    alone = HMM().fit(train[:15]).evaluate(test)["accuracy"]
    assert HMM().fit(train[:15] + hidden(train[15:], 1.0), unknown="?").evaluate(test)["accuracy"] > alone - 2


@pytest.mark.parametrize("estimator", ["em", "vb"])
def test_with_no_labels_every_seed_finds_the_classes(estimator):
    """Eight classes follow each other in a cycle, and their words are as unevenly common as in real text."""
    rng = np.random.default_rng(0)
    classes = (rng.integers(8, size=(200, 1)) + np.arange(10)) % 8
    text = [[(f"{chr(97 + tag)}{rng.zipf(1.5)}", f"C{tag}") for tag in row] for row in classes]
    for seed in range(5):
        assert HMM(states=8, estimator=estimator, seed=seed).fit(text).evaluate(text)["many_to_one"] > 98


@pytest.mark.parametrize("text", [[["one"]], [["a", "b"], ["a"]]])
def test_there_may_be_more_states_than_words(text):
    assert np.isfinite(HMM(states=5).fit(text).objectives).all()
