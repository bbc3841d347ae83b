import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from corpora import FIXTURES, clauses, saved_model

import plait

QUERIES = [" ".join(row[0] for row in each) for each in clauses(40)]


def run(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("task", ["tagger", "intent", "pipeline"])
def test_after_compiling_a_prediction_needs_no_other_kernel(task, tmp_path):
    program = """
import gc, json, numba, pathlib, plait, sys
from plait.cli.compile import compile_kernels
def loaded():
    return sum(len(each.signatures) for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher)
compile_kernels(sys.argv[1])
before, case = loaded(), json.loads((path := pathlib.Path(sys.argv[2])).read_text("utf-8"))
plait.load(sys.argv[1]).predict_file(path.with_name(case["input"]), sys.argv[3], **case["options"])
print(before, loaded())
"""
    before, after = run(
        program, saved_model(f"{task}-2", tmp_path), FIXTURES / f"{task}-2.json", tmp_path / "out"
    ).split()
    assert before == after != "0"


@pytest.mark.parametrize("task", plait.tasks._CLASSES)
def test_it_has_a_sample_for_a_model_of_each_task(task, command, tmp_path):
    command("compile", saved_model(f"{task}-2", tmp_path))
    assert task in command.errors


def test_threads_share_a_model(tmp_path):
    model = plait.load(saved_model("intent-3", tmp_path))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda query: model.predict([query])[0], QUERIES)) == model.predict(QUERIES)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_workers_forked_after_the_threads_have_started(tmp_path):
    program = """
import multiprocessing, sys, plait
plait.set_threads(2)
model, queries = plait.load(sys.argv[1]), sys.argv[2:] * 30
wanted = model.predict(queries)
def answer(_):
    return model.predict(queries) == wanted
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(answer, range(4)).get(60))
"""
    assert run(program, saved_model("intent-3", tmp_path), *QUERIES).strip() == str([True] * 4)
