"""The order in which a junction tree eliminates variables, which decides the size of its tables."""

import heapq
import math
import random
from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple

Neighbours = dict[int, set[int]]

# Tables with fewer entries than this take less time than a search for a better order.
_CHEAP = 1_000_000
_RANDOM_ORDERS = 12
# An order that passes the limit by this factor is abandoned, and no lucky tie would rescue it.
_HOPELESS = 1_000


class Elimination(NamedTuple):
    """Each variable's clique, in the order of elimination. If `entries` is past the limit, the cliques stop short."""

    cliques: dict[int, tuple[int, ...]]
    entries: int


def cheapest_order(
    sizes: Mapping[int, int], scopes: Iterable[tuple[int, ...]], most_entries: int, last: Container[int] = ()
) -> Elimination:
    """Min-fill. If that is costly: a sweep across the graph, which suits grids, and min-fill with random ties.

    The variables in `last` go after all others.
    """
    neighbours: Neighbours = {variable: set() for variable in sizes}
    for scope in scopes:
        for variable in scope:
            neighbours[variable].update(other for other in scope if other != variable)
    best = _greedy(neighbours, sizes, lambda _, fill: fill, _HOPELESS * most_entries, last)
    if best.entries > min(_CHEAP, most_entries):
        places, rng = _sweep(neighbours), random.Random(0)
        costs: list[Callable[[int, int], float]] = [lambda variable, _: places[variable]]
        if best.entries <= _HOPELESS * most_entries:
            costs += [lambda _, fill: fill + rng.random()] * _RANDOM_ORDERS
        for cost in costs:
            candidate = _greedy(neighbours, sizes, cost, best.entries, last)
            best = candidate if candidate.entries < best.entries else best
    if best.entries > most_entries:
        return best
    rank = {variable: place for place, variable in enumerate(best.cliques)}
    cliques = {variable: tuple(sorted(clique, key=rank.__getitem__)) for variable, clique in best.cliques.items()}
    return Elimination(cliques, best.entries)


def _greedy(
    original: Neighbours,
    sizes: Mapping[int, int],
    cost_of: Callable[[int, int], float],
    give_up_at: int,
    last: Container[int],
) -> Elimination:
    """Eliminate the cheapest variable, again and again. `cost_of` takes a variable and the edges that it would add."""
    neighbours = {variable: set(around) for variable, around in original.items()}
    # The edges among each variable's neighbours. Counting them afresh would cost a hub its degree at every step.
    joined = {v: sum(len(around & neighbours[other]) for other in around) // 2 for v, around in neighbours.items()}

    def cost(variable: int) -> tuple[bool, float]:
        return variable in last, cost_of(variable, math.comb(len(neighbours[variable]), 2) - joined[variable])

    costs = {variable: cost(variable) for variable in neighbours}
    queue = sorted((priority, variable) for variable, priority in costs.items())
    cliques, entries = {}, 0
    while queue:
        queued_at, variable = heapq.heappop(queue)
        if variable in cliques or queued_at != costs[variable]:
            continue
        around = neighbours[variable]
        cliques[variable] = (variable, *around)
        entries += math.prod(sizes[member] for member in cliques[variable])
        if entries > give_up_at:
            break
        changed = set(around)
        for first in around:
            for second in around - neighbours[first] - {first}:
                shared = neighbours[first] & neighbours[second]
                for other in shared:
                    joined[other] += 1
                for one, other in (first, second), (second, first):
                    joined[one] += len(shared)
                    neighbours[one].add(other)
                changed |= shared
        for other in around:
            neighbours[other].remove(variable)
            joined[other] -= len(around) - 1
        for other in changed - {variable}:
            costs[other] = cost(other)
            heapq.heappush(queue, (costs[other], other))
    return Elimination(cliques, entries)


def _sweep(neighbours: Neighbours) -> dict[int, int]:
    """Each variable's place in a breadth-first order from the edge of the graph (Cuthill and McKee 1969)."""
    places: dict[int, int] = {}
    for start in sorted(neighbours, key=lambda variable: len(neighbours[variable])):
        queue = [start]
        for variable in queue:
            if variable not in places:
                places[variable] = len(places)
                queue += sorted(neighbours[variable])
    return places
