import numpy as np
import pytest
from hypothesis import settings

import plait
from plait.cli import main

# The first call of a kernel compiles it, so no deadline makes sense.
settings.register_profile("plait", deadline=None, derandomize=True, max_examples=40, database=None)
settings.load_profile("plait")
pytest.register_assert_rewrite("plait.testing")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def on_threads():
    """Calls a function under a given thread count."""

    def call(count, function):
        previous = plait.set_threads(count)
        try:
            return function()
        finally:
            plait.set_threads(previous)

    return call


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `plait` in a scratch folder and returns its output. With `fails`, returns its one line of complaint.

    If `fails` is None, either will do.
    """
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["plait", *map(str, arguments)])
        previous = plait.set_threads(2)
        with pytest.raises(SystemExit) as stop:
            main()
        plait.set_threads(previous)
        output, errors = capsys.readouterr()
        run.errors = errors
        if fails is False or (fails is None and not stop.value.code):
            assert not stop.value.code, (stop.value.code, errors)
            return output
        assert isinstance(stop.value.code, str)
        assert stop.value.code.isprintable()
        return stop.value.code

    return run
