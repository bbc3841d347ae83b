"""What is done to an ONNX graph itself: its middle layers become outputs, and it is kept from reading other files."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

# A sentence encoder's last layer gives every word nearly the same state. Those this far up know more of the word.
_MIDDLE_DEPTHS = (0.5, 0.67)
_OUTPUTS = ("last_hidden_state", "token_embeddings")
_PROJECTIONS = ("MatMul", "MatMulInteger", "MatMulNBits", "Gemm", "Attention", "QAttention")


def with_middle_layers(path: Path) -> tuple[bytes, list[str]]:
    """The model in one piece, and the names of its outputs: the last layer, and then the middle ones."""
    graph = (model := onnx.load(path, format="protobuf")).graph
    names = [output.name for output in graph.output]
    last = next((name for name in _OUTPUTS if name in names), names[0])
    layers = _layer_inputs(graph)
    middle = list(dict.fromkeys(layers[round(depth * len(layers))] for depth in _MIDDLE_DEPTHS)) if layers[1:] else []
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in middle if name not in names)
    return model.SerializeToString(), [last, *middle]


def _layer_inputs(graph: Any) -> list[str]:
    """Exporters name nothing alike. But a layer's input is what the last weights before its attention multiply."""
    makers = {output: node for node in graph.node for output in node.output}
    constants, layers = {tensor.name for tensor in graph.initializer}, []
    for attention in (node for node in graph.node if node.op_type.endswith(("Softmax", "Attention"))):
        waiting, seen = deque([attention]), set[str]()
        while waiting:
            if (node := waiting.popleft()).op_type in _PROJECTIONS and node.input[1] in constants:
                maker = makers.get(node.input[0])
                layers.append((maker if maker and maker.op_type == "DynamicQuantizeLinear" else node).input[0])
                break
            if node.op_type != "Shape":
                waiting += [makers[name] for name in node.input if name in makers and name not in seen]
                seen.update(node.input)
    return list(dict.fromkeys(layers))


def require_whole(model: bytes) -> None:
    """A tensor can name a file as its data, which ONNX Runtime would then read."""
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in _tensors(onnx.load_from_string(model))):
        raise ValueError("the embedder asks for data from another file")


def _tensors(message: Any) -> Iterator[Any]:
    """At any depth: attributes, subgraphs and functions hold them too."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for member in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(member)
