"""From a batch of sentences to a factor graph over their arcs, whatever gives the scores.

    p(tree) ∝ Tree(arcs) · ∏_{h → d, h → s} exp s(h, d, s) · ∏_{g → h → d} exp s(g, h, d)

Pairs of arcs are scored only among the candidates that first-order marginals leave.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plait.factors.all_on import AllOn
from plait.factors.dependency_tree import DependencyTree
from plait.kernels import Bools, Ints
from plait.learning.likelihood import Derived, TracedScores, scattered, summed
from plait.learning.settings import OnProgress
from plait.tasks.base.batch import TaskGraph
from plait.tasks.parser import parts
from plait.tasks.parser.sentences import Sentences

if TYPE_CHECKING:
    from plait.tasks.parser.gold import GoldTrees

# In training, a wrong arc must lose by this much (softmax-margin).
_MARGIN = 1.0
_MOST_HEADS = 10
# The ratios of a scorer that prunes by its own arc scores. Training keeps more arcs, as rivals to learn from.
_OWN_RATIO, _OWN_RATIO_IN_TRAINING = 3e2, 3e3
# A pair of arcs is scored only if one of them is within this factor of its word's best. Two unlikely arcs barely
# affect each other, and are most of the pairs.
_UNLIKELY = 10.0


def likely_heads(tree: DependencyTree, pruning_ratio: float) -> Ints:
    """Each word's kept and likely heads (B, n + 1, 2, _MOST_HEADS), padded with -1.

    An arc is pruned if the word's best head is `pruning_ratio` times likelier.
    """
    by_word = tree.marginals.transpose(0, 2, 1)
    ranked = np.argsort(-by_word, axis=2, kind="stable")[..., :_MOST_HEADS]
    marginals = np.take_along_axis(by_word, ranked, axis=2)
    heads = np.full((*ranked.shape[:2], 2, _MOST_HEADS), -1)
    for level, ratio in enumerate((pruning_ratio, _UNLIKELY)):
        heads[..., level, : ranked.shape[2]] = np.where(marginals > marginals[..., :1] / ratio, ranked, -1)
    return heads


class Candidates(NamedTuple):
    """Arcs (B, n + 1, n + 1). Without `likely`, a second-order scorer finds its pairs from its own arc scores."""

    allowed: Bools
    likely: Bools | None = None

    @classmethod
    def of(cls, heads: Ints, tree: Ints) -> "Candidates":
        """From `likely_heads`. One whole tree is always kept, so that no sentence is left with none."""
        arcs = np.zeros((2, *tree.shape, tree.shape[1]), dtype=bool)
        item, word, level, _ = where = np.nonzero(heads >= 0)
        arcs[level, item, heads[where], word] = True
        return cls(arcs[0] | parts.arcs_of(tree), arcs[1])


@dataclass(eq=False, kw_only=True)
class TreeGraph(TaskGraph):
    """`positions`, `roles` and `arc_scores` are those of the arcs that were scored. `answers` are for training."""

    sentences: Sentences
    candidates: Candidates
    positions: Ints
    roles: Ints
    arc_scores: Derived
    answers: dict[Any, Any] = field(default_factory=dict)


class TreeScorer(ABC):
    """Scores arcs, pairs of arcs and relations."""

    is_second_order: bool

    @abstractmethod
    def score(self, kind: str, batch: Sentences, positions: Ints, roles: Ints) -> TracedScores:
        """The "arcs", "siblings" or "grandparents" that `parts` lists."""

    @abstractmethod
    def relation_scores(self, batch: Sentences, heads: Ints) -> tuple[Ints, TracedScores]:
        """(3, P) item, head and word of each arc of these trees, and its scores (P, labels)."""

    @abstractmethod
    def prepare(self, gold: "GoldTrees", labels: Sequence[str], examples: int, seed: int, progress: OnProgress) -> None:
        """Train whatever comes before the arcs. `examples` counts those of earlier runs too."""

    def more_arc_scores(self, batch: Sentences, positions: Ints) -> list[TracedScores]:
        """Any that do not depend on the words' tags."""
        return []

    def prune(self, batch: Sentences, projective: bool, allowed: Bools) -> Candidates:
        return Candidates(allowed)

    def training_graph(self, gold: "GoldTrees", chosen: Ints) -> TreeGraph:
        batch, heads = gold.sentences.select(chosen), gold.sentences.pad(gold.heads, chosen)
        graph = self.graph(batch, gold.projective, gold.candidates_of(chosen), heads)
        graph.answers[graph["tree"]] = heads
        return graph

    def graph(
        self,
        batch: Sentences,
        projective: bool,
        candidates: Candidates,
        gold: Ints | None = None,
        sharpness: float = 1.0,
        kind: str = "arcs",
    ) -> TreeGraph:
        """With `gold` heads, the rivals of those that are known get the margin. Only "arcs" have pairs."""
        allowed, likely = candidates
        has_pairs, (positions, roles) = self.is_second_order and kind == "arcs", parts.arcs(allowed, batch)
        item, h, d = positions
        arc_scores = summed(self.score(kind, batch, positions, roles))
        more = self.more_arc_scores(batch, positions) if kind == "arcs" else []
        dense = scattered(summed(arc_scores, *more), (item, h, d), np.where(allowed, 0.0, -np.inf))
        if has_pairs and likely is None:
            alone = DependencyTree(dense.scores, batch.lengths, projective)
            ratio = _OWN_RATIO if gold is None else _OWN_RATIO_IN_TRAINING
            allowed, likely = Candidates.of(likely_heads(alone, ratio), alone.argmax)
        if gold is not None:
            dense.scores[item, h, d] += np.where((gold[item, d] != h) & (gold[item, d] >= 0), _MARGIN, 0.0)
        tree = DependencyTree(dense.scores if sharpness == 1 else sharpness * dense.scores, batch.lengths, projective)
        arcs, pairs = tree.variables, []
        if has_pairs and likely is not None:
            (item, h, d, s), _ = listed = parts.siblings(allowed, likely, batch.starts)
            beside = self.score("siblings", batch, *listed)
            pairs.append((beside, AllOn(sharpness * beside.scores, arcs[item, h, d], arcs[item, h, s])))
            (item, g, h, d), _ = listed = parts.grandparents(allowed, likely, batch.starts)
            above = self.score("grandparents", batch, *listed)
            pairs.append((above, AllOn(sharpness * above.scores, arcs[item, g, h], arcs[item, h, d])))
        return TreeGraph(
            {"tree": tree},
            [(dense, tree), *pairs],
            [factor for _, factor in pairs],
            sentences=batch,
            candidates=candidates,
            positions=positions,
            roles=roles,
            arc_scores=arc_scores,
        )
