"""The probabilities of arcs, links and the pipeline's tags, on data with noise that no model can foresee."""

import copy

import numpy as np
import pytest
from corpora import read_pairs, translations

import plait
from plait.tasks import Aligner, Parser, Pipeline
from plait.tasks.calibration import Calibration


def noisy_treebank(count, seed):
    """A coin decides the last word's head and its tag. The words are rare, so they are easy to learn by heart."""
    rng, sentences = np.random.default_rng(seed), []
    for _ in range(count):
        forms = ["".join(rng.choice(list("abcdefgh"), 5)) for _ in range(3)]
        rows = zip(forms, ["NOUN", "VERB", str(rng.choice(["ADJ", "ADV"]))], [2, 0, int(rng.choice([1, 2]))])
        sentences.append([{"form": form, "upos": upos, "head": head, "deprel": "dep"} for form, upos, head in rows])
        sentences[-1].append({"form": ".", "upos": "PUNCT", "head": 2, "deprel": "punct"})
    return sentences


def uncalibrated(model):
    plain = copy.copy(model)
    plain.calibrations = Calibration()
    return plain


@pytest.mark.parametrize("has_dev", [False, True])
@pytest.mark.parametrize(
    ("task", "errors"),
    [(Parser, ["calibration_error"]), (Pipeline, ["arc_calibration_error", "upos_calibration_error"])],
)
def test_calibration_lowers_the_error_and_changes_no_answer(task, errors, has_dev, tmp_path):
    task().fit(noisy_treebank(200, 0), noisy_treebank(100, 1) if has_dev else None).save(tmp_path / "model")
    model, test = plait.load(tmp_path / "model"), noisy_treebank(2_000, 2)
    report, plain = model.evaluate(test), uncalibrated(model).evaluate(test)
    for name in errors:
        assert report.pop(name) < min(plain.pop(name), 5)
    assert report == plain


def test_what_the_user_gives_is_certain_and_nothing_else_is():
    parser, pipeline = (task(epochs=2).fit(noisy_treebank(40, 0)) for task in (Parser, Pipeline))
    words = [{"form": "a", "upos": "NOUN", "head": 2}, {"form": "b"}, {"form": "."}]
    assert [share == 1 for share in parser.predict([words], keep=True)[0].probabilities] == [True, False, False]
    found = pipeline.predict([words])[0].words
    assert [word.upos_probability == 1 for word in found] == [word.arc_probability == 1 for word in found] == [1, 0, 0]


@pytest.mark.parametrize("has_gold", [False, True])
def test_the_probabilities_of_links_keep_the_order_of_their_marginals(has_gold):
    text, test = translations(100), translations(20, seed=2)
    model = Aligner(epochs=2).fit(translations(24, seed=1), text=text) if has_gold else Aligner().fit_text(text)
    alignments, gaps = model.predict(test), []
    for found, plain, gold in zip(alignments, uncalibrated(model).predict(test), read_pairs(test, gold=True)):
        assert (found.links, found.score) == (plain.links, plain.score)
        assert not np.allclose(found.probabilities, plain.probabilities)
        assert (np.diff(found.probabilities.ravel()[found.marginals.ravel().argsort()]) >= 0).all()
        gaps += [(found.probabilities[i, k], (i, k) in gold.links) for i, k in found.links]
    shares, right = np.transpose(gaps)
    by_bin = np.bincount(np.minimum(10 * shares, 9).astype(int), shares - right)
    assert model.evaluate(test)["calibration_error"] == pytest.approx(100 * np.abs(by_bin).sum() / len(gaps), abs=1e-3)


@pytest.mark.parametrize("task", [Parser, Pipeline])
def test_a_second_spelling_of_a_relation_is_refused(task):
    sentences = noisy_treebank(20, 0)
    sentences[3][0]["deprel"] = "Dep"
    with pytest.raises(plait.InputError, match="'Dep' is spelt 'dep'"):
        task().fit(sentences)
