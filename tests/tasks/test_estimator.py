import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pycrfsuite
import pytest
import sklearn_crfsuite
from corpora import clauses
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import plait
from plait.store import model_file


def examples(count, seed):
    """Every form of feature, with noisy labels so that the optimum is not at infinity."""
    rng, X, y = np.random.default_rng(seed), [], []
    for rows in clauses(count, seed):
        words = [
            {"w": word, "upper": tag == "DET", "size": len(word) / 3, "noise": rng.normal(), "a\nb": b"x"}
            | ({"in": {"tag": tag, "n": 2}, "parts": [word[0], word[-1]], "set": {tag[0]}} if len(X) % 2 else {})
            for word, tag, _ in rows
        ]
        X.append(words if len(X) % 5 else [[f"w:{word}", "listed"] for word, _, _ in rows])
        y.append([str(rng.choice(["O", "B-地名"])) if rng.random() < 0.15 else row[2] for row in rows])
    return X, y


X, y = examples(60, 0)
X_NEW, Y_NEW = examples(10, 1)


@pytest.mark.parametrize(
    "settings",
    [{}, {"c1": 0.5, "c2": 0.01}, {"min_freq": 4}, {"all_possible_transitions": True}, {"all_possible_states": True}],
    ids=str,
)
@pytest.mark.parametrize("crowded", [0.2, 0.7])
def test_the_optimum_is_that_of_crfsuite(settings, crowded, monkeypatch):
    monkeypatch.setattr("plait.features.pairs._CROWDED", crowded)
    ours, theirs = (each(**settings, delta=1e-9).fit(X, y) for each in (plait.CRF, sklearn_crfsuite.CRF))
    assert ours.objective_ == pytest.approx(theirs.training_log_.last_iteration["loss"], rel=1e-5)
    assert ours.classes_ == theirs.classes_
    assert ours.predict(X_NEW).tolist() == theirs.predict(X_NEW).tolist()
    for word, wanted in zip(ours.predict_marginals_single(X_NEW[1]), theirs.predict_marginals_single(X_NEW[1])):
        assert word == pytest.approx(wanted, abs=2e-3)
    assert ours.score(X_NEW, Y_NEW) == pytest.approx(theirs.score(X_NEW, Y_NEW))


def test_weights_have_the_names_that_crfsuite_gives():
    plain = [[{key: value for key, value in word.items() if "\n" not in key} for word in each] for each in X[1:5]]
    ours, theirs = plait.CRF().fit(plain, y[1:5]), sklearn_crfsuite.CRF().fit(plain, y[1:5])
    assert ours.state_features_ == pytest.approx(theirs.state_features_, abs=1e-3)
    assert ours.transition_features_ == pytest.approx(theirs.transition_features_, abs=1e-3)
    assert "a\nb:x" in plait.CRF().fit(X, y).attributes_


def test_c1_leaves_fewer_weights():
    assert len(plait.CRF(c1=3).fit(X, y).state_features_) < len(plait.CRF().fit(X, y).state_features_) / 3


def test_a_sample_weight_is_a_number_of_copies():
    weights = np.arange(len(X)) % 3
    repeated = [i for i, count in enumerate(weights) for _ in range(count)]
    weighted = plait.CRF().fit(X, y, sample_weight=weights)
    copied = plait.CRF().fit([X[i] for i in repeated], [y[i] for i in repeated])
    assert weighted.objective_ == pytest.approx(copied.objective_, rel=1e-5)


@pytest.mark.parametrize("form", [lambda v: {"v": v, "bias": 1}, lambda v: {"v": v.tolist()}, lambda v: v])
def test_dense_vectors(rng, form):
    vectors = rng.normal(size=(120, 5, 3)) - 1
    labels = np.where(vectors[..., 0] > vectors[..., 2], "up", "down").tolist()
    words = [[form(each) for each in sequence] for sequence in vectors]
    assert plait.CRF(c2=0.01).fit(words[:100], labels[:100]).score(words[100:], labels[100:]) > 0.95


@pytest.mark.parametrize("crowded", [0.2, 0.7])
def test_online_training_nears_the_optimum(crowded, monkeypatch):
    monkeypatch.setattr("plait.features.pairs._CROWDED", crowded)
    online = plait.CRF("l2sgd", max_iterations=200).fit(X, y)
    assert online.objective_ < 1.03 * plait.CRF().fit(X, y).objective_


def test_partial_fit_takes_new_features_and_labels_and_keeps_the_old():
    model = plait.CRF(c1=0.01).fit(X, y)
    before = model.predict(X_NEW).tolist()
    for _ in range(10):
        model.partial_fit([[{"w": "zebra"}]] * 20, [["NEW"]] * 20)
    assert model.predict_single([{"w": "zebra"}]) == ["NEW"]
    assert model.score(X_NEW, before) > 0.95


@pytest.mark.parametrize(
    "settings", [{}, {"c1": 0.1, "c2": 0.01}, {"algorithm": "l2sgd", "max_iterations": 30}], ids=str
)
def test_partial_fit_on_a_few_sentences_keeps_what_the_model_knew(settings):
    model, held_out = plait.CRF(**settings).fit(*examples(150, 0)), examples(200, 2)
    before = model.score(*held_out)
    for few in ((X[:20], y[:20]), examples(20, 3)):
        assert model.partial_fit(*few).score(*held_out) >= before - 0.01


def test_partial_fit_helps_much_as_training_anew_does():
    model, held_out = plait.CRF(), examples(200, 2)
    for start in range(0, 60, 10):
        model.partial_fit(X[start : start + 10], y[start : start + 10])
    assert model.score(*held_out) >= plait.CRF().fit(X, y).score(*held_out) - 0.02


def test_online_training_nears_the_optimum_of_six_sentences():
    six = X[:6], y[:6]
    assert plait.CRF("l2sgd", c2=0.01).fit(*six).objective_ < 1.1 * plait.CRF(c2=0.01).fit(*six).objective_


def test_the_log_and_the_tagger_are_those_of_crfsuite():
    items = [pycrfsuite.ItemSequence([{"w": row[0], "n": 0.5} for row in rows]) for rows in clauses(60)]
    ours, theirs = (each("LBFGS", delta=1e-9).fit(items, y) for each in (plait.CRF, sklearn_crfsuite.CRF))
    assert ours.training_log_.featgen_num_features == theirs.training_log_.featgen_num_features
    for name in ("loss", "active_features", "feature_norm"):
        wanted = theirs.training_log_.last_iteration[name]
        assert ours.training_log_.last_iteration[name] == pytest.approx(wanted, rel=1e-3)
    assert ours.tagger_.labels() == theirs.tagger_.labels()
    assert (best := ours.tagger_.tag(items[1])) == theirs.tagger_.tag(items[1])
    assert ours.tagger_.probability(best) == pytest.approx(theirs.tagger_.probability(best), abs=2e-3)
    assert ours.tagger_.marginal("O", 1) == pytest.approx(theirs.tagger_.marginal("O", 1), abs=2e-3)
    assert ours.size_ == len(pickle.dumps(ours))
    assert pickle.loads(pickle.dumps(ours)).tagger_.tag(items[1]) == best


def test_data_frames_stand_for_lists():
    words = [[{"w": word, "size": len(word)} for word, _, _ in rows] for rows in clauses(60)]
    model, table = plait.CRF().fit(words, y), pd.DataFrame({"X": words, "y": y})
    by_sentence = table[["X"]], table[["y"]]
    by_word = list(map(pd.DataFrame, words)), list(map(pd.Series, y))
    for given in (by_sentence, by_word, (table["X"], table["y"])):
        assert plait.CRF().fit(*given).state_features_ == model.state_features_
        assert model.score(*given) == model.score(words, y)


def test_it_is_an_estimator(on_threads, monkeypatch):
    search = GridSearchCV(plait.CRF(max_iterations=20), {"c2": [0.1, 1e4]}, cv=2).fit(X, y)
    model = search.best_estimator_
    assert search.best_params_ == {"c2": 0.1}
    expected = model.predict_marginals(X_NEW).tolist()
    assert pickle.loads(pickle.dumps(model)).predict_marginals(X_NEW).tolist() == expected
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(model.predict_marginals_single, X_NEW * 5)) == expected * 5
    assert model.predict([[], [{"never": "seen"}]])[0] == []
    monkeypatch.setattr("plait.tasks.crf.model.BATCH_CELLS", 40)
    one, three = (on_threads(count, lambda: clone(model).fit(X, y)) for count in (1, 3))
    assert one.state_features_ == three.state_features_
    assert_allclose(one.objective_, model.objective_)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plait.CRF(pa_type=1), "pa_type"),
        (lambda: plait.CRF(model_filename="a"), "model_filename"),
        (lambda: plait.CRF(algorithm="arow").fit(X, y), "algorithm='arow'"),
        (lambda: plait.CRF(c1=-1).fit(X, y), "c1 must be"),
        (lambda: plait.CRF().fit(X, y[1:]), "y has 59"),
        (lambda: plait.CRF().fit([[{"a": 1}]], [["A", "B"]]), "sequence 0 has 1 words, but 2"),
        (lambda: plait.CRF().fit([[{"a": np.nan}]], [["A"]]), "'a' has the value nan"),
        (lambda: plait.CRF().fit([[{"a": None}]], [["A"]]), "'a' has the value None"),
        (lambda: plait.CRF().fit([["word"]], [["A"]]), "must be a dict"),
        (lambda: plait.CRF().fit(X, y, sample_weight=[1]), "sample_weight"),
        (lambda: plait.CRF().fit([[["a"], ["b"]]], [["A", None]]), "word 1 of sequence 0 has None"),
        (lambda: plait.CRF().fit([[["a"]]], [[np.nan]]), "has nan, which is not a label"),
        (lambda: plait.CRF().partial_fit([[["a"]]], [[pd.NA]]), "not a label"),
        (lambda: plait.CRF().fit([[["a"]]], [None]), "a list of labels for each sequence"),
        (lambda: plait.CRF().fit([[["a"]]], None), "y must be a list"),
        (lambda: plait.CRF().fit(pd.DataFrame({"w": ["a"], "n": [1]}), [["A"]]), "2 columns; pass one column"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_it_must_be_fitted():
    with pytest.raises(NotFittedError):
        plait.CRF().predict(X)


def test_a_name_is_the_same_however_it_is_given():
    X = [[{"a\0": "b\0c", "": "", "n": 2.0}, {"a\0": "b", "ü": "\ud800", "t": True}]]
    crf = plait.CRF(c2=0.1).fit(X, [["A", "B"]])
    assert set(crf.attributes_) == {"a\0:b\0c", ":", "n", "a\0:b", "ü:\ud800", "t"}
    nested = [{"a\0": {"b\0c": 1}, ":": 1, "n": np.float32(2)}, ["a\0:b", "ü:\ud800", b"t", "unknown"]]
    for model in (crf, pickle.loads(pickle.dumps(crf))):
        assert model.predict_marginals_single(nested) == crf.predict_marginals(X)[0]
        assert (model.predict_single(nested), model.predict_single([])) == (["A", "B"], [])


@pytest.mark.parametrize("label", [str, lambda tag: (tag, len(tag)), lambda tag: np.int64(sum(map(ord, tag)))])
def test_a_saved_estimator_is_whole_and_goes_on_as_the_original_does(tmp_path, label):
    labels = [list(map(label, tags)) for tags in y]
    crf = plait.CRF(c1=np.float32(0.25), max_iterations=np.int64(20)).fit(X[:40], labels[:40])
    crf.save(tmp_path / "crf")
    loaded = plait.load(tmp_path / "crf")
    for name in ("classes_", "training_log_", "objective_", "n_iter_", "transition_features_"):
        assert getattr(loaded, name) == getattr(crf, name)
    assert loaded.get_params() == crf.get_params()
    assert loaded.predict_marginals(X_NEW).tolist() == crf.predict_marginals(X_NEW).tolist()
    more = X[40:], labels[40:]
    assert loaded.partial_fit(*more).state_features_ == crf.partial_fit(*more).state_features_


def test_what_cannot_be_saved_or_loaded_is_named(tmp_path):
    with pytest.raises(plait.InputError, match="cannot hold frozenset"):
        plait.CRF().fit([[["a"]]], [[frozenset("A")]]).save(path := tmp_path / "crf")
    plait.CRF(max_iterations=2).fit(X, y).save(path)
    with pytest.raises(plait.InputError, match=r"holds a plait\.CRF"):
        plait.tasks.load_task(path)
    saved = model_file.read(path)
    damaged = [{name: array[1:]} for name, array in saved.arrays.items()]
    for change in [*damaged, {"attributes/labels": saved.arrays["attributes/labels"] + 99}]:
        model_file.write(path, saved._replace(arrays=saved.arrays | change))
        with pytest.raises(plait.InputError, match="damaged"):
            plait.load(path)


@pytest.mark.parametrize("algorithm", ["lbfgs", "l2sgd"])
def test_the_log_follows_the_weights_on_dev_data(algorithm):
    crf = plait.CRF(algorithm, c1=0.5, max_iterations=15).fit(X, y, X_NEW, Y_NEW)
    last, weights = (
        crf.training_log_.last_iteration,
        [*crf.state_features_.values(), *crf.transition_features_.values()],
    )
    assert last["item_accuracy_float"] == crf.score(X_NEW, Y_NEW)
    assert last["active_features"] == len(weights) < crf.training_log_.featgen_num_features
    assert last["feature_norm"] == pytest.approx(np.linalg.norm(weights))


def test_with_no_weights_to_learn_the_objective_is_that_of_chance():
    crf = plait.CRF(min_freq=9).fit([[["a"], ["b"]], []], [["A", "B"], []])
    assert (crf.n_iter_, crf.objective_) == (0, pytest.approx(2 * np.log(2)))
    assert crf.partial_fit([[["c"]]], [["C"]]).objective_ == pytest.approx(np.log(3))


def test_predict_single_agrees_with_predict_on_every_form_of_features(rng):
    def word(text):
        return {"w": text, "long": len(text) > 1, "n": 0.5 * len(text)}

    texts = [list(rng.choice(["a", "bb", "é", "c\0d", ""], 5).tolist()) for _ in range(20)]
    forms = [word, lambda text: {"w": text}, lambda text: [f"w:{text}", "bias"], lambda text: {"w": [text, "x"]}]
    for form in forms:
        X = [[*map(form, sentence), type(form("a"))()] for sentence in [*texts, ["a", "new", "bb"], ["é"], []]]
        crf = plait.CRF(max_iterations=5).fit(X[:20], [[*map(repr, sentence), "end"] for sentence in texts])
        assert [*map(crf.predict_single, X), crf.predict_single([])] == list(crf.predict([*X, []]))
