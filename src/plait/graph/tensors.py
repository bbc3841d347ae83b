"""Where tensors enter and leave. All work between is in NumPy, and PyTorch is imported only once a tensor is seen."""

import sys
from typing import Any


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
        advice = "plait computes in NumPy, so under torch.func use a batch for vmap and torch.autograd for grad"
        raise NotImplementedError(f"this tensor's values cannot be read ({error}). {advice}") from None
