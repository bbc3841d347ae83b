"""How likely a span must be to count as an entity. The best F1 is had at half of that F1 (Lipton et al. 2014)."""

import numpy as np

from plait.tasks.calibration import Outcomes

THRESHOLD, _LOWEST = 0.4, 0.1
# Fewer held-out entities than this say too little.
_ENOUGH = 30


def best_f1(outcomes: Outcomes) -> float:
    """Of the candidates for some held-out texts, at any threshold."""
    marginals, right, _ = outcomes.of("spans")
    found = right[np.argsort(-marginals, kind="stable")].cumsum()
    return float((2 * found / (np.arange(1, len(found) + 1) + outcomes.wanted)).max(initial=0.0))


def best_threshold(outcomes: Outcomes, earlier: float, is_from_training: bool) -> float:
    """New text is harder than a part of the training data, the more so the harder that is: so its F1 is squared.

    Dev data can only lower the `earlier` threshold, as it can only lower the probabilities.
    """
    if outcomes.wanted < _ENOUGH:
        return earlier
    half = best_f1(outcomes) ** 2 / 2 if is_from_training else min(best_f1(outcomes) / 2, earlier)
    return round(max(half, _LOWEST), 4)
