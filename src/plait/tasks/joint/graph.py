"""The graph of two span trees, an ITG and the factors across them (Burkett, Blitzer and Klein 2010)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.factors.all_on import AllOn
from plait.factors.itg import ITG
from plait.factors.spans.span_tree import SpanTree
from plait.features.linear import HashedScorer
from plait.features.matrix import FeatureMatrix
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Posterior
from plait.inference.exact import exact
from plait.inference.mean_field import mean_field
from plait.learning.likelihood import Source
from plait.learning.weights import Linear, Weights
from plait.tasks.joint.parts import Parts, node_features
from plait.tasks.stacking import padded

# Between two updates of the slow ITG, the trees get this many to settle.
_TREE_UPDATES, _ITG_UPDATES = 3, 3


class JointGraph(NamedTuple):
    graph: FactorGraph
    trees: list[SpanTree]
    itg: ITG
    sources: list[Source]

    @classmethod
    def of(cls, weights: Weights, batch: Sequence[Parts]) -> "JointGraph":
        def select(features: Sequence[FeatureMatrix]) -> Linear:
            return weights.select(
                padded([each.keys for each in features], -1), padded([each.strengths for each in features], 0)
            )

        lengths, trees = np.array([[len(each) for each in parts.span_scores] for parts in batch]), []
        links, own = select([parts.links for parts in batch]), select([parts.bispan_features for parts in batch])
        bispans = padded([parts.bispans for parts in batch], -1)
        itg = ITG(links.scores, lengths, bispans, own.scores)
        sources: list[Source] = [(links, itg.variables), (own, itg.bispan_variables)]
        for side in (0, 1):
            scores = padded([parts.span_scores[side] for parts in batch], 0)
            scorer = HashedScorer(weights).scores(node_features(side, scores))
            trees.append(SpanTree(scores + scorer.scores, lengths[:, side]))
            sources.append((scorer, trees[side]))
        factors = []
        by_kind = {"source": trees[0].variables, "target": trees[1].variables, "bispan": itg.bispan_variables}
        for cross_factors in zip(*(parts.cross_factors for parts in batch)):
            item = np.repeat(np.arange(len(batch)), [len(each.features.keys) for each in cross_factors])
            members = {
                kind: np.hstack([each.members[kind] for each in cross_factors]) for kind in cross_factors[0].members
            }
            scorer = HashedScorer(weights).scores(
                FeatureMatrix(*map(np.concatenate, zip(*(each.features[:2] for each in cross_factors))))
            )
            factors.append(AllOn(scorer.scores, *(by_kind[kind][item, *where] for kind, where in members.items())))
            sources.append((scorer, factors[-1]))
        return cls(FactorGraph(*trees, itg, *factors), trees, itg, sources)


def infer(graph: FactorGraph) -> Posterior:
    if not graph.local_factors:
        return exact(graph)
    return mean_field(graph, _TREE_UPDATES * _ITG_UPDATES, tolerance=0.02, every={graph.structures[-1]: _TREE_UPDATES})
