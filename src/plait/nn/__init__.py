"""PyTorch layers. Structures and graphs need nothing from here: they take tensors as they are."""

from plait.errors import require

require("torch", "a neural layer or encoder")

from plait.nn.crf import CRF  # noqa: E402

__all__ = ["CRF"]
