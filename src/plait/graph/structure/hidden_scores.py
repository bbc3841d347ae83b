"""The entropy of a structure that may have scores which it does not declare, from its marginals alone.

H = log Z - E[score] needs every score. Without them, the chain rule H(y) = H(y_1) + E[H(y_2... | y_1)] still holds.
"""

from typing import TYPE_CHECKING

import numpy as np

from plait.graph.arrays import clamp, expectation, support
from plait.graph.structure import checked
from plait.graph.structure.flat import FlatStructure
from plait.kernels import Floats

if TYPE_CHECKING:
    from plait.graph.structure.base import Structure


_PROBES = 8
# Scores this large leave all of the probability on one configuration.
_SHARP = 1e4
_NEGLIGIBLE = 1e-14
MOST_BRANCHES = 5_000


def has_hidden_scores(structure: "Structure") -> bool:
    """Whether any of several configurations, likely ones and random ones, scores more than the parameters explain."""
    flat, rng = FlatStructure(structure), np.random.default_rng(0)
    scores = structure.state_scores.reshape(flat.shape)
    for probe in range(_PROBES):
        base, noise = scores if probe % 2 else support(scores), rng.gumbel(size=scores.shape)
        states = flat.marginals(_SHARP * (base if probe == 1 else base + noise)).argmax(axis=2)
        score, _, counts = checked.count(structure, flat.unflatten(clamp(np.zeros(flat.shape), states)))
        unexplained = score - sum(expectation(count, getattr(structure, name)) for name, count in counts.items())
        # A tie may round to no configuration at all.
        if (np.abs(unexplained[np.isfinite(unexplained)]) > 1e-6).any():
            return True
    return False


def entropy_by_chain_rule(structure: "Structure") -> Floats:
    """Branches on one uncertain variable at a time."""
    flat = FlatStructure(structure)
    scores = structure.state_scores.reshape(flat.shape)
    entropy, pending = np.zeros(len(scores)), [[(1.0, of_item)] for of_item in scores]
    for _ in range(MOST_BRANCHES):
        if not any(pending):
            return entropy
        branches = [stack.pop() if stack else (0.0, of_item) for stack, of_item in zip(pending, scores)]
        marginals = np.where(flat.live[..., None], flat.marginals(np.stack([given for _, given in branches])), 0.0)
        for item, (probability, given) in enumerate(branches):
            is_likely = probability * marginals[item] > _NEGLIGIBLE
            is_open = (is_likely.sum(axis=1) > 1) & ((given > -np.inf).sum(axis=1) > 1)
            for variable in np.flatnonzero(is_open)[:1]:
                for state in np.flatnonzero(is_likely[variable]):
                    share, held = marginals[item, variable, state], given.copy()
                    held[variable, np.arange(given.shape[1]) != state] = -np.inf
                    entropy[item] -= probability * share * np.log(share)
                    pending[item].append((probability * share, held))
    cause = f"{type(structure).__name__} has scores of its own, and too many configurations to go through"
    raise NotImplementedError(f"{cause}; for its entropy, declare them in parameter_names")
