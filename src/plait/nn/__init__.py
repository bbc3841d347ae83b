"""PyTorch layers. Structures and graphs need nothing from here: they take tensors as they are."""

from plait.errors import require

require("torch", "plait.nn")

from plait.nn.crf import CRF  # noqa: E402

__all__ = ["CRF"]
