"""A frozen transformer that gives each word two states: one from its middle layers, and one from its last."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from plait.caching import cached_property
from plait.data.files import PathLike
from plait.data.word_pieces import WordPieces
from plait.errors import InputError, require
from plait.features.embedding.files import Files
from plait.features.words import Words
from plait.kernels import Floats
from plait.kernels.threads import map_all
from plait.store.model_file import ModelState

MIDDLE, LAST = 0, 1
_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
# Of the middle and the last states in a text's vector, whose length is 1.
_SHARES = np.array([[0.45], [0.893]], dtype=np.float32)
_LARGEST = float(np.finfo(np.float16).max)


class Embedder:
    """`model` is an ONNX file's content. `layers` name its outputs: the last layer, and then any middle ones."""

    def __init__(
        self, name: str, model: bytes, layers: Sequence[str], tokenizer: str, window: int, unknown: int
    ) -> None:
        self.name, self.model, self.layers = name, model, list(layers)
        self.tokenizer, self.window, self.unknown = tokenizer, window, unknown
        # The stages of a model ask for the same sentences in turn, so those of the last call are kept.
        self._kept: dict[tuple[str, ...], Floats] = {}
        self._keeps_all = False
        self.width = self._embed(["a"]).shape[2]

    @classmethod
    def named(cls, source: PathLike) -> Self:
        """From a folder or from Hugging Face. What would fail in training fails now."""
        _require_extra()
        from plait.features.embedding.onnx_graph import with_middle_layers

        files = Files.named(name := os.fspath(source))
        with _as_value_error(lambda cause: InputError(f"this cannot serve as an embedder: {cause}", name)):
            tokenizer = files.tokenizer.read_text("utf-8")
            pieces = json.loads(tokenizer)["model"]
            unknown = pieces.get("unk_id") or (
                pieces["vocab"].get(pieces["unk_token"]) if pieces.get("unk_token") else 0
            )
            embedder = cls(name, *with_middle_layers(files.model), tokenizer, files.window(), unknown or 0)
            # The longest window, of the last piece.
            embedder._run(np.full(embedder.window, embedder._pieces.tokenizer.get_vocab_size() - 1))
        return embedder

    def of(self, words: Words) -> list[Floats]:
        return self([words.sentence(number)[0] for number in range(len(words.lengths))])

    def __call__(self, sentences: Sequence[Sequence[str]]) -> list[Floats]:
        """For each sentence (words, 2, width), in float16: the mean of each word's pieces."""
        wanted, kept = list(map(tuple, sentences)), self._kept
        missing = [words for words in dict.fromkeys(wanted) if words not in kept]
        states = dict(zip(missing, map_all(self._embed, missing)))
        if self._keeps_all:
            kept |= states
        elif missing:
            self._kept = kept = {words: kept[words] for words in wanted if words in kept} | states
        return [kept[words] for words in wanted]

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """For training, which reads the same sentences many times."""
        before, self._keeps_all = self._keeps_all, True
        try:
            yield
        finally:
            self._keeps_all, self._kept = before, self._kept if before else {}

    def _embed(self, words: Sequence[str]) -> Floats:
        # Each window runs alone: an 8-bit model scales its activations by the largest in the batch.
        windows = [(self._run(ids)[owners >= 0], owners[owners >= 0]) for ids, owners in self._pieces.windows(words)]
        if not windows:
            return np.zeros((0, 2, self.width), dtype=np.float16)
        states, owners = map(np.concatenate, zip(*windows))
        if len(owners) > len(words):
            counts = np.bincount(owners)
            states = np.add.reduceat(states, counts.cumsum() - counts) / counts[:, None, None].astype(np.float32)
        return states.clip(-_LARGEST, _LARGEST).astype(np.float16)

    def _run(self, ids: np.ndarray) -> Floats:
        """(pieces, 2, width)."""
        values = dict(zip(_INPUTS, (ids, np.ones_like(ids), np.zeros_like(ids), np.arange(len(ids)))))
        last, *middle = self._session.run(
            self.layers, {name: values[name][None].astype(kind, copy=False) for name, kind in self._inputs.items()}
        )
        if last.shape[:-1] != (1, len(ids)) or not np.isfinite(last).all():
            raise ValueError(
                f"its output {self.layers[0]} is not a state for each word piece; export it without pooling"
            )
        middle = [layer.reshape(last.shape) for layer in middle if layer.size == last.size] or [last]
        return np.stack([sum(middle[1:], middle[0])[0] / len(middle), last[0]], axis=1)

    @cached_property
    def _pieces(self) -> WordPieces:
        return WordPieces(self.tokenizer, self.window, self.unknown)

    @cached_property
    def _inputs(self) -> dict[str, Any]:
        inputs = {given.name: np.int32 if "int32" in given.type else np.int64 for given in self._session.get_inputs()}
        if "input_ids" not in inputs or inputs.keys() - set(_INPUTS):
            cause = f"its inputs are {', '.join(inputs)}"
            raise ValueError(
                f"{cause}; name a text encoder, which takes input_ids and at most {', '.join(_INPUTS[1:])}"
            )
        return inputs

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        from plait.features.embedding.onnx_graph import require_whole

        require_whole(self.model)
        options = onnxruntime.SessionOptions()
        # plait's own threads share out the sentences. Errors are raised, and need not be logged too.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        return onnxruntime.InferenceSession(self.model, options, ["CPUExecutionProvider"], enable_fallback=False)

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A session cannot be pickled."""
        return type(self), (self.name, self.model, self.layers, self.tokenizer, self.window, self.unknown)

    def to_saved(self) -> ModelState:
        settings = {name: getattr(self, name) for name in ("name", "layers", "window", "unknown")}
        files = {"model": self.model, "tokenizer": self.tokenizer.encode()}
        return ModelState("", settings, {name: np.frombuffer(content, np.uint8) for name, content in files.items()})

    @classmethod
    def from_saved(cls, saved: ModelState) -> Self:
        _require_extra()
        model, tokenizer = (saved.array(name, np.uint8).tobytes() for name in ("model", "tokenizer"))
        name, window, unknown = (saved.settings[key] for key in ("name", "window", "unknown"))
        with _as_value_error(ValueError):
            return cls(str(name), model, saved.strings("layers"), tokenizer.decode(), window, unknown)


def unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True)), 1e-6)


def word_vectors(states: Sequence[Floats], width: int, with_context: bool = False) -> Floats:
    """The middle states end to end, and a last row for padding. The context is the mean of a word's text."""
    vectors, start = np.zeros((sum(map(len, states)) + 1, 2 * width if with_context else width), np.float16), 0
    for of_text in filter(len, states):
        rows, start = vectors[start : start + len(of_text)], start + len(of_text)
        rows[:, :width] = of_text[:, MIDDLE]
        if with_context:
            rows[:, width:] = of_text[:, MIDDLE].mean(axis=0, dtype=np.float32)
    return vectors


def text_vectors(states: Sequence[Floats], width: int) -> Floats:
    """(texts, 2 width): the directions of the mean states."""
    sums = np.array([of_text.sum(axis=0, dtype=np.float32) for of_text in states], np.float32).reshape(-1, 2, width)
    return (unit(sums) * _SHARES).reshape(-1, 2 * width)


def _require_extra() -> None:
    for package in ("onnx", "onnxruntime", "tokenizers", "huggingface_hub"):
        require(package, "an embedder", "embed")


@contextmanager
def _as_value_error(fault: Any) -> Iterator[None]:
    """The errors of onnx, protobuf and ONNX Runtime share no class, and run to many lines."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise fault(" ".join(str(error).split())[:300] or type(error).__name__) from error
