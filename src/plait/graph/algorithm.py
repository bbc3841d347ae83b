"""The mark of an inference algorithm."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def algorithm(function: _Function) -> _Function:
    """Lets an inference algorithm answer in tensors when its graph has any."""

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        result = function(*arguments, **named)
        if not result._graph.has_tensors:
            return result
        from plait.graph.result_tensors import in_tensors

        return in_tensors(result, function, arguments, named)

    return cast(_Function, call)
