"""Probabilities say how often such answers are right, and every example is learnt all the same."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import plait
from plait.tasks.calibration import Calibration, Outcomes, Platt


def test_a_known_distortion_is_recovered(rng):
    marginals, novelty = rng.uniform(0.01, 0.999, 20_000), rng.random(20_000)
    right = rng.random(20_000) < expit(0.5 * logit(marginals) - 1 - novelty)
    assert_allclose(Platt.fit(marginals, right, novelty), [0.5, -1, 1], atol=0.1)
    assert Platt.fit(marginals, right, 1 - novelty).doubt == 0


def test_what_is_certain_or_impossible_stays_so():
    assert Platt(0.3, -1, 2)([0, 1], 0.5).tolist() == [0, 1]


@pytest.mark.parametrize("platt", [Platt(0.3, -1), Platt(2, 1)])
@pytest.mark.parametrize("marginals", [[0.9, 0.09, 0.01], [0.4, 0.39, 0.1], [1 - 1e-10, 1e-10]])
def test_rival_answers_keep_their_order_and_share_at_most_one(platt, marginals):
    shares = platt.ranking(marginals)
    assert shares[0] == platt(marginals[0])
    assert (np.diff(shares) <= 0).all() and shares.sum() <= 1 + 1e-9


@pytest.mark.parametrize(("right", "wanted"), [(190, 0.8), (155, 0.8), (100, 0.5)])
def test_dev_data_counts_only_where_it_is_clearly_harder(right, wanted):
    dev = Outcomes()
    dev.add("tags", [0.8] * 200, np.arange(200) < right)
    assert Calibration(tags=Platt()).with_dev(dev)["tags"](0.8) == pytest.approx(wanted, abs=0.02)


@pytest.mark.parametrize(
    ("examples", "answers", "optimizer"), [(40, 40, "adagrad"), (600, 6_000, "adagrad"), (40, 40, "lbfgs")]
)
def test_the_learner_checks_examples_that_it_has_not_seen_and_then_learns_them(examples, answers, optimizer):
    weights, checked = plait.Weights(np.zeros((examples, 2))), []

    def lesson(batch):
        y = plait.Variables((scorer := weights.select(batch[:, None])).scores)
        return plait.Lesson(y, np.ones(len(batch), dtype=int), [(scorer, y)])

    def check(held_out):
        assert np.flatnonzero(weights.values[:, 1] == 0).tolist() == held_out.tolist()
        checked.extend(held_out)

    plait.learn([weights], lesson, examples, training=plait.Training(optimizer, epochs=4), held_out=(check, answers))
    assert len(set(checked)) == len(checked) >= examples / 6
    assert_allclose(weights.values[:, 1], weights.values[:, 1].mean(), rtol=0.05)


def noisy(count, seed):
    """A name follows "to" and no other word, but each label is flipped 3 times in 10. Other words are mere noise."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        cue, words = rng.random() < 0.5, rng.choice(list("abcdefghijklmnop"), (3, 5)).view("U5").ravel().tolist()
        yield [words[0], "to" if cue else "by", *words[1:]], bool(cue != (rng.random() < 0.3))


def tagged(count, seed):
    return [list(zip(words, ["O", "O", "B-LOC" if is_name else "O", "O"])) for words, is_name in noisy(count, seed)]


def records(count, seed):
    return [
        {"text": " ".join(words), "intent": str(is_name), "entities": [[9, 14, "LOC"]] * is_name}
        for words, is_name in noisy(count, seed)
    ]


@pytest.mark.parametrize(
    ("task", "data", "has_dev"),
    [
        ("Tagger", tagged, False),
        ("Tagger", tagged, True),
        ("HMM", tagged, False),
        ("EntityRecognizer", records, False),
        ("IntentModel", records, False),
    ],
)
def test_a_model_that_has_learnt_noise_by_heart_is_not_sure_of_new_text(task, data, has_dev, tmp_path):
    model = getattr(plait.tasks, task)(**{} if task == "HMM" else {"epochs": 6})
    model.fit(data(600, 0), data(100, 1) if has_dev else None).save(tmp_path / "model")
    loaded, test = plait.load(tmp_path / "model"), data(1_000, 2)
    model.calibrations = Calibration()
    after, before = (
        [value for name, value in report.items() if name.endswith("calibration_error")]
        for report in (loaded.evaluate(test), model.evaluate(test))
    )
    assert max(after) < 10 and sum(after) < max(sum(before) / 2, 4 * len(after))
