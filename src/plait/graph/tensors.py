"""Where tensors enter and leave. All work between is in NumPy, and PyTorch is imported only once a tensor is seen."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Value = TypeVar("_Value")


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def plain(value: Any) -> Any:
    """A tensor as an array, which may share its memory, and anything else as it is."""
    if not is_tensor(value):
        return value
    # NumPy has no bfloat16.
    return (value.detach().float() if value.dtype == sys.modules["torch"].bfloat16 else value).numpy(force=True)


class output(functools.cached_property[_Value]):
    """A structure's cached result. If its scores were tensors, this is a tensor too, with gradients."""

    def __get__(self, structure: Any, owner: Any = None) -> Any:
        if structure is None or not structure._has_tensors:
            return super().__get__(structure, owner)
        from plait.graph.autograd import LoneStructure

        return LoneStructure(structure).attribute(self.attrname or "")


def output_method(method: _Function) -> _Function:
    """As `output`, for a method."""

    @functools.wraps(method)
    def call(structure: Any, *arguments: Any, **named: Any) -> Any:
        if not structure._has_tensors:
            return method(structure, *arguments, **named)
        from plait.graph.autograd import LoneStructure

        return LoneStructure(structure).call(method, *arguments, **named)

    return cast(_Function, call)


def algorithm(function: _Function) -> _Function:
    """Lets an inference algorithm answer in tensors when its graph has any."""

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        result = function(*arguments, **named)
        if not result._graph.has_tensors:
            return result
        from plait.graph.autograd import in_tensors

        return in_tensors(result, function, arguments, named)

    return cast(_Function, call)
