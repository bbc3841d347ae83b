"""Word vectors and gazetteers."""

import numpy as np
import pytest
from corpora import as_people_save_it, clauses, conllu, vectors, write

import plait
from plait.data.word_vectors import read_vectors
from plait.errors import InputWarning
from plait.features.gazetteer import Gazetteer

# Only a file can tell the two kinds apart.
WORDS = np.random.default_rng(0).choice(list("abcdefghij"), (60, 5)).view("U5").ravel().tolist()
CITIES, FOODS = WORDS[:30], WORDS[30:]


def records(part):
    return [
        {"text": f"get {word} now", "intent": kind, "entities": [[4, 9, kind]]}
        for words, kind in ((CITIES, "city"), (FOODS, "food"))
        for word in words[part]
    ]


def tagged(part):
    return [[("get", "O"), (each["text"][4:9], f"B-{each['intent']}"), ("now", "O")] for each in records(part)]


def parsed(part):
    return [
        [{"form": "get", "head": 0, "deprel": "root"}, {"form": each["text"][4:9], "head": 1, "deprel": each["intent"]}]
        for each in records(part)
    ]


@pytest.mark.parametrize("kind", ["vectors", "gazetteer"])
@pytest.mark.parametrize(
    ("task", "data"), [("Tagger", tagged), ("EntityRecognizer", records), ("IntentModel", records), ("Parser", parsed)]
)
def test_a_model_knows_words_that_training_lacks_and_needs_no_file(task, data, kind, tmp_path):
    content = {"vectors": vectors(map(str.title, CITIES), FOODS), "gazetteer": "\tcity\n".join([*CITIES, ""])}[kind]
    path, task, test = write(tmp_path / "file", content), getattr(plait.tasks, task), data(slice(20, None))
    task(**{kind: path}, epochs=8).fit(data(slice(20))).save(tmp_path / "model")
    path.unlink()
    loaded = plait.load(tmp_path / "model")
    assert loaded.score(test) > max(0.9, task(epochs=8).fit(data(slice(20))).score(test) + 0.1)
    assert loaded.describe()[kind] == len(content.splitlines())
    assert loaded.fit_more(data(slice(2)), epochs=1).score(test) > 0.9
    assert plait.cross_validate(loaded, data(slice(None)), 2)["deviation"]


def test_they_cannot_go_with_an_encoder():
    with pytest.raises(plait.InputError, match="cannot go with an encoder"):
        plait.tasks.Parser(encoder="bilstm", vectors="a")


@pytest.mark.parametrize("text", ["a 3 4\n. . 0 -2\n", "2 2\na 3 4 \n\n. . 0 -2e0 \n", "a\t3\t4\n. .  0  -2\n"])
def test_vectors_as_each_tool_writes_them(text, tmp_path):
    for path in as_people_save_it(text, tmp_path, "a.vec"):
        words, found = read_vectors(path)
        assert words == ["a", ". ."]
        np.testing.assert_allclose(found, [[0.6, 0.8], [0, -1]], atol=1e-3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a 1 2\nb 1\n", "line 2: expected a word and 2"),
        ("a 1 2\nb 1 nan\n", "line 2: .*finite"),
        ("a 1 2\nb 0.1 2 3\n", "line 2: expected"),
        ("Oslo\n", "line 1: expected"),
        ("\n", "no vectors"),
    ],
)
def test_faults_in_vectors(text, cause, tmp_path):
    with pytest.raises(plait.InputError, match=cause):
        read_vectors(write(tmp_path / "a", text))


def test_vectors_of_another_language_are_reported(tmp_path):
    with pytest.warns(InputWarning, match="only 0% of the words"):
        plait.tasks.Parser(1, vectors=write(tmp_path / "a", vectors("x", "y")), epochs=1).fit(
            write(tmp_path / "b", conllu(clauses(3)))
        )


def test_the_longest_name_matches_whatever_its_spelling(tmp_path):
    paths = (
        write(tmp_path / "towns.txt", "New York\nSt. Louis\nIran\n北京\n"),
        write(tmp_path / "b", "New York Times\tORG\niran\tGPE\n"),
    )
    names = Gazetteer.read(paths)
    sentences = ["the NEW YORK Times", "new york .", "St . Louis , IRAN", "I ran New", "York 北 京"]
    words = [each.split() for each in sentences]
    found = names.of(" ".join(sentences).split(), np.array(list(map(len, words))))
    assert " ".join([*names.labels, "-"][each] for each in found) == (
        "- B-ORG I-ORG E-ORG B-towns E-towns - B-towns I-towns E-towns - S-GPE|towns - - - - B-towns E-towns"
    )


@pytest.mark.parametrize("task", ["Tagger", "EntityRecognizer", "IntentModel"])
def test_a_gazetteer_of_the_training_names_does_not_hide_other_names(task, tmp_path):
    """Only what comes before a word says that it is a name, and the words that are none are just as new."""
    rng = np.random.default_rng(1)
    words = rng.choice(list("abcdefghijklmnop"), (240, 5)).view("U5").ravel().tolist()
    texts = [(f"{'via' if number % 2 else 'get'} {word} now", number % 2) for number, word in enumerate(words)]
    examples = [{"text": text, "intent": "go", "entities": [[4, 9, "city"]] * is_name} for text, is_name in texts]
    if task == "Tagger":
        examples = [list(zip(text.split(), ["O", "B-city" if is_name else "O", "O"])) for text, is_name in texts]
    path = write(tmp_path / "city", "\n".join(words[1:200:2]))
    assert (
        getattr(plait.tasks, task)(gazetteer=path, epochs=5).fit(examples[:200]).evaluate(examples[200:])["f1"] == 100
    )
