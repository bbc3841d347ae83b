"""Whether a query is like those of training. A classifier is sure of itself on foreign ones too, so this counts words.

Five signs are each scaled by their spread in training, and summed:

    how many of its words are new;  how many of those outside slots are;  how common those are under its intent;
    how common its pairs of words are;  how far naive Bayes prefers its intent to the next

The sum's rank among the training queries, each taken without its own counts, is the query's typicality. So a threshold
is the share of a model's own queries that it turns away, and needs no foreign ones to set it.

Among a few dozen queries the least typical is very odd, and nearly anything ranks above it. So a query that has a new
word must also have some `Evidence`.
"""

from typing import NamedTuple

import numpy as np

from plait.features.hashing import ODD, Hashes
from plait.features.index import FeatureIndex
from plait.features.matrix import conjoin
from plait.features.words import BEYOND_THE_SENTENCE, Words
from plait.kernels import Bools, Floats, Ints
from plait.tasks.base.saving import require_shape
from plait.tasks.intent.evidence import Evidence

THRESHOLD = 0.03
_SIGNS, _QUANTILES, _MOST_CELLS = 5, 1_000, 1_000_000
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
        forms, numbers = words.attribute("word"), np.arange(len(words.lengths))
        queries = numbers.repeat(words.lengths)
        before, after = np.full((2, len(forms) + len(numbers)), BEYOND_THE_SENTENCE)
        places = np.arange(len(forms)) + queries
        before[places + 1] = after[places] = forms
        parts = [forms, conjoin(before, after), forms[is_outside]]
        kinds = np.repeat([_WORD, _PAIR, _OUTSIDE], list(map(len, parts)))
        owners = np.concatenate([queries, numbers.repeat(words.lengths + 1), queries[is_outside]])
        return cls(conjoin(np.concatenate(parts), kinds), kinds, owners)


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
        signs = scope._signs(terms, intents, left_out=1)
        scales = (1 / np.maximum(signs.std(axis=0), 0.05)).astype(np.float32)
        quantiles = np.quantile(signs @ scales, np.linspace(0, 1, _QUANTILES))
        return scope._replace(scales=scales, quantiles=quantiles.astype(np.float32))

    def typicality(self, words: Words, is_outside: Bools, intents: Ints) -> Floats:
        """For each query, the share of training queries that are less typical."""
        terms, is_credible = _Terms.of(words, is_outside), words.lengths > 0
        sums = (self._signs(terms, intents, left_out=0) * self.scales).sum(axis=1)
        if self.evidence is not None and not (found := self.evidence.found_in(words, is_outside, intents)).all():
            is_new = (terms.kinds == _WORD) & (self._count(terms.hashes, _ANY_INTENT) == 0)
            is_credible &= found | (np.bincount(terms.queries, is_new, len(intents)) == 0)
        return np.where(is_credible, np.searchsorted(self.quantiles, sums + 1e-4) / _QUANTILES, 0.0)

    def _signs(self, terms: _Terms, intents: Ints, left_out: int) -> Floats:
        """(queries, signs). `left_out` is what each query added to the counts itself."""
        anywhere = self._count(terms.hashes, _ANY_INTENT) - left_out
        under_intent = self._count(terms.hashes, intents[terms.queries]) - left_out

        slots = terms.kinds * len(intents) + terms.queries

        def totals(values: Floats | None) -> Floats:
            """(kinds, queries)."""
            return np.bincount(slots, values, 3 * len(intents)).reshape(3, -1).astype(float)

        sizes, novelty = np.maximum(totals(None), 1), totals(1 / (1 + anywhere))
        lead = self._lead(terms, intents, anywhere, left_out)
        signs = [
            -novelty[_WORD] / np.sqrt(sizes[_PAIR]),
            -novelty[_OUTSIDE],
            totals(np.log1p(under_intent))[_OUTSIDE] / sizes[_OUTSIDE],
            totals(np.log1p(anywhere))[_PAIR] / sizes[_PAIR],
            np.sign(lead) * np.sqrt(np.abs(lead)),
        ]
        return np.array(signs).T

    def _lead(self, terms: _Terms, intents: Ints, anywhere: Floats, left_out: int) -> Floats:
        """The log-odds of each query's intent against its strongest rival, under naive Bayes."""
        every = np.arange(len(self.by_intent))
        is_chosen = intents[:, None] == every
        scores = np.log1p(self.by_intent, dtype=float)[None].repeat(len(intents), axis=0)
        known, most = ((anywhere > 0) & (terms.kinds != _OUTSIDE)).nonzero()[0], max(_MOST_CELLS // len(every), 1)
        for part in (known[first : first + most] for first in range(0, len(known), most)):
            itself = np.where(is_chosen[terms.queries[part]], left_out, 0)
            counts = self._count(terms.hashes[part, None], every) - itself
            smoothed = counts + _PRIOR * anywhere[part, None] / self.by_intent.sum()
            np.add.at(scores, terms.queries[part], np.log(smoothed / (self.by_intent - itself + _PRIOR)))
        return scores[is_chosen] - (np.where(is_chosen, -np.inf, scores) if len(every) > 1 else scores).max(axis=1)

    def _count(self, hashes: Hashes, intents: Ints | int) -> Floats:
        rows = self.terms.rows(_keys(hashes, intents))
        return np.where(rows >= 0, self.counts[rows], 0).astype(float)

    def check(self, intents: int) -> None:
        for amounts, size in [(self.counts, max(len(self.terms), 1)), (self.by_intent, intents), (self.scales, _SIGNS)]:
            require_shape(amounts, size, least=0.0)
        require_shape(self.quantiles, _QUANTILES)


def _keys(hashes: Hashes, intents: Ints | int) -> Hashes:
    return conjoin(hashes, np.asarray(intents) + 1) * ODD
