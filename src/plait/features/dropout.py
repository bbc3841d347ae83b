"""Feature dropout: training hides some features from each step, so that the others learn to do without them.

A word of the training data explains its own label, and then its context learns nothing for the words that are new. So
a feature is hidden the more often the rarer it is, as in word dropout (Kiperwasser and Goldberg 2016):

    P(kept) = (1 - rate) · count / (count + α)
"""

import numpy as np

from plait.features.hashing import mix
from plait.kernels import Floats, Ints, kernel

# With up to so many sentences, α is 1: a feature that occurs once is hidden half of the time. With more, fewer of a
# new text's features are new, and α falls in proportion.
_FEW_SENTENCES = 100


class FeatureDropout:
    def __init__(self, rows: Ints, size: int, rate: float, sentences: int | None, seed: int) -> None:
        """`rows` are those of all the training data in a table of `size`. Rarity counts only with `sentences`."""
        counts = np.bincount(rows[rows >= 0], minlength=size + 1).clip(min=1)
        alpha = min(_FEW_SENTENCES / sentences, 1.0) if sentences else 0.0
        self.chance_kept = ((1 - rate) * counts / (counts + alpha)).astype(np.float32)
        self.rng = np.random.default_rng(seed)

    def __call__(self, rows: Ints) -> Ints:
        kept = rows.copy()
        _drop(kept.reshape(-1), self.chance_kept, np.uint64(self.rng.bit_generator.random_raw()))
        return kept


@kernel
def _drop(rows: Ints, chance_kept: Floats, seed: np.uint64) -> None:
    """Each draw is a hash of its place, which costs a third of what NumPy's generator does."""
    for i in range(len(rows)):
        draw = np.float32(np.int32(mix(mix(seed, np.uint64(i)), seed) >> np.uint64(40))) / np.float32(2**24)
        rows[i] = rows[i] if draw < chance_kept[rows[i]] else -1
