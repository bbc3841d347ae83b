"""From a batch of sentences to a factor graph over their arcs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.factors.all_on import AllOn
from plait.factors.dependency_tree import DependencyTree
from plait.features.parts import PartTemplates
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Bools, Floats, Ints
from plait.learning.likelihood import Source, TracedScores
from plait.learning.weights import Weights
from plait.tasks.parser import parts
from plait.tasks.parser.pruning import candidate_arcs, likely_heads
from plait.tasks.parser.sentences import Encoded

# In training, a wrong arc must lose by this much (softmax-margin).
MARGIN = 1.0


class Arcs(NamedTuple):
    """Those that were scored, as `parts.arcs` lists them."""

    positions: Ints
    roles: Ints
    scorer: TracedScores
    scores: Floats


class ArcGraph(NamedTuple):
    graph: FactorGraph
    tree: DependencyTree
    sources: list[Source]
    arcs: Arcs


class ArcScorer(ABC):
    is_second_order: bool

    @abstractmethod
    def score(self, kind: str, batch: Encoded, positions: Ints, roles: Ints) -> TracedScores:
        """The "arcs", "siblings" or "grandparents" that `parts` lists."""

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

        Without `likely`, a second-order scorer finds the pairs from its own arc scores. With `gold` heads, the rivals
        of those that are known get the margin.
        """
        positions, roles = parts.arcs(allowed, batch._replace(text=None))
        item, h, d = positions
        first_order, scores = self.score("arcs", batch, positions, roles), np.full(allowed.shape, -np.inf)
        scored = Arcs(positions, roles, first_order, first_order.scores)
        scores[item, h, d] = scored.scores
        if self.is_second_order and likely is None:
            alone = DependencyTree(scores, batch.lengths, projective)
            allowed, likely = candidate_arcs(*likely_heads(alone, for_training=gold is not None))
        if gold is not None:
            scores[item, h, d] += MARGIN * ((gold[item, d] != h) & (gold[item, d] >= 0))
        tree = DependencyTree(scores if sharpness == 1 else sharpness * scores, batch.lengths, projective)
        arcs = tree.variables
        sources: list[Source] = [(first_order, arcs[item, h, d])]
        if likely is None or not self.is_second_order:
            return ArcGraph(FactorGraph(tree), tree, sources, scored)

        (item, h, d, s), _ = listed = parts.siblings(allowed, likely, batch.starts)
        beside = self.score("siblings", batch, *listed)
        siblings = AllOn(sharpness * beside.scores, arcs[item, h, d], arcs[item, h, s])
        (item, g, h, d), _ = listed = parts.grandparents(allowed, likely, batch.starts)
        above = self.score("grandparents", batch, *listed)
        grandparents = AllOn(sharpness * above.scores, arcs[item, g, h], arcs[item, h, d])
        graph = FactorGraph(tree, siblings, grandparents)
        return ArcGraph(graph, tree, [*sources, (beside, siblings), (above, grandparents)], scored)


class SparseArcScorer(ArcScorer):
    """All parts share one table of hashed weights. With no templates for pairs of arcs, the model is first-order."""

    def __init__(
        self,
        weights: Weights,
        attributes: Sequence[str],
        arcs: Sequence[str],
        siblings: Sequence[str] = (),
        grandparents: Sequence[str] = (),
    ) -> None:
        self.weights, self.is_second_order = weights, bool(siblings)
        self.templates = {
            "arcs": PartTemplates(arcs, "hd", attributes, parts.ARC_CODES),
            "siblings": PartTemplates(siblings, "hds", attributes, parts.SIBLING_CODES) if siblings else None,
            "grandparents": PartTemplates(grandparents, "ghd", attributes, parts.GRANDPARENT_CODES)
            if siblings
            else None,
        }

    def score(self, kind: str, batch: Encoded, positions: Ints, roles: Ints) -> TracedScores:
        templates = self.templates[kind]
        assert templates
        return self.weights.select(templates.rows(batch.attributes, roles, len(self.weights.values)))
