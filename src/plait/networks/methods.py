"""The algorithms by name, with settings that suit a hard network, and the choice among them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from plait.errors import InputError
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.inference.belief_propagation import belief_propagation
from plait.inference.dual_decomposition import dual_decomposition
from plait.inference.exact import exact, exact_map
from plait.inference.gibbs import gibbs
from plait.inference.icm import icm
from plait.inference.marginal_map import marginal_map
from plait.inference.max_product import max_product
from plait.inference.mean_field import mean_field
from plait.inference.settings import TooLarge
from plait.inference.tree_reweighted import tree_reweighted

_Algorithms = dict[str, Callable[..., Any]]
_SUMMING: _Algorithms = {
    "bp": partial(belief_propagation, schedule="residual"),
    "mean-field": mean_field,
    "trw": tree_reweighted,
}
_MAXIMISING: _Algorithms = {"max-product": max_product, "dual": dual_decomposition}


class Outcome(NamedTuple):
    """`why` says what kept the default from being exact."""

    result: Any
    method: str
    why: str = ""


def solve(graph: FactorGraph, task: str, method: str | None, memory_limit: int, iterations: int, seed: int) -> Outcome:
    """`task` is MAR, PR or MAP. For MAP, a method that sums gives each variable's likeliest state."""
    runs: dict[str, Callable[[], Any]] = {
        "exact": partial(exact_map if task == "MAP" else exact, graph, memory_limit),
        "gibbs": partial(gibbs, graph, max(iterations, 4), burn_in=iterations // 10, seed=seed),
        "icm": partial(icm, graph, max_iterations=iterations),
        **{name: partial(run, graph, iterations) for name, run in (_SUMMING | _MAXIMISING).items()},
    }
    if task != "MAP" and method in ("icm", *_MAXIMISING):
        raise InputError(f"{method} finds one configuration, so it answers only --task MAP or MPE")
    if task == "PR" and method == "gibbs":
        raise InputError("gibbs gives no log Z; use exact, bp, mean-field or trw")
    try:
        return Outcome(runs[method or "exact"](), method or "exact")
    except TooLarge as error:
        if method:
            raise InputError(f"{error.cause}; raise --memory, or leave out --method") from None
        why = error.cause
    if task != "MAP":
        return Outcome(runs["bp"](), "bp", why)
    tried = [Outcome(runs["dual"](), "dual", why)]
    if not tried[0].result.certified[0]:
        tried.append(Outcome(runs["max-product"](), "max-product", why))
        tried += [Outcome(icm(graph, outcome.result), f"{outcome.method}, then icm", why) for outcome in tried]
    return max(tried, key=lambda outcome: outcome.result.score[0])


def solve_query(
    graph: FactorGraph, query: Sequence[Variables], method: str | None, memory_limit: int, iterations: int, seed: int
) -> Outcome:
    """Marginal MAP, as a state for each variable of the query, or None if nothing feasible was found.

    The approximation is decimation: fix the surest tenth of the query at its likeliest states, and sum again.
    """
    if method in ("icm", *_MAXIMISING):
        raise InputError(f"{method} sums over nothing, so it answers only --task MAP or MPE")
    why = ""
    if method in (None, "exact"):
        try:
            best = marginal_map(graph, query, memory_limit)
            return Outcome(
                [int(best.decode(variable)[0]) for variable in query] if best.score[0] > -np.inf else None, "exact"
            )
        except TooLarge as error:
            if method:
                raise InputError(f"{error.cause}; raise --memory, or leave out --method") from None
            why = error.cause
    states, used = dict[int, int](), dict[str, None]()
    while True:
        q, name, _ = solve(graph, "MAR", method, memory_limit, iterations, seed)
        used[name], left = None, {at: q.marginals(variable)[0] for at, variable in enumerate(query) if at not in states}
        if not (left and q._feasible[0]):
            answer = [states[at] for at in range(len(query))] if q._feasible[0] else None
            return Outcome(answer, f"decimation by {' and '.join(used)}", why)
        for at in sorted(left, key=lambda place: -left[place].max())[: 1 + len(query) // 10]:
            states[at] = int(left[at].argmax())
            graph = graph.observe(query[at], [states[at]])
