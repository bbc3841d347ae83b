"""A network with a tuned encoder, without PyTorch: the encoder is an embedder, and the layers above it are NumPy's.

Each function here is the twin of one in `nn.heads`, and reads the same arrays.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from plait.errors import InputError
from plait.features.embedding.embedder import LAST, Embedder
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Derived
from plait.store.model_file import ModelState

_MOST_COUPLING = 3.0


class ExportedNetwork:
    """`pooled` has an entry for each head of a `TaggingNetwork`, and none for a `ParsingNetwork`."""

    def __init__(self, saved: ModelState) -> None:
        self.saved, self.settings, self.embedder = saved, saved.settings, Embedder.from_saved(saved.part("embedder"))
        self.arrays = {
            name: saved.numbers(name, array.shape) for name, array in saved.arrays.items() if "/" not in name
        }
        self.parts = {name.split(".")[1] for name in self.arrays if name.startswith("products.")}
        self._rows = [{text: row for row, text in enumerate(known, 1)} for known in self.settings["columns"]]
        # Arrays that do not fit each other fail now.
        states = self([[["a"]] * (1 + len(self._rows))])
        for kind in self.parts:
            roles = {name.split(".")[3] for name in self.arrays if name.startswith(f"products.{kind}.roles.")}
            self.score(kind, states, np.zeros((1 + len(roles), 1), dtype=np.int64))

    @classmethod
    def of(cls, network: Any, quantize: bool) -> Self:
        from plait.nn.export import write_onnx
        from plait.nn.modules import arrays_of

        settings = {**network.encoder.settings, "pooled": getattr(network, "pooled", [])}
        pretrained = settings.pop("pretrained")
        with tempfile.TemporaryDirectory() as folder:
            write_onnx(network.encoder.pretrained, settings["name"], Path(folder), quantize)
            embedder = Embedder.named(folder).to_saved()
        embedder.settings.update(name=settings["name"], window=pretrained["window"], unknown=pretrained["unknown"])
        arrays = {
            name: array for name, array in arrays_of(network).items() if not name.startswith("encoder.pretrained.")
        }
        return cls(ModelState("", settings, arrays).holding("embedder", embedder))

    def __call__(self, sentences: Sequence[Sequence[Sequence[str]]]) -> Any:
        """A tagging network's scores for each head, or a parsing network's states for each sentence."""
        states = list(map(self._with_columns, self.embedder([words for words, *_ in sentences]), sentences))
        if self.parts:
            return [np.vstack([self.arrays["root"], of_words]) for of_words in states]
        scores = []
        for head, is_pooled in enumerate(self.settings["pooled"]):
            size = 1 if is_pooled else max(1, *map(len, states))
            padded = np.zeros((len(states), size, len(self.arrays[f"heads.{head}.bias"])), dtype=np.float32)
            for row, of_words in zip(padded, states):
                inputs = of_words.sum(axis=0, keepdims=True) / max(len(of_words), 1) if is_pooled else of_words
                row[: len(inputs)] = self._linear(f"heads.{head}", inputs)
            scores.append(Derived(padded, _no_gradient))
        return scores

    def outputs(self, kind: str) -> int:
        return len(self.arrays[f"products.{kind}.output.bias"])

    def score(self, kind: str, states: Sequence[Floats], positions: Ints) -> Derived:
        """A sentence has products of its own, so that they round alike in any batch."""
        name, (items, *roles) = f"products.{kind}", positions
        scores = np.zeros((len(items), self.outputs(kind)), dtype=np.float32)
        for item, of_words in enumerate(states):
            chosen, product = items == item, np.float32(1)
            for role, words in enumerate(roles):
                hidden = self._linear(f"{name}.roles.{role}.0", of_words)
                product = (
                    product * self._linear(f"{name}.roles.{role}.3", np.maximum(hidden, hidden / 10))[words[chosen]]
                )
            scores[chosen] = self._linear(f"{name}.output", product)
        if kind in ("labels", "tags"):
            return Derived(scores, _no_gradient)
        return Derived(
            scores[:, 0] if kind == "arcs" else _MOST_COUPLING * np.tanh(scores[:, 0] / _MOST_COUPLING), _no_gradient
        )

    def _with_columns(self, states: Floats, columns: Sequence[Sequence[str]]) -> Floats:
        others = (
            self.arrays[f"encoder.columns.{number}.weight"][[rows.get(text, 0) for text in column]]
            for number, (rows, column) in enumerate(zip(self._rows, columns[1:]))
        )
        return np.hstack([states[:, LAST].astype(np.float32), *others])

    def _linear(self, name: str, inputs: Any) -> Floats:
        return inputs @ self.arrays[f"{name}.weight"].T + self.arrays[f"{name}.bias"]


def _no_gradient(_: Floats) -> Any:
    raise InputError("an exported model cannot be trained further")
