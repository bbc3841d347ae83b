import json
from pathlib import Path

import pytest
from corpora import as_people_save_it, clauses, conllu, write
from udtools import udeval

TRAIN, TEST = conllu(clauses(40)), conllu(clauses(8, seed=1))


def rows(*heads):
    return "".join(f"{i}\tw\t_\tNOUN\t_\t_\t{head}\tdep\t_\t_\n" for i, head in enumerate(heads, 1))


@pytest.fixture
def model(command):
    command("train", "parser", write("train.conllu", TRAIN), "-o", "model", "--epochs", 3)
    return "model"


def test_predict_fills_two_fields_and_keeps_the_rest(command, model):
    text = (
        "# text = a  b\n1-2\tthedog\t_\t_\t_\t_\t_\t_\t_\t_\n1\tthe\tx y\tDET\t_\t_\t{}\t_\t_\n"
        "2\tbig dog\t_\tNOUN\t_\t_\t{}\t3:x\tA=b \n2.1\tgap\t_\t_\t_\t_\t_\t_\t_\t_\n"
        "3\tsees\t_\tVERB\t_\t_\t{}\t_\t_\n\n\n"
    )
    write("in", text.format(*["_\t_"] * 3))
    assert command("predict", model, "in") == text.format("2\tdet", "3\tnsubj", "0\troot")
    notes = [line.split("\t")[-1] for line in command("predict", model, "in", "--probabilities").splitlines()]
    assert 0.9 < float(notes[3].removeprefix("A=b|ArcProb=")) <= 1


def test_files_as_people_save_them(command, model, tmp_path):
    for path in as_people_save_it(TEST, tmp_path, "in.conllu"):
        assert command("predict", model, path).split() == TEST.split()


def test_evaluate_agrees_with_the_official_scorer(command, model):
    wrong_heads = TEST.replace("\t2\tdet", "\t3\tdet")
    write("gold", wrong_heads.replace("amod:attr", "amod:other").replace("\tobj", "\tiobj"))
    command("predict", model, "gold", "-o", "system")
    official = udeval.evaluate(*map(udeval.load_conllu_file, ["gold", "system"]))
    report = json.loads(command("evaluate", model, "gold", "--json"))
    assert 0 < report["las"] < report["uas"] < 100
    assert [report["uas"], report["las"]] == pytest.approx([100 * official[each].f1 for each in ("UAS", "LAS")])


def test_a_tagger_feeds_the_parser(command, model):
    command("train", "tagger", "train.conllu", "-o", "tagger", "--epochs", 5)
    lines = [line.split("\t") for line in TEST.split("\n")]
    write("bare", "\n".join("\t".join(row[:2] + ["_"] * 8 * (len(row) > 1)) for row in lines))
    command("predict", model, "bare")
    assert command.errors.startswith("plait: warning: bare has no UPOS")
    assert command("predict", model, write("tagged", command("predict", "tagger", "bare"))) == TEST


def test_draw(command, model):
    command("draw", model, write("in", TEST), "--sentence", 2, "-o", "tree.svg")
    assert ">nsubj</text>" in Path("tree.svg").read_text("utf-8")
    assert "no sentence 9: the input has 8" in command("draw", model, "in", "--sentence", 9, fails=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rows(0, 3), "bad, line 2: HEAD is '3'"),
        (rows(0, -1), "bad, line 2: HEAD is '-1'"),
        (rows(0, 3, 2), "bad, line 2: the heads form a cycle"),
        (rows(1), "bad, line 1: the heads form a cycle"),
        (rows(0) + "2\tw\n", "bad, line 2: CoNLL-U has 10"),
        (rows(0) + "\n" + rows(0, *[1] * 1000), "bad, line 3: this sentence has 1,001 words"),
        (rows("_"), "no sentences with a HEAD"),
        ("", "no sentences with a HEAD"),
    ],
    ids=range(8),
)
def test_bad_trees(command, text, message):
    assert message in command("train", "parser", write("bad", text), "-o", "new", fails=True)
