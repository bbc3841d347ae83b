"""From the scores of words to a `Chain`: the part that the tagger and the intent model share."""

from typing import NamedTuple

from plait.errors import InputError
from plait.factors.chain import Chain
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Scorer, Source
from plait.learning.model_file import Saved
from plait.learning.weights import Weights
from plait.tasks.sequences.answers import Answers
from plait.tasks.sequences.tagset import Tagset
from plait.tasks.weights import saved_weights, widened, zeros


class ChainScorer(NamedTuple):
    tagset: Tagset
    transition: Weights

    @classmethod
    def for_training(cls, tagset: Tagset, earlier: "ChainScorer | None") -> "ChainScorer":
        return cls(tagset, widened(earlier.transition if earlier else zeros(0, 0), len(tagset), len(tagset)))

    @classmethod
    def from_saved(cls, tagset: Tagset, saved: Saved, name: str) -> "ChainScorer":
        return cls(tagset, saved_weights(saved, name, len(tagset), len(tagset)))

    def build(
        self, words: Scorer, lengths: Ints, costs: Floats | None = None, kept: Floats | int | None = None
    ) -> tuple[Chain, list[Source]]:
        """`costs` (B, T) are added to the score of the tag O, and `kept` (B, T, K) to all scores."""
        scores = words.scores if kept is None else words.scores + kept
        if self.tagset.scheme and costs is not None:
            scores[..., 0] += costs
        chain = self.tagset.chain(scores, self.transition.values, lengths)
        return chain, [(words, chain), (self.transition, chain, "transition")]


def check_cost(miss_cost: float | None) -> float | None:
    if miss_cost is not None and not 0 <= miss_cost <= 100:
        raise InputError(f"miss_cost must be from 0 to 100, not {miss_cost}")
    return miss_cost


def miss_costs(answers: Answers, miss_cost: float | None) -> Floats:
    """For each word, what is added to the score of O in training. By default it grows as spans become rare."""
    in_span = ~answers.allowed[answers.codes, 0]
    outside = ~in_span & (answers.allowed.sum(axis=1)[answers.codes] == 1)
    return in_span * (3.0 * outside.sum() / max((in_span | outside).sum(), 1) if miss_cost is None else miss_cost)
