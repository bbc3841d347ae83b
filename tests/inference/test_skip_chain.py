"""A factor that touches one chain twice, in the algorithms that would rather keep a structure whole."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import all_states, finite_difference, one_hot, path_score

import plait


class SkipChain:
    def __init__(self, rng, by_position=False):
        self.scores, self.skip = rng.normal(size=(2, 4, 2)), rng.normal(size=(2, 2))
        self.transition = rng.normal(size=(2, 3, 2, 2) if by_position else (2, 2)) / 2
        self.graph, self.chain = self.build(self.transition)
        steps = self.transition[0] if by_position else self.transition
        self.paths = np.array(list(all_states(2, 2, 2, 2)))
        self.totals = np.array([path_score(y, self.scores[0], steps) + self.skip[y[0], y[3]] for y in self.paths])
        self.log_z = np.logaddexp.reduce(self.totals)
        self.marginals = np.einsum("p,ptk->tk", np.exp(self.totals - self.log_z), one_hot(self.paths, 2))

    def build(self, transition):
        chain = plait.Chain(self.scores, transition, [4, 2])
        return plait.FactorGraph(chain, plait.Table(self.skip, chain.variables[:, 0], chain.variables[:, 3])), chain


@pytest.mark.parametrize("by_position", [False, True])
def test_each_algorithm_keeps_its_promise(rng, by_position):
    case = SkipChain(rng, by_position)
    assert (
        plait.mean_field(case.graph).log_partition[0] < case.log_z < plait.tree_reweighted(case.graph).log_partition[0]
    )
    assert_allclose(plait.gibbs(case.graph, 4_000).marginals(case.chain)[0], case.marginals, atol=0.03)
    best = plait.icm(case.graph)
    path = best.decode(case.chain)[0]
    assert best.score[0] == pytest.approx(case.totals[(case.paths == path).all(axis=1)][0])
    assert best.score[0] >= case.totals[(case.paths != path).sum(axis=1) == 1].max()


@pytest.mark.parametrize("algorithm", [plait.mean_field, plait.tree_reweighted])
def test_the_chain_still_has_its_counts(rng, algorithm):
    case, infer = SkipChain(rng), partial(algorithm, max_iterations=1_000, tolerance=1e-12)
    slopes = finite_difference(lambda moved: infer(case.build(moved)[0]).log_partition.sum(), case.transition)
    assert_allclose(infer(case.graph).marginals(case.chain, "transition"), slopes, atol=1e-6)
