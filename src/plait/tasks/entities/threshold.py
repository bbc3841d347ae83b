"""How likely a span must be to count as an entity. The best F1 is had at half of that F1 (Lipton et al. 2014)."""

from dataclasses import dataclass, field

import numpy as np

THRESHOLD, _LOWEST = 0.4, 0.1
# Fewer held-out entities than this say too little.
_ENOUGH = 30


@dataclass
class Ranking:
    """The candidates for some held-out texts, each as its marginal and whether it is right, and how many are gold."""

    candidates: list[tuple[float, bool]] = field(default_factory=list)
    gold: int = 0

    @property
    def best_f1(self) -> float:
        found = np.cumsum([is_right for _, is_right in sorted(self.candidates, key=lambda pair: -pair[0])])
        return float((2 * found / (np.arange(1, len(found) + 1) + self.gold)).max(initial=0.0))

    def threshold(self, earlier: float, is_from_training: bool) -> float:
        """New text is harder than a part of the training data, the more so the harder that is: so its F1 is squared.

        Dev data can only lower the `earlier` threshold, as it can only lower the probabilities.
        """
        if self.gold < _ENOUGH:
            return earlier
        half = self.best_f1**2 / 2 if is_from_training else min(self.best_f1 / 2, earlier)
        return round(max(half, _LOWEST), 4)
