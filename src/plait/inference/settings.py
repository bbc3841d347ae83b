"""Checks on the arguments that the iterative algorithms share."""

from collections.abc import Iterable, Mapping

from plait.graph.factor import DENSE_REFUSAL, Factor
from plait.graph.factor_graph import FactorGraph


def check_stopping(max_iterations: int, tolerance: float) -> None:
    if max_iterations < 1:
        raise ValueError(f"max_iterations must be at least 1, not {max_iterations}")
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be at least 0, not {tolerance}")


def check_damping(damping: float) -> None:
    if not 0 <= damping < 1:
        raise ValueError(f"damping must be at least 0 and below 1, not {damping}")


def periods(graph: FactorGraph, every: Mapping[Factor, int] | None) -> dict[Factor, int]:
    """For each factor, the number of iterations from one of its updates to the next."""
    for factor, period in (every or {}).items():
        if factor not in graph.factors:
            raise ValueError(f"`every` names a {type(factor).__name__} that is not a factor of the graph")
        if period < 1 or period != int(period):
            raise ValueError(f"`every` takes whole numbers from 1 up, not {period}")
    return {factor: int((every or {}).get(factor, 1)) for factor in graph.factors}


def refuse_dense(factors: Iterable[Factor]) -> None:
    if any(factor.is_dense for factor in factors):
        raise ValueError(DENSE_REFUSAL)


class TooLarge(ValueError):
    """Exact inference is out of reach. Raised before any work."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; use belief_propagation or mean_field")
        self.cause = cause
