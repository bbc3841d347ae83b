"""From scorers to trees: pruning, inference and the choice of one tree, under any heads that are given."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from plait.factors.dependency_tree import DependencyTree
from plait.graph.posterior import Posterior
from plait.inference.belief_propagation import belief_propagation
from plait.inference.dual_decomposition import dual_decomposition
from plait.inference.exact import exact
from plait.kernels import Bools, Floats, Ints
from plait.learning.likelihood import Inference
from plait.tasks.calibration import Outcomes
from plait.tasks.parser.arc_scorer import ArcGraph, ArcScorer
from plait.tasks.parser.parts import every_arc
from plait.tasks.parser.pruning import arcs_of, candidate_arcs, likely_heads
from plait.tasks.parser.sentences import Encoded

METHODS = ("min-risk", "map", "dual")
_ITERATIONS, _DUAL_ITERATIONS = 3, 100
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


def _pruned(pruner: ArcScorer | None, batch: Encoded, allowed: Bools, projective: bool) -> tuple[Bools, Bools | None]:
    """The arcs that are kept, and the likely ones."""
    if not pruner:
        return allowed, None
    return candidate_arcs(*likely_heads(pruner.build(batch, allowed, projective).tree, for_training=False))


def build(
    scorer: ArcScorer, pruner: ArcScorer | None, batch: Encoded, projective: bool, given: Ints | None = None
) -> ArcGraph:
    """What `decode` runs inference on."""
    allowed = every_arc(batch.lengths) if given is None else consistent_arcs(batch.lengths, given)
    allowed, likely = _pruned(pruner, batch, allowed, projective)
    return scorer.build(batch, allowed, projective, likely)


def decode(
    scorer: ArcScorer, pruner: ArcScorer | None, batch: Encoded, given: Ints, projective: bool, method: str
) -> tuple[Ints, Posterior, DependencyTree]:
    """Heads (B, n + 1), and the posterior and the tree factor that they are from."""
    allowed, likely = _pruned(pruner, batch, consistent_arcs(batch.lengths, given), projective)
    model, infer = scorer.build(batch, allowed, projective, likely), inference_for(scorer)
    q = infer(model.graph)
    if method == "min-risk":
        heads = q.decode(model.tree)
    elif not scorer.is_second_order:
        heads = model.tree.argmax
    elif method == "dual":
        heads = _better(
            model, q.decode(model.tree), dual_decomposition(model.graph, _DUAL_ITERATIONS).decode(model.tree)
        )
    else:
        sharp = scorer.build(batch, allowed, projective, likely, sharpness=_SHARPNESS)
        cold: Posterior = belief_propagation(sharp.graph, max_iterations=20, tolerance=0.05, damping=0.3)
        heads = _better(model, q.decode(model.tree), cold.decode(sharp.tree))
    return heads, q, model.tree


def open_to_doubt(marginals: Floats, is_settled: Bools | bool) -> Floats:
    """An answer whose rivals were all pruned is not certain, as one is that was given or has no possible rival."""
    return np.where(is_settled, 1.0, np.minimum(marginals, 1 - 1e-9))


def arc_marginals(q: Posterior, tree: DependencyTree, heads: Ints, given: Ints | int = -1) -> Floats:
    """(B, n + 1): that of each word's arc."""
    marginals = np.take_along_axis(q.marginals(tree), heads[:, None, :], axis=1)[:, 0]
    return open_to_doubt(marginals, (given >= 0) | (tree.lengths == 1)[:, None])


def add_arcs(outcomes: Outcomes, marginals: Sequence[float], heads: Sequence[int], gold: Sequence[int]) -> None:
    """How a sentence's arcs turned out, where the gold head is known and there was a choice."""
    known = [word for word, head in enumerate(gold) if head >= 0 and len(gold) > 1]
    outcomes.add("arcs", (marginals[word] for word in known), (heads[word] == gold[word] for word in known))


def ranked(q: Posterior, tree: DependencyTree, count: int) -> tuple[Ints, Floats]:
    """The likeliest trees (B, count, n + 1) and their probabilities, under the scores that the tree factor is sent."""
    if len(q._graph.factors) > 1:
        off, on = np.moveaxis(q._incoming(tree), -1, 0)
        # An arc that is certainly on has no rival left, so any finite score will do for it.
        tree = DependencyTree(on - np.where(off > -np.inf, off, 0.0), tree.lengths, tree.projective)
    heads, scores = tree.top_k(count)
    return heads, np.exp(scores - tree.log_partition[:, None])


def _better(model: ArcGraph, first: Ints, second: Ints) -> Ints:
    scores = [exact(model.graph.observe(model.tree, heads)).log_partition for heads in (first, second)]
    return np.where((scores[1] > scores[0])[:, None], second, first)
