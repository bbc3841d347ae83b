"""From the scores of words to a `Chain`: the part that the tagger and the intent model share."""

from typing import NamedTuple

from plait.factors.chain import Chain
from plait.features.weights import saved_weights, widened, zeros
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Source, TracedScores
from plait.learning.weights import Weights
from plait.store.model_file import ModelState
from plait.tasks.sequences.tagset import Tagset


class ChainScorer(NamedTuple):
    tagset: Tagset
    transition: Weights

    @classmethod
    def for_training(cls, tagset: Tagset, earlier: "ChainScorer | None") -> "ChainScorer":
        return cls(tagset, widened(earlier.transition if earlier else zeros(0, 0), len(tagset), len(tagset)))

    @classmethod
    def from_saved(cls, tagset: Tagset, saved: ModelState, name: str) -> "ChainScorer":
        return cls(tagset, saved_weights(saved, name, len(tagset), len(tagset)))

    def build(
        self, words: TracedScores, lengths: Ints, added: Floats | int | None = None
    ) -> tuple[Chain, list[Source]]:
        """`added` (B, T, K) is not learnt: the costs of training, or scores that keep labels fixed."""
        scores = words.scores if added is None else words.scores + added
        chain = self.tagset.chain(scores, self.transition.values, lengths)
        return chain, [(words, chain), (self.transition, chain, "transition")]
