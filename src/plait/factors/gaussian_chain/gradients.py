"""The gradient of the log-likelihood, by the disturbance smoother (Koopman and Shephard 1992). It inverts no noise.

With r and N the gradient and the curvature of the log-likelihood in the predicted mean of a step,

    ∂/∂Q = (r rᵀ - N) / 2            ∂/∂R = (u uᵀ - D) / 2            and u, D are the same for the observation.
"""

from typing import TYPE_CHECKING

import numpy as np

from plait.graph.arrays import sum_to_shape, weigh
from plait.kernels import Floats

if TYPE_CHECKING:
    from plait.factors.gaussian_chain.structure import GaussianChain


def gradients(chain: "GaussianChain", weights: Floats) -> dict[str, Floats]:
    """Of the weighted sum over items, for each of the chain's arguments."""
    given, (items, steps, n), d = chain._arrays, chain.observations.shape, chain.initial_mean.shape[-1]
    transitions = np.zeros((items, steps, d, d))
    transitions[:, :-1] = chain.transition
    # Each step's gains, whitened by F: the inverse of F, the gain K, and the emission.
    whiteners, gains = np.zeros((items, steps, n, n)), np.zeros((items, steps, d, n))
    for run, run_gains in chain._filtered.runs:
        whiteners[run, : len(run_gains.numbers)] = np.linalg.inv(run_gains.arrays[:, :n, :n])[run_gains.numbers]
        gains[run, : len(run_gains.numbers)] = run_gains.arrays[run_gains.numbers, n : n + d, :n]
    whiteners[np.isnan(chain.observations)] = 0.0
    emissions, errors = whiteners @ chain.emission, chain._filtered.innovations[..., None]
    kept = np.eye(d) - gains @ emissions

    r, curvature = np.zeros((items, steps + 1, d, 1)), np.zeros((items, steps + 1, d, d))
    r[:, :-1], curvature[:, :-1], onward = emissions.mT @ errors, emissions.mT @ emissions, transitions @ kept
    for t in range(steps - 1, -1, -1):
        r[:, t] += onward[:, t].mT @ r[:, t + 1]
        curvature[:, t] += onward[:, t].mT @ curvature[:, t + 1] @ onward[:, t]
    r_after, after = transitions.mT @ r[:, 1:], transitions.mT @ curvature[:, 1:] @ transitions
    gains = gains @ whiteners
    u, of_state = whiteners.mT @ errors - gains.mT @ r_after, (r @ r.mT - curvature) / 2
    alone = chain._without_tensors
    means, covariances = alone.filtered_means[..., None], alone.filtered_covariances
    by_item = {
        "observations": -u[..., 0],
        "transition": (r[:, 1:] @ means.mT + 2 * of_state[:, 1:] @ transitions @ covariances)[:, :-1],
        "transition_cov": of_state[:, 1:-1],
        "emission": u @ alone.means[..., None, :] - gains.mT @ (np.eye(d) - after @ covariances),
        "emission_cov": (u @ u.mT - whiteners.mT @ whiteners - gains.mT @ after @ gains) / 2,
        "initial_mean": r[:, 0, :, 0],
        "initial_cov": of_state[:, 0],
    }
    return {name: sum_to_shape(weigh(gradient, weights), given[name].shape) for name, gradient in by_item.items()}
