"""One sequence's best labels in one compiled call. Arrays and a `Chain` would cost ten times a short one's sums."""

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.data.attributes import flat_features
from plait.factors.chain.paths import viterbi
from plait.factors.chain.transitions import Transitions
from plait.features.attributes import hash_names
from plait.features.index import Buckets, find_rows
from plait.features.pairs import PairScorer, add_scores
from plait.kernels import Floats, Ints, inline, kernel


class SentenceDecoder:
    def __init__(self, scorer: PairScorer, transition: Floats) -> None:
        names, transposed = scorer.names, Transitions(transition).transposed
        self.model: tuple[Any, ...] = names.index.buckets, names.numbers, *scorer.table[:3], transposed

    def best_states(self, words: list[Any]) -> Sequence[int] | None:
        """None for words that need the general path: nested features, a NUL in a name, or scores that overflow."""
        if not (flat := flat_features(words)):
            return None
        _, has_text, texts, strengths, keys, all_texts = flat
        spelled = keys.encode("utf-32", "surrogatepass"), has_text, all_texts.encode("utf-32", "surrogatepass")
        # These cost a third of what NumPy's arrays do to make.
        sizes, values = array("q", list(map(len, words))), array("d", strengths)
        return sizes if _decode(*spelled, len(texts), values, sizes, *self.model) else None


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
    strengths: Any,
    sizes: Any,
    index: Buckets,
    numbers: Ints,
    starts: Ints,
    labels: Ints,
    weights: Floats,
    transposed: Floats,
) -> bool:
    """The states take the place of the words' `sizes`. Strings are UTF-32 with its mark."""
    key_codes, text_codes = np.frombuffer(keys, np.uint32)[1:], np.frombuffer(texts, np.uint32)[1:]
    if not (_has_parts(key_codes, len(has_text)) and _has_parts(text_codes, text_count)):
        return False
    states, bounds = np.frombuffer(sizes, np.int64), np.zeros(len(sizes) + 1, dtype=np.int64)
    for word in range(len(states)):
        bounds[word + 1] = bounds[word] + states[word]
    hashes, values = hash_names(
        key_codes, np.frombuffer(has_text, np.uint8), text_codes, np.frombuffer(strengths, np.float64)
    )
    attributes, length = np.empty(len(hashes), dtype=np.int32), len(bounds) - 1
    find_rows(index, hashes, attributes)
    for i in range(len(attributes)):
        attributes[i] = numbers[attributes[i]]
    scores, best = np.zeros((1, length, transposed.shape[1])), np.zeros(1)
    add_scores(bounds, attributes, values, starts, labels, weights, np.arange(length), scores)
    viterbi(scores, np.full(1, length), transposed, (0, 0), np.arange(1), best, states.reshape(1, length))
    return bool(np.isfinite(best[0]))
