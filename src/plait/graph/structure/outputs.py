"""Results of a structure that come back as tensors, with gradients, if any of its scores were tensors."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from plait.caching import cached_property

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Value = TypeVar("_Value")


class output(cached_property[_Value]):
    """A structure's cached result. If its scores were tensors, this is a tensor too, with gradients."""

    def __get__(self, structure: Any, owner: Any = None) -> Any:
        if structure is None or not structure._has_tensors:
            return super().__get__(structure, owner)
        from plait.graph.structure.tensors import TensorStructure

        return TensorStructure(structure).attribute(self.attrname or "")


def output_method(method: _Function) -> _Function:
    """As `output`, for a method."""

    @functools.wraps(method)
    def call(structure: Any, *arguments: Any, **named: Any) -> Any:
        if not structure._has_tensors:
            return method(structure, *arguments, **named)
        from plait.graph.structure.tensors import TensorStructure

        return TensorStructure(structure).call(method, *arguments, **named)

    return cast(_Function, call)
