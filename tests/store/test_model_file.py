import errno
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from corpora import clauses

import plait
from plait.store import model_file, packing


@pytest.fixture(scope="module")
def tagger():
    return plait.tasks.Tagger(epochs=1).fit(clauses(10))


@pytest.fixture
def path(tagger, tmp_path):
    tagger.save(tmp_path / "mödel")
    return tmp_path / "mödel"


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_save_leaves_the_old_file(tagger, path, monkeypatch, fault):
    path.write_bytes(b"the old model")

    def fail(_):
        raise fault

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(type(fault)):
        tagger.save(path)
    assert path.read_bytes() == b"the old model"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda data: b"", "cut off"),
        (lambda data: data[: len(data) // 2].ljust(len(data), b"\0"), "checksum is wrong"),
        (lambda data: pickle.dumps({"weights": [1.0]}), "not a plait model"),
        (lambda data: safetensors.numpy.save({"a": np.zeros(1)}), "not a plait model"),
        (lambda data: safetensors.numpy.save({}, {"plait": json.dumps({"format_version": 99})}), "version 99"),
    ],
)
def test_a_foreign_file_is_named(path, damage, cause):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(plait.InputError, match=f"mödel: .*{cause}"):
        plait.load(path)


def test_settings_are_not_in_the_header_whose_size_is_limited(path):
    saved = model_file.read(path)
    model_file.write(path, saved._replace(settings=saved.settings | {"vocabulary": ["word"] * 100_000}))
    assert int.from_bytes(path.read_bytes()[:8], "little") < 2_000
    assert len(model_file.read(path).settings["vocabulary"]) == 100_000


def test_every_array_and_setting_is_checked(path):
    saved = model_file.read(path)
    # Any number of words may be known, but every other array has a size that the settings imply.
    sized = saved.arrays.keys() - {"known_words"}
    shortened = [saved._replace(arrays={**saved.arrays, name: saved.arrays[name][1:]}) for name in sized]
    wrong = [saved._replace(settings={**saved.settings, name: "?"}) for name in saved.settings]
    for damaged in shortened + wrong:
        model_file.write(path, damaged)
        with pytest.raises(plait.InputError, match="damaged"):
            plait.load(path)


def test_sparse_weights_are_packed_without_loss(tmp_path):
    rng = np.random.default_rng(0)
    sparse = (rng.integers(-99, 99, (999, 7)) * (rng.random((999, 7)) < 0.1) / 64).astype(np.float32)
    for weights, is_small in [(sparse, True), (sparse / np.float32(3), False)]:
        model_file.write(tmp_path / "model", model_file.ModelState("any", {}, {"weights": weights}))
        assert ((tmp_path / "model").stat().st_size < weights.nbytes / 8) == is_small
        np.testing.assert_array_equal(model_file.read(tmp_path / "model").arrays["weights"], weights)
    with pytest.raises(ValueError, match="wrong length"):
        packing.unpack(packing.pack({"weights": sparse})[0], {"weights": (5, 7)})


@pytest.mark.parametrize("arguments", [("inspect", "graph"), ("predict", "graph", "graph"), ("compile", "graph")])
def test_a_command_names_a_file_that_holds_no_task(command, arguments):
    plait.save({"bias": plait.Weights([1.0])}, "graph")
    assert "holds the weights of a graph" in command(*arguments, fails=True)
