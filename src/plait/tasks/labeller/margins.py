"""Softmax-margin training (Gimpel and Smith 2010): a wrong label starts ahead, so the right one must win by more.

loss = log Σ_y exp( score(y) + Σ_t cost(y_t, gold_t) ) - score(gold)
"""

import math

import numpy as np

from plait.errors import InputError
from plait.features.words import Words
from plait.kernels import Floats
from plait.tasks.labeller.constraints import LabelConstraints

_MOST_BY_DEFAULT = 3.0


def check_cost(miss_cost: float | None) -> float | None:
    if miss_cost is not None and not 0 <= miss_cost <= 100:
        raise InputError(f"miss_cost must be from 0 to 100, not {miss_cost}")
    return miss_cost


def tag_costs(gold: LabelConstraints, margin: float, miss_cost: float) -> Floats:
    """[answer, state]: `margin` for any wrong state, and `miss_cost` more for O, the first state, inside a span."""
    costs = np.where(gold.allowed, 0.0, margin).astype(np.float32)
    costs[~gold.allowed[:, 0], 0] += miss_cost
    return costs


def class_costs(right: LabelConstraints, more: float = 0.0) -> Floats:
    """[answer, rival]: the margin by which a whole text's class must win. A rare one must win by more."""
    shares = right.allowed / right.allowed.sum(axis=1, keepdims=True)
    log_counts = np.log(np.maximum(np.bincount(right.codes) @ shares, 1.0))
    return np.where(right.allowed, 0.0, 3.0 + more + (log_counts - (shares @ log_counts)[:, None]) / 2)


def miss_cost_by_new_words(gold: LabelConstraints, words: Words) -> float:
    """Spans are missed when a new word is far likelier to be outside one. Words seen once stand for new words."""
    _, types, counts = np.unique(words.attribute("word"), return_inverse=True, return_counts=True)
    outside, inside = gold.outside_and_inside(counts[types] == 1)
    return min(max(round(1.5 * math.log((outside + 1) / (inside + 1)), 2), 0.0), _MOST_BY_DEFAULT)


def miss_cost_by_rarity(gold: LabelConstraints) -> float:
    """For an encoder, which knows more of a new word than that it is new."""
    return _MOST_BY_DEFAULT * gold.share_outside
