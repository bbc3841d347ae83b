"""More training keeps what a model knew, and learns what is new."""

import numpy as np
import pytest
from corpora import clauses, own_features, saved_model

import plait
from plait.errors import InputError, InputWarning
from plait.tasks import HMM, IntentModel, Tagger

WORDS = ["".join(each) for each in np.random.default_rng(0).choice(list("abcdefghijklmnop"), (400, 5))]


def names(count, seed):
    """Noisy text with rare names, so that what a model knows is spread thinly over many weights."""
    rng = np.random.default_rng(seed)
    sentences = [[[WORDS[rng.integers(300)], "O"] for _ in range(8)] for _ in range(count)]
    for rows in sentences[::2]:
        at = rng.integers(7)
        rows[at : at + 2] = [[WORDS[rng.integers(20)], "O"], [WORDS[rng.integers(280, 400)], "B-NAME"]]
    return sentences


def queries(sentences):
    return [
        {"intent": "ab"[any(row[1] != "O" for row in rows)], **dict(zip(("tokens", "tags"), map(list, zip(*rows))))}
        for rows in sentences
    ]


@pytest.mark.parametrize("optimizer", ["adagrad", "lbfgs"])
@pytest.mark.parametrize("first", ["adagrad", "lbfgs"])
def test_a_few_more_sentences_with_no_name_in_them_change_little(first, optimizer, tmp_path):
    train, test = names(600, seed=0), names(3_000, seed=1)
    Tagger(optimizer=first, epochs=4 if first == "adagrad" else 40).fit(train).save(tmp_path / "model")
    model = plait.load(tmp_path / "model")
    before = model.evaluate(test)["f1"]
    assert model.fit_more(train[1:40:2], optimizer=optimizer).evaluate(test)["f1"] > before - 1 > 50


def test_the_intent_model_keeps_its_intents_and_learns_a_new_one():
    model, test = IntentModel(epochs=4).fit(queries(names(600, seed=0))), queries(names(300, seed=1))
    before = model.evaluate(test)["joint_accuracy"]
    model.fit_more([{"text": f"please stop {each}", "intent": "stop"} for each in ("now", "it", "that", "there")])
    assert model.evaluate(test)["joint_accuracy"] > before - 1
    assert model.predict(["stop please"])[0]["intent"] == "stop"


def test_a_model_of_format_1_goes_on(tmp_path):
    model, test = plait.load(saved_model("tagger-1", tmp_path)), clauses(40, seed=2)
    before = model.evaluate(test)["joint_accuracy"]
    assert model.fit_more(clauses(6)[:2]).evaluate(test)["joint_accuracy"] > before - 1


def test_a_state_seen_only_at_the_end_has_a_transition_row_that_sums_to_1():
    for target in (2, 3):
        for table in HMM(target).fit(clauses(10)).probabilities:
            assert table.sum(axis=-1) == pytest.approx(1)


def with_vectors(size, scale=1.0):
    return lambda words: [{"vector": [scale * len(word)] * size} for word in words]


def test_a_model_knows_its_feature_function(tmp_path):
    Tagger(features=with_vectors(3), epochs=1).fit(clauses(5)).save(tmp_path / "model")
    assert plait.load(tmp_path / "model", with_vectors(3, 1 + 1e-7)).predict([[("a", "DET")]])
    for other in (with_vectors(4), with_vectors(2), with_vectors(3, -1.0), own_features):
        with pytest.raises(InputError, match="gives other features than <lambda> gave in training"):
            plait.load(tmp_path / "model", other)


def test_a_model_of_format_1_knows_only_the_name_of_its_function(tmp_path):
    with pytest.warns(InputWarning, match="trained with the feature function own_features, not <lambda>"):
        plait.load(saved_model("features-1", tmp_path), with_vectors(2))
