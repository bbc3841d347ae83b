"""The float32 weights of task models: new, or from a file."""

import math

import numpy as np

from plait.learning.model_file import Saved
from plait.learning.weights import Weights

# Rare features are left out until the weights fit. Training keeps up to three copies of them.
MOST_WEIGHTS = 60_000_000


def zeros(*shape: int) -> Weights:
    return Weights(np.zeros(shape, dtype=np.float32))


def hash_table_size(features: int, most_bits: int) -> int:
    return 2 ** min(max(math.ceil(math.log2(features + 1)), 16), most_bits)


def saved_weights(saved: Saved, name: str, *shape: int) -> Weights:
    return Weights(saved.numbers(name, shape))


def hashed_weights(saved: Saved, name: str, *row_shape: int) -> Weights:
    """Weights with a power of 2 of rows."""
    return saved_weights(saved, name, 2 ** (len(saved.arrays[name]).bit_length() - 1), *row_shape)


def widened(weights: Weights, *shape: int) -> Weights:
    """With zeros for the labels that have been added at the end of each axis."""
    return Weights(np.pad(weights.values, [(0, size - old) for size, old in zip(shape, weights.values.shape)]))
