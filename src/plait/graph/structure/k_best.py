"""The k best configurations of any structure, from its best one under constraints (Lawler 1972).

Once a region's best configuration is taken, the rest of the region splits by the first variable that differs from it.
"""

import heapq
import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from plait.graph.structure.flat import FlatStructure
from plait.kernels import Floats, Ints

if TYPE_CHECKING:
    from plait.graph.structure.base import Structure


class _Region(NamedTuple):
    """The configurations that agree with `parent` at the variables `held`, and have none of the states `banned`."""

    parent: Ints
    held: Ints
    banned: list[tuple[int, int]]

    def impose(self, scores: Floats) -> None:
        """On one item's scores (variables, K)."""
        kept = scores[self.held, self.parent[self.held]]
        scores[self.held] = -np.inf
        scores[self.held, self.parent[self.held]] = kept
        for variable, state in self.banned:
            scores[variable, state] = -np.inf

    def split(self, best: Ints, free: Ints, place: int) -> "_Region":
        return _Region(best, np.append(self.held, free[:place]), [*self.banned, (free[place], best[free[place]])])


def k_best(structure: "Structure", incoming: Floats, k: int) -> tuple[Ints, Floats]:
    """Configurations (B, k, ...) and their scores (B, k). No two agree on all of the structure's `variables`."""
    flat = FlatStructure(structure)
    scores, live = incoming.reshape(flat.shape), flat.live
    if structure.variables is not structure.all_variables:
        live = live & np.isin(structure.scope_rows[0], structure.variables.rows)
    queues: list[list[tuple[float, int, _Region, Ints]]] = [[] for _ in scores]
    ages, nothing = itertools.count(), np.zeros(0, dtype=np.int64)

    def search(regions: dict[int, _Region], base: Floats = scores) -> tuple[Floats, Ints]:
        constrained = base.copy()
        for item, region in regions.items():
            region.impose(constrained[item])
        return flat.maximise(constrained)

    def enqueue(regions: dict[int, _Region]) -> None:
        totals, states = search(regions)
        for item, region in regions.items():
            if totals[item] > -np.inf:
                heapq.heappush(queues[item], (-totals[item], next(ages), region, states[item].copy()))

    def to_split_by(winners: dict[int, tuple[_Region, Ints]]) -> dict[int, Ints]:
        """Most Booleans of a tree are off, and no more can be on. One search shows that, and spares one for each."""
        raised = {item: np.flatnonzero(live[item] & (best > 0)) for item, (_, best) in winners.items()}
        regions = {item: _Region(best, raised[item], []) for item, (_, best) in winners.items()}
        bonuses = np.where(np.arange(scores.shape[2]) > 0, 2.0**36, 0.0)
        fullest = search(regions, np.where(scores > -np.inf, bonuses, scores))[1]
        orders = {
            item: np.append(raised[item], np.flatnonzero(live[item] & (best == 0) & (fullest[item] != best).any()))
            for item, (_, best) in winners.items()
        }
        return {item: order[~np.isin(order, winners[item][0].held)] for item, order in orders.items()}

    enqueue({item: _Region(nothing, nothing, []) for item in range(len(scores))})
    states, totals = np.full((len(scores), k, scores.shape[1]), -1), np.full((len(scores), k), -np.inf)
    for rank in range(k):
        winners = {}
        for item in (item for item, queue in enumerate(queues) if queue):
            cost, _, region, states[item, rank] = heapq.heappop(queues[item])
            totals[item, rank], winners[item] = -cost, (region, states[item, rank])
        free = to_split_by(winners) if winners and rank < k - 1 else {}
        for place in range(max(map(len, free.values()), default=0)):
            unfinished = [item for item in free if place < len(free[item])]
            enqueue({item: winners[item][0].split(states[item, rank], free[item], place) for item in unfinished})
    by_rank = states.swapaxes(0, 1).reshape(k, *structure.all_variables.shape)
    return np.stack([structure.configuration_of(ranked) for ranked in by_rank], axis=1), totals
