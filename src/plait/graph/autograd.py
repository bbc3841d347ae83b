"""Ties derivatives that are found in NumPy to PyTorch. A result f(x) has three orders, each the backward of the last:

0:  x        →  f(x)
1:  x, u     →  Jᵀu                 J is the Jacobian of f, and u the gradient that comes from the loss
2:  x, u, v  →  H v,  J v           H is the Hessian of u · f
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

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

_CPU = torch.device("cpu")
_NO_FORWARD_MODE = "plait has no forward-mode derivatives; use backward, grad or jacrev"
_ONE_MORE = (
    "plait has first and second derivatives of log Z, and first derivatives of its other results; this needs one more"
)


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
        histories = [factor._histories[name] for factor in factors for name in factor._tensors]
        histories += [block.history for block in blocks if block.tensor is not None]
        if any(tensor.grad_fn is not history for (tensor, _), history in zip(leaves, histories)):
            advice = "so their gradient would be wrong; ask for the results first, or change a clone"
            raise RuntimeError(f"scores were changed in place after plait had read them, {advice}")
        self.inputs = inputs = [*(tensor for tensor, _ in leaves), *others]
        if any(unpack_dual(tensor).tangent is not None for tensor in inputs):
            raise NotImplementedError(_NO_FORWARD_MODE)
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

    def log_z(self, value: Floats, solve: Callable[[], Derivatives]) -> Tensor:
        """`value` is a log Z, or a difference of two. Its derivatives are found only if a gradient is wanted."""

        def first(weights: Floats) -> list[Floats]:
            return solve().gradients(self.ports, weights)

        def second(weights: Floats, directions: Sequence[Floats]) -> tuple[Floats, list[Floats]]:
            return solve().changes(list(zip(self.ports, directions)), self.ports, weights)

        return Solved(self, self.tensors, value.copy(), first, second, highest_order=2).tensor()

    def marginals(self, solved: Derivatives, port: Port, items: int) -> Tensor:
        """They are a gradient of log Z, so their Jacobian is a block of its Hessian."""
        ones = np.ones(items)

        def first(upstream: Floats) -> list[Floats]:
            return solved.changes([(port, upstream)], self.ports, ones)[1]

        def second(upstream: Floats, directions: Sequence[Floats]) -> tuple[Floats, list[Floats]]:
            [slope] = solved.changes(list(zip(self.ports, directions)), [port], ones)[1]
            return slope, list(map(np.zeros_like, directions))

        return Solved(self, self.tensors, solved.gradients([port], ones)[0], first, second).tensor()

    def once(self, value: Floats, gradients: Callable[[Floats], Sequence[Floats]], *more: Tensor) -> Tensor:
        """A value (B,) with first derivatives alone: from a weight for each item, those of the leaves and of `more`."""
        return Solved(self, [*self.tensors, *more], value.copy(), gradients).tensor()


class Differentiable(Protocol):
    score_count: int  # the tensors that make up x. They come first, and u and v last
    highest_order: int  # past it, J v may be known, but H v is not

    def evaluate(self, order: int, tensors: Sequence[Tensor]) -> Sequence[Tensor]: ...


class Solved:
    """A result that NumPy has found, with its derivatives. It has no use for x, which its structure has copied."""

    def __init__(
        self,
        leaves: Leaves,
        scores: Sequence[Tensor],
        value: Floats,
        first: Callable[[Floats], Sequence[Floats]],
        second: Callable[[Floats, Sequence[Floats]], tuple[Floats, Sequence[Floats]]] | None = None,
        highest_order: int = 1,
    ) -> None:
        """`first` gives Jᵀu, and `second` J v and H v. They and `value` are arrays that nothing else holds."""
        self.leaves, self.scores, self.score_count, self.highest_order = leaves, scores, len(scores), highest_order
        self.value, self.is_finite, self.first, self.second = value, np.isfinite(value), first, second

    def tensor(self) -> Tensor:
        return derivative(self, 0, self.scores)[0]

    def evaluate(self, order: int, tensors: Sequence[Tensor]) -> list[Tensor]:
        if order == 0:
            return [_like(self.value, self.leaves)]
        upstream, *directions = tensors[self.score_count :]
        weights = np.where(self.is_finite, _doubles(upstream), 0.0)
        if order == 1:
            return list(map(_like, self.first(weights), self.scores))
        if self.second is None:
            raise NotImplementedError(_ONE_MORE)
        slope, curvatures = self.second(weights, list(map(_doubles, directions)))
        return [*map(_like, curvatures, self.scores), _like(np.where(self.is_finite, slope, 0.0), upstream)]


def derivative(result: Differentiable, order: int, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """`result.evaluate`, as a step that autograd and torch.func can go back through."""
    if order and not torch.is_grad_enabled():
        return result.evaluate(order, tensors)
    if order >= result.highest_order:
        barred = result.score_count if order == 1 else len(tensors) - result.score_count
        tensors = [*map(_NoDerivative.apply, tensors[:barred]), *tensors[barred:]]
    return _Derivative.apply(result, order, *tensors)


class _Derivative(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> tuple[Tensor, ...]:
        return tuple(inputs[0].evaluate(inputs[1], inputs[2:]))

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.result, context.order, *tensors = inputs
        context.arity = len(tensors)
        if isinstance(context.result, Solved):
            # Saving them would forbid changes in place, which do it no harm.
            context.tensors = tensors
        else:
            context.save_for_backward(*tensors, *(() if context.order else output[1:]))

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        result, count = context.result, context.result.score_count
        tensors = context.tensors if isinstance(result, Solved) else context.saved_tensors
        gradients: list[Tensor | None] = [None] * context.arity
        if context.order == 0:
            gradients[:count] = derivative(result, 1, [*tensors, upstream[0]])
        elif context.order == 1:
            *gradients[:count], gradients[-1] = derivative(result, 2, [*tensors, *upstream])
        else:
            # Order 2 is linear in v, and `torch.autograd.functional.hvp` asks for that derivative.
            curvatures = derivative(result, 2, [*tensors[:-count], *upstream[:-1]])
            gradients[-count:] = map(
                torch.add, curvatures, derivative(result, 1, [*tensors[: -count - 1], upstream[-1]])
            )
        return None, None, *gradients

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        raise NotImplementedError(_NO_FORWARD_MODE)


# `apply` would work this out at every call.
_Derivative.forward.__signature__ = inspect.signature(_Derivative.forward)  # type: ignore[attr-defined]


class _NoDerivative(Function):
    """What follows depends on this tensor in a way that is not implemented. Left alone, it would count as constant."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value: Tensor) -> Tensor:
        return value.view_as(value)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        raise NotImplementedError(_ONE_MORE)


def _like(array: Floats, other: Tensor | Leaves) -> Tensor:
    # NumPy narrows to float32 several times as fast as PyTorch does.
    tensor = torch.from_numpy(np.asarray(array, np.float32 if other.dtype is torch.float32 else None))
    return tensor if tensor.dtype is other.dtype and other.device == _CPU else tensor.to(other.device, other.dtype)


def _doubles(tensor: Tensor) -> Floats:
    return plain(tensor).astype(np.float64)
