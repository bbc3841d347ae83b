import json
import re
from xml.etree import ElementTree

import pytest
from corpora import bitext, bracketed, clauses, columns, parallel_trees, write

TEST = clauses(10, seed=1)
TREES = "".join(f"{tree}\n" for tree in bracketed(TEST))


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def flattened(tree):
    return "(ROOT " + " ".join(re.findall(r"\([^ ()]+ [^ ()]+\)", tree)) + ")"


@pytest.fixture
def model(command):
    command("train", "constituency", write("train", "\n".join(bracketed(clauses(60)))), "-o", "model", "--epochs", 5)
    return "model"


def test_only_words_and_tags_are_read(command, model):
    slashed = "".join(" ".join(f"{word}/{tag}" for word, tag, _ in rows) + "\n" for rows in TEST)
    for text in (TREES, "\n".join(map(flattened, TREES.splitlines())), slashed, columns(TEST, slice(2))):
        assert command("predict", model, write("in", text)) == TREES
    assert command("predict", model, write("in", "\n" + slashed)) == "\n" + TREES
    assert command("predict", model, write("in", "")) == ""


def test_evaluate_inspect_and_draw(command, model):
    assert json.loads(command("evaluate", model, write("gold", TREES), "--json"))["f1"] == 100
    report = json.loads(command("evaluate", model, write("gold", TREES.replace("(VP", "(NEW")), "--json"))
    assert report["gold"] - report["correct"] == len(TEST)
    assert "labels: BARE, NP, S, VP" in command("inspect", model)
    picture = ElementTree.fromstring(command("draw", model, write("in", "<b>/NOUN &/VERB\n")))
    assert [each.text for each in picture.iter("{http://www.w3.org/2000/svg}text")][:2] == ["<b>", "&"]


def test_nothing_to_learn(command):
    assert "no trees" in command("train", "constituency", write("empty", "\n"), "-o", "model", fails=True)
    assert "no phrases" in command("train", "constituency", write("flat", "(ROOT (A a))"), "-o", "model", fails=True)


@pytest.mark.parametrize("inference", ["mean-field", "independent"])
def test_the_joint_model(command, inference):
    rows, test = parallel_trees(30), parallel_trees(6, seed=1)
    rows[0] = (*rows[0][:2], rows[0][2] + " 0-0")
    command("train", "joint", write("train", tsv(rows)), "-o", "model", "--inference", inference, "--epochs", 1)
    assert re.search(r"warning: \d of \d+ sure links", command.errors)
    flat = [(flattened(source), flattened(target)) for source, target, _ in test]
    output = command("predict", "model", write("flat", "\n" + tsv(flat)))
    assert output == command("predict", "model", write("gold", "\n" + tsv(test)))
    report = json.loads(command("evaluate", "model", "gold", "--json"))
    assert min(report["parsing_f1"], report["links_f1"]) > 90
    itself = json.loads(command("evaluate", "model", write("output", output), "--json"))
    assert itself["parsing_f1"] == itself["links_f1"] == 100


def test_the_joint_model_starts_from_other_models(command, model):
    rows = parallel_trees(10, seed=2)
    words = [[re.findall(r"([^ ()]+)\)", tree) for tree in row[:2]] + [[]] for row in parallel_trees(80)]
    command("align", write("text", bitext(words, links=False)), "--save", "aligner")
    train = ["train", "joint", write("train", tsv(rows)), "-o", "joint", "--epochs", 1, "--source-parser", model]
    assert "model: a trained model of the task aligner" in command(*train, "--aligner", model, fails=True)
    command(*train, "--aligner", "aligner")
    assert "source parser" not in command.errors
    assert "target parser" in command.errors
    long = "(ROOT " + "(NOUN dog) " * 101 + ")"
    assert command("predict", "joint", write("long", f"{long}\t{rows[0][1]}\n")).count("(NOUN dog)") == 101
    assert "words: 1, the first on line 1" in command.errors
    assert "bad, line 1: a row is two trees" in command("predict", "joint", write("bad", long), fails=True)
