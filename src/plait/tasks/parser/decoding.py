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
from plait.tasks.parser.pruning import arcs_of, candidate_arcs, likely_heads
from plait.tasks.parser.sentences import Encoded

_ITERATIONS = 3
# Under scores this many times larger, the marginals gather on the best tree.
_SHARPNESS = 4.0


def inference_for(scorer: ArcScorer) -> Inference:
    return partial(belief_propagation, max_iterations=_ITERATIONS, tolerance=0.05) if scorer.is_second_order else exact


def nearest_trees(heads: Ints, lengths: Ints, projective: bool) -> Ints:
    """Trees that keep as many known heads as they can. A word that must move prefers its grandparent."""
    grandparents = np.where(heads > 0, np.take_along_axis(heads, heads, axis=1), -1)
    scores = arcs_of(heads) + arcs_of(grandparents) / (2 * heads.shape[1])
    return DependencyTree(scores, lengths, projective).argmax


def consistent_arcs(lengths: Ints, given: Ints) -> Bools:
    return every_arc(lengths) & (arcs_of(given) | (given < 0)[:, None, :])


def decode(
    scorer: ArcScorer, pruner: ArcScorer | None, batch: Encoded, given: Ints, projective: bool, use_map: bool
) -> tuple[Ints, Floats]:
    """Heads and their marginals, both (B, n + 1)."""
    allowed, likely = consistent_arcs(batch.lengths, given), None
    if pruner:
        allowed, likely = candidate_arcs(*likely_heads(pruner.build(batch, allowed, projective).tree))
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
