"""The discriminative aligner: a Boolean for each link, under one of several structures (Burkett and Klein 2012)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plait.factors.fertility import AtMostOne, Fertility
from plait.factors.itg import ITG
from plait.features.linear import HashedScorer
from plait.graph.variables import Booleans
from plait.kernels import Bools, Floats, Ints
from plait.learning.weights import Weights
from plait.tasks.aligner import bispans
from plait.tasks.aligner.features import NEIGHBOURS, LinkFeatures, overlap
from plait.tasks.base.batch import TaskGraph
from plait.tasks.links import Sources

# 0, 1, 2, and 3 or more links.
FERTILITIES = 4
# How many of the kinds of neighbours score together.
_NEIGHBOURS_OF = {"fertility": len(NEIGHBOURS), "matching": 2, "independent": 0}


@dataclass(eq=False)
class LinkGraph(TaskGraph):
    """`given` are the states of the links that the pairs give, as far as the structure can hold them."""

    given: Ints | None = None


def link_graph(
    structure: str, weights: Weights, fertility_weights: Weights, features: LinkFeatures, given: Ints | None
) -> LinkGraph:
    given = None if given is None else within(structure, given, features.posteriors)
    if structure == "itg":
        scorer, lengths = HashedScorer(weights).scores(features.links()), features.batch.lengths
        chart = bispans.chart(features.posteriors, lengths, None if given is None else given == 1)
        itg = ITG(scorer.scores, lengths, chart, normal_form=True)
        return LinkGraph({"links": itg.variables}, [(scorer, itg)], [itg], given=given)
    sources, factors = Sources(), list[Any]()
    links = sources.scored(weights, features.links(), partial(Booleans, mask=features.batch.live))
    for number, step in enumerate(NEIGHBOURS[: _NEIGHBOURS_OF[structure]]):
        first, second = (links[part] for part in overlap(step, *links.shape[1:]))
        factors.append(sources.all_on(weights, features.neighbours(number), first, second))
    for side in (0, 1):
        if structure == "matching":
            factors.append(AtMostOne(links, axis=2 - side))
        elif structure == "fertility":
            counting = partial(Fertility, links, axis=2 - side, open_ended=True)
            factors.append(sources.scored(fertility_weights, features.fertilities(side), counting, "counts"))
    return LinkGraph({"links": links}, sources, factors, given=given)


def within(structure: str, states: Ints, posteriors: Floats) -> Ints:
    """The states (B, n, m), without the sure links that the structure cannot hold. The likelier ones stay."""
    states = states.copy()
    for grid, likely in zip(states, posteriors) if structure in ("matching", "itg") else ():
        is_sure = grid == 1
        if structure == "matching":
            grid[is_sure] = best_matching(np.where(is_sure, 10 + likely, 0.0))[is_sure]
        else:
            grid[is_sure] = bispans.derivable(np.ascontiguousarray(likely), is_sure)[is_sure]
    return states


def best_matching(gains: Floats) -> Bools:
    """The one-to-one links with the largest total gain."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and most runs never need it

    chosen = np.zeros(gains.shape, dtype=bool)
    chosen[linear_sum_assignment(np.maximum(gains, 0.0), maximize=True)] = True
    return chosen & (gains > 0)
