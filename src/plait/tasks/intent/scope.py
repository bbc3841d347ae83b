"""Whether a query is like those of training. A classifier is sure of itself on foreign ones too, so this counts words.

Five signs are each scaled by their spread in training, and summed:

    how many of its words are new;  how many of those outside slots are;  how common those are under its intent;
    how common its pairs of words are;  how far naive Bayes prefers its intent to the next

The sum's rank among the training queries, each taken without its own counts, is the query's typicality. So a threshold
is the share of a model's own queries that it turns away, and needs no foreign ones to set it.

Among a few dozen queries the least typical is very odd, and nearly anything ranks above it. So a query that has a new
word must also have some `Evidence`.
"""

import math
from typing import NamedTuple

import numpy as np

from plait.features.hashing import ODD, Hashes
from plait.features.index import Buckets, FeatureIndex, find_rows
from plait.features.matrix import conjoin, conjoined
from plait.features.words import BEYOND_THE_SENTENCE, Words
from plait.kernels import Bools, Floats, Ints, inline, inline_in_order, kernel
from plait.kernels.compiler.memory import flat
from plait.kernels.compiler.reductions import largest
from plait.kernels.elementary import log
from plait.tasks.base.saving import require_shape
from plait.tasks.intent.evidence import Evidence

THRESHOLD = 0.03
_SIGNS, _QUANTILES = 5, 1_000
# An intent's counts are smoothed with this many queries of any intent.
_PRIOR = 5.0
_WORD, _PAIR, _OUTSIDE = range(3)
_ANY_INTENT = -1


class _Terms(NamedTuple):
    """The words, the pairs of words, and the words outside slots, of many queries."""

    hashes: Hashes
    kinds: Ints
    queries: Ints


@kernel
def _list_terms(forms: Hashes, lengths: Ints, is_outside: Bools) -> _Terms:
    hashes, start, count = np.empty(3 * len(is_outside) + len(lengths), dtype=np.uint64), 0, 0
    kinds, queries = np.empty(len(hashes), dtype=np.int64), np.empty(len(hashes), dtype=np.int64)
    for query, length in enumerate(lengths):
        before = BEYOND_THE_SENTENCE
        for word in range(start, start + length + 1):
            is_word = word < start + length
            form = forms[word] if is_word else BEYOND_THE_SENTENCE
            for kind in (_WORD, _PAIR, _OUTSIDE):
                if kind == _PAIR or (is_word and (kind == _WORD or is_outside[word])):
                    hashes[count] = conjoined(conjoined(before, form) if kind == _PAIR else form, kind)
                    kinds[count], queries[count], count = kind, query, count + 1
            before = form
        start += length
    return _Terms(hashes[:count], kinds[:count], queries[:count])


class OutOfScopeDetector(NamedTuple):
    """`counts` has, for each term and intent, how many training queries hold it."""

    terms: FeatureIndex
    counts: Floats
    by_intent: Floats
    evidence: Evidence | None
    scales: Floats = np.ones(_SIGNS, dtype=np.float32)
    quantiles: Floats = np.zeros(_QUANTILES, dtype=np.float32)

    @classmethod
    def fit(
        cls, words: Words, is_outside: Bools, allowed: Bools, earlier: "OutOfScopeDetector | None"
    ) -> "OutOfScopeDetector":
        """`allowed` is (queries, intents). A few more queries add their counts, but cannot tell the ranks."""
        terms, intents = _list_terms(words.attribute("word"), words.lengths, is_outside), allowed.argmax(axis=1)
        once = np.unique(conjoin(terms.hashes, terms.queries), return_index=True)[1]
        keys = np.concatenate(
            [_keys(terms.hashes[once], under) for under in (intents[terms.queries[once]], _ANY_INTENT)]
        )
        amounts, by_intent = np.ones(len(keys)), np.bincount(intents, minlength=allowed.shape[1]).astype(np.float32)
        if earlier:
            keys, amounts = np.append(keys, earlier.terms.keys), np.append(amounts, earlier.counts)
            by_intent[: len(earlier.by_intent)] += earlier.by_intent
        keys, rows = np.unique(keys, return_inverse=True)
        evidence = earlier.evidence if earlier else Evidence(np.zeros(0, dtype=np.uint64))
        if evidence is not None:
            evidence = evidence.with_queries(words, is_outside, intents)
        scope = cls(FeatureIndex(keys), np.bincount(rows, amounts).astype(np.float32), by_intent, evidence)
        if earlier:
            return scope._replace(scales=earlier.scales, quantiles=earlier.quantiles)
        signs = scope._measure(words, is_outside, intents, left_out=1)[0]
        scales = (1 / np.maximum(signs.std(axis=0), 0.05)).astype(np.float32)
        quantiles = np.quantile(signs @ scales, np.linspace(0, 1, _QUANTILES))
        return scope._replace(scales=scales, quantiles=quantiles.astype(np.float32))

    def typicality(self, words: Words, is_outside: Bools, intents: Ints) -> Floats:
        """For each query, the share of training queries that are less typical."""
        _, has_new, shares = self._measure(words, is_outside, intents, left_out=0)
        if self.evidence is not None and np.count_nonzero(has_new):
            shares[has_new > self.evidence.found_in(words, is_outside, intents)] = 0.0
        return shares

    def _measure(self, words: Words, is_outside: Bools, intents: Ints, left_out: int) -> tuple[Floats, Bools, Floats]:
        """For each query: its signs, whether it has a new word, and the share of the `quantiles` that are below it.

        `left_out` is what each query added to the counts itself.
        """
        out = np.empty((len(intents), _SIGNS)), np.zeros(len(intents), dtype=bool), np.empty(len(intents))
        model = self.terms.buckets, self.counts, self.by_intent, self.scales, self.quantiles
        _measure(*model, words.attribute("word"), words.lengths, is_outside, intents, left_out, *out)
        return out

    def check(self, intents: int) -> None:
        for amounts, size in [(self.counts, max(len(self.terms), 1)), (self.by_intent, intents), (self.scales, _SIGNS)]:
            require_shape(amounts, size, least=0.0)
        require_shape(self.quantiles, _QUANTILES)


def _keys(hashes: Hashes, intents: Ints | int) -> Hashes:
    return conjoin(hashes, np.asarray(intents) + 1) * ODD


@inline
def _counts_of(index: Buckets, counts: Floats, terms: _Terms, intents: int) -> Floats:
    """(terms, 1 + intents): under any intent, and under each. Looking them up together hides the wait for memory."""
    keys = np.empty(len(terms.hashes) * (1 + intents), dtype=np.uint64)
    rows, found = np.empty(len(keys), dtype=np.int32), np.empty((len(terms.hashes), 1 + intents))
    for term, hashed in enumerate(terms.hashes):
        for column in range(1 + intents):
            keys[term * (1 + intents) + column] = conjoined(hashed, column) * ODD
    find_rows(index, keys, rows)
    for i, row in enumerate(rows):
        flat(found)[i] = counts[row] if row >= 0 else 0.0
    return found


@kernel
def _measure(
    index: Buckets,
    counts: Floats,
    by_intent: Floats,
    scales: Floats,
    quantiles: Floats,
    forms: Hashes,
    lengths: Ints,
    is_outside: Bools,
    intents: Ints,
    left_out: int,
    signs: Floats,
    has_new: Bools,
    shares: Floats,
) -> None:
    bayes, sizes, novelty, total, end = np.empty(len(by_intent)), np.empty(3), np.empty(3), 0.0, 0
    for count in by_intent:
        total += count
    for query, intent in enumerate(intents):
        start, end = end, end + lengths[query]
        terms = _list_terms(forms[start:end], lengths[query : query + 1], is_outside[start:end])
        found = _counts_of(index, counts, terms, len(by_intent))
        sizes[:], novelty[:], of_pairs, of_outside = 0.0, 0.0, 0.0, 0.0
        for rival, count in enumerate(by_intent):
            bayes[rival] = log(1.0 + count)
        for term, kind in enumerate(terms.kinds):
            anywhere = found[term, 0] - left_out
            sizes[kind], novelty[kind] = sizes[kind] + 1, novelty[kind] + 1 / (1 + anywhere)
            has_new[query] |= kind == _WORD and anywhere == 0
            if kind == _OUTSIDE:
                of_outside += log(1.0 + found[term, 1 + intent] - left_out)
            elif kind == _PAIR:
                of_pairs += log(1.0 + anywhere)
            for rival in range(len(by_intent) if anywhere > 0 and kind != _OUTSIDE else 0):
                itself = left_out if rival == intent else 0
                smoothed = found[term, 1 + rival] - itself + _PRIOR * anywhere / total
                bayes[rival] += log(smoothed / (by_intent[rival] - itself + _PRIOR))
        chosen, bayes[intent] = bayes[intent], -np.inf
        lead = chosen - largest(bayes) if len(bayes) > 1 else 0.0
        signs[query, 0], signs[query, 1] = -novelty[_WORD] / math.sqrt(sizes[_PAIR]), -novelty[_OUTSIDE]
        signs[query, 2], signs[query, 3] = of_outside / max(sizes[_OUTSIDE], 1), of_pairs / sizes[_PAIR]
        signs[query, 4] = math.copysign(math.sqrt(abs(lead)), lead)
        score, rank = 1e-4, 0
        for sign, scale in enumerate(scales):
            score += signs[query, sign] * scale
        for quantile in quantiles:
            rank += 1 if quantile < score else 0
        shares[query] = _share(rank) if end > start else 0.0


@inline_in_order
def _share(rank: int) -> float:
    return rank / _QUANTILES
