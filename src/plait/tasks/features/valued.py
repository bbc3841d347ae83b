"""Real-valued features over whole arrays of parts, hashed into one table of weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.kernels import Bools, Floats, Ints, kernel
from plait.tasks.features.hashing import ODD, Hashes

# What a feature is about, or 0 for a weight that all parts share, and its value. Both broadcast over the parts.
Feature = tuple[Hashes | Ints | int, Floats | float]


class Sparse(NamedTuple):
    """The arguments of `Weights.select`."""

    rows: Ints
    strengths: Floats


def conjoin(*keys: Hashes | Ints | Bools) -> Hashes:
    joined = keys[0].astype(np.uint64)
    for key in keys[1:]:
        joined = (joined + np.uint64(1)) * ODD + key.astype(np.uint64)
    return joined


def hashed(group: int, features: Sequence[Feature], shape: tuple[int, ...], bits: int) -> Sparse:
    """(*shape, features). A feature's row depends on its key, its place in the list, and the `group` of the list."""
    rows, strengths = np.empty((len(features), *shape), np.int32), np.empty((len(features), *shape), np.float32)
    for number, (key, value) in enumerate(features):
        keys = np.array(key, dtype=np.uint64, order="C")
        _to_rows(keys.reshape(-1), 1000 * group + number, bits)
        rows[number], strengths[number] = keys, value
    return Sparse(np.moveaxis(rows, 0, -1), np.moveaxis(strengths, 0, -1))


@kernel
def _to_rows(keys: Hashes, place: int, bits: int) -> None:
    salt = np.uint64(place) * np.uint64(0x632BE59BD9B4E019)
    for i in range(len(keys)):
        salted = keys[i] + salt
        keys[i] = (salted ^ (salted >> np.uint64(29))) * ODD >> np.uint64(64 - bits)
