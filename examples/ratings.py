"""Ratings from match results, as in TrueSkill: each win says that one noisy performance was above another."""

import numpy as np

import plait

rng, players = np.random.default_rng(0), 30
strength = 2 * rng.normal(size=players)
pairs = np.array([rng.choice(players, 2, replace=False) for _ in range(1_500)])
performances = strength[pairs] + rng.normal(size=pairs.shape)
winners, losers = np.take_along_axis(pairs, np.argsort(-performances), axis=1).T

skills = plait.Gaussians(np.zeros((1, players)), variance=4.0)
wins = plait.GreaterThan(skills[:, winners], skills[:, losers], variance=2.0)  # a variance of 1 for each player
q = plait.expectation_propagation(plait.FactorGraph(wins), max_iterations=500)

[means], [variances] = q.means(skills), q.variances(skills)
for player in np.argsort(-means)[:3]:
    print(f"player {player}: {means[player]:.2f} ± {variances[player] ** 0.5:.2f}, truly {strength[player]:.2f}")
accuracy = (np.greater.outer(means, means) == np.greater.outer(strength, strength)).mean()
print(f"{accuracy:.1%} of all pairs of players are in the right order")
