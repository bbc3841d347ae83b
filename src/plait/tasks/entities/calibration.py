"""From a span's marginal to the share of such spans that are right on new text (Platt 1999).

p = σ( slope · logit(marginal) + bias )
"""

from typing import NamedTuple

import numpy as np

from plait.kernels import Bools, Floats

# Holds the slope near 1 and the bias near 0 where the held-out spans are few.
_PRECISION = np.array([10.0, 2.0])


class Platt(NamedTuple):
    """A span is an entity if its probability is above `threshold`."""

    slope: float = 1.0
    bias: float = 0.0
    threshold: float = 0.4

    @classmethod
    def fit(cls, marginals: Floats, right: Bools, gold: int, is_from_training: bool) -> "Platt":
        """From held-out candidates. The threshold that gives the best F1 is half of that F1 (Lipton et al. 2014).

        New text is harder than a part of the training data, and the more so the harder that is, so its F1 is squared.
        """
        from scipy.optimize import minimize

        inputs = np.stack([_logit(marginals), np.ones(len(right))], axis=1)

        def loss(weights: Floats) -> tuple[float, Floats]:
            scores, gap = inputs @ weights, weights - [1.0, 0.0]
            value = (np.logaddexp(0.0, scores) - scores * right).sum() + _PRECISION @ gap**2 / 2
            return value, inputs.T @ (_sigmoid(scores) - right) + _PRECISION * gap

        slope, bias = minimize(loss, [1.0, 0.0], jac=True, bounds=[(0.1, 5.0), (-20.0, 20.0)]).x.round(4).tolist()
        return cls(slope, bias, round(max(best_f1(marginals, right, gold) ** (1 + is_from_training) / 2, 0.1), 4))

    def probabilities(self, marginals: Floats) -> Floats:
        return _sigmoid(self.slope * _logit(marginals) + self.bias)


def best_f1(marginals: Floats, right: Bools, gold: int) -> float:
    found = right[np.argsort(-marginals, kind="stable")].cumsum()
    return float((2 * found / (np.arange(1, len(right) + 1) + gold)).max(initial=0.0))


def _logit(probabilities: Floats) -> Floats:
    within = np.clip(probabilities, 1e-9, 1 - 1e-9)
    return np.log(within) - np.log1p(-within)


def _sigmoid(scores: Floats) -> Floats:
    return np.exp(-np.logaddexp(0.0, -scores))
