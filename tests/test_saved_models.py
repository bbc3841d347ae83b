"""A file that any release saved must load, and predict the same, in every later one."""

import json
import pickle
import re

import pytest
from corpora import FIXTURES, own_features, saved_model

import plait
from plait.tasks import _CLASSES

NAMES = sorted(path.stem for path in FIXTURES.glob("*.json"))


def parts(lines):
    """The text between the probabilities, and those."""
    pieces = re.split(r"(\d+\.\d+(?:e-\d+)?|\de-\d+)", "\n".join(lines))
    return pieces[::2], list(map(float, pieces[1::2]))


def test_every_task_has_a_fixture():
    assert {name.rpartition("-")[0] for name in NAMES} >= _CLASSES.keys()


@pytest.mark.parametrize("name", NAMES)
def test_it_predicts_what_it_did(name, tmp_path, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    case = json.loads((FIXTURES / f"{name}.json").read_text("utf-8"))
    features = own_features if name.startswith("features") else None
    plait.load(saved_model(name, tmp_path), features).save(tmp_path / "again")
    for path in (tmp_path / name, tmp_path / "again"):
        plait.load(path, features).predict_file(FIXTURES / case["input"], tmp_path / "out", **case["options"])
        text, numbers = parts((tmp_path / "out").read_text("utf-8").splitlines())
        assert text == parts(case["output"])[0]
        assert numbers == pytest.approx(parts(case["output"])[1], abs=3e-4)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("crf-*.pickle")), ids=lambda path: path.stem)
def test_a_pickled_estimator_predicts_what_it_did_and_can_go_on(path):
    crf, X, marginals = pickle.loads(path.read_bytes())
    for found, wanted in zip(crf.predict_marginals(X), marginals, strict=True):
        assert found == [pytest.approx(each) for each in wanted]
    passes, labels = crf.n_iter_, crf.predict(X).tolist()
    assert crf.partial_fit(X, labels).n_iter_ == passes + 1
    assert crf.predict(X).tolist() == labels
