"""Scoring files, listing errors, cross-validating and ranking."""

import json
from pathlib import Path

import corpora
import pytest
from corpora import FIXTURES, json_lines, news, saved_model, write
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import plait

SAMPLES = [
    ("entities-2", "news.jsonl", "f1"),
    ("intent-2", "queries.jsonl", "joint_accuracy"),
    ("typed-2", "queries.jsonl", "f1"),
    ("bilstm-tagger-2", "columns.txt", "f1"),
    ("parser-2", "trees.conllu", "las"),
    ("constituency-2", "trees.ptb", "f1"),
    ("aligner-2", "bitext.tsv", "aer"),
]


@pytest.mark.parametrize(("name", "gold", "measure"), SAMPLES)
def test_scoring_the_output_of_predict_is_evaluate(name, gold, measure, command, tmp_path):
    command("predict", model := saved_model(name, tmp_path), FIXTURES / gold, "-o", "out")
    scored, evaluated = (
        json.loads(command(*each, "--json"))
        for each in [("score", FIXTURES / gold, "out"), ("evaluate", model, FIXTURES / gold)]
    )
    assert scored[measure] == evaluated[measure]
    assert scored.get("labels") == evaluated.get("labels")
    assert plait.score(FIXTURES / gold, FIXTURES / gold)[measure] == (0 if measure == "aer" else 100)


def test_another_tool_s_offsets_against_columns(command):
    write("gold", "Ada B-PER\n's O\nin O\nNew B-LOC\nYork I-LOC\n\nOslo B-LOC\nrains O\n\nLima B-LOC\n")
    records = [
        {"text": "Lima"},
        {"text": "Oslo rains", "spans": [[0, 4, "PER"], [5, 10, "X"]]},
        {"text": "Ada's in New York", "spans": [[0, 3, "PER"], [13, 17, "LOC"]]},
    ]
    write("theirs", json_lines(records))
    output = command("score", "gold", "theirs", "--errors")
    assert output.splitlines()[:8] == [
        "gold, line 1: wrong bounds: gold LOC, predicted LOC [York]",
        "    Ada 's in [New York]",
        "gold, line 7: wrong type: gold LOC, predicted PER",
        "    [Oslo] rains",
        "gold, line 7: spurious: predicted X",
        "    Oslo [rains]",
        "gold, line 10: missed: gold LOC",
        "    [Lima]",
    ]
    assert "F1 25.00" in output
    write("theirs", json_lines(records[1:]))
    assert "gold, line 10: theirs has no answer" in command("score", "gold", "theirs", fails=True)


@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        ("a X\nc Y\n", "line 1: this sentence has 'c' where the gold has 'b'"),
        ("a X\nb Y\n\na X\n", "the gold ends after 1"),
        ("(S (X a))", "holds trees"),
    ],
)
def test_files_about_other_texts_are_refused(theirs, cause, command):
    assert cause in command("score", write("gold", "a X\nb Y\n"), write("theirs", theirs), fails=True)


@pytest.mark.parametrize(
    ("name", "gold"),
    [
        ("entities-2", "news.jsonl"),
        ("hmm-2", "columns.txt"),
        ("intent-2", "queries.jsonl"),
        ("parser-2", "trees.conllu"),
    ],
)
def test_every_error_is_listed_safely(name, gold, command, tmp_path):
    text = (FIXTURES / gold).read_text("utf-8")
    for right in ("NOUN", "nsubj", "-NP", "LOC"):
        text = text.replace(right, right + ("\\u001b" if "json" in gold else "\x1b"))
    model, path = saved_model(name, tmp_path), write(gold, text)
    report = plait.load(model).evaluate(path, errors=True)
    missed = sum(each["gold"] - each["correct"] for each in report["labels"].values())
    assert 0 < missed == sum(each["gold"] is not None and each["kind"] != "wrong intent" for each in report["errors"])
    output = command("evaluate", model, path, "--errors")
    assert output.count(f"{gold}, line ") == len(report["errors"])
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("task", "text"),
    [
        ("entities", json_lines(news(12))),
        ("tagger", corpora.conllu(corpora.clauses(12))),
        ("hmm", corpora.columns(corpora.clauses(12))),
        ("intent", (FIXTURES / "queries.jsonl").read_text("utf-8") * 4),
        ("parser", corpora.conllu(corpora.clauses(12))),
        ("constituency", "\n".join(corpora.bracketed(corpora.clauses(12)))),
        ("aligner", corpora.bitext(corpora.translations(12))),
    ],
    ids=lambda each: each[:12] if each.isalpha() else "",
)
def test_each_example_is_scored_once_by_folds(task, text, command):
    report = json.loads(
        command("train", task, write("data", text), "--folds", 3, "--epochs", 1, "--json", "-o", "model")
    )
    size = next(key for key in ("texts", "queries", "sentences", "pairs") if key in report)
    assert (report[size], [each[size] for each in report["by_fold"]]) == (12, [4, 4, 4])
    for key in report["deviation"]:
        assert report[key] == pytest.approx(sum(each[key] for each in report["by_fold"]) / 3)
    assert "folds 2" in command("evaluate", "model", "data", "--folds", 2)
    assert "from 2 to the number of examples, 12" in command("train", task, "data", "--folds", 13, fails=True)


def test_no_fold_is_trained_on_its_own_answers():
    data = [[(f"w{chr(97 + number)}", f"T{number}")] for number in range(12)]
    assert plait.tasks.Tagger().fit(data).score(data) == 1
    assert plait.cross_validate(plait.tasks.Tagger(), data, 3)["accuracy"] == 0


def test_a_grid_search_finds_the_better_setting():
    search = GridSearchCV(plait.tasks.EntityRecognizer(False, epochs=2), {"learning_rate": [1e-6, 0.1]}, cv=2).fit(
        news(40)
    )
    assert search.best_params_ == {"learning_rate": 0.1}
    assert search.best_estimator_.is_trained and not clone(search.best_estimator_).is_trained


def test_ranked_texts_go_to_label_studio_and_come_back(command):
    command("train", "entities", write("train", json_lines(news(80))), "-o", "model", "--epochs", 3)
    write("texts", "It rains in Oslo!\n\nZork Blat met Alan Lima\nNobody came.\n")
    tasks = json.loads(command("rank", "model", "texts"))
    scores = [each["predictions"][0]["score"] for each in tasks]
    assert (len(tasks), tasks[0]["data"], scores) == (3, {"text": "Zork Blat met Alan Lima"}, sorted(scores))
    assert json.loads(command("rank", "model", "texts", "--top", 1)) == tasks[:1]
    write("export.json", json.dumps([each | {"annotations": each["predictions"]} for each in tasks]))
    report = plait.load("model").evaluate("export.json")
    assert report["f1"] == 100 and report["gold"] > 0


def test_queries_and_sentences_are_ranked_too(command, tmp_path):
    tasks = json.loads(command("rank", model := saved_model("intent-2", tmp_path), FIXTURES / "queries.txt"))
    write("export.json", json.dumps([each | {"annotations": each["predictions"]} for each in tasks]))
    assert plait.load(model).score("export.json") == 1
    for task in json.loads(command("rank", saved_model("hmm-2", tmp_path), FIXTURES / "columns.txt")):
        assert [each["value"]["text"] for each in task["predictions"][0]["result"]] == task["data"]["text"].split()


def test_entities_from_a_file_to_a_page(command):
    command("train", "entities", write("train", json_lines(news(60))), "-o", "model", "--epochs", 3)
    Path("a.txt").write_bytes(b"It rains in Oslo!\r\n\r\nIt rains in Lima!")
    by_line, whole = (
        list(map(json.loads, command("predict", "model", "a.txt", *flags).splitlines()))
        for flags in ([], ["--document"])
    )
    assert [[each["start"] for each in answer["entities"]] for answer in by_line + whole] == [[12], [], [12], [12, 33]]
    assert command("predict", "model", "a.txt", "--html").count("<mark") == 2
    assert "would replace" in command(
        "predict", "model", write("b.jsonl", json_lines(news(1))), "-o", "b.jsonl", fails=True
    )
