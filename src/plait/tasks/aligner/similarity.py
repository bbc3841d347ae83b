"""How alike the words of a pair are to a multilingual encoder (Jalili Sabet et al. 2020)."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch

from plait.data.parallel.pair import DocPair
from plait.features.normalizer import Normalizer
from plait.kernels import Floats
from plait.nn.modules import arrays_of, best_device, restored
from plait.nn.pretrained import Pretrained
from plait.store.model_file import ModelState
from plait.tasks.aligner.text import is_too_long

# The layers two thirds of the way up are the most alike across languages.
_DEPTHS = (0.67, 0.5, 0.83)
_PAIRS_AT_ONCE = 256


class Similarity:
    def __init__(self, encoder: Pretrained) -> None:
        self.encoder = encoder

    @classmethod
    def named(cls, name: str) -> Self:
        return cls(Pretrained.named(name).to(best_device()).eval())

    @classmethod
    def from_saved(cls, saved: ModelState) -> Self:
        return cls(restored(lambda: Pretrained(saved.settings), saved))

    def to_saved(self) -> ModelState:
        return ModelState("", self.encoder.settings, arrays_of(self.encoder))

    @torch.no_grad()
    def __call__(self, pairs: Sequence[DocPair], normalizer: Normalizer) -> list[Floats]:
        """For each pair (depths, n, m): the cosines of its words' states."""
        cosines: list[np.ndarray] = []
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            chunk = pairs[start : start + _PAIRS_AT_ONCE]
            sides = [[] if is_too_long(pair) else side.forms for pair in chunk for side in pair.sides]
            states = [
                torch.nn.functional.normalize(each, dim=2)
                for each in self.encoder(list(map(normalizer.words, sides)), _DEPTHS)
            ]
            cosines += [torch.einsum("nlk,mlk->lnm", a, b).numpy(force=True) for a, b in zip(states[::2], states[1::2])]
        return cosines
