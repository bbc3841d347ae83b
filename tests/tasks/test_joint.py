import numpy as np
from corpora import parallel_trees

from plait.data.parallel.parallel_trees import read_parallel_trees
from plait.tasks.joint import parts


def test_only_the_likeliest_nodes_are_paired(rng, monkeypatch):
    pair = max(read_parallel_trees(parallel_trees(10), with_gold=False), key=len)
    lengths = [len(tree) for tree in pair.trees]
    scores, posteriors = [rng.normal(size=(n, n, 3)) for n in lengths], np.eye(*lengths)

    def paired_nodes():
        factor = parts.Parts.of(pair, scores, posteriors, synchronised=True).cross_factors[-1]
        return set(map(tuple, factor.members["source"].T))

    every = paired_nodes()
    monkeypatch.setattr(parts, "_MOST_NODES", 8)
    assert 0 < len(paired_nodes()) <= 8 < len(every)
    assert paired_nodes() < every
