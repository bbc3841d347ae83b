"""Grouping the rows of a table: into shards, by series, and by which values they lack."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from plait.data.measurements.numbers import Measurements
from plait.kernels import Bools, Floats, Ints

_SHARD_ROWS = 4_096


class Sums(dict[str, Any]):
    """Expected sufficient statistics of some rows, by name."""

    def add(self, part: Mapping[str, Any]) -> None:
        self.update({name: self.get(name, 0.0) + amount for name, amount in part.items()})


class Shard(NamedTuple):
    """Consecutive rows of a table, the lengths of the series that they make, and their place among its shards."""

    values: Floats
    lengths: Ints
    number: int = 0

    @property
    def is_live(self) -> Bools:
        return np.arange(self.lengths.max()) < self.lengths[:, None]

    def by_series(self, rows: Floats) -> Floats:
        """(series, steps, ...), padded with 0."""
        shape = (len(self.lengths), self.lengths.max(), *rows.shape[1:])
        if not np.ptp(self.lengths):
            return rows.reshape(shape)
        batch = np.zeros(shape)
        batch[self.is_live] = rows
        return batch

    def by_row(self, batch: np.ndarray) -> np.ndarray:
        return batch[self.is_live] if np.ptp(self.lengths) else batch.reshape(-1, *batch.shape[2:])


def each_series(table: Measurements) -> list[Shard]:
    return _split(table.values, [[length] for length in table.lengths.tolist()])


def in_shards(table: Measurements, are_independent: bool = False) -> list[Shard]:
    """A series stays whole, and one that is much longer than its neighbours goes alone."""
    if are_independent:
        count = len(table.values)
        return _split(table.values, [[min(_SHARD_ROWS, count - start)] for start in range(0, count, _SHARD_ROWS)])
    groups, longest = [list[int]()], 0
    for length in table.lengths.tolist():
        if groups[-1] and max(longest, length) * (len(groups[-1]) + 1) > 4 * _SHARD_ROWS:
            groups, longest = [*groups, []], 0
        groups[-1].append(length)
        longest = max(longest, length)
    return _split(table.values, groups)


def _split(values: Floats, groups: list[list[int]]) -> list[Shard]:
    parts = np.split(values, np.cumsum(list(map(sum, groups)))[:-1])
    return [Shard(rows, np.array(lengths), number) for number, (rows, lengths) in enumerate(zip(parts, groups))]


def by_pattern(values: Floats) -> Iterator[tuple[Bools, Any]]:
    """Each set of observed columns, with the rows that have just those."""
    if not (is_missing := np.isnan(values)).any():
        yield np.ones(values.shape[1], dtype=bool), slice(None)
        return
    patterns, numbers, counts = np.unique(is_missing, axis=0, return_inverse=True, return_counts=True)
    yield from zip(~patterns, np.split(np.argsort(numbers.reshape(-1), kind="stable"), counts.cumsum()[:-1]))
