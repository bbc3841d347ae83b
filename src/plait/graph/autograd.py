"""Results as tensors that backpropagate. `perturbation` has the derivatives; this ties them to PyTorch."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import Function

from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.perturbation import Port, Solved, SolvedAlone, solve_alone
from plait.graph.posterior import Assignment, Posterior, Result, assigned
from plait.graph.structure import Structure
from plait.graph.tensors import plain
from plait.graph.variables import Block, Variables
from plait.kernels import Floats

# A nudged graph must converge far more closely than the size of the nudge.
_TOLERANCE, _MOST_ITERATIONS = 1e-11, 1_000


class _Leaves:
    """The tensors that some factors and blocks were made from. Results go to their device, in at least float32."""

    def __init__(self, factors: Mapping[Factor, Factor], blocks: Sequence[Block]) -> None:
        """`factors` maps each one that holds tensors to the one that the solved graph holds."""
        leaves = [(each, Port(factors[factor], name)) for factor in factors for name, each in factor._tensors.items()]
        leaves += [(block.tensor, Port(Variables.of(block))) for block in blocks if block.tensor is not None]
        self.device = leaves[0][0].device
        self.dtype = functools.reduce(torch.promote_types, (each.dtype for each, _ in leaves), torch.float32)
        self.tensors = [each for each, _ in leaves if each.requires_grad]
        self.ports = [port for each, port in leaves if each.requires_grad]

    def tensor(self, array: Any) -> Tensor:
        """Always a copy, since the array may be cached."""
        tensor = torch.from_numpy(np.asarray(array))
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None, copy=True)

    def like_leaves(self, gradients: Sequence[Any]) -> list[Tensor]:
        return [torch.as_tensor(each).to(leaf.device, leaf.dtype) for each, leaf in zip(gradients, self.tensors)]

    def log_z(self, value: Floats, *terms: tuple[int, Callable[[], Solved]]) -> Tensor:
        """`value` is a signed sum of the log Z of some graphs, which are solved only if a gradient is wanted."""
        return _LogZ.apply(self, value, terms, *self.tensors)

    def marginals(self, solved: Solved, port: Port, items: int) -> Tensor:
        return _Gradients.apply(self, solved, [port], torch.ones(items), *self.tensors)[0]


class _LogZ(Function):
    @staticmethod
    def forward(context: Any, leaves: _Leaves, value: Floats, terms: Any, *tensors: Tensor) -> Tensor:
        context.state = leaves, value > -np.inf, terms
        return leaves.tensor(value)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        leaves, feasible, terms = context.state
        weights = upstream if feasible.all() else torch.where(leaves.tensor(feasible), upstream, 0.0)
        parts = [
            _Gradients.apply(leaves, solve(), leaves.ports, sign * weights, *leaves.tensors) for sign, solve in terms
        ]
        return None, None, None, *leaves.like_leaves([sum(each[1:], each[0]) for each in zip(*parts)])


class _Gradients(Function):
    @staticmethod
    def forward(context: Any, leaves: _Leaves, solved: Solved, ports: Any, weights: Tensor, *tensors: Tensor) -> Any:
        context.state = leaves, solved, ports, _doubles(weights)
        context.save_for_backward(weights if weights.requires_grad else None)
        return tuple(map(leaves.tensor, solved.gradients(ports, context.state[-1])))

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        leaves = context.state[0]
        guard = _NoDerivative.apply(torch.zeros(()), *context.saved_tensors, *leaves.tensors)
        of_log_z, *of_scores = _HessianProduct.apply(context.state, guard, *upstream)
        return None, None, None, of_log_z if context.needs_input_grad[3] else None, *leaves.like_leaves(of_scores)


class _HessianProduct(Function):
    """It is linear in its direction, and has that derivative, which `torch.autograd.functional.hvp` asks for."""

    @staticmethod
    def forward(context: Any, state: Any, guard: Tensor, *directions: Tensor) -> Any:
        leaves, solved, ports, weights = context.state = state
        of_log_z, of_gradients = solved.changes(list(zip(ports, map(_doubles, directions))), leaves.ports, weights)
        return tuple(map(leaves.tensor, (of_log_z, *of_gradients)))

    @staticmethod
    def backward(context: Any, for_log_z: Tensor, *upstream: Tensor) -> Any:
        leaves, solved, ports, weights = context.state
        _, slopes = solved.changes(list(zip(leaves.ports, map(_doubles, upstream))), ports, weights)
        sums = map(np.add, slopes, solved.gradients(ports, _doubles(for_log_z)))
        causes = (for_log_z, *upstream, *leaves.tensors)
        return None, torch.zeros(()), *(_NoDerivative.apply(leaves.tensor(each), *causes) for each in sums)


class _NoDerivative(Function):
    """A value that depends on some tensors in a way that is not implemented. Left alone, it would count as constant."""

    @staticmethod
    def forward(context: Any, value: Tensor, *causes: Tensor | None) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        raise NotImplementedError(
            "plait has first and second derivatives of log Z, and first derivatives of marginals and entropy; "
            "this needs one more"
        )


class _Entropy(Function):
    """Its gradient is minus the Hessian of log Z times the scores."""

    @staticmethod
    def forward(context: Any, leaves: _Leaves, solved: SolvedAlone, *tensors: Tensor) -> Tensor:
        context.state = leaves, solved
        return leaves.tensor(solved.structure.entropy)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        leaves, solved = context.state
        if solved.structure._has_hidden_scores:
            cause = f"{type(solved.structure).__name__} has scores of its own"
            raise NotImplementedError(f"{cause}; for the gradient of its entropy, declare them in parameter_names")
        ports = [Port(solved.structure, name) for name in solved.structure.score_arrays]
        scores = [getattr(port.part, port.name) if port.view is None else port.view.scores for port in ports]
        directions = [(port, np.where(each > -np.inf, -each, 0.0)) for port, each in zip(ports, scores)]
        gradients = leaves.like_leaves(solved.changes(directions, leaves.ports, _doubles(upstream))[1])
        return None, None, *(_NoDerivative.apply(each, upstream, *leaves.tensors) for each in gradients)


def _doubles(tensor: Tensor) -> Floats:
    return plain(tensor).astype(np.float64)


class LoneStructure:
    def __init__(self, structure: Structure) -> None:
        self.arrays = structure._without_tensors
        self.leaves = _Leaves(
            {structure: self.arrays}, [] if structure.made_variables else [structure.all_variables.block]
        )
        self.solved = SolvedAlone(self.arrays)

    def attribute(self, name: str) -> Tensor:
        for scores, marginals in self.arrays.score_arrays.items():
            if name == marginals:
                return self.leaves.marginals(self.solved, Port(self.arrays, scores), len(self.arrays.row_items))
        if name == "log_partition":
            return self.leaves.log_z(self.arrays.log_partition, (1, lambda: self.solved))
        if name == "entropy":
            return _Entropy.apply(self.leaves, self.solved, *self.leaves.tensors)
        return self.leaves.tensor(getattr(self.arrays, name))

    def call(self, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        result = method(self.arrays, *arguments, **named)
        if method.__name__ == "log_prob":
            given = np.array(plain([*arguments, *named.values()][0]))
            return self.leaves.log_z(result, self._observed(given), (-1, lambda: self.solved))
        if method.__name__ == "top_k":
            scores = [
                self.leaves.log_z(own, self._observed(each)) for each, own in zip(result[0].swapaxes(0, 1), result[1].T)
            ]
            return self.leaves.tensor(result[0]), torch.stack(scores, dim=1)
        return result if isinstance(result, str) else self.leaves.tensor(result)

    def _observed(self, configuration: np.ndarray) -> tuple[int, Callable[[], Solved]]:
        return 1, lambda: Solved(solve_alone(FactorGraph(self.arrays).observe(self.arrays, configuration)), solve_alone)


class TensorResult:
    """Stands for a result whose graph has tensors."""

    def __init__(self, result: Result) -> None:
        self._arrays, graph = result, result._graph
        self._leaves = _Leaves({factor: factor for factor in graph.factors}, graph.blocks)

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
