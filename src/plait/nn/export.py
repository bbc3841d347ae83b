"""Writing a pretrained encoder as a folder that an embedder can be read from."""

import copy
import json
import logging
from pathlib import Path
from typing import Any

import torch

from plait.errors import require
from plait.nn import hub
from plait.nn.pretrained import Pretrained


class _LastLayer(torch.nn.Module):
    """An embedder runs one window at a time, so there is no padding to mask."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids).last_hidden_state


def write_onnx(encoder: Pretrained, name: str, folder: Path, quantize: bool) -> None:
    """With `quantize`, the weights have 8 bits."""
    for package in ("onnx", "onnxruntime"):
        require(package, "exporting", "embed")
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    network, path = _LastLayer(copy.deepcopy(encoder.model)).cpu().eval(), folder / "model.onnx"
    sample, other = (torch.from_numpy(next(encoder.pieces.windows(["a"] * size))[0][None]) for size in (5, 12))
    names = {"input_names": ["input_ids"], "output_names": ["last_hidden_state"]}
    logging.disable(logging.WARNING)
    try:
        with hub.quiet(), hub.as_input_error(name, "this encoder cannot be written as ONNX"), torch.no_grad():
            axes = {"input_ids": {1: "pieces"}}
            torch.onnx.export(network, (sample,), str(path), dynamic_axes=axes, opset_version=17, dynamo=False, **names)  # type: ignore[arg-type]
            # Tracing may fix what should depend on the length.
            [states] = onnxruntime.InferenceSession(path).run(None, {"input_ids": other.numpy()})
            torch.testing.assert_close(torch.from_numpy(states), network(other), rtol=1e-2, atol=1e-2)
            if quantize:
                # Seven bits of range, since processors without VNNI would saturate.
                quantize_dynamic(path, path, per_channel=True, reduce_range=True)
    finally:
        logging.disable(logging.NOTSET)
    (folder / "tokenizer.json").write_text(encoder.settings["tokenizer"], "utf-8")
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": encoder.settings["window"] + 2}))
