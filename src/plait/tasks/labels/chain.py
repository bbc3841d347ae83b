"""The true tags as a hidden chain of which each source is a noisy view, learnt by variational Bayes.

    p(y, said) = ∏_t p(y_t | y_{t-1}) ∏_s p_s(said_st | y_t, the type that s was in at t - 1)

This is Simpson and Gurevych's (2019) sequential annotator. Tags are O, then B and then I for each type. Each p_s has a
Dirichlet prior, so q(y) is a `Chain` with the scores E[log p_s]. Three things are added for sources that are not
independent people: copies share one vote, a rule's silence is not held against another source's span, and the words
are one more view.
"""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import digamma

from plait.factors.chain import Chain
from plait.kernels import Bools, Floats, Ints
from plait.kernels.shards import Shards
from plait.kernels.threads import map_all
from plait.learning import batches
from plait.learning.em import expectation_maximisation
from plait.tasks.labels.views import Views, numbered, ranges, tally

_PASSES, _PASSES_WITH_TEXT = 10, 2
_FEWEST_SPANS, _BATCH_CELLS = 12, 20_000
# What is expected of any source, [where it was, true tag, what it says]. It misses more than it invents.
_HABITS = np.array(
    [
        # nothing, begins the true type, begins another, goes on
        [[0.99, 0.00, 0.01, 0.00], [0.20, 0.70, 0.10, 0.00], [0.70, 0.20, 0.10, 0.00]],  # outside; O, B, I
        [[0.90, 0.00, 0.01, 0.09], [0.18, 0.64, 0.09, 0.09], [0.15, 0.10, 0.03, 0.72]],  # in the true type
        [[0.90, 0.00, 0.01, 0.09], [0.18, 0.64, 0.09, 0.09], [0.25, 0.20, 0.10, 0.45]],  # in another
    ]
)
# In positions, the strength of each level of the prior: these habits, those of all sources, and those of the one.
_PRIOR, _STEP_PRIOR, _USUAL_TYPES = 30.0, 3.0, 4
# Unlabelled texts only bear out what is already believed, so known texts weigh as much as all of them, up to this.
_MOST_GOLD_WEIGHT = 10.0


class Shard(NamedTuple):
    """A batch of texts. Most sources say nothing at most positions, so that is counted by the text.

    Attributes:
        is_live: (B, T), whose true entries are the `positions`.
        groups: (positions, 2B): a position's text, and whether any source marks it.
        seen, trusted: the events of the positions and of the groups: how many, and how much they count.
        scores: (positions, K) or 0, from the gold and the words.
    """

    positions: Ints
    is_live: Bools
    groups: csr_array
    seen: tuple[csr_array, csr_array]
    trusted: tuple[csr_array, csr_array]
    scores: Floats


@dataclass
class Counts:
    """For each event and true tag, and for each step between tags. Their expected logs have the same shapes."""

    events: Floats
    steps: Floats

    def add(self, part: "Counts") -> None:
        self.events += part.events
        self.steps += part.steps


class HiddenChain:
    """An event is a source, the type that it was in, and what it says. The first ones are each source's silence.

    Args:
        known: the true tag of each position, or -1.
        needs_label: a position that a source marks cannot be O.
    """

    def __init__(self, views: Views, is_rule: Bools, known: Ints, needs_label: bool = False) -> None:
        self.views, self.has_rules, types = views, is_rule.any(), views.type_count
        self.type_of, self.role_of = np.r_[0, 1 : types + 1, 1 : types + 1], np.repeat([0, 1, 2], [1, types, types])
        annotations, positions, previous, said = views.events()
        sources, silence = views.sources[annotations], np.zeros(views.source_count, dtype=np.int64)
        columns = np.r_[silence, previous], np.r_[silence, said], np.r_[: views.source_count, sources]
        _, firsts, events = np.unique(numbered(*columns), return_index=True, return_inverse=True)
        self.previous, self.said, self.sources = (column[firsts] for column in columns)

        def matrices(weights: Floats, silence_weights: Floats) -> tuple[csr_array, csr_array]:
            """`silence_weights` hold where another source marks. An event takes the place of its source's silence."""
            as_silent = np.where(views.is_marked[positions], silence_weights[annotations], weights[annotations])
            entries = np.r_[np.where(said > 0, weights[annotations], as_silent), -as_silent]
            rows, shape = np.r_[2 * views.texts, 2 * views.texts + 1], (2 * len(views.lengths), len(firsts))
            return (
                tally(np.tile(positions, 2), np.r_[events[len(silence) :], sources], (len(known), shape[1]), entries),
                tally(rows, np.tile(views.sources, 2), shape, np.r_[weights, silence_weights]),
            )

        weights, is_gold = views.weights(), np.bincount(views.text_at, known >= 0, len(views.lengths)) > 0
        gold_weight = np.clip((known < 0).sum() / max((known >= 0).sum(), 1), 1, _MOST_GOLD_WEIGHT)
        times = np.where(is_gold[views.texts], gold_weight, 1.0)
        seen, trusted = matrices(times, times), matrices(weights, np.where(is_rule[views.sources], 0, weights))
        # Left free, the tags would find other uses than the sources' own, such as "the word before a name".
        proposed = views.proposed_tags()
        proposed[:, 0] = ~(needs_label & views.is_marked)
        self.shards, ends = [], np.cumsum(views.lengths)
        for texts in batches.by_size(views.lengths, _BATCH_CELLS):
            places, owners = ranges(ends[texts] - views.lengths[texts], ends[texts])
            groups, rows = 2 * owners + views.is_marked[places], (2 * texts[:, None] + [0, 1]).ravel()
            is_known = known[places, None] == np.arange(len(self.type_of))
            is_allowed = np.where(known[places, None] < 0, proposed[places], is_known)
            is_live = np.arange(views.lengths[texts].max()) < views.lengths[texts, None]
            counted, weighed = ((by_place[places], by_group[rows]) for by_place, by_group in (seen, trusted))
            grouping = tally(np.arange(len(places)), groups, (len(places), len(rows)))
            self.shards.append(Shard(places, is_live, grouping, counted, weighed, np.where(is_allowed, 0.0, -np.inf)))

    def marginals(self, features: csr_array) -> Floats:
        """(positions, K). `features` has a row for each position, with the weight of each of its features."""
        model = self._estimate(self._no_counts())
        # In a handful of spans, each would only confirm itself. The prior alone is much like a vote.
        are_few = len(self.views.marked.starts) < _FEWEST_SPANS
        if self.has_rules or not are_few:
            # At first the sources are believed, however rare or dense their spans are.
            model.steps[model.steps > -np.inf] = 0.0
        if are_few:
            return self._marginals(model)
        model = self._learn(model, _PASSES)
        # The words are learnt once, from the sources alone. If they learnt from themselves, tags would drift into
        # classes of words.
        self._add_text(features, self._marginals(model))
        return self._marginals(self._learn(model, _PASSES_WITH_TEXT))

    def _learn(self, model: Counts, passes: int) -> Counts:
        run = expectation_maximisation(model, Shards(self.shards), None, _expect, self._no_counts, self._estimate)
        return next(islice(run, passes - 1, None))[0]

    def _marginals(self, model: Counts) -> Floats:
        marginals = np.empty((len(self.views.text_at), len(self.type_of)))
        parts = map_all(lambda shard: _chain(model, shard).marginals[shard.is_live], self.shards)
        for shard, part in zip(self.shards, parts):
            marginals[shard.positions] = part
        return marginals

    def _add_text(self, features: csr_array, marginals: Floats) -> None:
        """Naive Bayes, Σ_f weight log p(y | f) / p(y), with each position left out of the counts that judge it."""
        counts, prior = (features > 0).T @ marginals, (marginals.sum(axis=0) + 1) / sum(marginals.shape)
        for shard in self.shards:
            entries = features[shard.positions].tocoo()
            others = np.maximum(counts[entries.col] - marginals[shard.positions[entries.row]], 0) + prior
            by_place = tally(entries.row, np.arange(entries.nnz), (len(shard.positions), entries.nnz), entries.data)
            shard.scores[:] += by_place @ np.log(others / others.sum(axis=1, keepdims=True) / prior)

    def _no_counts(self) -> Counts:
        return Counts(np.zeros((len(self.said), len(self.type_of))), np.zeros((len(self.type_of),) * 2))

    def _estimate(self, counts: Counts) -> Counts:
        """E[log p] = ψ(count + prior) - ψ(their total). A source's prior is its own habits over all the types."""
        types, said, previous = self.views.type_count, self.said[:, None], self.previous[:, None]
        events = np.maximum(counts.events, 0)
        where = np.select([previous == 0, previous == self.type_of], [0, 1], 2)
        saying = np.select([said == 0, said == self.type_of, said <= types], [0, 1, 2], 3)
        shape = (self.views.source_count, *_HABITS.shape)
        cells = np.ravel_multi_index((self.sources[:, None], where, self.role_of, saying), shape)
        by_habit = np.bincount(cells.ravel(), events.ravel(), np.prod(shape)).reshape(shape)
        habits = _shares(by_habit + _PRIOR * (_HABITS + _shares(by_habit.sum(axis=0) + _PRIOR * _HABITS)))
        # With many types, a weak prior would let each mistake explain itself.
        strength = _PRIOR * max(types / _USUAL_TYPES, 1)
        prior = strength * habits.ravel()[cells] / np.where(saying == 2, max(types - 1, 1), 1)
        contexts = numbered(self.sources, self.previous)
        totals = (tally(contexts, np.arange(len(events)), (len(events),) * 2) @ events)[contexts]
        # Jeffreys's half a count, so that what has never been seen stays possible.
        return Counts(digamma(events + prior + 0.5) - digamma(totals + strength + 0.5), self._steps(counts.steps))

    def _steps(self, counts: Floats) -> Floats:
        """B and I of a type share their row, so that the marginals alone give the probability of any span."""
        types = self.views.type_count
        prior = np.block(
            [[np.ones((types + 1, 1)), np.full((types + 1, types), 0.3 / types), np.eye(types + 1)[:, 1:]]]
        )
        by_type = np.eye(types + 1)[:, self.type_of] @ counts + _STEP_PRIOR * _shares(prior)
        with np.errstate(divide="ignore"):
            return np.log(_shares(by_type))[self.type_of]


def _shares(counts: Floats) -> Floats:
    return counts / counts.sum(axis=-1, keepdims=True)


def _chain(model: Counts, shard: Shard) -> Chain:
    scores, (by_place, by_group) = np.zeros((*shard.is_live.shape, len(model.steps))), shard.trusted
    scores[shard.is_live] = shard.scores + by_place @ model.events + shard.groups @ (by_group @ model.events)
    return Chain(scores, model.steps, shard.is_live.sum(axis=1), start=model.steps[0])


def _expect(context: tuple[None, Counts], shard: Shard) -> tuple[Counts, float]:
    chain, (by_place, by_group) = _chain(context[1], shard), shard.seen
    steps, marginals = chain.transition_marginals.copy(), chain.marginals[shard.is_live]
    steps[0] += chain.start_marginals
    events = by_place.T @ marginals + by_group.T @ (shard.groups.T @ marginals)
    return Counts(events, steps), float(chain.log_partition.sum())


def likely_spans(marginals: Floats, least: float) -> dict[tuple[int, int, int], float]:
    """Each (start, stop, type) with its probability: P(B at the start) ∏ P(goes on | is open) (1 - P(goes on))."""
    begins, insides = np.split(marginals[:, 1:], 2, axis=1)
    starts, types = np.nonzero(begins > least)
    lasts, reached, spans = starts, begins[starts, types], dict[tuple[int, int, int], float]()
    while len(starts):
        # No text starts with I, so no span runs into the next.
        goes_on = np.minimum(
            insides[(lasts + 1) % len(begins), types] / (begins[lasts, types] + insides[lasts, types]), 1
        )
        ending, reached = reached * (1 - goes_on), reached * goes_on
        rows = (array[ending > least].tolist() for array in (starts, lasts + 1, types + 1))
        spans.update(zip(zip(*rows), np.minimum(ending[ending > least], 1).tolist()))
        go_on = reached > least
        starts, lasts, types, reached = starts[go_on], lasts[go_on] + 1, types[go_on], reached[go_on]
    return spans
