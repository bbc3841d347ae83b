import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from corpora import as_people_save_it, bitext, translations, write

PAIRS = translations(60)
TEXT = bitext(PAIRS, " ||| ", links=False)


def test_every_form_of_input_and_the_saved_model_give_the_same_links(command, tmp_path):
    links = command("align", write("text", TEXT), "--save", "model")
    assert len(links.splitlines()) == len(PAIRS)
    sides = [write(name, "".join(" ".join(pair[i]) + "\n" for pair in PAIRS)) for i, name in enumerate("st")]
    for source in [*as_people_save_it(TEXT, tmp_path, "text"), write("tabs", bitext(PAIRS))]:
        assert command("align", source) == command("predict", "model", source) == links
    assert command("align", *sides) == command("predict", "model", "s", "--target-text", "t") == links
    assert re.sub(r":[01]\.\d{4}", "", command("predict", "model", "text", "--probabilities")) == links


def test_empty_and_over_long_pairs_keep_their_lines(command):
    plain = command("align", write("text", TEXT), "--save", "model").splitlines()
    write("odd", "a |||\n\n" + "w " * 1001 + "||| x\n" + TEXT + "||| b\n")
    for arguments in (["align"], ["predict", "model"]):
        assert command(*arguments, "odd").splitlines() == ["", "", "", *plain, ""]
        assert "odd, line 3: a side has more than 1,000 words" in command.errors


def test_training_with_gold(command):
    gold = translations(16, seed=1)
    write("gold", bitext(gold, " ||| ", links=False))
    write("links", "".join(" ".join(f"{i + 1}-{k + 1}" for i, k in links) + "\n" for *_, links in gold))
    flags = ["--links", "links", "--link-base", 1]
    command("train", "aligner", "gold", *flags, "--text", write("text", TEXT), "-o", "model", "--epochs", 3)
    report = json.loads(command("evaluate", "model", "gold", *flags, "--json"))
    assert report == json.loads(command("evaluate", "model", write("tabs", bitext(gold)), "--json"))
    assert report["aer"] < 15
    assert "structure: fertility" in command("inspect", "model")
    command("train", "aligner", "tabs", "--dev", write("dev", bitext(PAIRS[:8])), "-o", "model", "--epochs", 2)
    assert "dev" in command.errors
    picture = ElementTree.fromstring(command("draw", "model", write("odd", "<b> & ||| </svg>\n")))
    assert [each.text for each in picture.iter("{http://www.w3.org/2000/svg}text")] == ["<b>", "&", "</svg>"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["align", "empty"], "empty: there are no pairs"),
        (["align", "text", "-o", "text"], "would replace this input"),
        (["align", "text", "-o", "x", "--save", "x"], "two outputs"),
        (["predict", "model", "text", "-o", "text"], "would replace this input"),
        (["evaluate", "model", "text"], "text: there are no links"),
        (["train", "aligner", "gold", "--text", "text", "-o", "text"], "would replace this input"),
        (["predict", "model", "text", "--decode", "map"], "threshold, matching"),
    ],
)
def test_refusals(command, arguments, complaint):
    command("align", write("text", TEXT), "--save", "model")
    write("empty", "\n")
    assert complaint in command(*arguments, fails=True)
    assert Path("text").read_text("utf-8") == TEXT


def test_json_pages_mistakes_and_ranks(command):
    lines = command("align", write("text", TEXT), "--save", "model", "--probabilities").splitlines()
    records = list(map(json.loads, command("predict", "model", "text", "--json").splitlines()))
    for line, record in zip(lines, records, strict=True):
        assert line == " ".join(f"{i}-{k}:{p:.4f}" for (i, k), p in zip(record["links"], record["probabilities"]))
    assert command("predict", "model", "text", "--html").count("<svg") == len(PAIRS)
    command("predict", "model", "text", "-o", "links.csv")
    assert Path("links.csv").read_text("utf-8-sig").startswith("source,target,links")
    report = json.loads(command("evaluate", "model", write("gold", bitext(PAIRS)), "--errors", "--json"))
    wrong = sum(len(set(links) ^ set(map(tuple, record["links"]))) for (*_, links), record in zip(PAIRS, records))
    assert len(report["errors"]) == wrong > 0
    scores = [task["predictions"][0]["score"] for task in json.loads(command("rank", "model", "text"))]
    assert scores == sorted(scores) != sorted(scores, reverse=True)
    assert "the lexicon" in command("explain", "model", "text")
    command("train", "aligner", "gold", "--start", "model", "-o", "better", "--epochs", 2)
    assert json.loads(command("evaluate", "better", "gold", "--json"))["aer"] < report["aer"]
