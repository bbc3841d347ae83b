"""The features that a model knows, and the row of its weights that each one has."""

from typing import Any, NamedTuple

import numpy as np

from plait.features.hashing import ABSENT, ODD, Hashes
from plait.features.weights import move_rows
from plait.kernels import Ints, inline, kernel
from plait.kernels.compiler.memory import flat, prefetch
from plait.kernels.threads import map_all, slices
from plait.learning.weights import Weights, row_sizes

_AHEAD, _LOOK_UP_COST, _FIRST_ROOM = 16, 100, 1024
# For a kernel: the keys, where each bucket of them starts, and the shift from a key to its bucket.
Buckets = tuple[Hashes, Ints, np.uint64]


class FeatureIndex:
    """Sorted hashes. They are spread evenly, so their leading bits say where to look, and nothing is built on load."""

    def __init__(self, keys: Hashes) -> None:
        if (keys[1:] <= keys[:-1]).any():
            raise ValueError("feature keys are out of order")
        self.keys = keys
        bits = max(len(keys).bit_length(), 1)
        shift = np.uint64(64 - bits)
        in_bucket = np.bincount((keys >> shift).astype(np.int64), minlength=2**bits)
        self.buckets: Buckets = keys, np.concatenate([[0], in_bucket.cumsum()]).astype(np.int32), shift

    @classmethod
    def of(cls, hashes: Hashes, most: int, fewest: int = 1) -> "FeatureIndex":
        return Tally.of(hashes).commonest(most, fewest)

    def joined(self, earlier: "FeatureIndex", *weights: Weights) -> "FeatureIndex":
        """With an earlier model's features too. Its weights move to their new rows."""
        both = FeatureIndex(np.union1d(self.keys, earlier.keys)) if len(earlier) else self
        for table in weights:
            move_rows(table, slice(None), both.rows(earlier.keys), len(both))
        return both

    def pruned(self, *weights: Weights, least: float | None = None) -> "FeatureIndex":
        """Without the features that training barely moved, whose rows go too. That is about half, at no cost.

        With `least`, a feature stays only if one of its weights is that large.
        """
        sizes = np.max([row_sizes(table.values) for table in weights], axis=0)
        kept = sizes >= (min(0.04, sizes.max(initial=0.0) / 100) if least is None else least)
        for table in weights:
            move_rows(table, kept, slice(None), int(kept.sum()))
        return FeatureIndex(self.keys[kept])

    def __len__(self) -> int:
        return len(self.keys)

    def rows(self, hashes: Hashes) -> Ints:
        """Row numbers in the shape of `hashes`, and -1 for a feature that is not known."""
        every, rows = hashes.reshape(-1), np.empty(hashes.size, dtype=np.int32)
        map_all(lambda part: find_rows(self.buckets, every[part], rows[part]), slices(len(rows), _LOOK_UP_COST))
        return rows.reshape(hashes.shape)


class Tally(NamedTuple):
    """The distinct features of a corpus in the order of their first use, and each occurrence's number among them."""

    keys: Hashes
    counts: Ints
    numbers: Ints

    @classmethod
    def of(cls, hashes: Hashes) -> "Tally":
        every, numbers = hashes.ravel(), np.empty(hashes.size, dtype=np.int32)
        keys, counts, used, done = np.empty(0, np.uint64), np.empty(0, np.int32), 0, 0
        while done < hashes.size:
            room = max(len(keys), _FIRST_ROOM)
            keys, counts = np.pad(keys, (0, room)), np.pad(counts, (0, room))
            slots, shift = np.full(2 * len(keys), -1, np.int32), 64 - len(keys).bit_length()
            used, done = _tally(every, numbers, keys, counts, slots, shift, used, done)
        return cls(keys[:used], counts[:used], numbers.reshape(hashes.shape))

    def commonest(self, most: int, fewest: int = 1) -> FeatureIndex:
        """Every feature that occurs `fewest` times; or, if those are over `most`, the ones common enough to fit."""
        counts = np.where(self.keys == ABSENT, 0, self.counts)
        too_rare = np.partition(counts, -most - 1)[-most - 1] if len(counts) > most else 0
        return FeatureIndex(np.sort(self.keys[counts > max(too_rare, fewest - 1)]))


@kernel
def _tally(
    hashes: Hashes, numbers: Ints, keys: Hashes, counts: Ints, slots: Ints, shift: int, used: int, done: int
) -> tuple[int, int]:
    """By open addressing, until `keys` is full. Returns how many keys are `used` and hashes `done`."""
    for number in range(used):
        slots[_slot_of(keys[number], keys, slots, shift)] = number
    for i in range(done, len(hashes)):
        if used == len(keys):
            return used, i
        prefetch(slots, _home(hashes[min(i + 2 * _AHEAD, len(hashes) - 1)], shift))
        prefetch(keys, slots[_home(hashes[min(i + _AHEAD, len(hashes) - 1)], shift)])
        slot = _slot_of(hashes[i], keys, slots, shift)
        if slots[slot] < 0:
            slots[slot], keys[used], used = used, hashes[i], used + 1
        numbers[i] = slots[slot]
        counts[slots[slot]] += 1
    return used, len(hashes)


@inline
def _home(key: np.uint64, shift: int) -> Any:
    """A program's own keys may be small numbers, which their leading bits would not spread."""
    return np.int64(key * ODD >> np.uint64(shift))


@inline
def _slot_of(key: np.uint64, keys: Hashes, slots: Ints, shift: int) -> int:
    slot = _home(key, shift)
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def by_first_use(rows: Ints, count: int) -> Ints:
    """A new place for each of `count` rows, and -1 at the end for none.

    Most features occur in one sentence only. In this order they lie side by side, and training reads them as a run.
    """
    places, taken = np.full(count + 1, -1, dtype=np.int32), 0
    for i in range(len(rows) + count):
        row = rows[i] if i < len(rows) else i - len(rows)
        if row >= 0 and places[row] < 0:
            places[row], taken = taken, taken + 1
    return places


@kernel
def renumbered(numbers: Ints, new: Ints) -> Ints:
    """`new[numbers]` in place. NumPy would first widen every number to 64 bits."""
    every = flat(numbers)
    for i in range(len(every)):
        every[i] = new[every[i]]
    return numbers


@inline
def find_row(buckets: Buckets, key: np.uint64) -> int:
    keys, starts, shift = buckets
    if not len(keys):
        return -1
    # No branch depends on the first two keys of the bucket, which nearly always settle it.
    row = min(starts[key >> shift], len(keys) - 1)
    row += (keys[row] < key) & (row + 1 < len(keys))
    row += (keys[row] < key) & (row + 1 < len(keys))
    while keys[row] < key and row + 1 < len(keys):
        row += 1
    return row if keys[row] == key else -1


@kernel
def find_rows(buckets: Buckets, hashes: Hashes, rows: Ints) -> None:
    """Both reads of a look-up usually miss the cache, so each is asked for well ahead."""
    (keys, starts, shift), last = buckets, len(hashes) - 1
    for key in hashes[: 2 * _AHEAD]:
        prefetch(starts, np.int64(key >> shift))
    for key in hashes[:_AHEAD]:
        prefetch(keys, starts[key >> shift])
    for i, key in enumerate(hashes):
        prefetch(starts, np.int64(hashes[min(i + 2 * _AHEAD, last)] >> shift))
        prefetch(keys, starts[hashes[min(i + _AHEAD, last)] >> shift])
        rows[i] = find_row(buckets, key)
