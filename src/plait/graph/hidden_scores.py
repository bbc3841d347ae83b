"""The entropy of a structure that may have scores which it does not declare, from its marginals alone.

H = log Z - E[score] needs every score. Without them, the chain rule H(y) = H(y_1) + E[H(y_2... | y_1)] still holds.
"""

from collections.abc import Callable

import numpy as np

from plait.kernels import Bools, Floats

_PROBES = 8
# Scores this large leave all of the probability on one configuration.
_SHARP = 1e4
_NEGLIGIBLE = 1e-14
MOST_BRANCHES = 5_000

# From scores (B, N, K) to marginals in the same shape.
Marginals = Callable[[Floats], Floats]


def has_hidden_scores(marginals_of: Marginals, unexplained: Callable[[Floats], Floats], scores: Floats) -> bool:
    """Whether any of several configurations, likely ones and random ones, has a score that is `unexplained`."""
    rng = np.random.default_rng(0)
    for probe in range(_PROBES):
        base = scores if probe % 2 else np.where(scores > -np.inf, 0.0, scores)
        noise = rng.gumbel(size=scores.shape)
        sharp = marginals_of(_SHARP * (base if probe == 1 else base + noise))
        rest = unexplained(np.where(np.arange(scores.shape[2]) == sharp.argmax(axis=2)[..., None], 0.0, -np.inf))
        # A tie may round to no configuration at all.
        if (np.abs(rest[np.isfinite(rest)]) > 1e-6).any():
            return True
    return False


def entropy_by_chain_rule(marginals_of: Marginals, scores: Floats, live: Bools) -> Floats | None:
    """Branches on one uncertain variable at a time. None if an item has too many likely configurations."""
    entropy, pending = np.zeros(len(scores)), [[(1.0, of_item)] for of_item in scores]
    for _ in range(MOST_BRANCHES):
        if not any(pending):
            return entropy
        branches = [stack.pop() if stack else (0.0, of_item) for stack, of_item in zip(pending, scores)]
        marginals = np.where(live[..., None], marginals_of(np.stack([given for _, given in branches])), 0.0)
        for item, (probability, given) in enumerate(branches):
            is_likely = probability * marginals[item] > _NEGLIGIBLE
            is_open = (is_likely.sum(axis=1) > 1) & ((given > -np.inf).sum(axis=1) > 1)
            for variable in np.flatnonzero(is_open)[:1]:
                for state in np.flatnonzero(is_likely[variable]):
                    share, held = marginals[item, variable, state], given.copy()
                    held[variable, np.arange(given.shape[1]) != state] = -np.inf
                    entropy[item] -= probability * share * np.log(share)
                    pending[item].append((probability * share, held))
    return None
