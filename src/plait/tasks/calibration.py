"""From a model's marginals to the share of such answers that are right on new text (Platt 1999).

    p = σ( slope · logit(marginal) + bias - doubt · novelty )

Training with a margin leaves marginals too sharp, and they are the less to be trusted the more of a text's words are
new: that share is its novelty. Within a text the map rises with the marginal, so it changes no decision.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.kernels.logspace import first_largest

# The prior's precision, which holds the map near the identity where the held-out answers are few.
_PRECISION = np.array([4.0, 1.0, 0.5])
_LOWEST, _HIGHEST = np.array([0.02, -20.0, 0.0]), np.array([5.0, 20.0, 20.0])
# Answers give their probabilities to four places, so none that is fitted says how much nearer than this it is to 1.
_RESOLUTION = 5e-5
# Nearer than this, it has no rival at all, as when the user gave the label.
_CERTAIN = 1e-12
_NEWTON_STEPS = 50


class Platt(NamedTuple):
    slope: float = 1.0
    bias: float = 0.0
    doubt: float = 0.0

    @classmethod
    def fit(cls, marginals: Floats, right: Bools, novelty: Floats) -> "Platt":
        """Logistic regression by Newton's method, with steps short enough not to overshoot."""
        log_odds = _logit(np.minimum(marginals, 1 - _RESOLUTION))
        inputs, weights = np.stack([log_odds, np.ones(len(right)), -novelty], axis=1), np.zeros(3)
        for _ in range(_NEWTON_STEPS):
            shares = _sigmoid(inputs @ weights)
            gradient = inputs.T @ (shares - right) + _PRECISION * (weights - cls())
            curvature = (inputs.T * shares * (1 - shares)) @ inputs + np.diag(_PRECISION)
            step = np.linalg.solve(curvature, gradient)
            weights -= step / max(np.abs(inputs @ step).max(initial=0.0) / 2, 1.0)
            if np.abs(step).max() < 1e-10:
                break
        if weights[2] < 0 and novelty.any():
            # New words must never make a model surer.
            return cls.fit(marginals, right, np.zeros(len(right)))
        return cls(*weights.clip(_LOWEST, _HIGHEST).round(4).tolist())

    def __call__(self, marginals: ArrayLike, novelty: ArrayLike = 0.0) -> Floats:
        """What is impossible or certain stays so."""
        shares, by_answer = np.array(marginals, dtype=np.float64, order="C"), np.empty(np.shape(marginals))
        by_answer[...] = novelty
        _calibrate(shares.reshape(-1), by_answer.reshape(-1), *map(float, self))
        return shares

    def likeliest(self, marginals: Floats, novelty: Floats) -> tuple[list[int], list[float]]:
        """For each row, its likeliest column and that one's probability, rounded."""
        best, shares = _calibrate_best(np.ascontiguousarray(marginals), novelty, *map(float, self))
        return best.tolist(), list(map(rounded, shares.tolist()))

    def ranking(self, marginals: ArrayLike, novelty: float = 0.0) -> Floats:
        """For rival answers, the likeliest first. That one is calibrated, and the others share what it leaves."""
        shares = np.array(marginals, dtype=np.float64)
        if len(shares) and self != Platt():
            best = float(self(shares[0], novelty))
            shares = np.minimum(shares * (1 - best) / max(1 - shares[0], shares[1:].sum(), _CERTAIN), best)
            shares[0] = best
        return shares


@inline
def calibrated(marginal: float, novelty: float, slope: float, bias: float, doubt: float) -> float:
    if not 0 < marginal < 1 - _CERTAIN or (slope == 1 and bias == 0 and doubt == 0):
        return marginal
    within = min(max(marginal, 1e-9), 1 - 1e-9)
    return 1 / (1 + math.exp(doubt * novelty - bias - slope * math.log(within / (1 - within))))


@kernel
def _calibrate(shares: Floats, novelty: Floats, slope: float, bias: float, doubt: float) -> None:
    for i in range(len(shares)):
        shares[i] = calibrated(shares[i], novelty[i], slope, bias, doubt)


@kernel
def _calibrate_best(marginals: Floats, novelty: Floats, slope: float, bias: float, doubt: float) -> tuple[Ints, Floats]:
    best, shares = np.empty(len(marginals), dtype=np.int64), np.empty(len(marginals))
    for row in range(len(marginals)):
        best[row] = first_largest(marginals[row])
        shares[row] = calibrated(marginals[row, best[row]], novelty[row], slope, bias, doubt)
    return best, shares


class Outcomes(defaultdict[str, list[tuple[float, bool, float]]]):
    """For each kind of answer, such as "tags" or "arcs": each one's marginal, whether it was right, and its novelty.

    Where answers can be missed, `wanted` counts the right ones, found or not.
    """

    def __init__(self) -> None:
        super().__init__(list)
        self.wanted = 0

    def add(self, kind: str, marginals: Iterable[float], right: Iterable[bool], novelty: float = 0.0) -> None:
        self[kind] += ((marginal, is_right, novelty) for marginal, is_right in zip(marginals, right, strict=True))

    def of(self, kind: str) -> tuple[Floats, Bools, Floats]:
        marginals, right, novelty = np.array(self[kind], dtype=np.float64).reshape(-1, 3).T
        return marginals, right > 0, novelty


class Calibration(dict[str, Platt]):
    """A map for each kind of answer. A kind that has none keeps its marginals."""

    def __missing__(self, kind: str) -> Platt:
        return Platt()

    @classmethod
    def fit(cls, outcomes: Outcomes) -> "Calibration":
        return cls({kind: Platt.fit(*outcomes.of(kind)) for kind, seen in outcomes.items() if seen})

    def with_dev(self, dev: Outcomes) -> "Calibration":
        """New text may be like the training data or like the dev data, so each kind takes the more modest map.

        That is the dev data's where fewer of its answers are right than chance explains.
        """
        maps = Calibration(self)
        for kind, fitted in Calibration.fit(dev).items():
            marginals, right, novelty = dev.of(kind)
            shares = self[kind](marginals, novelty)
            if kind not in self or shares.sum() - right.sum() > 2 * np.sqrt(shares @ (1 - shares)):
                maps[kind] = fitted
        return maps

    def under(self, prefix: str) -> "Calibration":
        """The kinds that begin with a prefix, without it."""
        return _under(prefix, *self.items())

    def to_json(self) -> dict[str, Any]:
        return dict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Calibration":
        maps = cls({str(kind): Platt(*map(float, numbers)) for kind, numbers in fields.items()})
        if not all(((platt >= _LOWEST) & (platt <= _HIGHEST)).all() for platt in maps.values()):
            raise ValueError("the calibration is out of range")
        return maps


@lru_cache(maxsize=64)
def _under(prefix: str, *maps: tuple[str, Platt]) -> Calibration:
    return Calibration({kind.removeprefix(prefix): platt for kind, platt in maps if kind.startswith(prefix)})


def rounded(probability: float) -> float:
    """To 4 places, or to 2 digits if it is smaller than that."""
    return round(min(float(probability), 1.0) * 1e4) / 1e4 if probability > 1e-3 else float(f"{probability:.2g}")


def _logit(probabilities: Floats) -> Floats:
    within = np.clip(probabilities, 1e-9, 1 - 1e-9)
    return np.log(within) - np.log1p(-within)


def _sigmoid(scores: Floats) -> Floats:
    return np.exp(-np.logaddexp(0.0, -scores))
