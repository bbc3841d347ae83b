"""Running an algorithm with some structures written out as the tables that they stand for.

An algorithm that treats a structure as one block cannot take a factor that touches it twice, as in a skip-chain CRF.
Over single variables it can. The result still answers for the structure.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.ports import Port
from plait.graph.posterior import Estimate, Posterior, Result
from plait.graph.structure import Structure
from plait.kernels import Floats

_Result = TypeVar("_Result", bound=Result)


def entangled(graph: FactorGraph) -> list[Structure]:
    """The structures with a form in tables that share a variable with another, or that one factor touches twice."""
    found = []
    for structure in (each for each in graph.structures if each._defines("as_tables")):
        block, rows = structure.all_variables.block, structure.scope_rows[0]
        is_own = np.zeros(block.live.size, dtype=bool)
        is_own[rows[rows >= 0]] = True
        touches = (
            sum(is_own[members].astype(int) for view, members in zip(each.scope, each.members) if view.block is block)
            for each in graph.local_factors
        )
        if (graph.count_touches(graph.structures)[block][is_own] > 1).any() or any(
            np.any(each > 1) for each in touches
        ):
            found.append(structure)
    return found


def with_tables(graph: FactorGraph, structures: Iterable[Structure], run: Callable[[FactorGraph], _Result]) -> _Result:
    if not (tables := {each: each.as_tables() for each in structures}):
        return run(graph)
    factors = (table for each in graph.factors for table in (tables[each].values() if each in tables else [each]))
    result = run(graph._with(list(factors)))
    result._graph = graph
    if isinstance(result, Posterior):
        of_tables = result._weighted_estimate

        def estimate(weights: Floats) -> Estimate:
            log_z, found = of_tables(weights)
            renamed: dict[Factor, dict[str, Floats]] = {
                structure: {
                    name: found[table]["scores"].reshape(getattr(structure, name).shape) for name, table in own.items()
                }
                for structure, own in tables.items()
            }
            return Estimate(log_z, {each: renamed[each] if each in renamed else found[each] for each in graph.factors})

        result._weighted_estimate = estimate
        result._stand_ins = {
            Port(each, name): Port(table) for each, own in tables.items() for name, table in own.items()
        }
    return result
