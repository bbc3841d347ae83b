"""Small files for sparse weights, with no loss.

A matrix whose entries all fit float16, and half of which are 0, is two zlib streams: a bit for each entry that is
not 0, and those entries' low bytes followed by their high bytes.
"""

import math
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

_FEWEST, _MOST = 1_024, 2**28
_PARTS = ("mask", "values")


def pack(arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], dict[str, tuple[int, ...]]]:
    """The arrays to write, and the shapes of those that were packed."""
    written, shapes = dict(arrays), {}
    for name, array in arrays.items():
        if array.dtype != np.float32 or not _FEWEST <= array.size <= _MOST or 2 * np.count_nonzero(array) > array.size:
            continue
        values = array[mask := array != 0]
        if np.abs(values).max(initial=0.0) < 6e4 and np.array_equal(halves := values.astype("<f2"), values):
            streams = np.packbits(mask), halves.view(np.uint8).reshape(-1, 2).T
            for part, stream in zip(_PARTS, streams):
                written[f"{name}:{part}"] = np.frombuffer(zlib.compress(stream.tobytes(), 4), dtype=np.uint8)
            shapes[name] = written.pop(name).shape
    return written, shapes


def unpack(arrays: Mapping[str, np.ndarray], shapes: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
    """Raises ValueError or zlib.error if the streams do not fit the shapes."""
    whole = dict(arrays)
    for name, shape in shapes.items():
        if not 0 < (size := math.prod(shape)) <= _MOST:
            raise ValueError(f"array {name} has a size out of range")
        mask = np.unpackbits(_inflated(whole.pop(f"{name}:mask"), -(-size // 8)), count=size).view(bool)
        places, whole[name] = np.flatnonzero(mask), np.zeros(shape, dtype=np.float32)
        low, high = _inflated(whole.pop(f"{name}:values"), 2 * len(places)).reshape(2, -1)
        whole[name].reshape(-1)[places] = (high.astype(np.uint16) << 8 | low).view(np.float16)
    return whole


def _inflated(stream: np.ndarray, size: int) -> np.ndarray:
    """Never much more than `size` bytes, whatever the stream claims."""
    if len(content := zlib.decompressobj().decompress(stream.tobytes(), size + 1)) != size:
        raise ValueError("a packed array has the wrong length")
    return np.frombuffer(content, dtype=np.uint8)
