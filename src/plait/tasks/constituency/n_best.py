"""The likeliest trees of a sentence.

A tree's probability is a sum over its binarisations, so the best derivations need not be the best trees, and finding
those is NP-hard (Sima'an 1996). Candidates are sampled, and each then gets its exact probability.
"""

from collections import Counter

import numpy as np

from plait.data.tree import Node, Tree
from plait.factors.spans.span_tree import SpanTree
from plait.kernels import Floats
from plait.tasks.constituency.labels import PhraseLabels, held_to

# Samples under sharper scores find the best trees of a long sentence, where plain ones would all differ.
_SHARPNESS = (1.0, 2.0, 4.0)
_SAMPLES_A_TREE, _FEWEST_SAMPLES = 10, 50


def likeliest_trees(
    scores: Floats, labels: PhraseLabels, predicted: list[Node], count: int
) -> list[tuple[list[Node], float]]:
    """From the scores (1, n, n, L) of one sentence. The `predicted` tree is always a candidate."""
    samples = max(_SAMPLES_A_TREE * count, _FEWEST_SAMPLES)
    grids = (grid for sharpness in _SHARPNESS for grid in SpanTree(sharpness * scores).sample(samples, seed=0)[0])
    drawn = Counter(tuple(labels.nodes(grid)) for grid in grids)
    candidates = [
        tuple(Node(*node[:3]) for node in predicted),
        *(nodes for nodes, _ in drawn.most_common(2 * count + 8)),
    ]
    log_z, rated = SpanTree(scores).log_partition[0], []
    for nodes in map(list, dict.fromkeys(candidates)):
        held = SpanTree(held_to(scores, [labels.spans(Tree(nodes=nodes))]))
        rated.append((nodes, float(np.exp(held.log_partition[0] - log_z))))
    return sorted(rated, key=lambda pair: -pair[1])[:count]
