import subprocess
import sys

import corpora
import pytest
from corpora import clauses, json_lines, news, write
from tiny_encoder import save_tiny_encoder

import plait

QUERIES = [record | {"intent": record["text"][-1]} for record in news(12)]
CORPORA = {
    "tagger": ("train.txt", corpora.columns(clauses(12))),
    "intent": ("train.jsonl", json_lines(QUERIES)),
    "parser": ("train.conllu", corpora.conllu(clauses(12))),
    "pipeline": ("train.conllu", corpora.treebank(8)),
}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"))


def leaves(value):
    if isinstance(value, dict | list | tuple):
        return [leaf for member in (value.values() if isinstance(value, dict) else value) for leaf in leaves(member)]
    return [value]


@pytest.mark.parametrize("task", CORPORA)
def test_an_exported_model_answers_as_the_tuned_one(task, encoder, tmp_path):
    train = write(tmp_path / CORPORA[task][0], CORPORA[task][1])
    model = plait.tasks.class_of(task)(encoder=encoder, epochs=4).fit(train, calibrate=False)
    model.export(tmp_path / "model", quantize=False)
    exported = plait.load(tmp_path / "model")
    assert leaves(exported.predict_details(train)) == pytest.approx(leaves(model.predict_details(train)), abs=5e-3)
    with pytest.raises(plait.InputError, match="exported model cannot be trained"):
        exported.fit_more(train)


def test_the_commands(encoder, command):
    train = ["train", "tagger", write(*CORPORA["tagger"])]
    command(*train, "-o", "tuned", "--encoder", encoder, "--epochs", 2)
    command("export", "tuned", "-o", "exported")
    code = "import plait, sys; print(plait.load('exported').score('train.txt'), 'torch' in sys.modules)"
    score, has_torch = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert float(score) == pytest.approx(plait.load("tuned").score("train.txt"), abs=0.1) and has_torch == "False"

    command("export", "--encoder", encoder, "-o", "folder")
    command(*train, "-o", "embedded", "--embedder", "folder")
    assert len(plait.load("embedded").embedder.layers) > 1 and plait.load("embedded").score("train.txt") > 0.9
    assert "exists already" in command("export", "--encoder", encoder, "-o", "folder", fails=True)
    assert "tuned a pretrained" in command("export", "embedded", "-o", "other", fails=True)
    assert "either" in command("export", "-o", "other", fails=True)
