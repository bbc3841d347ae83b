import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from corpora import bitext, clauses, columns, conllu, translations, write
from numpy.testing import assert_allclose
from tiny_encoder import save_tiny_encoder

import plait
from plait.nn.pretrained import Pretrained
from plait.store import model_file
from plait.tasks import Aligner, IntentModel, Parser, Tagger

TRAIN, TEST = clauses(40), clauses(10, seed=1)
TEXTS = [[row[0] for row in rows] for rows in TEST]


@pytest.fixture(scope="module")
def tiny_bert(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("bert"))


@pytest.fixture(params=["bilstm", "tuned", "frozen"])
def encoder(request, tiny_bert):
    if request.param == "tuned":
        return {"encoder": tiny_bert, "learning_rate": 0.03, "dropout": 0}
    return {"encoder": "bilstm"} if request.param == "bilstm" else {"encoder": tiny_bert, "freeze": True}


def reloaded(model, folder):
    model.save(folder / "model")
    loaded = plait.load(folder / "model")
    assert loaded.describe() == model.describe()
    return loaded


def test_a_factorial_tagger_learns_and_gives_every_word_a_tag(encoder, tmp_path):
    model = Tagger([2, 3], epochs=20, **encoder).fit(TRAIN)
    assert model.evaluate(TEST)["joint_accuracy"] > 90
    odd = [["the", "\u200d", "[SEP]", "dog"], [], TEXTS[0] * 100]
    assert [len(tags) for tags in model.predict(odd)] == [len(words) for words in odd]
    loaded, expected = reloaded(model, tmp_path), model.predict(TEXTS + odd)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda words: loaded.predict([words])[0], TEXTS + odd)) == expected


def test_an_intent_model_learns(tmp_path):
    records = [
        {"tokens": [row[0] for row in rows], "tags": [row[2] for row in rows], "intent": verb}
        for rows in TRAIN + TEST
        for verb in [next(row[0] for row in rows if row[1] == "VERB")]
    ]
    model = IntentModel(encoder="bilstm", epochs=10).fit(records[:40], records[40:])
    assert reloaded(model, tmp_path).evaluate(records[40:])["joint_accuracy"] >= 90


@pytest.mark.parametrize("order", [1, 2])
def test_a_parser_learns(order, tmp_path):
    train, test = write(tmp_path / "train", conllu(TRAIN)), write(tmp_path / "test", conllu(TEST))
    model = Parser(order, encoder="bilstm", epochs=8).fit(train)
    assert model.evaluate(test)["las"] > 90
    assert reloaded(model, tmp_path).predict(test) == model.predict(test)


def test_pairs_of_arcs_cannot_run_away(tmp_path):
    network = Parser(encoder="bilstm", epochs=1).fit(write(tmp_path / "train", conllu(TEST))).neural.network
    states = 1e4 * torch.randn(1, 4, network.encoder.width, generator=torch.Generator().manual_seed(0))
    for kind in ("siblings", "grandparents"):
        scores = network.score(kind, states.to(network.root.device), np.array([[0], [1], [2], [3]])).scores
        assert_allclose(abs(scores), 3)


def test_an_aligner_takes_similarities(tiny_bert, tmp_path):
    train, test = (write(tmp_path / str(seed), bitext(translations(30, seed))) for seed in (0, 1))
    model = Aligner(encoder=tiny_bert, epochs=2).fit(train, test)
    assert model.evaluate(test)["aer"] < 15
    assert reloaded(model, tmp_path).evaluate(test) == model.evaluate(test)


def test_each_word_of_a_long_text_is_read_with_context_on_both_sides(tiny_bert):
    encoder, words = Pretrained.named(tiny_bert).eval(), ["a"] * 600
    with torch.no_grad():
        (plain,) = encoder([words])
        for place in (0, 29, 30, 31, 45, 599):
            (changed,) = encoder([[*words[:place], "e", *words[place + 1 :]]])
            moved = np.flatnonzero((plain - changed).abs().amax(dim=(1, 2)) > 1e-5)
            assert set(range(max(place - 5, 0), min(place + 6, 600))) <= set(moved)


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    def interrupt(state):
        if state.epoch > 2.5:
            raise KeyboardInterrupt

    def fit(*arguments):
        return Tagger(encoder="bilstm", epochs=4).fit(TRAIN, TEST, *arguments)._saved().arrays

    with pytest.raises(KeyboardInterrupt):
        fit(interrupt, tmp_path / "state")
    with pytest.raises(plait.InputError, match="same data and settings"):
        Tagger(encoder="bilstm", epochs=4).fit(TEST, checkpoint=tmp_path / "state")
    seen = []
    resumed, unbroken = fit(seen.append, tmp_path / "state"), fit()
    assert seen[0].epoch > 2
    for name, array in unbroken.items():
        assert_allclose(resumed[name], array, atol=1e-2 if torch.cuda.is_available() else 0)


def test_two_processes_train_as_one(command):
    flags = [
        "train",
        "tagger",
        write("train", columns(TRAIN)),
        "--encoder",
        "bilstm",
        "--epochs",
        "1",
        "--dropout",
        "0",
    ]
    command(*flags, "-o", "one")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    loopback = ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    subprocess.run([*torchrun, *loopback, "-m", "plait", *flags, "-o", "two"], check=True, env=environment)
    one, two = model_file.read("one").arrays, model_file.read("two").arrays
    for name, array in one.items():
        assert np.abs(two[name] - array).mean() < 1e-4, name
    assert not Path("two.checkpoint").exists()


def test_misuse_is_explained(command, monkeypatch, tmp_path):
    train = ["train", "tagger", write("train", columns(TRAIN)), "-o", "model"]
    assert "no encoder can be loaded" in command(*train, "--encoder", tmp_path, fails=True)
    assert "only a pretrained encoder" in command(*train, "--freeze", fails=True)
    assert "no checkpoint" in command(*train, "--resume", fails=True)
    assert "with an encoder" in command(*train, "--optimizer", "adamw", fails=True)
    assert "cannot go with lbfgs" in command(*train, "--dropout", 0.5, "--optimizer", "lbfgs", fails=True)
    without_torch = "import sys; sys.modules['torch'] = None; from plait.cli import main; main()"
    run = subprocess.run([sys.executable, "-c", without_torch, *train, "--encoder", "bilstm"], capture_output=True)
    assert run.stderr.decode().splitlines()[-1].endswith("pip install 'plait[torch]'")
