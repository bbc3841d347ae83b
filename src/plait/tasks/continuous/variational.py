"""Variational Bayes for a Gaussian mixture (Attias 2000; Bishop 2006, section 10.2).

The weights have a Dirichlet posterior, and each component a Normal-Wishart. The E step is that of EM, with

    E[log N(x | μ, Λ⁻¹)] = log N(x | m, S / ν) + E[log |Λ|] / 2 - log |ν S⁻¹| / 2 - D / 2β

A diagonal covariance is D Wisharts of size 1. The prior has the data's mean and variances, and is worth about one row.
"""

import numpy as np
from scipy.special import digamma, gammaln, multigammaln

from plait.kernels import Floats
from plait.tasks.continuous.components import Components
from plait.tasks.continuous.rows import Sums

# In rows: how much the prior knows of a component's mean.
_MEAN_PRECISION = 0.01


def posterior(
    last: Components, sums: Sums, centre: Floats, variances: Floats, concentration: float
) -> tuple[Floats, Components, Floats, float]:
    """The mean weights, the components, each one's term in the E step, and the KL from the prior."""
    counts, (means, scatter), (k, d) = sums["counts"], last.moments(sums), last.means.shape
    size = 1 if last.is_diagonal else d
    alphas, betas, prior = concentration + counts, _MEAN_PRECISION + counts, last.diagonal(variances)
    pull = (means - centre) * (counts / betas)[:, None]
    scales: Floats = prior + last.pooled(scatter + _MEAN_PRECISION * last.outer(pull, means - centre))
    degrees = size + last.pooled(counts)
    components = Components(centre + pull, scales / degrees)

    # From here on, (covariances, Wisharts of each, size, size).
    scales, prior = (
        scale[..., None, None] if last.is_diagonal else scale[..., None, :, :] for scale in (scales, prior)
    )
    degrees = degrees.reshape(-1, 1)
    digammas = digamma((degrees[..., None] - np.arange(size)) / 2).sum(axis=2)
    ratios = np.linalg.solve(scales, prior)
    of_wisharts = degrees * (ratios.trace(axis1=2, axis2=3) - size) / 2 - size * np.linalg.slogdet(ratios)[1] / 2
    of_wisharts += (degrees - size) * digammas / 2 + multigammaln(size / 2, size) - multigammaln(degrees / 2, size)
    distances = -2 * (components.log_densities(centre[None])[0] - components.log_densities(components.means).diagonal())
    of_means = d * (_MEAN_PRECISION / betas - 1 - np.log(_MEAN_PRECISION / betas)) / 2 + _MEAN_PRECISION * distances / 2
    log_weights = digamma(alphas) - digamma(alphas.sum())
    of_weights = gammaln(alphas.sum()) - gammaln(k * concentration) + (gammaln(concentration) - gammaln(alphas)).sum()
    divergence = of_wisharts.sum() + of_means.sum() + of_weights + counts @ log_weights
    terms = log_weights + (digammas / size + np.log(2 / degrees))[:, 0] * d / 2 - d / (2 * betas)
    return alphas / alphas.sum(), components, terms, float(divergence)
