"""A learnt edit distance (Ristad and Yianilos 1998): EM finds how a noisy channel rewrites letters."""

import numpy as np

import plait

rng, letters, length = np.random.default_rng(0), 8, 10
cipher = rng.permutation(letters)
sources = rng.integers(letters, size=(300, length))
# The channel swaps each letter for another, and drops one in five.
is_kept = rng.random(sources.shape) > 0.2
targets = np.take_along_axis(cipher[sources], np.argsort(~is_kept, axis=1, kind="stable"), axis=1)
lengths = np.stack([np.full(300, length), is_kept.sum(axis=1)], axis=1)


def alignments(costs, targets, lengths):
    """`costs` is [source letter, target letter], with a last row and column for none."""
    match = costs[sources[:, :, None], targets[:, None]]
    return plait.EditAlignment(-match, -costs[sources, -1], -costs[-1, targets], lengths)


costs = np.full((letters + 1, letters + 1), 4.0)
for _ in range(25):
    edits, counts = alignments(costs, targets, lengths), np.full(costs.shape, 1e-3)
    np.add.at(counts, (sources[:, :, None], targets[:, None]), edits.marginals)
    np.add.at(counts[:, -1], sources, edits.delete_marginals)
    np.add.at(counts[-1], targets, edits.insert_marginals)
    costs = -np.log(counts / counts.sum())

own, others = (-alignments(costs, np.roll(targets, by, 0), np.roll(lengths, by, 0)).log_partition for by in (0, 1))
accuracy = (own < others).mean()
print(f"The cipher is {cipher}, and the cheapest substitutions are {costs[:-1, :-1].argmin(axis=1)}")
print(f"{accuracy:.0%} of the strings are nearer to their own rewriting than to another's")
