"""The orders in which belief propagation renews its messages. All have the same fixed points."""

from collections.abc import Mapping

import numpy as np

from plait.factors.table import Table
from plait.graph.factor import Factor
from plait.graph.values import Values
from plait.inference.message_passing import MessagePassing
from plait.inference.residual import Residual
from plait.kernels import Bools


class InTurn:
    """Each message uses the ones just sent. Structures speak last, so that the final beliefs obey them."""

    def __init__(
        self, state: MessagePassing, periods: Mapping[Factor, int], damping: float, max_iterations: int
    ) -> None:
        self.state, self.periods, self.damping, self.max_iterations = state, periods, damping, max_iterations

    def due(self, iteration: int) -> list[Factor]:
        graph = self.state.graph
        return [each for each in (*graph.local_factors, *graph.structures) if iteration % self.periods[each] == 0]

    def sweep(self, iteration: int, items: Bools) -> None:
        self.state.sweep(self.due(iteration), items, self.damping)

    def in_doubt(self) -> list[Factor]:
        """The factors that may disagree with the beliefs after a full sweep."""
        graph = self.state.graph
        return [*graph.local_factors, *(graph.structures if self.damping else self.state.overtaken_structures())]

    def mean_marginals(self) -> Values | None:
        """What an item that has not converged reports, if not its last marginals."""
        return None


class AtOnce(InTurn):
    """Each message uses only those of the last iteration."""

    def sweep(self, iteration: int, items: Bools) -> None:
        self.state.sweep(self.due(iteration), items, self.damping, parallel=True)

    def in_doubt(self) -> list[Factor]:
        return list(self.state.graph.factors)


class ByResidual(InTurn):
    """The table whose messages would change most goes next. Other kinds of factor follow in turn."""

    def __init__(
        self, state: MessagePassing, periods: Mapping[Factor, int], damping: float, max_iterations: int
    ) -> None:
        super().__init__(state, periods, damping, max_iterations)
        self.tables = [each for each in state.graph.local_factors if isinstance(each, Table) and periods[each] == 1]
        self.queue = Residual(state.graph, self.tables, state.messages) if self.tables else None
        self.mean = state.beliefs.zeros()

    def sweep(self, iteration: int, items: Bools) -> None:
        if self.queue:
            self.queue.sweep(self.state.beliefs, items, self.damping)
        self.state.sweep([each for each in self.due(iteration) if each not in self.tables], items, self.damping)
        if iteration >= (skipped := self.max_iterations // 2):
            self.mean.flat += self.state.marginals().flat / (self.max_iterations - skipped)

    def mean_marginals(self) -> Values | None:
        return self.mean.like(np.minimum(self.mean.flat, 1.0)) if self.queue else None


SCHEDULES: dict[str, type[InTurn]] = {"sequential": InTurn, "parallel": AtOnce, "residual": ByResidual}
