"""Training the parser's scorers on trees that may have gaps."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from plait.errors import InputWarning
from plait.kernels import Ints
from plait.kernels.threads import ordered_map
from plait.learning import batches
from plait.learning.held_out import HeldOut
from plait.learning.likelihood import Lesson
from plait.learning.settings import Training
from plait.learning.training import learn
from plait.tasks.model import OnProgress
from plait.tasks.parser import decoding
from plait.tasks.parser.arc_scorer import ArcGraph, ArcScorer, SparseArcScorer
from plait.tasks.parser.parts import every_arc
from plait.tasks.parser.pruning import candidate_arcs, likely_heads
from plait.tasks.parser.sentences import Encoded

# Where fewer sentences than this have crossing arcs, ruling them out gains more than it loses.
_FEW_CROSSINGS = 0.1


class GoldTrees(NamedTuple):
    corpus: Encoded
    heads: Ints  # for each word and root, and -1 where unknown
    projective: bool

    @classmethod
    def reachable(cls, corpus: Encoded, heads: Ints, projective: bool | None) -> "GoldTrees":
        """With each tree changed as little as the model needs. `projective` is chosen from the data if it is None."""

        def nearest(kind: bool, chosen: Ints) -> Ints:
            return decoding.nearest_trees(corpus.pad(heads, chosen), corpus.lengths[chosen], kind)

        repaired, changed = {}, {}
        for kind in (False, True) if projective is None else (projective,):
            repaired[kind] = np.where(heads >= 0, _by_word(corpus, partial(nearest, kind)), -1)
            changed[kind] = np.count_nonzero(np.add.reduceat(repaired[kind] != heads, corpus.starts))
        if projective is None:
            projective = bool(changed[True] - changed[False] < _FEW_CROSSINGS * len(corpus.lengths))
        if changed[projective]:
            fault = "crossing arcs or several roots" if projective else "several roots"
            count = f"{changed[projective]:,} of {len(corpus.lengths):,} training trees"
            warnings.warn(f"{count} have {fault}; the nearest possible trees stand in", InputWarning, stacklevel=3)
        return cls(corpus, repaired[projective], projective)

    def prune(self, pruner: ArcScorer) -> Ints:
        """(words, 2, heads + 1): each word's candidates, found without the gold, then its head in a tree with it."""

        def candidates(chosen: Ints) -> Ints:
            batch, gold = self.corpus.select(chosen), self.corpus.pad(self.heads, chosen)
            heads, _ = likely_heads(pruner.build(batch, every_arc(batch.lengths), self.projective).tree, True)
            if (gold >= 0).sum() < batch.lengths.sum():
                gold = pruner.build(batch, decoding.consistent_arcs(batch.lengths, gold), self.projective).tree.argmax
            return np.concatenate([heads, np.stack([gold, gold], axis=2)[..., None]], axis=3)

        return _by_word(self.corpus, candidates)

    def build(self, scorer: ArcScorer, candidates: Ints | None, chosen: Ints) -> tuple[Encoded, ArcGraph, Ints]:
        """Some of the sentences, their graph with the margin, and their heads."""
        batch, gold = self.corpus.select(chosen), self.corpus.pad(self.heads, chosen)
        if candidates is None:
            allowed, likely = every_arc(batch.lengths), None
        else:
            heads = self.corpus.pad(candidates, chosen)
            allowed, likely = candidate_arcs(heads[..., :-1], heads[..., 0, -1])
        return batch, scorer.build(batch, allowed, self.projective, likely, gold), gold

    def fit(
        self,
        scorer: SparseArcScorer,
        candidates: Ints | None,
        training: Training,
        dev_score: Callable[[], float] | None,
        progress: OnProgress,
        held_out: HeldOut | None = None,
    ) -> None:
        def lesson(chosen: Ints) -> Lesson:
            _, model, gold = self.build(scorer, candidates, chosen)
            return Lesson(model.graph, {model.tree: gold}, model.sources)

        inference = decoding.inference_for(scorer)
        learn([scorer.weights], lesson, self.corpus.lengths**2, inference, training, dev_score, progress, held_out)


def _by_word(corpus: Encoded, padded_for: Callable[[Ints], Ints]) -> Ints:
    """Run over the corpus in batches, and gather an entry for each word and root."""
    groups, result = batches.in_order(corpus.lengths**2), None
    for chosen, padded in zip(groups, ordered_map(padded_for, groups)):
        if result is None:
            result = np.empty((len(corpus.tags), *padded.shape[2:]), dtype=np.int16)
        places = corpus.places(chosen)
        result[places[places >= 0]] = padded[places >= 0]
    assert result is not None
    return result
