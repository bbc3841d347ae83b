import numpy as np
import pytest
from corpora import clauses, columns, write
from numpy.testing import assert_array_equal

import plait
from plait.data.spans import SCHEMES, read_spans, write_tags
from plait.store import model_file
from plait.tasks import Tagger

TRAIN, TEST = clauses(60), clauses(20, seed=1)
WORDS = [[row[0] for row in rows] for rows in TEST]


@pytest.mark.parametrize("optimizer", ["adagrad", "lbfgs"])
@pytest.mark.parametrize("inference", ["bp", "mean-field", "independent"])
def test_a_factorial_model_learns_and_survives_saving(tmp_path, inference, optimizer):
    model = Tagger([2, 3], inference=inference, optimizer=optimizer, epochs=8).fit(TRAIN)
    assert model.evaluate(TEST)["joint_accuracy"] == 100
    model.save(tmp_path / "model")
    loaded = plait.load(tmp_path / "model")
    assert loaded.predict(WORDS) == [[tuple(row[1:]) for row in rows] for rows in TEST]
    assert loaded.describe() == model.describe()


@pytest.mark.parametrize("name", SCHEMES)
def test_spans_are_valid_in_the_scheme_of_the_training_data(name, rng):
    def rewritten(rows):
        rows = rows[:-1] + rows
        tags = write_tags(read_spans([row[2].replace("NP", "ARG-地名") for row in rows]), len(rows), SCHEMES[name])
        return [(row[0], tag) for row, tag in zip(rows, tags)]

    model = Tagger(epochs=1).fit(map(rewritten, TRAIN))
    assert model.describe()["targets"]["column 2"] == {"scheme": name, "labels": ["ARG-地名", "VP"]}
    for tags in model.predict([list(rng.permutation(words)) for words in WORDS]):
        assert write_tags(read_spans(tags), len(tags), SCHEMES[name]) == tags


def test_unseen_words_and_labels_and_empty_sentences():
    model = Tagger(2, 1, epochs=5).fit(TRAIN)
    assert model.predict([[], ["the", "zebra", "sees", "a", "cat", "."]]) == [
        [],
        ["DET", "NOUN", "VERB", "DET", "NOUN", "PUNCT"],
    ]
    assert model.predict([[]]) == [[]]
    report = model.evaluate([[("the", "DET", "O"), ("dog", "NEW", "O")]])
    assert report["accuracy"] == 50
    assert report["labels"]["NEW"]["recall"] == 0


def test_neither_threads_nor_neighbours_change_a_result(on_threads, tmp_path, monkeypatch):
    monkeypatch.setattr("plait.kernels.threads._SHARD_COST", 1000)
    for count in (1, 3):
        model = on_threads(count, lambda: Tagger([2, 3], epochs=1).fit(TRAIN))
        model.save(tmp_path / str(count))
    for name, array in model_file.read(tmp_path / "1").arrays.items():
        assert_array_equal(array, model_file.read(tmp_path / "3").arrays[name])
    assert model.predict(WORDS) == [model.predict([words])[0] for words in WORDS]


def test_dev_data_stops_training():
    history = []
    Tagger(epochs=50, patience=2).fit(TRAIN, TEST, history.append)
    scores = [each.dev_score for each in history if each.ends_epoch]
    assert len(scores) == np.argmax(scores) + 3


def test_the_miss_cost_follows_how_rarely_a_new_word_is_in_a_span():
    def cost(tag):
        sentences = [[["see", "O"], ["w" * n, tag], ["Ada", "B-PER"]] for n in range(1, 31)]
        return Tagger(epochs=1).fit(sentences).describe()["training"]["miss_costs"]

    assert (cost("O"), cost("B-PER")) == ([3.0], [0.0])


def test_misuse_is_explained():
    with pytest.raises(ValueError, match="not trained"):
        Tagger().predict(WORDS)
    with pytest.raises(plait.InputError, match="list of its words"):
        Tagger(epochs=1).fit(TRAIN).predict(["the dog"])


def test_a_product_of_experts_tags_valid_spans_with_probabilities(command):
    train, test = (write(name, columns(clauses(40, seed))) for seed, name in enumerate(["train", "test"]))
    command("train", "tagger", train, "--experts", 2, "--epochs", 3, "-o", "model")
    model = plait.load("model")
    assert model.evaluate(test, strict=True)["f1"] > 95
    [found] = model.predict_details([[("the", "DET", "?"), ("dog", "NOUN", "B-NP")]], keep=True, n_best=2)
    assert found["tags"][1] == "B-NP" and found["tag_probabilities"][1] == pytest.approx(1)
    graph = model.graph([[("the", "DET"), ("dog", "NOUN")]])
    states = plait.expectation_propagation(graph).decode(graph["tags"])[0]
    assert [graph.labels["tags"][each] for each in states] == ["B-NP", "E-NP"]
