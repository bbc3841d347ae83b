"""From the scores of words to a `Chain`: the part that the tagger and the intent model share."""

from typing import NamedTuple

import numpy as np

from plait.errors import InputError
from plait.factors.chain import Chain
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Scorer, Source
from plait.learning.model_file import Saved
from plait.tasks.features.templates import Words
from plait.tasks.sequences.tagset import Tagset
from plait.tasks.weights import saved_weights, zeros


class Batch(NamedTuple):
    sentences: Ints
    lengths: Ints
    positions: Ints  # (B, T): each word's place among all the words, and -1 for padding

    @classmethod
    def of(cls, words: Words, sentences: Ints) -> "Batch":
        lengths = words.lengths[sentences]
        steps = np.arange(max(lengths.max(), 1))
        return cls(sentences, lengths, np.where(steps < lengths[:, None], words.starts[sentences, None] + steps, -1))

    def take(self, by_word: Ints) -> Ints:
        """(B, T, ...) from an array with an entry for each word, with -1 for padding."""
        if not len(by_word):
            return np.full(self.positions.shape + by_word.shape[1:], -1, dtype=by_word.dtype)
        padded = by_word.take(self.positions, axis=0)
        padded[self.positions < 0] = -1
        return padded


class ChainScorer:
    def __init__(self, tagset: Tagset, saved: Saved | None = None, name: str = "") -> None:
        self.tagset, shape = tagset, (len(tagset), len(tagset))
        self.transition = zeros(*shape) if saved is None else saved_weights(saved, name, *shape)

    def build(self, words: Scorer, lengths: Ints, costs: Floats | None = None) -> tuple[Chain, list[Source]]:
        """`costs` (B, T) are added to the score of the tag O."""
        scores = words.scores
        if self.tagset.scheme:
            scores[:, 0] += self.tagset.first
            scores[np.arange(len(lengths)), lengths - 1] += self.tagset.last
            if costs is not None:
                scores[..., 0] += costs
        chain = Chain(scores, self.transition.values + self.tagset.transition, lengths)
        return chain, [(words, chain), (self.transition, chain, "transition")]


def check_cost(miss_cost: float | None) -> float | None:
    if miss_cost is not None and not 0 <= miss_cost <= 100:
        raise InputError(f"miss_cost must be from 0 to 100, not {miss_cost}")
    return miss_cost


def miss_costs(states: Ints, miss_cost: float | None) -> Floats:
    """For each word, what is added to the score of O in training. By default it grows as spans become rare."""
    in_span = states > 0
    return in_span * (3.0 * (1.0 - in_span.mean()) if miss_cost is None else miss_cost)
