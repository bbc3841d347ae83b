"""What stands for a structure under torch.compile and torch.func, where its scores cannot be read."""

import inspect
from abc import ABC
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plait.graph.factor import Factor
from plait.graph.operator import followed, run, written
from plait.graph.tensors import TRACEABLE

_METHODS = ("log_prob", "expectation", "cross_entropy", "kl")


@Factor.register
class TracedStructure(ABC):  # noqa: B024  (an object can change only to a class with the same base)
    """Its results come from the operator. Asked for anything else, as by a graph, it turns into the real structure."""

    def __init__(self, kind: Any, arguments: Any, named: Any) -> None:
        self._operators, self._call = kind._operators, _call(("function", kind._traced_name), arguments, named)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if ("marginals" if name.endswith("_marginals") else name) not in self._operators:
            return _from_the_real(self, name)
        if name in _METHODS:
            return partial(self._method, name)
        return _result(self._call, name, ("attribute", self._call, name))

    def _method(self, name: str, *arguments: Any, **named: Any) -> Tensor:
        if not can_write(arguments, named):
            return _from_the_real(self, name)(*arguments, **named)
        return _result(self._call, name, _call(("attribute", self._call, name), arguments, named))


def can_write(arguments: Any, named: Any) -> bool:
    kinds = Tensor, np.ndarray, np.generic, list, tuple, range, int, float, str, TracedStructure
    return all(value is None or isinstance(value, kinds) for value in (*arguments, *named.values()))


def _call(function: Any, arguments: Any, named: Any) -> Any:
    def node(value: Any) -> Any:
        return value._call if isinstance(value, TracedStructure) else written(value)

    return "call", function, [node(value) for value in arguments], {name: node(named[name]) for name in named}


@torch.compiler.allow_in_graph
def _result(structure: Any, name: str, node: Any) -> Tensor:
    _, (_, kind_name), arguments, named = structure
    kind: Any = TRACEABLE[kind_name]
    names = list(inspect.signature(kind).parameters)
    given = {argument: value for argument, (_, value) in [*zip(names, arguments), *named.items()]}
    shape = given[names[0]].shape
    if name == "argmax":
        return run(node, kind.configuration_shape(shape), dtype=torch.int64)
    if name.endswith("_marginals"):
        of = {result: scores for scores, result in kind.score_arrays.items()}.get(name, name[: -len("_marginals")])
        if given.get(of) is None:
            raise NotImplementedError(f"a traced {kind.__name__} has {name} only if it is given the argument {of}")
        return run(node, given[of].shape)
    return run(node, shape if name == "marginals" else shape[:1], 2 if name in ("log_partition", "log_prob") else 1)


@torch.compiler.disable
def _from_the_real(traced: TracedStructure, name: str) -> Any:
    real = followed(traced._call, lambda _, tensor: tensor)
    if isinstance(real, TracedStructure):
        has = ", ".join(traced._operators)
        raise NotImplementedError(f"under torch.func a structure goes in no graph, and has only {has}; not {name}")
    traced.__class__, traced.__dict__ = type(real), vars(real)
    return getattr(traced, name)
