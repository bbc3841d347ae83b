"""Ties the first and second derivatives of log Z, found in NumPy, to PyTorch."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.autograd.function import Function

from plait.graph.factor import Factor
from plait.graph.ports import Derivatives, Port
from plait.graph.tensors import plain
from plait.graph.variables import Block, Variables
from plait.kernels import Floats


class Leaves:
    """The tensors that some factors and blocks were made from. Results go to their device, in at least float32."""

    def __init__(
        self, factors: Mapping[Factor, Factor], blocks: Sequence[Block], others: Sequence[Tensor] = ()
    ) -> None:
        """`factors` maps each one that holds tensors to the one that the solved graph holds. `others` are no leaves."""
        leaves = [
            (tensor, Port(factors[factor], name)) for factor in factors for name, tensor in factor._tensors.items()
        ]
        leaves += [(block.tensor, Port(Variables.of(block))) for block in blocks if block.tensor is not None]
        self.inputs = inputs = [*(tensor for tensor, _ in leaves), *others]
        if any(unpack_dual(tensor).tangent is not None for tensor in inputs):
            raise NotImplementedError("plait has no forward-mode derivatives; use backward or torch.autograd.grad")
        self.device = inputs[0].device
        self.dtype = functools.reduce(torch.promote_types, (tensor.dtype for tensor in inputs), torch.float32)
        self.tensors = [tensor for tensor, _ in leaves if tensor.requires_grad]
        self.ports = [port for tensor, port in leaves if tensor.requires_grad]

    def tensor(self, array: Any) -> Any:
        """Always a copy, since the array may be cached. A list of arrays gives a list."""
        if isinstance(array, list):
            return list(map(self.tensor, array))
        tensor = torch.from_numpy(np.asarray(array))
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None, copy=True)

    def like_leaves(self, gradients: Sequence[Any]) -> list[Tensor]:
        return [
            torch.as_tensor(gradient, dtype=leaf.dtype, device=leaf.device)
            for gradient, leaf in zip(gradients, self.tensors)
        ]

    def log_z(self, value: Floats, solve: Callable[[], Derivatives]) -> Tensor:
        """`value` is a log Z, or a difference of two. Its derivatives are found only if a gradient is wanted."""
        return _LogZ.apply(self, value, solve, *self.tensors)

    def marginals(self, solved: Derivatives, port: Port, items: int) -> Tensor:
        return _Gradients.apply(self, solved, [port], torch.ones(items), *self.tensors)[0]

    def once(self, value: Floats, gradients: Callable[[Floats], Sequence[Floats]], *more: Tensor) -> Tensor:
        """A value (B,) with first derivatives alone: from a weight for each item, those of the leaves and of `more`."""
        return _Once.apply(self, value, gradients, *self.tensors, *more)


class _Once(Function):
    @staticmethod
    def forward(context: Any, leaves: Leaves, value: Floats, gradients: Any, *tensors: Tensor) -> Tensor:
        context.state = np.isfinite(value), gradients, tensors
        return leaves.tensor(value)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        is_finite, gradients, tensors = context.state
        arrays = gradients(np.where(is_finite, doubles(upstream), 0.0))
        of_leaves = (torch.as_tensor(array).to(leaf.device, leaf.dtype) for array, leaf in zip(arrays, tensors))
        return None, None, None, *(NoDerivative.apply(gradient, upstream, *tensors) for gradient in of_leaves)


class _LogZ(Function):
    @staticmethod
    def forward(context: Any, leaves: Leaves, value: Floats, solve: Any, *tensors: Tensor) -> Tensor:
        context.state = leaves, value > -np.inf, solve
        return leaves.tensor(value)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        leaves, feasible, solve = context.state
        if torch.is_grad_enabled():
            weights = torch.where(leaves.tensor(feasible), upstream, 0.0)
            gradients = _Gradients.apply(leaves, solve(), leaves.ports, weights, *leaves.tensors)
        else:
            gradients = solve().gradients(leaves.ports, np.where(feasible, doubles(upstream), 0.0))
        return None, None, None, *leaves.like_leaves(gradients)


class _Gradients(Function):
    @staticmethod
    def forward(context: Any, leaves: Leaves, solved: Derivatives, ports: Any, weights: Tensor, *_: Tensor) -> Any:
        context.state = leaves, solved, ports, doubles(weights)
        context.save_for_backward(weights if weights.requires_grad else None)
        return tuple(map(leaves.tensor, solved.gradients(ports, context.state[-1])))

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        leaves = context.state[0]
        guard = NoDerivative.apply(torch.zeros(()), *context.saved_tensors, *leaves.tensors)
        of_log_z, *of_scores = _HessianProduct.apply(context.state, guard, *upstream)
        return None, None, None, of_log_z if context.needs_input_grad[3] else None, *leaves.like_leaves(of_scores)


class _HessianProduct(Function):
    """It is linear in its direction, and has that derivative, which `torch.autograd.functional.hvp` asks for."""

    @staticmethod
    def forward(context: Any, state: Any, guard: Tensor, *directions: Tensor) -> Any:
        leaves, solved, ports, weights = context.state = state
        of_log_z, of_gradients = solved.changes(list(zip(ports, map(doubles, directions))), leaves.ports, weights)
        return tuple(map(leaves.tensor, (of_log_z, *of_gradients)))

    @staticmethod
    def backward(context: Any, for_log_z: Tensor, *upstream: Tensor) -> Any:
        leaves, solved, ports, weights = context.state
        _, slopes = solved.changes(list(zip(leaves.ports, map(doubles, upstream))), ports, weights)
        sums = map(np.add, slopes, solved.gradients(ports, doubles(for_log_z)))
        causes = (for_log_z, *upstream, *leaves.tensors)
        return None, torch.zeros(()), *(NoDerivative.apply(leaves.tensor(total), *causes) for total in sums)


class NoDerivative(Function):
    """A value that depends on some tensors in a way that is not implemented. Left alone, it would count as constant."""

    @staticmethod
    def forward(context: Any, value: Tensor, *causes: Tensor | None) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        raise NotImplementedError(
            "plait has first and second derivatives of log Z, and first derivatives of its other results; "
            "this needs one more"
        )


def doubles(tensor: Tensor) -> Floats:
    return plain(tensor).astype(np.float64)
