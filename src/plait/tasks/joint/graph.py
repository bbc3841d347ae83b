"""The graph of two span trees, an ITG and the factors across them (Burkett, Blitzer and Klein 2010)."""

from collections.abc import Sequence

import numpy as np

from plait.factors.itg import ITG
from plait.factors.spans.span_tree import SpanTree
from plait.features.matrix import FeatureMatrix
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Posterior
from plait.inference.exact import exact
from plait.inference.mean_field import mean_field
from plait.learning.weights import Linear, Weights
from plait.tasks.base.batch import TaskGraph
from plait.tasks.joint.parts import Parts, node_features
from plait.tasks.links import Sources
from plait.tasks.stacking import padded

# Between two updates of the slow ITG, the trees get this many to settle.
_TREE_UPDATES, _ITG_UPDATES = 3, 3


def joint_graph(weights: Weights, batch: Sequence[Parts]) -> TaskGraph:
    """Its first factor is the `ITG`."""

    def select(features: Sequence[FeatureMatrix]) -> Linear:
        keys, strengths, *_ = zip(*features)
        return weights.select(padded(keys, -1), padded(strengths, 0))

    def tree(side: int) -> SpanTree:
        alone = padded([parts.span_scores[side] for parts in batch], 0)
        return sources.scored(
            weights, node_features(side, alone), lambda more: SpanTree(alone + more, lengths[:, side])
        )

    lengths = np.array([list(map(len, parts.span_scores)) for parts in batch])
    of_links, of_bispans = select([parts.links for parts in batch]), select([parts.bispan_features for parts in batch])
    itg = ITG(of_links.scores, lengths, padded([parts.bispans for parts in batch], -1), of_bispans.scores)
    sources, factors = Sources([(of_links, itg.variables), (of_bispans, itg.bispan_variables)]), []
    source, target = tree(0), tree(1)
    by_kind = {"source": source.variables, "target": target.variables, "bispan": itg.bispan_variables}
    for by_pair in zip(*(parts.cross_factors for parts in batch)):
        item = np.repeat(np.arange(len(batch)), [len(rows.features.keys) for rows in by_pair])
        members = (
            by_kind[kind][item, *np.hstack([rows.members[kind] for rows in by_pair])] for kind in by_pair[0].members
        )
        keys, strengths = map(np.concatenate, zip(*(rows.features[:2] for rows in by_pair)))
        factors.append(sources.all_on(weights, FeatureMatrix(keys, strengths), *members))
    return TaskGraph({"source": source, "target": target, "links": itg.variables}, sources, [itg, *factors])


def infer(graph: FactorGraph) -> Posterior:
    if not graph.local_factors:
        return exact(graph)
    return mean_field(graph, _TREE_UPDATES * _ITG_UPDATES, tolerance=0.02, every={graph.structures[-1]: _TREE_UPDATES})
