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
    def __init__(self, counts: Ints, rate: float, sentences: int | None, seed: int) -> None:
        """`counts` has each row's occurrences, and a last entry for none. Rarity counts only with `sentences`."""
        counts = counts.clip(min=1)
        alpha = min(_FEW_SENTENCES / sentences, 1.0) if sentences else 0.0
        self.chance_kept = ((1 - rate) * counts / (counts + alpha)).astype(np.float32)
        self.least_chance = self.chance_kept.min()
        self.rng = np.random.default_rng(seed)

    def hide(self, rows: Ints) -> None:
        """Put -1 in the place of some."""
        _drop(rows.reshape(-1), self.chance_kept, self.least_chance, np.uint64(self.rng.bit_generator.random_raw()))


@kernel
def _drop(rows: Ints, chance_kept: Floats, least_chance: float, seed: np.uint64) -> None:
    """Each draw is a hash of its place, which costs a third of what NumPy's generator does. Few need a closer look."""
    places, draws, count = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32), 0
    floor = np.int32(least_chance * 2**24)
    for i in range(len(rows)):
        draws[i] = np.int32(mix(mix(seed, np.uint64(i)), seed) >> np.uint64(40))
    for i in range(len(rows)):
        places[np.uint64(count)], count = i, count + (1 if draws[i] >= floor else 0)
    for i in places[:count]:
        rows[i] = rows[i] if np.float32(draws[i]) / np.float32(2**24) < chance_kept[rows[i]] else -1
