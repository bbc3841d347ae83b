"""Exact, mean-field and BP marginals of a spin glass, with the error by iteration. Needs Matplotlib.

Usage: python examples/spin_glass.py PICTURE.svg
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import plait

SIDE, ITERATIONS = 10, range(1, 21)
rng = np.random.default_rng(3)
spins = plait.Booleans(rng.normal(scale=0.6, size=(1, SIDE, SIDE)))
bonds = [
    plait.Table(rng.normal(scale=0.6, size=(*first.shape, 1, 1)) * [[1, -1], [-1, 1]], first, second)
    for first, second in [(spins[:, :, :-1], spins[:, :, 1:]), (spins[:, :-1], spins[:, 1:])]
]
graph = plait.FactorGraph(*bonds)

truth = plait.exact(graph).marginals(spins)[0]
runs = {
    name: [infer(graph, max_iterations=count).marginals(spins)[0] for count in ITERATIONS]
    for name, infer in [("Mean field", plait.mean_field), ("Belief propagation", plait.belief_propagation)]
}

plt.rcParams["svg.fonttype"] = "none"
figure, (*maps, curves) = plt.subplots(1, 4, figsize=(11, 2.7), layout="constrained")
for axes, name, marginals in zip(maps, ["Exact", *runs], [truth, *(each[-1] for each in runs.values())]):
    image = axes.imshow(marginals, vmin=0, vmax=1, cmap="RdBu", interpolation="none")
    axes.set(title=name, xticks=[], yticks=[])
figure.colorbar(image, ax=maps, label="P(up)")
for name, by_iteration in runs.items():
    curves.plot(ITERATIONS, [np.abs(each - truth).mean() for each in by_iteration], label=name)
curves.set(xlabel="Iteration", ylabel="Mean absolute error", ylim=(0, None), xticks=[1, 5, 10, 15, 20])
curves.legend()
figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})
