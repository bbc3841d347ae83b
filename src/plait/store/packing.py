"""Small files for sparse weights, with no loss.

A matrix whose entries all fit float16 is two zlib streams: a bit for each entry that is not 0, and those entries' low
bytes followed by their high bytes. A large array of bytes is one stream.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_FEWEST, _FEWEST_BYTES, _MOST = 1_024, 2**19, 2**28
_PARTS = ("mask", "values")
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def pack(arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], dict[str, tuple[int, ...]]]:
    """The arrays to write, and the shapes of those that were packed."""
    written, shapes = dict(arrays), {}
    for name, array in arrays.items():
        if array.dtype == np.uint8 and _FEWEST_BYTES <= array.size <= _MOST:
            is_text = name.endswith(".json")
            written[f"{name}:bytes"], shapes[name] = _deflated(array, is_text), written.pop(name).shape
        if array.dtype != np.float32 or not _FEWEST <= array.size <= _MOST:
            continue
        values = array[mask := array != 0]
        if np.abs(values).max(initial=0.0) < 6e4 and np.array_equal(halves := values.astype("<f2"), values):
            streams = np.packbits(mask), halves.view(np.uint8).reshape(-1, 2).T
            for part, stream in zip(_PARTS, streams):
                written[f"{name}:{part}"] = _deflated(stream)
            shapes[name] = written.pop(name).shape
    return written, shapes


def unpack(arrays: Mapping[str, np.ndarray], shapes: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
    """Raises ValueError or zlib.error if the streams do not fit the shapes."""
    whole = dict(arrays)

    def restore(name: str) -> np.ndarray:
        if not 0 < (size := math.prod(shapes[name])) <= _MOST:
            raise ValueError(f"array {name} has a size out of range")
        if f"{name}:bytes" in whole:
            return _inflated(whole.pop(f"{name}:bytes"), size).reshape(shapes[name]).copy()
        mask = np.unpackbits(_inflated(whole.pop(f"{name}:mask"), -(-size // 8)), count=size).view(bool)
        places, array = np.flatnonzero(mask), np.zeros(size, dtype=np.float32)
        low, high = _inflated(whole.pop(f"{name}:values"), 2 * len(places)).reshape(2, -1)
        array[places] = _HALVES.take(high.astype(np.uint16) << 8 | low)
        return array.reshape(shapes[name])

    # This is most of the time that a large model takes to load, and it needs no lock.
    with ThreadPoolExecutor(2) as pool:
        restored = dict(zip(shapes, pool.map(restore, shapes)))
    return whole | restored


def _deflated(array: np.ndarray, is_text: bool = False) -> np.ndarray:
    """Weights have runs but no phrases, and looking for those would double both the time and the size."""
    stream = zlib.compressobj(strategy=zlib.Z_DEFAULT_STRATEGY if is_text else zlib.Z_RLE)
    return np.frombuffer(stream.compress(array.tobytes()) + stream.flush(), dtype=np.uint8)


def _inflated(stream: np.ndarray, size: int) -> np.ndarray:
    """Never much more than `size` bytes, whatever the stream claims."""
    if len(content := zlib.decompressobj().decompress(stream.tobytes(), size + 1)) != size:
        raise ValueError("a packed array has the wrong length")
    return np.frombuffer(content, dtype=np.uint8)
