"""Between alignments and grids of numbers."""

from collections.abc import Sequence

import numpy as np

from plait.data.parallel.links import Gold, Link, score_links
from plait.kernels import Bools, Floats, Ints

_THRESHOLDS = np.arange(4, 19) / 20


def best_matching(gains: Floats) -> Bools:
    """The one-to-one links with the largest total gain."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and most runs never need it

    chosen = np.zeros(gains.shape, dtype=bool)
    chosen[linear_sum_assignment(np.maximum(gains, 0.0), maximize=True)] = True
    return chosen & (gains > 0)


def choose_links(probabilities: Floats, threshold: float, one_to_one: bool = False) -> list[Link]:
    chosen = best_matching(probabilities - threshold) if one_to_one else probabilities > threshold
    return list(zip(*(each.tolist() for each in np.nonzero(chosen))))


def best_threshold(grids: Sequence[Floats], golds: Sequence[Gold]) -> float:
    """The error rate is smoothed over nearby thresholds, since a few pairs make it a ragged curve."""
    errors = [score_links([choose_links(grid, each) for grid in grids], golds)["aer"] for each in _THRESHOLDS]
    smooth = np.convolve(np.pad(errors, 2, mode="edge"), [1, 2, 3, 2, 1], mode="valid")
    return float(_THRESHOLDS[np.lexsort([np.abs(_THRESHOLDS - 0.5), smooth.round(6)])[0]])


def gold_states(gold: Gold, shape: tuple[int, ...]) -> Ints:
    """1 for a sure link, -1 for one that is only possible and so is left unobserved, and 0 elsewhere."""
    states = np.zeros(shape, dtype=np.int64)
    for link in gold.possible:
        states[link] = 1 if link in gold.sure else -1
    return states
