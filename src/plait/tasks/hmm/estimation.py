"""EM (Baum and others 1970) and variational Bayes (MacKay 1997). They differ only in how counts become scores."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from plait.features.words import Batch, Words
from plait.kernels import Bools, Floats, Ints
from plait.kernels.shards import Shards, place
from plait.learning import batches
from plait.learning.em import expectation_maximisation
from plait.learning.weights import RowGradient
from plait.tasks.labeller.constraints import LabelConstraints
from plait.tasks.labeller.tagset import Tagset

_NO_STRENGTHS = np.empty((0, 0), dtype=np.float32)


class Tables(NamedTuple):
    """Counts, probabilities or scores. Each row is one distribution."""

    first: Floats  # (K,)
    transition: Floats  # (K, K)
    emission: Floats  # (K, words)

    @classmethod
    def zeros(cls, states: int, words: int) -> "Tables":
        return cls(np.zeros(states), np.zeros((states, states)), np.zeros((states, words)))

    def plus(self, other: Iterable[Floats | float]) -> "Tables":
        return Tables(*map(np.add, self, other))

    def widened(self, like: "Tables") -> "Tables":
        return Tables(*(np.pad(a, [(0, new - old) for new, old in zip(b.shape, a.shape)]) for a, b in zip(self, like)))

    def score(self, scores: "Tables") -> float:
        """Of these counts. One that is small enough to have got a probability of 0 adds nothing."""
        return sum(float((n * np.where(logs > -np.inf, logs, 0.0)).sum()) for n, logs in zip(self, scores))

    def normalised(self) -> "Tables":
        return Tables(*(table / np.maximum(table.sum(axis=-1, keepdims=True), 1e-300) for table in self))

    def logs(self) -> "Tables":
        with np.errstate(divide="ignore"):
            return Tables(*map(np.log, self))


def maximum_likelihood(counts: Tables, earlier: Tables) -> tuple[Tables, float]:
    """Log probabilities, and under them the log-likelihood of `earlier` counts, which are among the counts."""
    scores = counts.normalised().logs()
    return scores, earlier.score(scores)


def variational(counts: Tables, earlier: Tables, prior: Tables) -> tuple[Tables, float]:
    """Expected log probabilities under the Dirichlet posterior, and minus its divergence from prior plus `earlier`."""
    from scipy.special import digamma, gammaln

    scores, divergence = [], 0.0
    for after, before in zip(counts.plus(prior), earlier.plus(prior)):
        possible, totals = before > 0, [table.sum(axis=-1, keepdims=True) for table in (after, before)]
        scores.append(np.where(possible, digamma(np.where(possible, after, 1.0)) - digamma(totals[0]), -np.inf))
        after, before, expected = after[possible], before[possible], scores[-1][possible]
        divergence += (gammaln(totals[0]) - gammaln(totals[1])).sum()
        divergence += (gammaln(before) - gammaln(after) + (after - before) * expected).sum()
    return Tables(*scores), -float(divergence)


class _SentenceShard(NamedTuple):
    types: Ints  # (B, T), and -1 for padding
    codes: Ints
    lengths: Ints


class _WordCounts:
    """Emissions are [word, state] here, so that a word's counts are one row."""

    def __init__(self, states: int, words: int) -> None:
        self.first, self.transition, _ = Tables.zeros(states, 0)
        self.emission = np.zeros((words, states))

    def add(self, part: tuple[Floats, Floats, RowGradient]) -> None:
        self.first, self.transition = self.first + part[0], self.transition + part[1]
        part[2].add_to(self.emission)

    @property
    def tables(self) -> Tables:
        return Tables(self.first, self.transition, self.emission.T)


class TrainingText:
    """The training sentences, as the numbers of their words' types and the states that they may take."""

    def __init__(self, words: Words, types: Ints, gold: LabelConstraints, tagset: Tagset) -> None:
        groups = (Batch.of(words, group) for group in batches.in_order(words.lengths))
        self.shards = Shards(
            _SentenceShard(batch.take(types), batch.take(gold.codes), batch.lengths) for batch in groups
        )
        self.labels, self.size = place((tagset, gold.allowed)), len(types)

    def iterations(
        self, scores: Tables, estimate: Callable[[Tables], tuple[Tables, float]]
    ) -> Iterator[tuple[Tables, float, Tables, float]]:
        """The expected counts and the sentences' log Z, and then what `estimate` makes of those counts."""

        def by_word(scores: Tables, extra: float) -> tuple[Tables, float]:
            return scores._replace(emission=np.ascontiguousarray(scores.emission.T)), extra

        no_counts = partial(_WordCounts, *scores.emission.shape)
        steps = expectation_maximisation(
            by_word(scores, 0.0), self.shards, self.labels, _expect, no_counts, lambda n: by_word(*estimate(n.tables))
        )
        for (new, extra), counts, log_z in steps:
            yield counts.tables, log_z, new._replace(emission=new.emission.T), extra


def _expect(
    context: tuple[tuple[Tagset, Bools], tuple[Tables, float]], shard: _SentenceShard
) -> tuple[tuple[Floats, Floats, RowGradient], float]:
    (tagset, allowed), ((first, transition, emission), _) = context
    scores = emission[shard.types]
    if not allowed.all():
        scores[~allowed[shard.codes]] = -np.inf
    scores[:, 0] += first
    chain = tagset.chain(scores, transition, shard.lengths)
    marginals = RowGradient(chain.marginals.reshape(-1, len(tagset)), shard.types.reshape(-1, 1), _NO_STRENGTHS)
    return (chain.marginals[:, 0].sum(axis=0), chain.transition_marginals, marginals), float(chain.log_partition.sum())
