"""Going on from trained weights without their data: how firmly that data holds each weight in place."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from plait.learning.weights import Weights

# So many new examples stand for the whole of the data. Fewer may be one-sided, such as only corrections of one kind.
_ENOUGH = 2_000
# For a row whose squared gradients are not known, this is divided by the number of new examples.
_ASSUMED = 200_000


@contextmanager
def held_in_place(weights: Sequence[Weights], examples: int) -> Iterator[None]:
    """While it lasts, the summed squared gradients S are those that the optimiser should start from.

    In retraining, a new example moves a weight in proportion to 1 / S. AdaGrad's step is 1 / √S, and relies on other
    examples to pull a common feature back. Where those are too few, it starts from S² instead.
    """
    earlier = {table: table.squared_gradients for table in weights if table.is_continued}
    starts = {}
    for table, squares in earlier.items():
        assert squares is not None
        start = squares * np.clip(squares, 1.0, max(_ENOUGH / examples, 1.0) ** 2)
        table.squared_gradients = starts[table] = np.where(np.isinf(start), max(_ASSUMED / examples, 1.0), start)
    try:
        yield
    finally:
        for table, squares in earlier.items():
            assert squares is not None and table.squared_gradients is not None
            added = np.maximum(table.squared_gradients - starts[table].max(axis=1, keepdims=True), 0)
            table.squared_gradients = squares.max(axis=1, keepdims=True) + added
