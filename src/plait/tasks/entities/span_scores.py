"""A span's score from those of its words, each measured against being outside any span.

score(i, j, k) = B_k(i) + Σ_{i<t<j} I_k(t) + E_k(j) - Σ_{i≤t≤j} O(t) + its own features          S_k(i) - O(i) if i = j
"""

from typing import Any

import numpy as np

from plait.kernels import Bools, Floats, Ints, kernel
from plait.learning.likelihood import Derived, TracedScores


def span_scores(
    words: TracedScores, costs: Floats | float, whole: TracedScores | None, lengths: Ints, longest: int
) -> Derived:
    """(B, T, D, 1 + K), from `words` (B, T, 1 + 4K) and `whole` (B, T, D, K). Label 0 is one word outside."""
    by_word = np.asarray(words.scores + costs, dtype=np.float64)
    items, size, states = by_word.shape
    scores = np.zeros((items, size, min(longest, size), 1 + states // 4))
    if whole is not None:
        scores[..., 1:] = whole.scores
    _add_words(by_word, lengths, scores)

    def pull_back(gradient: Floats) -> list[tuple[Any, Floats]]:
        for_words = np.zeros(by_word.shape)
        _share_out(np.ascontiguousarray(gradient), lengths, for_words)
        return [(words, for_words)] + ([] if whole is None else [(whole, gradient[..., 1:])])

    return Derived(scores, pull_back)


def allowed_spans(allowed: Bools, lengths: Ints, longest: int) -> Bools:
    """Those whose words all may have the states that they give them. `allowed` is (B, T, 1 + 4K)."""
    against = np.where(allowed, 0.0, -1.0)
    against[..., 0] = 0.0
    spans = span_scores(Derived(against, lambda gradient: []), 0.0, None, lengths, longest).scores == 0
    spans[:, :, 0, 0] = allowed[..., 0]
    return spans


@kernel
def _add_words(words: Floats, lengths: Ints, scores: Floats) -> None:
    opened = np.empty(scores.shape[3])
    for item, length in enumerate(lengths):
        for first in range(length):
            for more in range(min(scores.shape[2], length - first)):
                word, span = words[item, first + more], scores[item, first, more]
                span[0] = -np.inf if more else 0.0
                for k in range(1, len(span)):
                    if more:
                        span[k] += opened[k] + word[4 * k - 1] - word[0]
                        opened[k] += word[4 * k - 2] - word[0]
                    else:
                        span[k] += word[4 * k] - word[0]
                        opened[k] = word[4 * k - 3] - word[0]


@kernel
def _share_out(gradient: Floats, lengths: Ints, words: Floats) -> None:
    """`_add_words` backwards."""
    longer = np.empty(gradient.shape[3])
    for item, length in enumerate(lengths):
        for first in range(length):
            longer[:] = 0.0
            for more in range(min(gradient.shape[2], length - first) - 1, -1, -1):
                word, span, total = words[item, first + more], gradient[item, first, more], 0.0
                for k in range(1, len(span)):
                    word[4 * k - 1 if more else 4 * k] += span[k]
                    word[4 * k - 2 if more else 4 * k - 3] += longer[k]
                    longer[k] += span[k]
                    total += longer[k]
                word[0] -= total
