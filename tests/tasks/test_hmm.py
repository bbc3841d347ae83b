import numpy as np
import pytest
from corpora import clauses, hidden
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose
from scipy.special import gammaln

import plait
from plait.tasks import HMM

TRAIN, TEST = clauses(80), clauses(20, seed=1)
RAW = [[row[0] for row in rows] for rows in TRAIN]


@pytest.mark.parametrize("target", [2, 3])
def test_it_learns_and_survives_saving(tmp_path, target):
    model = HMM(target).fit(TRAIN)
    assert model.evaluate(TEST)["accuracy"] == 100
    model.save(tmp_path / "model")
    assert plait.load(tmp_path / "model").predict_details(RAW) == model.predict_details(RAW)
    assert plait.load(tmp_path / "model").describe() == model.describe()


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
    assert in_parts.predict_details(RAW) == whole.predict_details(RAW)
