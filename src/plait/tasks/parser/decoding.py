"""From the beliefs over arcs to one tree, and the probabilities of its arcs."""

from collections.abc import Sequence

import numpy as np

from plait.factors.dependency_tree import DependencyTree
from plait.graph.posterior import Posterior
from plait.inference.belief_propagation import belief_propagation
from plait.inference.dual_decomposition import dual_decomposition
from plait.inference.exact import exact
from plait.kernels import Bools, Floats, Ints
from plait.tasks.base.batch import TaskPosterior
from plait.tasks.calibration import Outcomes
from plait.tasks.parser.scorer import TreeScorer

_DUAL_ITERATIONS = 100
# Under scores this many times larger, the marginals gather on the best tree.
_SHARPNESS = 4.0


def best_heads(scorer: TreeScorer, posterior: TaskPosterior, method: str | None) -> Ints:
    """(B, n + 1). With pairs of arcs, the likeliest tree is sought as the better of two candidates."""
    graph, tree = posterior.graph, posterior.graph["tree"]
    if method in (None, "min-risk"):
        return posterior.decode("tree")
    if not scorer.is_second_order:
        return tree.argmax
    if method == "dual":
        rival = dual_decomposition(graph.factor_graph, _DUAL_ITERATIONS).decode(tree)
    else:
        sharp = scorer.graph(graph.sentences, tree.projective, graph.candidates, sharpness=_SHARPNESS)
        cold = belief_propagation(sharp.factor_graph, max_iterations=20, tolerance=0.05, damping=0.3)
        rival = cold.decode(sharp["tree"])
    safest = posterior.decode("tree")
    of_safest, of_rival = (exact(graph.factor_graph.observe(tree, heads)).log_partition for heads in (safest, rival))
    return np.where((of_rival > of_safest)[:, None], rival, safest)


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
