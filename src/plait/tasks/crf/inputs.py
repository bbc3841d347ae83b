"""The estimator's X, y and sample weights, checked."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from plait.data.attributes import words_of
from plait.errors import InputError
from plait.kernels import Floats

Sequences = Iterable[Sequence[Any]]


def sequences(X: Sequences) -> Iterator[list[Any]]:
    return (words_of(sequence, number) for number, sequence in enumerate(_column(X, "X")))


def label_lists(y: Sequences, lengths: list[int] | None = None) -> list[list[Any]]:
    """`lengths` are those of the sequences of X."""
    answers = []
    for number, given in enumerate(_column(y, "y")):
        if not isinstance(given, Iterable):
            raise InputError(f"y must have a list of labels for each sequence, but sequence {number} has {given!r}")
        answers.append(list(_column(given, f"sequence {number} of y")))
        if set(map(type, answers[-1])) != {str} and not all(map(_is_label, answers[-1])):
            place = list(map(_is_label, answers[-1])).index(False)
            raise InputError(f"word {place} of sequence {number} has {answers[-1][place]!r}, which is not a label")
    if lengths is not None:
        _check_lengths(lengths, answers)
    return answers


def importance(sample_weight: Sequence[float] | None, count: int) -> Floats:
    weights = np.ones(count) if sample_weight is None else np.array(sample_weight, dtype=np.float64)
    if weights.shape != (count,) or not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise InputError(f"sample_weight must be {count:,} numbers from 0 up, one for each sequence, and not all 0")
    return weights


def _column(values: Any, name: str) -> Iterable[Any]:
    """A loop over a data frame would give the names of its columns."""
    if values is None:
        raise InputError(f"{name} must be a list with an entry for each sequence, not None")
    if not hasattr(values, "columns"):
        return values
    if len(values.columns) != 1:
        raise InputError(
            f"{name} is a data frame of {len(values.columns)} columns; pass one column, "
            "or if its rows are words, a list with a part of it for each sequence"
        )
    return values[values.columns[0]]


def _is_label(label: Any) -> bool:
    """NaN differs from itself, pandas's NA will not say, and a list has no hash."""
    try:
        hash(label)
        return label is not None and bool(label == label)
    except TypeError:
        return False


def _check_lengths(lengths: list[int], labels: list[list[Any]]) -> None:
    if len(lengths) != len(labels):
        raise InputError(f"X has {len(lengths):,} sequences, but y has {len(labels):,}")
    for number, (length, given) in enumerate(zip(lengths, labels)):
        if length != len(given):
            raise InputError(f"sequence {number} has {length} words, but {len(given)} labels")
    if not any(lengths):
        raise InputError("there are no words in X")
