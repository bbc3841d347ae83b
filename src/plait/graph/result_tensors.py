"""The result of an algorithm, for a graph whose scores were tensors."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from plait.caching import cached_property
from plait.graph.autograd import Leaves
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.perturbation import GraphDerivatives
from plait.graph.ports import Port, Unrolled, scores_at
from plait.graph.posterior import Assignment, Posterior, Result, assigned
from plait.graph.variables import Variables
from plait.kernels import Floats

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

        return self._leaves.log_z(result.score, lambda: GraphDerivatives(solve(result._graph), solve))


class TensorPosterior(TensorResult):
    """At a fixed point, derivatives do not depend on the way there. Short of one, they go back through the rounds.

    An estimate of log Z that merely ran out of iterations keeps the marginals as its gradient, which costs nothing.
    """

    def __init__(self, solved: GraphDerivatives, has_fixed_rounds: bool) -> None:
        super().__init__(solved.posterior)
        self._solved, self._has_fixed_rounds = solved, has_fixed_rounds

    @cached_property
    def _needs_rounds(self) -> bool:
        q = self._solved.posterior
        # A dense filter is not quite symmetric, which the formulas for a fixed point rely on.
        is_settled = (q.converged | ~q._feasible).all() and not any(factor.is_dense for factor in q._graph.factors)
        return q._unroll is not None and not is_settled

    @cached_property
    def _rounds(self) -> Unrolled:
        assert self._solved.posterior._unroll
        return self._solved.posterior._unroll()

    def _through_rounds(self, value: Floats, of: Port | None) -> Tensor:
        stand_ins = self._solved.posterior._stand_ins

        def gradients(upstream: Floats) -> list[Floats]:
            ports = [stand_ins.get(port, port) for port in self._leaves.ports]
            of_ports = self._rounds.gradients(of and stand_ins.get(of, of), upstream, ports)
            return [gradient.reshape(leaf.shape) for gradient, leaf in zip(of_ports, self._leaves.tensors)]

        return self._leaves.once(value, gradients)

    @property
    def log_partition(self) -> Tensor:
        if self._has_fixed_rounds and self._needs_rounds:
            return self._through_rounds(self._solved.posterior.log_partition, None)
        return self._leaves.log_z(self._solved.posterior.log_partition, lambda: self._solved)

    def marginals(self, part: Variables | Factor, name: str = "scores") -> Tensor:
        value = self._solved.posterior.marginals(part, name)
        if self._needs_rounds:
            return self._through_rounds(value, Port(part, name))
        return self._leaves.marginals(self._solved, Port(part, name), self._arrays._graph.items)

    @property
    def entropy(self) -> Tensor:
        """H = log Z - E[score], so its gradient is minus the Hessian of log Z times the scores."""
        graph = self._arrays._graph

        def gradients(weights: Floats) -> list[Floats]:
            if self._needs_rounds or any(structure._has_hidden_scores for structure in graph.structures):
                raise NotImplementedError("entropy has a gradient only at convergence, and with all scores declared")
            ports = [Port(Variables.of(block)) for block in graph.blocks] + [*map(Port, graph.local_factors)]
            ports += [Port(structure, name) for structure in graph.structures for name in structure.parameter_names]
            return self._solved.changes(scores_at(ports), self._leaves.ports, -weights)[1]

        return self._leaves.once(self._solved.posterior.entropy, gradients)


def in_tensors(result: Result, function: Callable[..., Any], arguments: Any, named: Any) -> TensorResult:
    if not isinstance(result, Posterior):
        return (TensorAssignment if isinstance(result, Assignment) else TensorResult)(result)
    if not result.is_differentiable:
        return TensorResult(result)
    call = inspect.signature(function).bind(*arguments, **named)
    call.apply_defaults()

    def solve(graph: FactorGraph, stand_ins: Mapping[Factor, Factor]) -> Posterior:
        settings: dict[str, Any] = {**call.arguments, "graph": graph}
        if "tolerance" in settings:
            settings["tolerance"] = _TOLERANCE
            if settings.get("every"):
                settings["every"] = {stand_ins.get(factor, factor): n for factor, n in settings["every"].items()}
            if (result.converged | ~result._feasible).all():
                settings["max_iterations"] = max(settings["max_iterations"], _MOST_ITERATIONS)
        return function(**settings)

    return TensorPosterior(GraphDerivatives(result, solve), call.arguments.get("tolerance") == 0)
