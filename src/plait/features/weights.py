"""The float32 weights of task models, with what training needs to go on from them: new, widened, or in a file."""

import math
from collections.abc import Mapping

import numpy as np

from plait.kernels import Bools, Floats, Ints, kernel
from plait.learning.weights import Weights
from plait.store.model_file import ModelState

# Rare features are left out until the weights fit. Training keeps up to three copies of them.
MOST_WEIGHTS = 60_000_000
# A file has one byte for a row's squared gradients, on a log scale from this up, with this many steps to a doubling.
_LEAST_SQUARES, _STEPS = 0.01, 8
_STEP, _BLOCK_ROWS = 1 / 64, 2**16


def zeros(*shape: int) -> Weights:
    return _holding(np.zeros(shape, dtype=np.float32), np.zeros((shape[0], 1), dtype=np.float32))


def _holding(values: Floats, squared_gradients: Floats | None) -> Weights:
    """`Weights` would check and copy the values, and zeros cost no memory only until they are copied."""
    weights = Weights(values[:0])
    weights.values, weights.squared_gradients = values, squared_gradients
    return weights


def hash_table_size(features: int, most_bits: int) -> int:
    return 2 ** min(max(math.ceil(math.log2(features + 1)), 16), most_bits)


def to_arrays(named: Mapping[str, Weights]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {name: table.values for name, table in named.items()}
    for name, table in named.items():
        if table.squared_gradients is not None:
            parts = np.array_split(table.squared_gradients, len(table.values) // _BLOCK_ROWS + 1)
            arrays[f"{name}.squares"] = np.concatenate(list(map(_as_bytes, parts)))
    return arrays


def _as_bytes(squared_gradients: Floats) -> np.ndarray:
    steps = _STEPS * np.log2(1 + squared_gradients.max(axis=1) / _LEAST_SQUARES)
    return np.minimum(np.ceil(steps - 1e-3), 255).astype(np.uint8)


def saved_weights(saved: ModelState, name: str, *shape: int) -> Weights:
    weights = _holding(np.require(saved.numbers(name, shape), requirements=["C", "W"]), None)
    if f"{name}.squares" in saved.arrays:
        squares = np.append(_LEAST_SQUARES * (2 ** (np.arange(255) / _STEPS) - 1), np.inf).astype(np.float32)
        weights.squared_gradients = squares[saved.array(f"{name}.squares", np.uint8, shape[:1]), None]
    else:
        weights.forget_gradients()
    return weights


def widened(weights: Weights, rows: int, labels: int) -> Weights:
    """With more of each at the end. The earlier data counts against a new label, as against any wrong one."""
    wider, (old_rows, old_labels) = zeros(rows, labels), weights.values.shape
    if weights.values.size:
        wider.values[:old_rows] = np.minimum(weights.values, 0).mean(axis=1, keepdims=True)
        wider.values[:old_rows, :old_labels] = weights.values
        wider.squared_gradients = np.zeros_like(wider.values)
        wider.squared_gradients[:old_rows, :old_labels] = weights.squared_gradients
        wider.squared_gradients[old_rows:, :old_labels] = wider.squared_gradients[:old_rows, :old_labels].max(axis=0)
    return wider


def coarsen(weights: Weights) -> None:
    """For weights (features, labels) of which one label is chosen: make most of them 0, and the rest fit float16.

    A constant in a row changes no choice, so each row loses its median. Then all are rounded to a small step.
    """
    if step := _step_for(values := weights.values):
        for rows in (values[at : at + 1_024] for at in range(0, len(values), 1_024)):
            _round_about(rows, np.sort(rows, axis=1)[:, rows.shape[1] // 2].copy(), np.float32(step))


@kernel
def _round_about(rows: Floats, medians: Floats, step: np.float32) -> None:
    for row, median in enumerate(medians):
        for k in range(rows.shape[1]):
            steps = np.rint((rows[row, k] - median) / step)
            rows[row, k] = steps * step if abs(steps) > 1 else 0.0


def round_off(weights: Weights, step: float = 0.0) -> None:
    """For any other weights: to a step, by default a small one, so that a file takes a few bits for each."""
    values = weights.values
    if step := step or _step_for(values):
        values /= step
        np.rint(values, out=values)
        values *= step


def _step_for(values: Floats) -> float:
    largest = max(values.max(initial=0.0), -values.min(initial=0.0))
    return min(_STEP, 2.0 ** math.floor(math.log2(largest / 128))) if largest > 0 else 0.0


def add_shared_columns(weights: Weights, count: int) -> None:
    """Of zeros. They act on the columns that are there, so earlier data holds them as firmly as those."""
    weights.values = np.pad(weights.values, [(0, 0), (0, count)])
    if weights.squared_gradients is not None and weights.squared_gradients.shape[1] > 1:
        weights.squared_gradients = np.pad(weights.squared_gradients, [(0, 0), (0, count)], "maximum")


def move_rows(weights: Weights, source: Ints | Bools | slice, target: Ints | slice, size: int) -> None:
    """Make these `size` rows long, with the rows `source` at `target` and zeros elsewhere."""

    def moved(array: Floats) -> Floats:
        if isinstance(target, slice) and len(rows := array.take(np.arange(len(array))[source], axis=0)) == size:
            return rows
        result = np.zeros((size, *array.shape[1:]), dtype=array.dtype)
        # Untouched zeros cost no memory, and new weights are all zeros.
        if array.any():
            result[target] = array[source]
        return result

    weights.values = moved(weights.values)
    if weights.squared_gradients is not None:
        weights.squared_gradients = moved(weights.squared_gradients)
