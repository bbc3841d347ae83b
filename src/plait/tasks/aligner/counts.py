"""Counts under hashed keys. Their memory follows the number of different keys, however often each is added."""

import numpy as np

from plait.features.hashing import ODD, Hashes
from plait.kernels import Floats, inline, kernel
from plait.kernels.compiler.memory import prefetch
from plait.store.model_file import ModelState

_FULLEST = 0.7
_AHEAD = 16


class Counts:
    """An open-addressing table. A slot holds its key and then its `width` counts, so a look-up reads one cache line."""

    def __init__(self, width: int = 1) -> None:
        self._slots, self._used = np.zeros((1024, 1 + width), dtype=np.uint64), 0

    @classmethod
    def from_saved(cls, saved: ModelState, name: str, width: int = 1) -> "Counts":
        counts, keys = cls(width), saved.array(f"{name}.keys", np.uint64)
        counts.add(keys, saved.amounts(f"{name}.counts", (len(keys), width)))
        return counts

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        used = self._slots[self._slots[:, 0] != 0]
        return {f"{name}.keys": used[:, 0].copy(), f"{name}.counts": used.view(np.float64)[:, 1:].astype(np.float32)}

    def __len__(self) -> int:
        return self._used

    def add(self, keys: Hashes, counts: Floats) -> None:
        if self._used + len(keys) > _FULLEST * len(self._slots):
            old, size = self._slots, 2 ** int((self._used + len(keys)) / _FULLEST).bit_length()
            self._slots = np.zeros((size, old.shape[1]), dtype=np.uint64)
            _move(old, self._slots)
        rows = np.ascontiguousarray(counts, dtype=np.float64).reshape(len(keys), self._slots.shape[1] - 1)
        self._used += _add(self._slots, self._slots.view(np.float64), keys, rows)

    def of(self, keys: Hashes) -> Floats:
        """(..., width) in float32, as they are saved. An unknown key has counts of 0."""
        return _look_up(self._slots, self._slots.view(np.float64), keys.reshape(-1)).reshape(*keys.shape, -1)


@inline
def _home(slots: Hashes, key: np.uint64) -> int:
    return int(((key | np.uint64(1)) * ODD >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32))


@inline
def _slot(slots: Hashes, key: np.uint64) -> int:
    """Where the key is, or else the empty slot where it would go. Keys are stored odd, so that 0 can mean empty."""
    slot = np.int64(_home(slots, key))
    while slots[slot, 0] != 0 and slots[slot, 0] != key | np.uint64(1):
        slot = (slot + 1) & (len(slots) - 1)
    return int(slot)


@kernel
def _move(old: Hashes, slots: Hashes) -> None:
    for row in old:
        if row[0] != 0:
            slot = _slot(slots, row[0])
            for column in range(len(row)):
                slots[slot, column] = row[column]


@kernel
def _add(slots: Hashes, totals: Floats, keys: Hashes, counts: Floats) -> int:
    new = 0
    for i, key in enumerate(keys):
        prefetch(slots, _home(slots, keys[min(i + _AHEAD, len(keys) - 1)]))
        slot = _slot(slots, key)
        new += slots[slot, 0] == 0
        slots[slot, 0] = key | np.uint64(1)
        for column in range(counts.shape[1]):
            totals[slot, 1 + column] += counts[i, column]
    return new


@kernel
def _look_up(slots: Hashes, totals: Floats, keys: Hashes) -> Floats:
    counts = np.empty((len(keys), slots.shape[1] - 1), dtype=np.float32)
    for i, key in enumerate(keys):
        prefetch(slots, _home(slots, keys[min(i + _AHEAD, len(keys) - 1)]))
        slot = _slot(slots, key)
        for column in range(counts.shape[1]):
            counts[i, column] = totals[slot, 1 + column]
    return counts
