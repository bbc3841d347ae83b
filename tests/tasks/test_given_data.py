"""What a program may give a task by mistake."""

import numpy as np
import pytest
from corpora import saved_model

import plait
from plait import InputError
from plait.tasks import Aligner, Tagger

TREE = "(S (A a) (B b))"
# For each task, an input with a place for a word.
INPUTS = {
    "tagger": lambda word: ["a", word],
    "hmm": lambda word: ["a", word],
    "parser": lambda word: ["a", word],
    "constituency": lambda word: [("a", "A"), (word, "B")],
    "aligner": lambda word: (["a", word], "b c"),
    "joint": lambda word: (TREE, TREE if word == "b" else word),
}


class Frame:
    """Like a data frame of pandas, it yields the names of its columns."""

    columns = ("word", "tag")

    def __iter__(self):
        return iter(self.columns)


@pytest.fixture(scope="module", params=INPUTS)
def model(request, tmp_path_factory):
    return plait.load(saved_model(f"{request.param}-1", tmp_path_factory.mktemp("model")))


@pytest.mark.parametrize(
    ("given", "name"), [(Frame(), "a data frame"), ({"a": 1, "b": 2}, "a mapping"), (None, "None"), (np.nan, "nan")]
)
def test_names_and_keys_are_never_data(model, given, name):
    for use in (model.predict, model.evaluate, type(model)().fit):
        for inputs in (given, [given]):
            with pytest.raises(InputError, match=f"expected a list of .*, not {name}"):
                use(inputs)


@pytest.mark.parametrize("word", [None, np.nan, np.float32("nan")])
@pytest.mark.filterwarnings("ignore:the given data has no UPOS")
def test_a_missing_word(model, word):
    assert len(model.predict(iter([INPUTS[model.task]("b")]))) == 1
    with pytest.raises(InputError, match=r"None|nan"):
        model.predict([INPUTS[model.task](word)])


@pytest.mark.parametrize(
    ("task", "example"),
    [
        ("Tagger", [("a", None)]),
        ("HMM", [("a", np.nan)]),
        ("Parser", [{"form": None, "head": 0}]),
        ("Parser", [{"form": "a", "head": 0, "deprel": np.nan}]),
        ("ConstituencyParser", [("a", np.nan)]),
        ("Aligner", ("a", "b", np.nan)),
        ("JointModel", (TREE, TREE, np.nan)),
    ],
)
def test_a_missing_label(task, example):
    with pytest.raises(InputError, match=r"None|nan"):
        getattr(plait.tasks, task)().fit([example])


@pytest.mark.parametrize(
    ("task", "options", "example", "advice"),
    [
        ("Tagger", {}, ["a", "b"], r"zip\(words, tags\).*no separate y"),
        ("Tagger", {}, [("a", "DT"), ("b", "NN")], "no separate y"),
        ("Tagger", {"targets": [2, 3]}, ["a", "b"], "no separate y"),
        ("HMM", {}, ["a", "b"], "no separate y"),
        ("Parser", {}, ["a", "b"], "with a HEAD"),
        ("ConstituencyParser", {}, ["a", "b"], "a tree in brackets"),
        ("Aligner", {}, ("a", "b"), r"\(source, target, links\)"),
    ],
)
def test_labels_given_apart(task, options, example, advice):
    with pytest.raises(InputError, match=advice):
        getattr(plait.tasks, task)(**options).fit([example], [["O", "B-X"]])


def test_features_are_not_columns():
    with pytest.raises(InputError, match="not a mapping"):
        Tagger().fit([[{"word": "a", "suffix": "a"}]])


def test_nothing_given_to_the_aligner_is_ignored():
    with pytest.raises(InputError, match="only as a file"):
        Aligner().fit_text([["a", "b"]], [["c", "d"]])
    with pytest.raises(InputError, match=r"pair 1 must be \(source, target\)"):
        Aligner().fit_text([("1", "the house", "la maison")])
