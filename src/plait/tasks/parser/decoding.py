"""From scorers to trees: pruning, inference and the choice of one tree, under any heads that are given."""

from functools import partial

import numpy as np

from plait.factors.dependency_tree import DependencyTree
from plait.graph.posterior import Posterior
from plait.inference.belief_propagation import belief_propagation
from plait.inference.exact import exact
from plait.kernels import Bools, Floats, Ints
from plait.learning.likelihood import Inference
from plait.tasks.parser.arc_scorer import ArcGraph, ArcScorer
from plait.tasks.parser.parts import every_arc
from plait.tasks.parser.sentences import Encoded

MOST_HEADS = 10
# An arc is pruned if the word's best head is this many times likelier.
_HOPELESS = 3e3
# A pair of arcs is scored only if one of them is within this factor of its word's best. Two unlikely arcs barely
# affect each other, and are most of the pairs.
_UNLIKELY = 10.0
_ITERATIONS = 3
# Under scores this many times larger, the marginals gather on the best tree.
_SHARPNESS = 4.0


def inference_for(scorer: ArcScorer) -> Inference:
    return partial(belief_propagation, max_iterations=_ITERATIONS, tolerance=0.05) if scorer.is_second_order else exact


def arcs_of(heads: Ints) -> Bools:
    return np.arange(heads.shape[1])[:, None] == heads[:, None, :]


def nearest_trees(heads: Ints, lengths: Ints, projective: bool) -> Ints:
    """Trees that keep as many known heads as they can. A word that must move prefers its grandparent."""
    grandparents = np.where(heads > 0, np.take_along_axis(heads, heads, axis=1), -1)
    scores = arcs_of(heads) + arcs_of(grandparents) / (2 * heads.shape[1])
    return DependencyTree(scores, lengths, projective).argmax


def consistent_arcs(lengths: Ints, given: Ints) -> Bools:
    return every_arc(lengths) & (arcs_of(given) | (given < 0)[:, None, :])


def likely_heads(pruner: ArcScorer, batch: Encoded, allowed: Bools, projective: bool) -> tuple[Ints, Ints]:
    """Each word's kept and likely heads (B, n + 1, 2, MOST_HEADS), padded with -1, and the best tree (B, n + 1)."""
    tree = pruner.build(batch, allowed, projective).tree
    by_word = tree.marginals.transpose(0, 2, 1)
    ranked = np.argsort(-by_word, axis=2, kind="stable")[..., :MOST_HEADS]
    marginals = np.take_along_axis(by_word, ranked, axis=2)
    heads = np.full((*ranked.shape[:2], 2, MOST_HEADS), -1)
    for level, factor in enumerate((_HOPELESS, _UNLIKELY)):
        heads[..., level, : ranked.shape[2]] = np.where(marginals > marginals[..., :1] / factor, ranked, -1)
    return heads, tree.argmax


def candidate_arcs(candidates: Ints, tree: Ints) -> tuple[Bools, Bools]:
    """The kept arcs and the likely ones. One whole tree is always kept, so that no sentence is left with none."""
    arcs = np.zeros((2, *tree.shape, tree.shape[1]), dtype=bool)
    item, word, level, _ = where = np.nonzero(candidates >= 0)
    arcs[level, item, candidates[where], word] = True
    return arcs[0] | arcs_of(tree), arcs[1]


def decode(
    scorer: ArcScorer, pruner: ArcScorer | None, batch: Encoded, given: Ints, projective: bool, use_map: bool
) -> tuple[Ints, Floats]:
    """Heads and their marginals, both (B, n + 1)."""
    allowed, likely = consistent_arcs(batch.lengths, given), None
    if pruner:
        allowed, likely = candidate_arcs(*likely_heads(pruner, batch, allowed, projective))
    model, infer = scorer.build(batch, allowed, projective, likely), inference_for(scorer)
    q = infer(model.graph)
    if not use_map:
        heads = q.decode(model.tree)
    elif scorer.is_second_order:
        sharp = scorer.build(batch, allowed, projective, likely, sharpness=_SHARPNESS)
        cold: Posterior = belief_propagation(sharp.graph, max_iterations=20, tolerance=0.05, damping=0.3)
        heads = _better(model, q.decode(model.tree), cold.decode(sharp.tree))
    else:
        heads = model.tree.argmax
    return heads, np.take_along_axis(q.marginals(model.tree), heads[:, None, :], axis=1)[:, 0]


def _better(model: ArcGraph, first: Ints, second: Ints) -> Ints:
    scores = [exact(model.graph.observe(model.tree, heads)).log_partition for heads in (first, second)]
    return np.where((scores[1] > scores[0])[:, None], second, first)
