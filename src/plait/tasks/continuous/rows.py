"""Grouping the rows of a table: into shards, by series, and by which values they lack."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from plait.data.measurements.numbers import Measurements
from plait.kernels import Floats, Ints

# Rows of the table, and the lengths of the series that they make.
Shard = tuple[Floats, Ints]
_SHARD_ROWS = 4_096


def in_shards(table: Measurements, are_independent: bool = False) -> list[Shard]:
    """Consecutive rows. A series stays whole, and one that is much longer than its neighbours goes alone."""
    if are_independent:
        return [
            (each, np.array([len(each)]))
            for each in np.split(table.values, range(_SHARD_ROWS, len(table.values), _SHARD_ROWS))
        ]
    groups, longest = [list[int]()], 0
    for length in table.lengths.tolist():
        if groups[-1] and max(longest, length) * (len(groups[-1]) + 1) > 4 * _SHARD_ROWS:
            groups, longest = [*groups, []], 0
        groups[-1].append(length)
        longest = max(longest, length)
    return list(zip(np.split(table.values, np.cumsum(list(map(sum, groups)))[:-1]), map(np.array, groups)))


def is_live(lengths: Ints) -> np.ndarray:
    return np.arange(lengths.max()) < lengths[:, None]


def by_series(rows: Floats, lengths: Ints) -> Floats:
    """(series, steps, ...), padded with 0."""
    if (lengths == lengths[0]).all():
        return rows.reshape(len(lengths), lengths[0], *rows.shape[1:])
    batch = np.zeros((len(lengths), lengths.max(), *rows.shape[1:]))
    batch[is_live(lengths)] = rows
    return batch


def by_row(batch: np.ndarray, lengths: Ints) -> np.ndarray:
    return batch.reshape(-1, *batch.shape[2:]) if (lengths == lengths[0]).all() else batch[is_live(lengths)]


def by_pattern(values: Floats) -> Iterator[tuple[np.ndarray, Any]]:
    """Each set of observed columns, with the rows that have just those."""
    if not (is_missing := np.isnan(values)).any():
        yield np.ones(values.shape[1], dtype=bool), slice(None)
        return
    patterns, numbers, counts = np.unique(is_missing, axis=0, return_inverse=True, return_counts=True)
    yield from zip(~patterns, np.split(np.argsort(numbers.reshape(-1), kind="stable"), counts.cumsum()[:-1]))
