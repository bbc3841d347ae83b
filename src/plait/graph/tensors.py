"""Where tensors enter and leave. All work between is in NumPy, and PyTorch is imported only once a tensor is seen."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

# What a traced program may call, by a name that can stand in its graph.
TRACEABLE: dict[str, Callable[..., Any]] = {}


def make_traceable(function: Any) -> Any:
    function._traced_name = f"{function.__name__}#{len(TRACEABLE)}"
    TRACEABLE[function._traced_name] = function
    return function


def is_traced(values: Iterable[Any]) -> bool:
    """Whether some of these are scores that torch.compile or a transform of torch.func hides the values of."""
    torch = sys.modules.get("torch")
    if torch is None or not (torch.compiler.is_dynamo_compiling() or torch._C._are_functorch_transforms_active()):
        return False
    return any(is_tensor(value) and value.is_floating_point() for value in values)


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def plain(value: Any) -> Any:
    """A tensor as an array, which may share its memory, and anything else as it is."""
    if not is_tensor(value):
        return value
    try:
        # NumPy has no bfloat16.
        return (value.detach().float() if value.dtype == sys.modules["torch"].bfloat16 else value).numpy(force=True)
    except RuntimeError as error:
        advice = "Under torch.func plait has only lone structures; for a graph, use a batch and torch.autograd"
        raise NotImplementedError(f"this tensor's values cannot be read ({error}). {advice}") from None
