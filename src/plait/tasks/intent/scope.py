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
from plait.features.index import Buckets, FeatureIndex, find_row
from plait.features.matrix import conjoin, conjoined
from plait.features.words import BEYOND_THE_SENTENCE, Words
from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.kernels.compiler.reductions import largest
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

    @classmethod
    def of(cls, words: Words, is_outside: Bools) -> "_Terms":
        hashes = np.empty(3 * len(is_outside) + len(words.lengths), dtype=np.uint64)
        kinds, queries = np.empty((2, len(hashes)), dtype=np.int64)
        count = _list_terms(words.attribute("word"), words.lengths, is_outside, hashes, kinds, queries)
        return cls(hashes[:count], kinds[:count], queries[:count])


@kernel
def _list_terms(forms: Hashes, lengths: Ints, is_outside: Bools, hashes: Hashes, kinds: Ints, queries: Ints) -> int:
    start = count = 0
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
    return count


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
        terms, intents = _Terms.of(words, is_outside), allowed.argmax(axis=1)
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
        signs, _ = scope._signs(terms, intents, left_out=1)
        scales = (1 / np.maximum(signs.std(axis=0), 0.05)).astype(np.float32)
        quantiles = np.quantile(signs @ scales, np.linspace(0, 1, _QUANTILES))
        return scope._replace(scales=scales, quantiles=quantiles.astype(np.float32))

    def typicality(self, words: Words, is_outside: Bools, intents: Ints) -> Floats:
        """For each query, the share of training queries that are less typical."""
        signs, has_new = self._signs(_Terms.of(words, is_outside), intents, left_out=0)
        is_credible = words.lengths > 0
        if self.evidence is not None and np.count_nonzero(has_new):
            is_credible &= self.evidence.found_in(words, is_outside, intents) | ~has_new
        ranks = self.quantiles.searchsorted((signs * self.scales).sum(axis=1) + 1e-4)
        return np.where(is_credible, ranks / _QUANTILES, 0.0)

    def _signs(self, terms: _Terms, intents: Ints, left_out: int) -> tuple[Floats, Bools]:
        """(queries, signs), and which queries have a new word. `left_out` is what each added to the counts itself."""
        signs, has_new = np.empty((len(intents), _SIGNS)), np.zeros(len(intents), dtype=bool)
        _measure(self.terms.buckets, self.counts, self.by_intent, *terms, intents, left_out, signs, has_new)
        return signs, has_new

    def check(self, intents: int) -> None:
        for amounts, size in [(self.counts, max(len(self.terms), 1)), (self.by_intent, intents), (self.scales, _SIGNS)]:
            require_shape(amounts, size, least=0.0)
        require_shape(self.quantiles, _QUANTILES)


def _keys(hashes: Hashes, intents: Ints | int) -> Hashes:
    return conjoin(hashes, np.asarray(intents) + 1) * ODD


@inline
def _count(index: Buckets, counts: Floats, term: np.uint64, intent: int) -> float:
    row = find_row(index, conjoined(term, intent + 1) * ODD)
    return np.float64(counts[row]) if row >= 0 else 0.0


@kernel
def _measure(
    index: Buckets,
    counts: Floats,
    by_intent: Floats,
    hashes: Hashes,
    kinds: Ints,
    queries: Ints,
    intents: Ints,
    left_out: int,
    signs: Floats,
    has_new: Bools,
) -> None:
    bayes, total, term = np.empty(len(by_intent)), 0.0, 0
    sizes, novelty = np.empty(3), np.empty(3)
    for count in by_intent:
        total += count
    for query, intent in enumerate(intents):
        sizes[:], novelty[:], of_pairs, of_outside = 0.0, 0.0, 0.0, 0.0
        for rival, count in enumerate(by_intent):
            bayes[rival] = math.log1p(np.float64(count))
        while term < len(queries) and queries[term] == query:
            kind, anywhere = kinds[term], _count(index, counts, hashes[term], _ANY_INTENT) - left_out
            sizes[kind], novelty[kind] = sizes[kind] + 1, novelty[kind] + 1 / (1 + anywhere)
            has_new[query] |= kind == _WORD and anywhere == 0
            if kind == _OUTSIDE:
                of_outside += math.log1p(_count(index, counts, hashes[term], intent) - left_out)
            elif kind == _PAIR:
                of_pairs += math.log1p(anywhere)
            for rival in range(len(by_intent) if anywhere > 0 and kind != _OUTSIDE else 0):
                itself = left_out if rival == intent else 0
                smoothed = _count(index, counts, hashes[term], rival) - itself + _PRIOR * anywhere / total
                bayes[rival] += math.log(smoothed / (by_intent[rival] - itself + _PRIOR))
            term += 1
        chosen, bayes[intent] = bayes[intent], -np.inf
        lead = chosen - largest(bayes) if len(bayes) > 1 else 0.0
        signs[query, 0], signs[query, 1] = -novelty[_WORD] / math.sqrt(sizes[_PAIR]), -novelty[_OUTSIDE]
        signs[query, 2], signs[query, 3] = of_outside / max(sizes[_OUTSIDE], 1), of_pairs / sizes[_PAIR]
        signs[query, 4] = math.copysign(math.sqrt(abs(lead)), lead)
