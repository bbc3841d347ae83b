"""Bayesian probit regression, with the prior's variance chosen by the estimate of the evidence."""

import numpy as np
from scipy.special import ndtr

import plait

rng, truth = np.random.default_rng(0), np.array([6.0, -4.0, 0.0, 2.0, 5.0])
inputs = rng.normal(size=(700, 5))
signs = np.sign(inputs @ truth + rng.normal(size=700))

priors = np.array([0.1, 1.0, 10.0, 100.0, 1_000.0])  # one item of the batch for each
weights = plait.Gaussians(np.zeros((5, 5)), priors[:, None])
labels = plait.Probit((signs[:500, None] * inputs[:500])[None], weights[:, None])
q = plait.expectation_propagation(plait.FactorGraph(labels), max_iterations=1_000, tolerance=1e-4)

best = q.log_partition.argmax()
means, variances = q.means(weights)[best], q.variances(weights)[best]
chances = ndtr(inputs[500:] @ means / np.sqrt(1 + inputs[500:] ** 2 @ variances))
accuracy = ((chances > 0.5) == (signs[500:] > 0)).mean()
print(f"log evidence {q.log_partition.round(1)}; weights {means.round(1)}; {accuracy:.1%} of new points are right")
