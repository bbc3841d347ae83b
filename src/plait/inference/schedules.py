"""The orders in which belief propagation renews its messages. All have the same fixed points."""

from collections.abc import Mapping

import numpy as np

from plait.caching import cached_property
from plait.factors.table import Table
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.values import Values
from plait.inference import residual
from plait.inference.message_passing import MessagePassing
from plait.kernels import Bools


class Sequential:
    """Each message uses the ones just sent. Structures speak last, so that the final beliefs obey them."""

    def __init__(self, graph: FactorGraph, periods: Mapping[Factor, int], damping: float, max_iterations: int) -> None:
        self.graph, self.periods, self.damping, self.max_iterations = graph, periods, damping, max_iterations

    @cached_property
    def state(self) -> MessagePassing:
        return MessagePassing(self.graph)

    def due(self) -> list[Factor]:
        factors = (*self.graph.local_factors, *self.graph.structures)
        return [factor for factor in factors if self.state.iteration % self.periods[factor] == 0]

    def sweep(self, items: Bools) -> None:
        self.state.sweep(self.due(), items, self.damping)

    def in_doubt(self) -> list[Factor]:
        """The factors that may disagree with the beliefs after a full sweep."""
        structures = self.graph.structures if self.damping else self.state.overtaken_structures()
        return [*self.graph.local_factors, *structures]

    def mean_marginals(self) -> Values | None:
        """What an item that has not converged reports, if not its last marginals."""
        return None


class Parallel(Sequential):
    """Each message uses only those of the last iteration."""

    def sweep(self, items: Bools) -> None:
        self.state.sweep(self.due(), items, self.damping, parallel=True)

    def in_doubt(self) -> list[Factor]:
        return list(self.graph.factors)


class Residual(Sequential):
    """The table whose messages would change most goes next. Other kinds of factor follow in turn."""

    @cached_property
    def state(self) -> MessagePassing:
        tables = [factor for factor in self.graph.local_factors if isinstance(factor, Table)]
        return MessagePassing(self.graph, flattened=[table for table in tables if self.periods[table] == 1])

    @cached_property
    def _mean(self) -> Values:
        return self.graph.unary.zeros()

    def sweep(self, items: Bools) -> None:
        state, skipped = self.state, self.max_iterations // 2
        residual.sweep(state, items, self.damping)
        state.sweep([factor for factor in self.due() if factor not in state.flattened], items, self.damping)
        if state.iteration >= skipped:
            self._mean.flat += state.marginals().flat / (self.max_iterations - skipped)

    def mean_marginals(self) -> Values | None:
        return self._mean.like(np.minimum(self._mean.flat, 1.0)) if self.state.flattened else None


SCHEDULES: dict[str, type[Sequential]] = {"sequential": Sequential, "parallel": Parallel, "residual": Residual}
