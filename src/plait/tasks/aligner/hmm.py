"""Alignment without gold: a lexical model and then an HMM in each direction, trained by EM to agree.

The models are those of Brown and others (1993) and of Vogel, Ney and Tillmann (1996). The E-step counts a link by the
product of the two directions' posteriors (Liang, Taskar and Klein 2006).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from plait.data.parallel.pair import DocPair, Link
from plait.factors.chain import Chain
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.inference.exact import exact
from plait.kernels import Floats, Ints
from plait.kernels.shards import Shards, place
from plait.learning.em import expectation_maximisation
from plait.learning.settings import OnProgress, Progress
from plait.store.model_file import ModelState
from plait.tasks.aligner.lexicon import BatchCounts, ExpectedCounts, Lexicon
from plait.tasks.aligner.text import Corpus, PairBatch

LEXICAL_PASSES, HMM_PASSES = 2, 3
# An unlinked word still takes a position, and ignores the word there. So the chain needs no extra states for it.
_UNLINKED = 0.2
_DIAGONAL_PULL = 1.5
# Longer jumps share the count of this one, which is taken to stand for _LONG_JUMPS of them.
_WIDEST, _LONG_JUMPS = 12, 8
_JUMP_SMOOTHING = 0.1
# On smaller arrays, threads spend much of their time waiting for the interpreter.
_SHARD_CELLS = 150_000


class Direction(NamedTuple):
    """One side explained by the other."""

    links: Floats  # (B, n, m): posteriors
    log_ratios: Floats  # (B, n, m): what the lexicon alone says
    log_z: Floats
    jumps: Floats | float  # expected counts


class _PairShard(NamedTuple):
    words: tuple[Ints, Ints]
    lengths: Ints
    sure: list[set[Link]]


class _ShardedCorpus(NamedTuple):
    corpus: Corpus
    vocabulary: Corpus  # its word types alone, wherever the shards are
    shards: Shards[_PairShard]

    @classmethod
    def of(cls, corpus: Corpus, gold: Sequence[DocPair]) -> "_ShardedCorpus":
        def shard(group: Ints) -> _PairShard:
            batch = corpus.batch(group)
            return _PairShard(batch.words, batch.lengths, [gold[pair].sure for pair in group] if gold else [])

        return cls(corpus, place(corpus.without_text()), Shards(map(shard, corpus.groups(most_cells=_SHARD_CELLS))))


class _LinkCounts:
    def __init__(self, corpus: Corpus, earlier: "Hmm | None") -> None:
        self.words, self.jumps = ExpectedCounts(corpus, earlier and earlier.lexicon), np.ones((2, 2 * _WIDEST + 1))
        if earlier and earlier.jumps is not None:
            self.jumps += earlier.jumps

    def add(self, part: tuple[BatchCounts, Floats]) -> None:
        self.words.add(part[0])
        self.jumps += part[1]


class Hmm(NamedTuple):
    lexicon: Lexicon
    jumps: Floats | None  # (2, 2 * _WIDEST + 1) counts. With none, this is the lexical model
    has_new_text: bool = False  # whose words are counted, but not yet their links

    @classmethod
    def fit(
        cls,
        corpus: Corpus,
        passes: int,
        progress: OnProgress,
        gold: Sequence[DocPair] = (),
        earlier: "Hmm | None" = None,
    ) -> "Hmm":
        """Where `gold` links a word, that is counted in place of a guess. Counts add to those of an `earlier` HMM."""
        text, no_counts = _ShardedCorpus.of(corpus, gold), partial(_LinkCounts, corpus, earlier)
        model = cls(no_counts().words.lexicon(), None, has_new_text=True)
        model = model._improved(text, no_counts, Progress(0, LEXICAL_PASSES, 0.0, None, stage="lexicon"), progress)
        near_one = np.exp(-np.abs(np.arange(-_WIDEST, _WIDEST + 1) - 1) / 2) + 0.02
        model = model._replace(jumps=earlier.jumps if earlier else np.array([near_one, near_one], dtype=np.float32))
        return model._improved(text, no_counts, Progress(0, passes, 0.0, None, stage="HMM"), progress)

    @classmethod
    def from_saved(cls, saved: ModelState) -> "Hmm":
        return cls(Lexicon.from_saved(saved), saved.amounts("jumps", (2, 2 * _WIDEST + 1)))

    def to_saved(self) -> ModelState:
        return ModelState("", {}, {**self.lexicon.arrays(), "jumps": np.asarray(self.jumps)})

    def _improved(
        self, text: _ShardedCorpus, no_counts: Callable[[], _LinkCounts], start: Progress, progress: OnProgress
    ) -> "Hmm":
        """After `start.epochs` steps of EM. The loss is in nats a word, against guessing a word by its frequency."""

        def estimate(counts: _LinkCounts) -> Hmm:
            return Hmm(counts.words.lexicon(), None if self.jumps is None else counts.jumps.astype(np.float32))

        def report(share: float, log_z: float) -> None:
            if progress:
                loss = -log_z / sum(len(side.words) for side in text.corpus)
                progress(start._replace(epoch=epoch + share, loss=loss, ends_epoch=share == 1))

        model = self
        steps = expectation_maximisation(model, text.shards, text.vocabulary, _expect, no_counts, estimate, report)
        for epoch in range(start.epochs):  # noqa: B007 (`report` reads it)
            model = next(steps)[0]
        return model

    def probabilities(self, batch: PairBatch) -> Floats:
        forward, backward = self.directions(batch)
        return (forward.links + backward.links) / 2

    def directions(self, batch: PairBatch, count_jumps: bool = False) -> list[Direction]:
        directions = []
        for side, (log_ratios, unlinked) in enumerate(self.lexicon.log_ratios(batch)):
            by_link = (1 - _UNLINKED) * np.exp(log_ratios)
            either = by_link + _UNLINKED * np.exp(unlinked)
            scores = np.where(batch.live, np.log(either), -np.inf)
            # The engine wants the words that are explained first, and their possible positions last.
            axes, lengths = (0, 1 + side, 2 - side), batch.lengths[:, [side, 1 - side]]
            jumps: Any = 0.0
            if self.jumps is None:
                scores -= _DIAGONAL_PULL * batch.off_diagonal + np.log(lengths[:, 1, None, None], dtype=np.float32)
                positions = Variables(scores.transpose(axes), batch.words[side] > 0)
                q = exact(FactorGraph(positions))
                marginals, log_z = q.marginals(positions), q.log_partition
            else:
                chain, kinds = _chain(scores.transpose(axes), lengths, self.jumps[side])
                marginals, log_z = chain.marginals, chain.log_partition
                if count_jumps:
                    jumps = np.bincount(kinds.ravel(), chain.transition_marginals.ravel(), 2 * _WIDEST + 1)
            directions.append(Direction(marginals.transpose(axes) * (by_link / either), log_ratios, log_z, jumps))
        return directions


def _expect(context: tuple[Corpus, Hmm], shard: _PairShard) -> tuple[tuple[BatchCounts, Floats], float]:
    vocabulary, model = context
    batch = PairBatch(vocabulary, shard.words, shard.lengths)
    both = model.directions(batch, count_jumps=True)
    # Before the first pass each direction knows too little for their product to mean anything.
    links = (both[0].links + both[1].links) / 2 if model.has_new_text else both[0].links * both[1].links
    for grid, sure in zip(links, shard.sure):
        sources, targets = np.array(list(sure), dtype=np.int64).reshape(-1, 2).T
        grid[sources] = grid[:, targets] = 0.0
        grid[sources, targets] = 1.0
    unlinked = [np.maximum(1 - both[side].links.sum(axis=2 - side), 0) for side in (0, 1)]
    jumps = np.array([direction.jumps for direction in both]).reshape(2, -1)
    return (BatchCounts.of(batch, links, unlinked), jumps), float(sum(direction.log_z.sum() for direction in both))


def _chain(scores: Floats, lengths: Ints, counts: Floats) -> tuple[Chain, Ints]:
    """The items share one matrix of jump weights. Its rows' normalisers vary by item, and so join the scores."""
    weights = counts / counts.sum() + _JUMP_SMOOTHING / len(counts)
    weights[[0, -1]] /= _LONG_JUMPS
    logs, states, (steps, positions) = np.log(weights), np.arange(scores.shape[2]), lengths.T

    def kind_of(jumps: Ints) -> Ints:
        return np.clip(jumps, -_WIDEST, _WIDEST) + _WIDEST

    kinds = kind_of(states - states[:, None])
    normalisers = np.log(weights[kinds].cumsum(axis=1, dtype=np.float64)).T[positions - 1]
    scores = scores - normalisers[:, None, :]
    scores[:, 0] += logs[kind_of(states + 1)]
    scores[np.arange(len(steps)), steps - 1] += normalisers + logs[kind_of(positions[:, None] - states)]
    return Chain(scores, logs[kinds], steps), kinds
