"""A Dask cluster on loopback gives the results of one process."""

import json
import os

import numpy as np
import pytest
from corpora import FIXTURES, bitext, clauses, columns, hidden, saved_model, translations, write
from distributed import Client, LocalCluster

import plait
from plait.kernels import shards
from plait.learning import batches
from plait.store import model_file

TRAIN = clauses(300)


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def both(client):
    """A function's result without the cluster, and with it."""

    def run(function):
        local = function()
        plait.set_cluster(client)
        return local, function()

    yield run
    plait.set_cluster(None)


def test_the_work_is_done_elsewhere(both):
    local, remote = both(
        lambda: list(shards.Shards(range(20)).map(lambda a, b: (a + b, os.getpid()), shards.place(100)))
    )
    assert [each for each, _ in remote] == [each for each, _ in local] == list(range(100, 120))
    assert os.getpid() not in {process for _, process in remote}


def test_the_estimator(both):
    X, y = [[{"w": row[0]} for row in rows] for rows in TRAIN], [[row[2] for row in rows] for rows in TRAIN]
    local, remote = both(lambda: plait.CRF(c1=0.1, max_iterations=5).fit(X, y).predict_marginals(X).tolist())
    assert local == remote


def test_a_worker_may_die_midway(both, client, tmp_path):
    def kill_one(state):
        if state.epoch == 2 and state.stage == "training" and shards._client:
            holder = max(client.has_what().items(), key=lambda each: len(each[1]))[0]
            os.kill(client.run(os.getpid)[holder], 9)

    def train():
        plait.tasks.Tagger(3, 1, optimizer="lbfgs", epochs=5).fit(TRAIN, progress=kill_one).save(tmp_path / "model")
        return model_file.read(tmp_path / "model").arrays

    before = set(client.run(os.getpid).values())
    local, remote = both(train)
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != before
    assert all(np.array_equal(local[name], remote[name]) for name in local)


@pytest.mark.parametrize("task", plait.tasks._CLASSES)
def test_every_task_predicts_there(task, both, tmp_path, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    case, model = (
        json.loads((FIXTURES / f"{task}-2.json").read_text("utf-8")),
        plait.load(saved_model(f"{task}-2", tmp_path)),
    )
    sent, send = [], shards._on_cluster
    monkeypatch.setattr(shards, "_on_cluster", lambda *given: sent.append(task) or send(*given))

    def predict():
        model.predict_file(case["input"], tmp_path / "out", **case["options"])
        return (tmp_path / "out").read_bytes()

    local, remote = both(predict)
    assert sent
    assert local == remote


def test_a_worker_gets_the_model_once_and_no_examples_but_its_own(both, client, monkeypatch):
    sizes, pickled = [], shards._pickled
    monkeypatch.setattr(shards, "_pickled", lambda *given: sizes.append(len(data := pickled(*given))) or data)
    monkeypatch.setattr(batches, "_MOST_CELLS", 5_000)
    plait.set_cluster(client)

    def largest_message(copies):
        sizes.clear()
        plait.tasks.Tagger(3, 1, optimizer="lbfgs", epochs=1).fit(TRAIN * copies, calibrate=False)
        return max(sizes), sum(sizes)

    (_, once), (largest, total) = largest_message(1), largest_message(9)
    assert largest < total / 6
    assert total > 4 * once


def test_every_worker_trains_the_weights_that_its_shards_read(both, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_CELLS", 1_000)

    def objectives():
        states = []
        plait.tasks.Tagger(3, 1, optimizer="lbfgs", epochs=3).fit(TRAIN, progress=states.append, calibrate=False)
        return [state.loss for state in states]

    local, remote = both(objectives)
    assert local == remote
    assert len(local) == 3


def test_commands(command, client):
    text, train = write("text", bitext(translations(80), links=False)), write("train", columns(hidden(TRAIN, 0.5)))
    runs = ["align", text, "--probabilities"], ["train", "hmm", train, "-o", "model", "--unknown", "?", "--epochs", 3]
    runs += (["predict", "model", train, "--probabilities"],)
    for arguments in runs:
        local = command(*arguments), command.errors
        try:
            assert (command(*arguments, "--cluster", client.scheduler.address), command.errors) == local
        finally:
            shards._client.close()
            plait.set_cluster(None)
