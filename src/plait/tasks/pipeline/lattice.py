"""Each word's few likeliest tags, and the chain that runs through them."""

from typing import NamedTuple

import numpy as np

from plait.factors.chain import Chain
from plait.features.parts import Code
from plait.kernels import Floats, Ints, kernel
from plait.kernels.compiler.reductions import largest
from plait.kernels.logspace import log_sum

# For features: a candidate's rank, and its log probability in steps of a half.
STANDING: Code = {"rank": 3, "odds": 12}


class Lattice(NamedTuple):
    """The leading axes cover words and roots: (N,) for a corpus, or (B, n + 1). The likeliest candidate is first."""

    tags: Ints  # (..., C), and -1 where a word has fewer
    log_probabilities: Floats  # (..., C)
    scores: Floats  # (..., C)
    steps: Floats  # (..., C, C): from the candidates of the word before

    @classmethod
    def of(cls, is_root: np.ndarray, tags: Ints, log_probabilities: Floats, root_tag: int) -> "Lattice":
        """From the candidates of the words alone, with no scores for steps yet."""
        every, logs = np.full((*is_root.shape, tags.shape[1]), -1), np.full((*is_root.shape, tags.shape[1]), -np.inf)
        every[~is_root], logs[~is_root], every[is_root, 0], logs[is_root, 0] = tags, log_probabilities, root_tag, 0.0
        return cls(every, logs, logs.copy(), np.zeros((*every.shape, every.shape[-1]), dtype=np.float32))

    def at(self, places: Ints) -> "Lattice":
        """A batch, from places (B, n + 1) with -1 for padding."""
        batch = Lattice(self.tags[places], self.log_probabilities[places], self.scores[places], self.steps[places])
        batch.tags[places < 0] = -1
        return batch

    @property
    def is_ambiguous(self) -> np.ndarray:
        return np.asarray((self.tags[..., 1:] >= 0).any(axis=-1))

    @property
    def standing(self) -> Ints:
        odds = np.minimum(-2 * self.log_probabilities, STANDING["odds"] - 1).astype(np.int64)
        return np.minimum(np.arange(self.tags.shape[-1]), STANDING["rank"] - 1) * STANDING["odds"] + odds

    def chain(self, lengths: Ints) -> Chain:
        """Over the root and then the words of a batch. A state is the number of a candidate."""
        return Chain(self.scores, self.steps[:, 1:], lengths + 1)

    def pruned(self, marginals: Floats, most: int, ratio: float) -> "Lattice":
        """For sentences end to end: in the order of these marginals, without any `ratio` times below the best."""
        order = np.argsort(-marginals, axis=1, kind="stable")[:, :most]
        tags, shares, scores = (np.take_along_axis(rows, order, axis=1) for rows in (self.tags, marginals, self.scores))
        is_kept = (shares * ratio >= shares[:, :1]) & (tags >= 0)
        steps = self.steps[np.arange(len(order))[:, None, None], np.roll(order, 1, axis=0)[..., None], order[:, None]]
        logs = np.where(is_kept, np.log(np.maximum(shares, 1e-300)), -np.inf)
        return Lattice(np.where(is_kept, tags, -1), logs, np.where(is_kept, scores, -np.inf), steps)


def likeliest(scores: Floats, most: int, log_ratio: float) -> tuple[Ints, Floats]:
    """(words, most): each word's best tags, no more than `log_ratio` below the first, and their log probabilities."""
    tags, logs = np.full((len(scores), most), -1), np.full((len(scores), most), -np.inf)
    _insert_likeliest(scores, log_ratio, tags, logs)
    return tags, logs


@kernel
def _insert_likeliest(scores: Floats, log_ratio: float, tags: Ints, logs: Floats) -> None:
    most = tags.shape[1]
    for word in range(len(scores)):
        log_z, floor = log_sum(scores[word]), largest(scores[word]) - log_ratio
        for tag in range(scores.shape[1]):
            score = scores[word, tag]
            if score >= floor and score - log_z > logs[word, most - 1]:
                at = most - 1
                while at and score - log_z > logs[word, at - 1]:
                    tags[word, at], logs[word, at] = tags[word, at - 1], logs[word, at - 1]
                    at -= 1
                tags[word, at], logs[word, at] = tag, min(score - log_z, 0.0)
