"""The model in models/en, found by the entry point that its package declares."""

import io
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import spacy
from corpora import FIXTURES
from udtools import Validator

import plait

FOLDER = Path(__file__).parent.parent / "models/en"
TEXT = "Ada didn't write the letters. She wrote programs in London!"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """As pip would leave it. `.ci/check-install` builds and installs the real wheel."""
    project = tomllib.loads((FOLDER / "pyproject.toml").read_text("utf-8"))["project"]
    [(name, package)] = project["entry-points"]["plait.models"].items()
    (about := tmp_path / f"site/{package}-1.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(f"[plait.models]\n{name} = {package}\n")
    about.with_name(package).symlink_to(FOLDER / package)
    monkeypatch.syspath_prepend(about.parent)
    monkeypatch.chdir(tmp_path)


def test_it_is_small_and_parses_english(installed, tmp_path):
    assert (FOLDER / "plait_model_en/model.plait").stat().st_size <= 15e6
    doc = plait.load("en")(TEXT)
    assert [(word.form, word.lemma, word.upos, word.head, word.deprel) for word in doc.sentences[0].words] == [
        ("Ada", "Ada", "PROPN", 4, "nsubj"),
        ("did", "do", "AUX", 4, "aux"),
        ("n't", "not", "PART", 4, "advmod"),
        ("write", "write", "VERB", 0, "root"),
        ("the", "the", "DET", 6, "det"),
        ("letters", "letter", "NOUN", 4, "obj"),
        (".", ".", "PUNCT", 4, "punct"),
    ]
    (path := tmp_path / "out.conllu").write_text(doc.to_conllu(), "utf-8")
    assert Validator(lang="ud", level=2, output=io.StringIO()).validate_files([str(path)]).passed()


def test_in_spacy_it_is_known_by_name_and_is_saved_with_the_pipeline(installed, tmp_path):
    nlp = spacy.blank("en")
    assert "nsubj" in nlp.add_pipe("plait", config={"model": "en"}).labels
    nlp.to_disk(tmp_path / "saved")
    sys.path.remove(str(tmp_path / "site"))
    _, second = spacy.load(tmp_path / "saved")(TEXT).sents
    assert [(token.lemma_, token.pos_, token.tag_, token.head.text) for token in second[:3]] == [
        ("she", "PRON", "PRP", "wrote"),
        ("write", "VERB", "VBD", "wrote"),
        ("program", "NOUN", "NNS", "wrote"),
    ]


def test_its_script_gives_the_same_file_again(tmp_path):
    for part in ("train", "dev"):
        (tmp_path / f"en_ewt-ud-{part}.conllu").symlink_to(FIXTURES / "treebank.conllu")
    for run in "12":
        environment = {**os.environ, "PYTHONHASHSEED": run, "NUMBA_NUM_THREADS": run}
        subprocess.run(
            [sys.executable, FOLDER / "train.py", tmp_path, "-o", tmp_path / run], env=environment, check=True
        )
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()
    assert plait.load(tmp_path / "1")(TEXT).words
