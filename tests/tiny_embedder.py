"""An ONNX transformer of three layers, with random weights. Its pieces are single characters, 30 in a window."""

import json
from string import ascii_lowercase

import numpy as np
import onnx
import tokenizers
from onnx import TensorProto, helper, numpy_helper

WIDTH, LAYERS = 16, 3
# No sparse feature can tell that the words of a group are alike, but their pieces have nearly the same state.
ALIKE = [["oslo", "lima", "quito", "hanoi"], ["rain", "snow", "hail", "fog"], ["jazz", "blues", "funk", "opera"]]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *ascii_lowercase, *(f"##{letter}" for letter in ascii_lowercase)]
PIECES += [word for group in ALIKE for word in group]


def tiny_model(inputs=("input_ids", "attention_mask"), pooled=False, pieces=None):
    rng, nodes, weights = np.random.default_rng(0), [], []

    def constant(array):
        weights.append(numpy_helper.from_array(np.asarray(array, np.float32), f"weight{len(weights)}"))
        return weights[-1].name

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    table = rng.normal(size=(len(PIECES), WIDTH))
    for group in ALIKE:
        table[list(map(PIECES.index, group))] = 2 * rng.normal(size=WIDTH) + rng.normal(size=(len(group), WIDTH)) / 10
    state = node("Gather", constant(table[:pieces]), inputs[0])
    for _ in range(LAYERS):
        query, key, value = (node("MatMul", state, constant(rng.normal(size=(WIDTH, WIDTH)) / 16)) for _ in range(3))
        attention = node("Softmax", node("MatMul", query, node("Transpose", key, perm=[0, 2, 1])))
        state = node("Add", state, node("MatMul", attention, value))
    state = node("ReduceMean", state, axes=[1], keepdims=0) if pooled else state
    given = [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "pieces"]) for name in inputs]
    graph = helper.make_graph(
        nodes, "tiny", given, [helper.make_tensor_value_info(state, TensorProto.FLOAT, None)], weights
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])


def save_tiny_embedder(folder, model=None, **saving):
    folder.mkdir(exist_ok=True)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(dict(zip(PIECES, range(99))), unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": 34}))
    onnx.save(model or tiny_model(), str(folder / "model.onnx"), **saving)
    return str(folder)
