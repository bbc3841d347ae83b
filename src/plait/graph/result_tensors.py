"""The result of an algorithm, for a graph whose scores were tensors."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from plait.graph.autograd import Leaves
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.perturbation import Solved
from plait.graph.ports import Port
from plait.graph.posterior import Assignment, Posterior, Result, assigned
from plait.graph.variables import Variables

# A nudged graph must converge far more closely than the size of the nudge.
_TOLERANCE, _MOST_ITERATIONS = 1e-11, 1_000


class TensorResult:
    """Stands for a result whose graph has tensors."""

    def __init__(self, result: Result) -> None:
        self._arrays, graph = result, result._graph
        self._leaves = Leaves({factor: factor for factor in graph.factors}, graph.blocks)

    def __getattr__(self, name: str) -> Any:
        """Whatever has no gradient."""
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._arrays, name)
        if callable(value):
            return lambda *arguments, **named: self._leaves.tensor(value(*arguments, **named))
        return self._leaves.tensor(value)


class TensorAssignment(TensorResult):
    @property
    def score(self) -> Tensor:
        result = self._arrays
        assert isinstance(result, Assignment)

        def solve(graph: FactorGraph, _: object = None) -> Posterior:
            return assigned(graph, result._values, result._feasible)

        return self._leaves.log_z(result.score, (1, lambda: Solved(solve(result._graph), solve)))


class TensorPosterior(TensorResult):
    def __init__(self, solved: Solved) -> None:
        super().__init__(solved.posterior)
        self._solved = solved

    @property
    def log_partition(self) -> Tensor:
        return self._leaves.log_z(self._solved.posterior.log_partition, (1, lambda: self._solved))

    def marginals(self, part: Variables | Factor, name: str = "scores") -> Tensor:
        self._solved.posterior.marginals(part, name)  # for its checks
        return self._leaves.marginals(self._solved, Port(part, name), self._arrays._graph.items)


def in_tensors(result: Result, function: Callable[..., Any], arguments: Any, named: Any) -> TensorResult:
    if not isinstance(result, Posterior):
        return TensorAssignment(result)
    if not result.is_differentiable:
        return TensorResult(result)
    call = inspect.signature(function).bind(*arguments, **named)
    call.apply_defaults()

    def solve(graph: FactorGraph, stand_ins: Mapping[Factor, Factor]) -> Posterior:
        settings: dict[str, Any] = {**call.arguments, "graph": graph}
        if "tolerance" in settings:
            settings["tolerance"] = _TOLERANCE
            if settings.get("every"):
                settings["every"] = {stand_ins.get(each, each): n for each, n in settings["every"].items()}
            if (result.converged | ~result._feasible).all():
                settings["max_iterations"] = max(settings["max_iterations"], _MOST_ITERATIONS)
        return function(**settings)

    return TensorPosterior(Solved(result, solve))
