"""What only a real process shows: imports and pipes."""

import subprocess
import sys

import pytest
from corpora import clauses, columns

import plait

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}


@pytest.fixture
def predict(tmp_path):
    plait.tasks.Tagger(2, 1, epochs=3).fit(clauses(30)).save(tmp_path / "model")
    return [sys.executable, "-m", "plait", "predict", tmp_path / "model"]


def test_help_imports_no_compiler():
    arguments = [sys.executable, "-X", "importtime", "-m", "plait", "train", "tagger", "--help"]
    result = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True)
    assert "CoNLL" in result.stdout
    assert "numba" not in result.stderr


def test_a_pipe_is_answered_before_it_ends(predict):
    with subprocess.Popen([*predict, "-"], **PIPES) as process:
        process.stdin.write("the\ndog\n\n")
        process.stdin.flush()
        assert process.stdout.readline() == "the\tDET\n"
    assert process.returncode == 0


def test_a_closed_pipe_ends_quietly(predict, tmp_path):
    (tmp_path / "in").write_text(columns(clauses(50), slice(1)) * 200, "utf-8")
    with subprocess.Popen([*predict, tmp_path / "in"], **PIPES) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == ""
