"""Asking a structure that takes log-odds about (off, on) pairs, in which a Boolean may be certainly on.

Its log-odds would be +inf. It gets a bonus instead, large enough that the configurations without it vanish in float64,
and the bonus is taken off the result.
"""

from collections.abc import Callable

import numpy as np

from plait.graph.arrays import finite_part
from plait.kernels import Floats

# Bonuses beyond the sum of all other log-odds. Later ones are for a structure whose inner scores resist the first.
_BONUSES = (1e3, 1e6, 1e9)


def best_over_pairs(solve: Callable[[Floats], tuple[Floats, np.ndarray]], pairs: Floats) -> tuple[Floats, np.ndarray]:
    """Run `solve`, which maps log-odds to a total (B,) and how far each Boolean is on, on `pairs` (B, ..., 2)."""
    off, on = pairs[..., 0], pairs[..., 1]
    within_item = tuple(range(1, off.ndim))
    forced = off == -np.inf
    if not forced.any():
        totals, ons = solve(on - off)
        return totals + off.sum(axis=within_item), ons
    constant = np.where(forced, on, off).sum(axis=within_item)
    log_odds = np.where(forced, 0.0, on - np.where(forced, 0.0, off))
    rivals = np.abs(finite_part(log_odds)).sum(axis=within_item, keepdims=True)

    totals, ons = np.full(len(pairs), -np.inf), np.zeros(off.shape)
    pending = constant > -np.inf
    for bonus in _BONUSES:
        boost = np.where(forced, rivals + bonus, 0.0)
        total, is_on = solve(log_odds + boost)
        pending &= total > -np.inf
        obeyed = pending & ~(forced & (is_on < 1 - 1e-6)).any(axis=within_item)
        totals[obeyed] = (total - boost.sum(axis=within_item) + constant)[obeyed]
        ons[obeyed] = np.where(forced, 1.0, is_on)[obeyed]
        pending &= ~obeyed
        if not pending.any():
            break
    return totals, ons.astype(is_on.dtype)


def as_log_odds(pairs: Floats, inner_scores: float) -> Floats:
    """With the first bonus, raised by about the most that the structure's own scores could take from it."""
    off, on = pairs[..., 0], pairs[..., 1]
    forced = (off == -np.inf) & (on > -np.inf)
    log_odds = np.where(forced, 0.0, on - finite_part(off))
    rivals = np.abs(finite_part(log_odds)).sum(axis=tuple(range(1, off.ndim)), keepdims=True)
    return np.where(forced, rivals + inner_scores + _BONUSES[0], log_odds)


def sum_over_pairs(solve: Callable[[Floats], tuple[Floats, Floats]], pairs: Floats) -> tuple[Floats, Floats]:
    """As `best_over_pairs`, with the marginals as pairs too."""
    log_z, on = best_over_pairs(solve, pairs)
    on = np.clip(on, 0.0, 1.0)
    marginals = np.stack([1.0 - on, on], axis=-1)
    marginals[log_z == -np.inf] = 0.0
    return log_z, marginals
