"""The graph of two dependency trees and the links between their words.

Each model has summed over its own further factors, such as siblings or fertilities, and hands over its marginals.
Training rescales those, since a parser is too sure of sentences that it has not seen.
"""

from typing import NamedTuple

import numpy as np

from plait.factors.all_on import AllOn
from plait.factors.dependency_tree import DependencyTree
from plait.features.linear import HashedScorer
from plait.features.matrix import Feature, conjoin, hashed
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Booleans
from plait.kernels import Floats
from plait.learning.likelihood import Source
from plait.learning.weights import Linear, Weights
from plait.tasks.bilingual.beliefs import Beliefs
from plait.tasks.bilingual.configurations import BITS, meetings

# No arc or link is less likely than this, so that the other side can bring back one that was pruned.
_FLOOR = 1e-5
# Before training: the scale of an arc's log marginal, and what like tags add to the log-odds of an unsupervised link.
_TRUST, _LIKE_TAGS = 0.35, 3.0
_CERTAIN = 30.0


class Design(NamedTuple):
    is_joint: bool
    projective: tuple[bool, bool]
    has_gold_links: bool


class BilingualGraph(NamedTuple):
    graph: FactorGraph
    source: DependencyTree
    target: DependencyTree
    links: Booleans  # (B, n + 1, m + 1), with the two roots always linked
    sources: list[Source]

    @classmethod
    def of(cls, beliefs: Beliefs, weights: Weights, design: Design) -> "BilingualGraph":
        trees, sources = [], list[Source]()
        for side, own in enumerate(beliefs[:2]):
            logs = np.log(own.arcs + _FLOOR)
            scorer = HashedScorer(weights).scores(
                hashed(3 + side, [(0, logs / 3), (0, own.arcs), (0, own.arcs == 0)], logs.shape, BITS)
            )
            trees.append(
                DependencyTree(_TRUST * logs + scorer.scores, beliefs.lengths[:, side], design.projective[side])
            )
            sources.append((scorer, trees[side]))
        scorer, log_odds = _link_scores(beliefs, weights, design)
        links = Booleans(log_odds + scorer.scores, _possible_links(beliefs))
        sources.append((scorer, links))
        factors = []
        for each in meetings(beliefs) if design.is_joint else ():
            scorer = HashedScorer(weights).scores(each.features)
            members = [*(trees[0].variables[at] for at in each.source_arcs), *(links[at] for at in each.links)]
            factors.append(AllOn(each.priors + scorer.scores, *members, trees[1].variables[each.target_arc]))
            sources.append((scorer, factors[-1]))
        return cls(FactorGraph(*trees, links, *factors), trees[0], trees[1], links, sources)


def _possible_links(beliefs: Beliefs) -> np.ndarray:
    source, target = ((each.tags != 0) & (np.arange(each.tags.shape[1]) > 0) for each in beliefs[:2])
    possible = source[:, :, None] & target[:, None]
    possible[:, 0, 0] = True
    return possible


def _link_scores(beliefs: Beliefs, weights: Weights, design: Design) -> tuple[Linear, Floats]:
    (source, target), on = beliefs[:2], beliefs.links
    log_odds, tags = (
        np.log((on + _FLOOR) / (1 + _FLOOR - np.minimum(on, 1))),
        (source.tags[..., None], target.tags[:, None]),
    )
    features: list[Feature] = [(0, 1.0), (0, log_odds / 3), (0, on), (0, np.sqrt(on))]
    if design.is_joint:
        relations = source.relations[..., None], target.relations[:, None]
        features += [
            (relations[0] == relations[1], 1.0),
            (conjoin(*relations), 0.5),
            (conjoin(relations[0], tags[1]), 0.5),
        ]
    if not design.has_gold_links:
        log_odds -= _LIKE_TAGS * (tags[0] != tags[1]) - _LIKE_TAGS / 3
    log_odds[:, 0, 0] = _CERTAIN
    return HashedScorer(weights).scores(hashed(5, features, on.shape, BITS)), log_odds
