"""SIGTERM ends a command as Ctrl-C does."""

import signal
from contextlib import nullcontext
from pathlib import Path

import pytest
from corpora import clauses, columns, write

from plait.cli import main
from plait.tasks import Tagger

TRAIN = ["train", "tagger", "train", "-o", "model", "--epochs", "3"]


def terminate(*_):
    assert callable(signal.getsignal(signal.SIGTERM)), "the signal would end the test run"
    signal.raise_signal(signal.SIGTERM)


def files_after_sigterm(monkeypatch):
    write("train", columns(clauses(10)))
    monkeypatch.setattr("sys.argv", ["plait", *TRAIN])
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == 128 + signal.SIGTERM
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    return sorted(path.name for path in Path().iterdir())


def test_training_leaves_a_checkpoint_in_spite_of_a_second_signal(command, monkeypatch):
    save = Tagger.save
    with monkeypatch.context() as patch:
        patch.setattr("plait.cli.fitting.progress_bar", lambda: nullcontext(terminate))
        patch.setattr(Tagger, "save", lambda *arguments: terminate() or save(*arguments))
        assert files_after_sigterm(patch) == ["model.checkpoint", "train"]
    command(*TRAIN, "--resume")
    assert Path("model").exists()


def test_saving_leaves_the_old_model_and_no_temporary_file(command, monkeypatch):
    write("model", "old")
    monkeypatch.setattr("plait.data.files.shutil.copymode", lambda old, _: old.name == "model" and terminate())
    assert files_after_sigterm(monkeypatch) == ["model", "train"]
    assert Path("model").read_text("utf-8") == "old"
