"""What only a real process shows: imports, the kernel cache, locales and pipes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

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
    assert "torch" not in result.stderr


def test_it_says_that_it_compiles_and_needs_nowhere_to_keep_the_result(predict, tmp_path):
    (tmp_path / "in").write_text("the\ndog\n", "utf-8")
    subprocess.run([*predict, tmp_path / "in"], check=True, **PIPES)
    warm = subprocess.run([*predict, tmp_path / "in"], check=True, **PIPES)
    assert warm.stderr == ""
    # A file in the place of each cache folder stops even the superuser from writing there.
    shutil.copytree(Path(plait.__file__).parent, tmp_path / "site/plait", ignore=shutil.ignore_patterns("__pycache__"))
    for package in (tmp_path / "site").rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "in"))
    environment = {**os.environ, **blocked, "PYTHONPATH": str(tmp_path / "site")}
    cold = subprocess.run([*predict, tmp_path / "in"], env=environment, check=True, **PIPES)
    assert cold.stdout == warm.stdout
    assert "compiling" in cold.stderr
    assert "NUMBA_CACHE_DIR" in cold.stderr


def test_a_report_survives_a_terminal_without_unicode(predict):
    inspect = [*predict[:3], "inspect", predict[-1]]
    result = subprocess.run(inspect, env={**os.environ, "PYTHONIOENCODING": "ascii"}, check=True, **PIPES)
    assert r"gr\xfcn" in result.stdout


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
