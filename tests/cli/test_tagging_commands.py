import json
from pathlib import Path

import pytest
from corpora import clauses, columns, conllu, write

TRAIN, TEST = clauses(40), clauses(5, seed=1)


@pytest.fixture
def chunker(command):
    command("train", "tagger", write("train", columns(TRAIN)), "-o", "model", "--epochs", 3)
    return "model"


def test_predict_appends_a_column_with_or_without_gold(command, chunker):
    start = "-DOCSTART- -X- O\n\n"
    assert command("predict", chunker, write("in", start + columns(TEST, slice(2)))) == start + columns(TEST)
    twice = [[[*row, row[2]] for row in rows] for rows in TEST]
    assert command("predict", chunker, write("in", columns(TEST, separator="\t"))) == columns(twice, separator="\t")


def test_predict_may_replace_its_input_but_only_on_success(command, chunker):
    command("predict", chunker, write("in", columns(TEST, slice(2))), "-o", "in")
    assert Path("in").read_text("utf-8") == columns(TEST)
    assert "line 2" in command("predict", chunker, write("bad", "a DET\nb\n"), "-o", "in", fails=True)
    assert Path("in").read_text("utf-8") == columns(TEST)


def test_several_targets(command):
    flags = ["--target", 2, "--target", 3, "--dev", write("test", columns(TEST)), "--threads", 1]
    command("train", "tagger", write("train", columns(TRAIN)), "-o", "model", *flags)
    assert "dev 100.00" in command.errors
    assert command("predict", "model", write("in", columns(TEST, slice(1)))) == columns(TEST, separator="\t")
    report = json.loads(command("evaluate", "model", "test", "--json"))
    assert report["joint_accuracy"] == report["targets"]["column 3"]["labels"]["NP"]["f1"] == 100
    assert "joint accuracy 100.00" in command("evaluate", "model", "test", "--strict")


def test_conllu_changes_only_in_its_target(command):
    command("train", "tagger", write("train.conllu", conllu(TRAIN)), "-o", "model", "--epochs", 5)
    text = (
        "# text = a  b\n1-2\tthedog\t_\t_\t_\t_\t_\t_\t_\t_\n1\tthe\tx y\t{}\t_\t_\t_\t_\t_\t_\n"
        "2\tbig dog\t_\t{}\t_\t_\t_\t_\t_\tA=b \n2.1\tgap\t_\t_\t_\t_\t_\t_\t_\t_\n"
        "3\tsees\t_\t{}\t_\t_\t_\t_\t_\t_\n\n\n"
    )
    assert command("predict", "model", write("in", text.format(*"___"))) == text.format("DET", "NOUN", "VERB")


def test_labels_stay_text(command):
    label = "[bold]\x1b[2J:smile:"
    command("train", "tagger", write("train", f"a {label}\nb 地名\n"), "-o", "model")
    for shown in (command("inspect", "model"), command("evaluate", "model", "train")):
        assert r"[bold]\x1b[2J:smile:" in shown
        assert "地名" in shown
    assert label in json.loads(command("inspect", "model", "--json"))["targets"]["column 2"]["labels"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train tagger empty -o new", "empty: there are no sentences"),
        ("train intent empty -o new", "empty: there are no queries"),
        ("train tagger absent -o new", "absent: No such file"),
        ("train tagger train -o train", "would replace this input"),
        ("train tagger train -o no/folder", "there is no folder"),
        ("train tagger train -o new --target 4", "there is no column 4"),
        ("train tagger train -o new --target UPOS", "not CoNLL-U"),
        ("train tagger train -o new --epochs 0", "epochs must be"),
        ("train tagger train -o new --dev empty", "empty: there are no sentences"),
        ("predict train train", "train: not a plait model"),
        ("predict model train -o model", "would replace this input"),
        ("predict model train --tokenized", "--tokenized has no meaning"),
        ("predict model words", "words, line 1: 1 column here"),
        ("evaluate model words", "words, line 1: 1 column here"),
        ("inspect .", "Is a directory"),
    ],
)
def test_refusals(command, chunker, arguments, message):
    write("empty", "\n")
    write("words", "the\n")
    assert message in command(*arguments.split(), fails=True)
    assert not Path("new").exists()


def test_intent_output_can_be_trained_on(command):
    Path("data").mkdir()
    for name, text in [
        ("seq.in", "fly to Rome\nplay jazz\n"),
        ("seq.out", "O O B-city\nO B-genre\n"),
        ("label", "go\nplay\n"),
    ]:
        write(f"data/{name}", text)
    command("train", "intent", "data", "-o", "model")
    command("predict", "model", write("in", "fly to Rome\n\nplay jazz\n"), "-o", "out.jsonl")
    records = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [[slot["text"] for slot in record["slots"]] for record in records] == [["Rome"], [], ["jazz"]]
    command("train", "intent", "out.jsonl", "-o", "again")
    assert json.loads(command("evaluate", "again", "data", "--json"))["joint_accuracy"] == 100


def test_demo(command):
    shown = " ".join(command("demo").split())
    for part in ("intent directions", "origin Santa Barbara", "destination Los Angeles", "category Noodle house"):
        assert part in shown
    assert "destination Sacramento" in shown and "origin Lake Tahoe" in shown
