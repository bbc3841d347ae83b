"""An output never replaces an input, holds what its ending says, and is safe to show."""

import csv
import gzip
import json
import os
import pty
import shutil
from pathlib import Path

import pytest
from corpora import FIXTURES, saved_model, write

from plait.data.files import writing

QUERIES = {"seq.in": "fly to Rome\nplay jazz\n", "seq.out": "O O B-city\nO B-genre\n", "label": "fly\nplay\n"}
RASA = "nlu:\n- intent: fly\n  examples: |\n    - fly to [Rome](city)\n"


@pytest.fixture
def data(command, tmp_path):
    for folder in ("brat", "sn", "zipped", "rasa/more", "encoder"):
        Path(folder).mkdir(parents=True)
    write("brat/a.txt", "Ada saw Rome"), write("brat/a.ann", "T1\tPER 0 3\tAda\n"), write("rasa/more/nlu.yml", RASA)
    for name, text in QUERIES.items():
        write(f"sn/{name}", text), Path(f"zipped/{name}.gz").write_bytes(gzip.compress(text.encode()))
    for name in ("columns.txt", "bitext.tsv", "trees.conllu", "translated.conllu", "table.csv", "vectors.txt"):
        shutil.copy(FIXTURES / name, name)
    write("own.py", "def f(words): return [[] for _ in words]\n"), write("encoder/weights", "w"), write("names", "Ada")
    write("m.checkpoint", "a O\n"), write("records", '{"text": "Ada", "entities": [[0, 3, "PER"]]}\n')
    Path("soft").symlink_to("brat/a.ann"), Path("hard").hardlink_to("sn/label"), Path("alias").symlink_to("brat")

    def run(line, fails=False):
        words = [saved_model(word, tmp_path) if word[-2:] in ("-2", "-3") else word for word in line.split()]
        before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
        result = command(*words, fails=fails)
        assert not fails or before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
        return result

    return run


@pytest.mark.parametrize(
    "line",
    [
        "train entities brat -o brat/a.ann",
        "train entities brat -o soft",
        "train entities alias -o brat/a.txt",
        "train entities brat/a.txt -o brat/a.ann",
        "train entities columns.txt --dev brat/a.ann -o brat/a.txt",
        "train intent sn -o sn/label",
        "train intent sn -o hard",
        "train intent zipped -o zipped/seq.in.gz",
        "train intent zipped -o zipped/label",
        "train intent rasa -o rasa/more/nlu.yml",
        "train tagger columns.txt --vectors vectors.txt -o vectors.txt",
        "train tagger columns.txt --gazetteer names -o names",
        "train tagger columns.txt --features own.py:f -o own.py",
        "train aligner bitext.tsv --encoder encoder -o encoder/weights",
        "train aligner bitext.tsv --links names -o names",
        "train tagger m.checkpoint -o m",
        "predict entities-2 brat -o brat/a.txt",
        "predict entities-2 brat/a.txt -o brat/a.txt",
        "predict entities-2 brat/a.txt -o soft",
        "predict entities-2 records -o records",
        "predict parser-2 trees.conllu -o trees.conllu",
        "predict tagger-3 columns.txt --features own.py:f -o own.py",
        "predict bilingual-2 trees.conllu --target-text translated.conllu -o translated.conllu",
        "rank entities-2 brat -o brat/a.ann",
        "project brat/a.txt names -o brat/a.ann",
    ],
)
def test_an_input_is_never_replaced(data, line):
    assert "would replace" in data(line, fails=True)


def test_nor_is_the_file_behind_standard_input(data, monkeypatch):
    with Path("bitext.tsv").open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert "would replace" in data("align - -o bitext.tsv", fails=True)


def test_heads_are_filled_in_place_where_there_are_none(data):
    rows = [line.split("\t") for line in Path("trees.conllu").read_text("utf-8").split("\n")]
    write("bare.conllu", "\n".join("\t".join([*row[:6], *"__", *row[8:]] if row[1:] else row) for row in rows))
    data("predict parser-2 bare.conllu -o bare.conllu")
    assert Path("bare.conllu").read_text("utf-8") == data("predict parser-2 trees.conllu")


def test_a_spreadsheet_goes_in_and_comes_out(data):
    write("notes.csv", 'id,note,reply\n7,"It rains in Oslo!",Nobody came.\n')
    data("predict entities-2 notes.csv --column note -o found.csv")
    [row] = csv.DictReader(Path("found.csv").read_text("utf-8").splitlines())
    assert (row["id"], [span["text"] for span in json.loads(row["entities"])]) == ("7", ["Oslo"])


def test_an_output_may_lie_in_the_input_folder(data):
    for _ in range(2):
        data("predict entities-2 brat -o brat/found.jsonl")
    assert json.loads(Path("brat/found.jsonl").read_text())["text"] == "Ada saw Rome"


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("draw parser-2 trees.conllu -o t.png", ".svg"),
        ("predict entities-2 names -o out.xlsx", ".jsonl"),
        ("predict entities-2 names -o out.XML.gz", ".jsonl"),
        ("predict tagger-3 columns.txt -o out.conllu", ".conll"),
        ("predict tagger-3 columns.txt --html -o out.jsonl", ".html"),
        ("predict parser-2 trees.conllu -o out.ptb", ".conllu"),
        ("predict mixture-2 table.csv -o out.xlsx", ".csv"),
        ("rank entities-2 names -o tasks.jsonl", ".json"),
        ("align bitext.tsv -o links.json", ".tsv"),
        ("align bitext.tsv --save m.plait.gz", ".plait"),
        ("project columns.txt names -o out.xlsx", ".conll"),
        ("train mixture table.csv -o model.pkl", ".plait"),
    ],
)
def test_a_false_ending_is_refused(data, line, ending):
    assert f"end the name in {ending}" in data(line, fails=True)


@pytest.mark.parametrize(("flag", "name"), [("--json", "out.jsonl"), ("--html", "out.html")])
def test_an_ending_chooses_the_form(data, flag, name):
    data(f"predict tagger-3 columns.txt -o {name}")
    assert Path(name).read_text() == data(f"predict tagger-3 columns.txt {flag}")


def test_control_codes_are_spelled_out_only_for_a_terminal(tmp_path):
    text, (screen, terminal) = "a\x1b[2J\t\x9bb\u200c\n", pty.openpty()
    for path in (os.ttyname(terminal), tmp_path / "file"):
        with writing(path) as out:
            out.writelines([text])
    assert os.read(screen, 100).decode().rstrip() == "a\\u001b[2J\t\\u009bb\u200c"
    assert (tmp_path / "file").read_text() == text
    os.close(screen), os.close(terminal)
