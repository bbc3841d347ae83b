"""The custom operator through which torch.compile and torch.func reach plait.

They hide a tensor's values, so a call is only written down: its tensors, and the rest as a recipe in JSON. The operator
gets the values, makes the call as any program would, and gives one order of the result (see `autograd`).
"""

import functools
import itertools
import json
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plait.graph.autograd import Solved, derivative
from plait.graph.tensors import TRACEABLE, plain

# Only tensors pass from a forward graph to its backward. So order 0 gives a ticket too, under which its sums are kept
# for as long as that tensor lives. If it has been copied and dropped, they are done again.
_SOLVED: dict[int, tuple[Solved | None, list[int]]] = {}
_TICKETS = itertools.count()


def written(value: Any) -> tuple[Any, ...]:
    """A node of a recipe. Arrays are copied, as a structure would copy them."""
    if isinstance(value, Tensor):
        return "scores" if value.is_floating_point() else "tensor", value.clone()
    if value is None or isinstance(value, (int, float, str)):
        return "constant", value
    return "array", torch.as_tensor(np.array(value))


def traced_call(function: Any, *tensors: Tensor) -> Tensor:
    """A function from `make_traceable` that gives a log Z (B,), for tensors of which the first has the batch first."""
    call: Any = "call", ("function", function._traced_name), [written(tensor) for tensor in tensors], {}
    return _traced_log_z(call)


@torch.compiler.allow_in_graph
def _traced_log_z(call: Any) -> Tensor:
    return run(call, call[2][0][1].shape[:1], highest_order=2)


def run(node: Any, shape: Sequence[int], highest_order: int = 1, dtype: torch.dtype | None = None) -> Tensor:
    scores, others = list[Tensor](), list[Tensor]()

    def numbered(node: Any) -> Any:
        match node:
            case "scores" | "tensor" | "array" as kind, tensor:
                (tensors := scores if kind == "scores" else others).append(tensor)
                return kind, len(tensors) - 1
            case "call", function, arguments, named:
                return "call", numbered(function), [*map(numbered, arguments)], {n: numbered(named[n]) for n in named}
            case "attribute", owner, name:
                return "attribute", numbered(owner), name
        return node

    # An integer that torch.compile left symbolic is fixed here.
    recipe = json.dumps(numbered(node), default=int)
    dtype = dtype or functools.reduce(torch.promote_types, (tensor.dtype for tensor in scores), torch.float32)
    return derivative(_Traced(recipe, len(scores), list(shape), dtype, highest_order), 0, scores + others)[0]


class _Traced:
    def __init__(self, recipe: str, score_count: int, shape: list[int], dtype: torch.dtype, highest_order: int) -> None:
        self.recipe, self.score_count, self.highest_order = recipe, score_count, highest_order
        self.shape, self.dtype = shape, dtype

    def evaluate(self, order: int, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return _operator(self.recipe, self.score_count, order, [] if order else self.shape, self.dtype, list(tensors))


@torch.library.custom_op("plait::derivative", mutates_args=())
def _operator(
    recipe: str, score_count: int, order: int, shape: Sequence[int], dtype: torch.dtype, tensors: Sequence[Tensor]
) -> list[Tensor]:
    """`tensors` are the scores and the recipe's others; then for a derivative the ticket, u, and at order 2 v."""
    scores = tensors[:score_count]
    if order == 0:
        value, solved, places = _solve(recipe, scores, tensors[score_count:])
        if list(value.shape) != list(shape):
            advice = "for an argmax, define configuration_shape"
            raise NotImplementedError(f"a traced result has shape {tuple(value.shape)}, not {tuple(shape)}; {advice}")
        ticket = np.array(number := next(_TICKETS))
        _SOLVED[number] = solved, places
        weakref.finalize(ticket, _SOLVED.pop, number)
        return [value.detach().to(tensors[0].device, dtype).contiguous(), torch.from_numpy(ticket)]
    ticket_tensor, upstream, *directions = tensors[-2 - (order - 1) * score_count :]
    solved, places = _SOLVED.get(int(ticket_tensor)) or _solve(recipe, scores, tensors[score_count:])[1:]
    if solved is None:
        raise NotImplementedError("to have gradients when traced, a structure must keep the very tensors it is given")
    directions = [directions[place] for place in places] if directions else []
    parts = solved.evaluate(order, [*solved.scores, upstream, *directions])
    gradients = []
    for number, tensor in enumerate(scores):
        terms = [part for part, place in zip(parts, places) if place == number]
        gradients.append(functools.reduce(torch.add, terms) if terms else torch.zeros_like(tensor))
    return [output.contiguous() for output in (*gradients, *parts[len(places) :])]


def _solve(recipe: str, scores: Sequence[Tensor], others: Sequence[Tensor]) -> tuple[Tensor, Solved | None, list[int]]:
    """The result, its derivatives, and where each tensor that those are of stands in `scores`."""
    scores = [tensor.detach().requires_grad_() for tensor in scores]
    with torch.enable_grad():
        value = followed(json.loads(recipe), lambda kind, number: (scores if kind == "scores" else others)[number])
    if (solved := getattr(value.grad_fn, "result", None)) is None:
        return value, None, []
    numbers = {id(tensor): number for number, tensor in enumerate(scores)}
    is_complete = all(id(tensor) in numbers for tensor in solved.leaves.inputs if tensor.is_floating_point())
    return value, solved if is_complete else None, [numbers[id(tensor)] for tensor in solved.scores if is_complete]


def followed(node: Any, tensor_of: Callable[[str, Any], Tensor]) -> Any:
    follow = functools.partial(followed, tensor_of=tensor_of)
    match node:
        case "scores" | "tensor" | "array" as kind, tensor:
            return plain(tensor_of(kind, tensor)) if kind == "array" else tensor_of(kind, tensor)
        case "call", function, arguments, named:
            return follow(function)(*map(follow, arguments), **{name: follow(named[name]) for name in named})
        case "attribute", owner, name:
            return getattr(follow(owner), name)
        case "function", name:
            return TRACEABLE[name]
    return node[1]


@_operator.register_fake
def _shapes(
    recipe: str, score_count: int, order: int, shape: Sequence[int], dtype: torch.dtype, tensors: Sequence[Tensor]
) -> list[Tensor]:
    if order == 0:
        return [tensors[0].new_empty(shape, dtype=dtype), torch.empty((), dtype=torch.int64, device="cpu")]
    models = [*tensors[:score_count], *([tensors[-1 - score_count]] if order == 2 else [])]
    return [tensor.new_empty(tensor.shape) for tensor in models]


@_operator.register_vmap
def _mapped(info: Any, axes: Any, *arguments: Any) -> tuple[list[Tensor], list[int]]:
    """One call for each slice. Slices joined into one batch would have their parameters' gradients summed."""
    *settings, tensors = arguments

    def sliced(index: int) -> Iterator[Tensor]:
        return (tensor if axis is None else tensor.select(axis, index) for tensor, axis in zip(tensors, axes[-1]))

    by_slice = [_operator(*settings, list(sliced(index))) for index in range(info.batch_size)]
    return [torch.stack(outputs) for outputs in zip(*by_slice)], [0] * len(by_slice[0])
