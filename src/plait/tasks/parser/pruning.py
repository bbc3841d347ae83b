"""Which arcs are worth a second look, by their first-order marginals."""

import numpy as np

from plait.factors.dependency_tree import DependencyTree
from plait.kernels import Bools, Ints

MOST_HEADS = 10
# An arc is pruned if the word's best head is this many times likelier. Training keeps more, as rivals to learn from.
_PRUNING_RATIO, _PRUNING_RATIO_IN_TRAINING = 3e2, 3e3
# A pair of arcs is scored only if one of them is within this factor of its word's best. Two unlikely arcs barely
# affect each other, and are most of the pairs.
_UNLIKELY = 10.0


def arcs_of(heads: Ints) -> Bools:
    return np.arange(heads.shape[1])[:, None] == heads[:, None, :]


def likely_heads(tree: DependencyTree, for_training: bool) -> tuple[Ints, Ints]:
    """Each word's kept and likely heads (B, n + 1, 2, MOST_HEADS), padded with -1, and the best tree (B, n + 1)."""
    by_word = tree.marginals.transpose(0, 2, 1)
    ranked = np.argsort(-by_word, axis=2, kind="stable")[..., :MOST_HEADS]
    marginals = np.take_along_axis(by_word, ranked, axis=2)
    heads = np.full((*ranked.shape[:2], 2, MOST_HEADS), -1)
    for level, factor in enumerate((_PRUNING_RATIO_IN_TRAINING if for_training else _PRUNING_RATIO, _UNLIKELY)):
        heads[..., level, : ranked.shape[2]] = np.where(marginals > marginals[..., :1] / factor, ranked, -1)
    return heads, tree.argmax


def candidate_arcs(candidates: Ints, tree: Ints) -> tuple[Bools, Bools]:
    """The kept arcs and the likely ones. One whole tree is always kept, so that no sentence is left with none."""
    arcs = np.zeros((2, *tree.shape, tree.shape[1]), dtype=bool)
    item, word, level, _ = where = np.nonzero(candidates >= 0)
    arcs[level, item, candidates[where], word] = True
    return arcs[0] | arcs_of(tree), arcs[1]
