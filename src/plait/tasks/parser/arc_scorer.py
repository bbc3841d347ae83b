"""From a batch of sentences to a factor graph over their arcs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.factors.all_on import AllOn
from plait.factors.dependency_tree import DependencyTree
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Bools, Ints
from plait.learning.likelihood import Source
from plait.learning.weights import Linear, Weights
from plait.tasks.features.parts import PartTemplates
from plait.tasks.parser import parts
from plait.tasks.parser.sentences import Encoded

# In training, a wrong arc must lose by this much (softmax-margin).
MARGIN = 1.0


class ArcGraph(NamedTuple):
    graph: FactorGraph
    tree: DependencyTree
    sources: list[Source]


class ArcScorer:
    """All parts share one table of hashed weights. With no templates for pairs of arcs, the model is first-order."""

    def __init__(
        self,
        weights: Weights,
        attributes: Sequence[str],
        arcs: Sequence[str],
        siblings: Sequence[str] = (),
        grandparents: Sequence[str] = (),
    ) -> None:
        self.weights = weights
        self.arcs = PartTemplates(arcs, "hd", attributes, parts.ARC_CODES)
        self.is_second_order = bool(siblings)
        if self.is_second_order:
            self.siblings = PartTemplates(siblings, "hds", attributes, parts.SIBLING_CODES)
            self.grandparents = PartTemplates(grandparents, "ghd", attributes, parts.GRANDPARENT_CODES)

    def build(
        self,
        batch: Encoded,
        allowed: Bools,
        projective: bool,
        likely: Bools | None = None,
        gold: Ints | None = None,
        sharpness: float = 1.0,
    ) -> ArcGraph:
        """`allowed` is (B, n + 1, n + 1), and a pair of arcs is scored if one of them is `likely`.

        With `gold` heads, the rivals of those that are known get the margin.
        """

        def score(templates: PartTemplates, roles: Ints) -> Linear:
            return self.weights.select(templates.rows(batch.attributes, roles, len(self.weights.values)))

        (item, h, d), roles = parts.arcs(allowed, batch)
        first_order, scores = score(self.arcs, roles), np.full(allowed.shape, -np.inf)
        margins = 0.0 if gold is None else MARGIN * ((gold[item, d] != h) & (gold[item, d] >= 0))
        scores[item, h, d] = sharpness * first_order.scores + margins
        tree = DependencyTree(scores, batch.lengths, projective)
        arcs = tree.variables
        sources: list[Source] = [(first_order, arcs[item, h, d])]
        if likely is None:
            return ArcGraph(FactorGraph(tree), tree, sources)

        (item, h, d, s), roles = parts.siblings(allowed, likely, batch.starts)
        beside = score(self.siblings, roles)
        siblings = AllOn(sharpness * beside.scores, arcs[item, h, d], arcs[item, h, s])
        (item, g, h, d), roles = parts.grandparents(allowed, likely, batch.starts)
        above = score(self.grandparents, roles)
        grandparents = AllOn(sharpness * above.scores, arcs[item, g, h], arcs[item, h, d])
        graph = FactorGraph(tree, siblings, grandparents)
        return ArcGraph(graph, tree, [*sources, (beside, siblings), (above, grandparents)])
