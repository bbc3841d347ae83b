"""Going on from a model, interruptions, a user's own features, and looking inside."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from corpora import bracketed, clauses, columns, conllu, hidden, write

import plait

TRAIN, TEST = clauses(40), clauses(5, seed=1)


def queries(sentences):
    records = (
        {"tokens": [r[0] for r in rows], "tags": [r[2] for r in rows], "intent": rows[0][1]} for rows in sentences
    )
    return "".join(json.dumps(each) + "\n" for each in records)


# How each task's corpus is written, its score, and a label in it.
TASKS = {
    "tagger": (columns, "f1", "VP"),
    "hmm": (columns, "f1", "VP"),
    "intent": (queries, "f1", "VP"),
    "parser": (conllu, "las", "punct"),
    "constituency": (lambda sentences: "\n".join(bracketed(sentences)), "f1", "VP"),
}


@pytest.mark.parametrize("task", TASKS)
def test_training_goes_on_from_a_model(command, task):
    form, score, label = TASKS[task]
    command("train", task, write("train", form(TRAIN)), "-o", "model", "--epochs", 4)
    more = write("more", form(TEST[:1]).replace(label, "NEW"))
    slow = [] if task == "hmm" else ["--learning-rate", 1e-4]
    command("train", task, more, "--start", "model", "-o", "model", "--epochs", 1, *slow)
    assert "NEW" in command("inspect", "model")
    assert json.loads(command("evaluate", "model", write("test", form(TEST)), "--json"))[score] > 85


@pytest.mark.parametrize("task", TASKS)
def test_an_interruption_leaves_a_model_to_resume_from(command, monkeypatch, task):
    form, score, _ = TASKS[task]
    flags = ["--unknown", "?"] * (task == "hmm")
    train = [
        "train",
        task,
        write("train", form(hidden(TRAIN, 0.2) if flags else TRAIN)),
        "-o",
        "model",
        "--epochs",
        5,
        *flags,
    ]

    @contextmanager
    def interrupting():
        def show(state):
            if state.epoch >= 2 and state.stage in ("training", "arcs"):
                raise KeyboardInterrupt

        yield show

    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="130"):
        patch.setattr("plait.cli.fitting.progress_bar", interrupting)
        command(*train)
    assert not Path("model").exists()
    assert plait.load("model.checkpoint").evaluate(write("test", form(TEST)))[score] > 85
    command(*train, "--resume")
    assert " 3/3 " in command.errors
    assert not Path("model.checkpoint").exists()


@pytest.mark.parametrize("task", ["tagger", "intent"])
def test_a_feature_function(command, task):
    """Only the function can see that a word's label is set by the length of its sentence."""
    write("mine.py", "def parity(words):\n    return [{'odd\\nlength': len(words) % 2 - 0.5} for _ in words]\n")
    sentences = [[["w", "", "B-odd" if size % 2 else "B-even"]] * size for size in range(6, 30)]
    text = (
        queries([[["w", "any", r[2]] for r in rows] for rows in sentences]) if task == "intent" else columns(sentences)
    )
    own = ["--features", "mine.py:parity"]
    command("train", task, write("train", text), "-o", "model", *own)
    assert json.loads(command("evaluate", "model", "train", "--json", *own))["f1"] == 100
    assert r'"odd\nlength"' in command("inspect", "model", "--json")
    assert "feature function parity" in command("evaluate", "model", "train", fails=True)
    assert "no function other" in command("evaluate", "model", "train", "--features", "mine.py:other", fails=True)


def test_ways_to_look(command):
    command("train", "tagger", write("train", columns(TRAIN)), "-o", "model", "--epochs", 3)
    test = write("test", columns(TEST))
    assert "input2[0]=VERB" in command("inspect", "model").partition("S-VP:")[2].partition("strongest_tr")[0]
    assert "E-NP → S-VP" in command("inspect", "model")
    assert "rather than" in command("explain", "model", test, "--sentence", 2)
    assert "no sentence 9" in command("explain", "model", test, "--sentence", 9, fails=True)
    report = json.loads(command("evaluate", "model", test, "--confusion", "--json"))
    assert report["confusion"]["VP"] == {"VP": 5}
    assert 0 <= report["span_calibration_error"] < 5
    assert "gold \\ predicted" in command("evaluate", "model", test, "--confusion")
    assert float(command("predict", "model", test, "--probabilities").split()[4]) > 0.9
    records = [json.loads(line) for line in command("predict", "model", test, "--n-best", 2).splitlines()]
    assert [each["n_best"][0]["tags"] for each in records] == [[row[2] for row in rows] for rows in TEST]
    assert command("predict", "model", test, "--html").count("<mark") == 15
    assert "would replace" in command("predict", "model", test, "--html", "-o", test, fails=True)
    assert "settles --target" in command(
        "train", "tagger", test, "--start", "model", "--target", 2, "-o", "b", fails=True
    )
    assert "task is tagger" in command("train", "hmm", test, "--start", "model", "-o", "b", fails=True)


def test_conllu_keeps_labels_and_notes_probabilities(command):
    command("train", "tagger", write("train.conllu", conllu(TRAIN)), "-o", "model", "--epochs", 3)
    text = "1\tthe\t_\t{}\t_\t_\t_\t_\t_\t{}\n\n"
    shown = command("predict", "model", write("in", text.format("VERB", "A=b")), "--keep", "--probabilities")
    assert shown == text.format("VERB", "A=b|UposProb=1.0000")


def test_dual_decoding(command):
    command("train", "tagger", write("train", columns(TRAIN)), "-o", "model", "--target", 2, "--target", 3)
    assert json.loads(command("evaluate", "model", "train", "--decode", "dual", "--json"))["joint_accuracy"] == 100
