import numpy as np
import pytest

from plait.features.weights import round_off
from plait.learning.weights import Weights
from plait.store import model_file
from plait.store.packing import pack, unpack


def test_rounded_weights_bytes_and_long_settings_take_little_room_and_come_back_whole(rng, tmp_path):
    values = rng.normal(0, 0.05, 2**19).astype(np.float32)
    round_off(weights := Weights(values), 1 / 64)
    assert np.abs(weights.values - values).max() <= 1 / 128
    arrays = {"weights": weights.values, "bytes": rng.integers(4, size=(2**18, 2), dtype=np.uint8)}
    settings = {"words": ["a word"] * 2**16}
    model_file.write(path := tmp_path / "model", model_file.ModelState("task", settings, arrays))
    assert path.stat().st_size < 2**20
    saved = model_file.read(path)
    assert saved.settings == settings
    for name, array in arrays.items():
        np.testing.assert_array_equal(saved.arrays[name], array, strict=True)


@pytest.mark.parametrize("size", [0, 2**19 - 1, 2**19 + 1, 2**40])
def test_a_stream_of_bytes_must_have_the_size_that_is_claimed(size):
    written, _ = pack({"bytes": np.zeros(2**19, dtype=np.uint8)})
    with pytest.raises(ValueError, match=r"size out of range|wrong length"):
        unpack(written, {"bytes": [size]})
