"""One sequence's best labels in one compiled call. Arrays and a `Chain` would cost ten times a short one's sums."""

from itertools import accumulate
from typing import Any

import numpy as np

from plait.data.attributes import flat_features
from plait.factors.chain.paths import viterbi
from plait.factors.chain.transitions import Transitions
from plait.features.attributes import hash_names
from plait.features.index import Buckets, find_rows
from plait.features.pairs import PairScorer, add_scores
from plait.kernels import Floats, Ints, inline, kernel

_NO_STRENGTHS = np.empty(0)


class SentenceDecoder:
    def __init__(self, scorer: PairScorer, transition: Floats) -> None:
        names = scorer.names
        self.model = names.index.buckets, names.numbers, *scorer.table[:3], Transitions(transition).transposed

    def best_states(self, words: list[Any]) -> list[int] | None:
        """None for words that need the general path: nested features, a NUL in a name, or scores that overflow."""
        if not (flat := flat_features(words)):
            return None
        _, has_text, texts, strengths, keys, all_texts = flat
        spelled = keys.encode("utf-32", "surrogatepass"), has_text, all_texts.encode("utf-32", "surrogatepass")
        bounds = np.fromiter(accumulate(map(len, words), initial=0), np.int64, len(words) + 1)
        values = np.fromiter(strengths, np.float64, len(strengths)) if strengths else _NO_STRENGTHS
        return bounds[1:].tolist() if _decode(*spelled, len(texts), values, bounds, *self.model) else None


@inline
def _has_parts(codes: Ints, count: int) -> bool:
    breaks = 0
    for i in range(len(codes)):
        breaks += 0 if codes[i] else 1
    return breaks == max(count - 1, 0)


@kernel
def _decode(
    keys: bytes,
    has_text: bytes,
    texts: bytes,
    text_count: int,
    strengths: Floats,
    bounds: Ints,
    index: Buckets,
    numbers: Ints,
    starts: Ints,
    labels: Ints,
    weights: Floats,
    transposed: Floats,
) -> bool:
    """The states take the place of `bounds[1:]`. The strings are UTF-32, after a byte order mark."""
    key_codes, text_codes = np.frombuffer(keys, np.uint32)[1:], np.frombuffer(texts, np.uint32)[1:]
    if not (_has_parts(key_codes, len(has_text)) and _has_parts(text_codes, text_count)):
        return False
    hashes, values = hash_names(key_codes, np.frombuffer(has_text, np.uint8), text_codes, strengths)
    attributes, length = np.empty(len(hashes), dtype=np.int32), len(bounds) - 1
    find_rows(index, hashes, attributes)
    for i in range(len(attributes)):
        attributes[i] = numbers[attributes[i]]
    scores, best = np.zeros((1, length, transposed.shape[1])), np.zeros(1)
    add_scores(bounds, attributes, values, starts, labels, weights, np.arange(length), scores)
    viterbi(scores, np.full(1, length), transposed, (0, 0), np.arange(1), best, bounds[1:].reshape(1, length))
    return bool(np.isfinite(best[0]))
