"""The graph of two dependency trees and the links between their words.

Each model has summed over its own further factors, such as siblings or fertilities, and hands over its marginals.
Training rescales those, since a parser is too sure of sentences that it has not seen.
"""

from typing import NamedTuple

import numpy as np

from plait.factors.dependency_tree import DependencyTree
from plait.features.matrix import Feature, FeatureMatrix, conjoin, hashed
from plait.graph.variables import Booleans
from plait.kernels import Bools, Floats
from plait.learning.weights import Weights
from plait.tasks.base.batch import TaskGraph
from plait.tasks.bilingual.beliefs import Beliefs
from plait.tasks.bilingual.configurations import meetings
from plait.tasks.links import Sources
from plait.tasks.stacking import BITS

# No arc or link is less likely than this, so that the other side can bring back one that was pruned.
FLOOR = 1e-5
# Before training: the scale of an arc's log marginal, and what like tags add to the log-odds of an unsupervised link.
_TRUST, _LIKE_TAGS = 0.35, 3.0
_CERTAIN = 30.0


class Design(NamedTuple):
    is_joint: bool
    projective: tuple[bool, bool]
    has_gold_links: bool


def bilingual_graph(beliefs: Beliefs, weights: Weights, design: Design) -> TaskGraph:
    """Its first factor is the `Booleans` of all links (B, n + 1, m + 1), in which the two roots are always linked."""

    def tree(side: int, arcs: Floats) -> DependencyTree:
        logs, lengths = np.log(arcs + FLOOR), beliefs.lengths[:, side]
        features = hashed(3 + side, [(0, logs / 3), (0, arcs), (0, arcs == 0)], logs.shape, BITS)
        return sources.scored(
            weights, features, lambda scores: DependencyTree(_TRUST * logs + scores, lengths, design.projective[side])
        )

    sources, factors = Sources(), []
    source, target = tree(0, beliefs.source.arcs), tree(1, beliefs.target.arcs)
    log_odds, features = _link_scores(beliefs, design)
    links = sources.scored(weights, features, lambda scores: Booleans(log_odds + scores, _possible_links(beliefs)))
    for meeting in meetings(beliefs) if design.is_joint else ():
        members = [*(source.variables[at] for at in meeting.source_arcs), *(links[at] for at in meeting.links)]
        members.append(target.variables[meeting.target_arc])
        factors.append(sources.all_on(weights, meeting.features, *members, priors=meeting.priors))
    return TaskGraph({"source": source, "target": target, "links": links[:, 1:, 1:]}, sources, [links, *factors])


def _possible_links(beliefs: Beliefs) -> Bools:
    source, target = ((side.tags != 0) & (np.arange(side.tags.shape[1]) > 0) for side in beliefs[:2])
    possible = source[:, :, None] & target[:, None]
    possible[:, 0, 0] = True
    return possible


def _link_scores(beliefs: Beliefs, design: Design) -> tuple[Floats, FeatureMatrix]:
    """The aligner's log-odds, and the features that add to them."""
    source, target, on, _ = beliefs
    log_odds = np.log((on + FLOOR) / (1 + FLOOR - np.minimum(on, 1)))
    features: list[Feature] = [(0, 1.0), (0, log_odds / 3), (0, on), (0, np.sqrt(on))]
    if design.is_joint:
        relations = source.relations[..., None], target.relations[:, None]
        features += [(relations[0] == relations[1], 1.0), (conjoin(*relations), 0.5)]
        features.append((conjoin(relations[0], target.tags[:, None]), 0.5))
    if not design.has_gold_links:
        log_odds += np.where(source.tags[..., None] == target.tags[:, None], _LIKE_TAGS / 3, -2 * _LIKE_TAGS / 3)
    log_odds[:, 0, 0] = _CERTAIN
    return log_odds, hashed(5, features, on.shape, BITS)
