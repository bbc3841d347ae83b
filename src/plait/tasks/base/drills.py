"""The least that calls the costly kernels of the tasks, for `compile_ahead`."""

import numpy as np

import plait


def chain_sums() -> object:
    return plait.Chain(np.zeros((2, 3, 2)), np.zeros((2, 2))).marginals


def chain_cases() -> object:
    chain, case = plait.Chain(np.zeros((1, 1, 2)), np.zeros((2, 2))), plait.Variables(np.zeros((1, 1, 3)))
    plan = plait.plan(plait.FactorGraph(chain, plait.Table(np.zeros((3, 2)), case, chain.variables)))
    return plan.exact({chain: np.zeros((2, 3, 2)), case: np.zeros((2, 1, 3))})


def best_chains() -> object:
    chain = plait.Chain(np.zeros((2, 3, 2)), np.zeros((2, 2)))
    return chain.top_k(2), chain.argmax


def tree_sums(projective: bool) -> object:
    return plait.DependencyTree(np.zeros((2, 4, 4)), projective=projective).marginals


def best_trees(projective: bool) -> object:
    return plait.DependencyTree(np.zeros((2, 4, 4)), projective=projective).argmax


def loops(projective: bool) -> object:
    """A tree with pairs of arcs, and with tags at the ends of an arc."""
    tree, tags = plait.DependencyTree(np.zeros((1, 4, 4)), projective=projective), plait.Variables(np.zeros((1, 3, 3)))
    arcs = tree.variables[:, 1, [2, 3]]
    ends = plait.Table(np.zeros((2, 3, 3)), arcs, tags[:, [0, 0]], tags[:, 1:])
    return plait.belief_propagation(plait.FactorGraph(tree, plait.AllOn(1.0, arcs[:, 0], arcs[:, 1]), ends), 3)
