"""The two parsers and the aligner that the joint model starts from, and what each says of a pair by itself.

They fit their own training pairs almost perfectly, which would leave the joint model nothing to learn there. So the
scores that it trains on come from copies that have not seen the pair (a jackknife).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.formats.parallel_trees import TreePair
from plait.formats.trees import Tree
from plait.kernels import Floats, Ints
from plait.learning.settings import Training
from plait.tasks.aligner import Aligner
from plait.tasks.aligner.features import LinkFeatures
from plait.tasks.aligner.hmm import HMM_PASSES, Hmm
from plait.tasks.aligner.link_model import LinkModel
from plait.tasks.aligner.text import Corpus
from plait.tasks.constituency import ConstituencyParser
from plait.tasks.constituency.labels import PhraseLabels
from plait.tasks.model import OnProgress, in_stage

FOLDS = 5


def span_scores(parser: ConstituencyParser, trees: Sequence[Tree]) -> list[Floats]:
    """(n, n, L) for each sentence."""
    return parser._map_scores(trees, lambda scores, lengths: [own[:n, :n].copy() for own, n in zip(scores, lengths)])


def link_probabilities(aligner: Aligner, pairs: Sequence[TreePair], with_tags: bool) -> list[Floats]:
    tags = Corpus.of((pair.tags for pair in pairs), aligner.normalizer) if with_tags else None
    words = [pair.words for pair in pairs]
    return aligner._grids(Corpus.of(words, aligner.normalizer), tags=tags, cosines=aligner._cosines(words))


def _without(fold: int, count: int) -> Ints:
    """The pairs that a fold's copy trains on. Fold FOLDS is the final model, which has them all."""
    return np.flatnonzero(np.arange(count) % FOLDS != fold)


def _interleaved(by_fold: Sequence[Sequence[Floats]]) -> list[Floats]:
    return [by_fold[number % FOLDS][number // FOLDS] for number in range(sum(map(len, by_fold)))]


def _stage(name: str, fold: int, progress: OnProgress) -> OnProgress:
    return in_stage(name if fold == FOLDS else f"{name}, fold {fold + 1}", progress)


def fit_parser(
    trees: Sequence[Tree], name: str, seed: int, progress: OnProgress
) -> tuple[ConstituencyParser, list[Floats]]:
    labels, held_out = PhraseLabels.fit(trees), []
    for fold in range(FOLDS + 1):
        seen = [trees[each] for each in _without(fold, len(trees))]
        parser = ConstituencyParser(seed=seed)._fit(seen, labels, None, _stage(name, fold, progress))
        if fold < FOLDS:
            held_out.append(span_scores(parser, trees[fold::FOLDS]))
    return parser, _interleaved(held_out)


class _Jackknifed(NamedTuple):
    corpus: Corpus
    tags: Corpus
    hmms: list[Hmm]

    def features(self, chosen: Ints) -> LinkFeatures:
        """Each pair's features, from the HMM that has not seen it."""
        batch = self.corpus.batch(chosen)
        directions, frequencies = self.hmms[0].directions(batch), self.hmms[0].lexicon.frequencies(batch)
        for fold in set((chosen % FOLDS).tolist()) - {0}:
            hmm, own = self.hmms[fold], chosen % FOLDS == fold
            for side, (direction, shares) in enumerate(zip(hmm.directions(batch), hmm.lexicon.frequencies(batch))):
                directions[side].links[own], directions[side].log_ratios[own] = (
                    direction.links[own],
                    direction.log_ratios[own],
                )
                frequencies[side][own] = shares[own]
        return LinkFeatures(batch, directions, frequencies, self.tags.batch(chosen))


def fit_aligner(pairs: Sequence[TreePair], seed: int, progress: OnProgress) -> tuple[Aligner, list[Floats]]:
    golds, hmms, held_out = [pair.gold for pair in pairs], [], []
    for fold in range(FOLDS + 1):
        seen = [pairs[each] for each in _without(fold, len(pairs))]
        hmms.append(Hmm.fit(Corpus.of(pair.words for pair in seen), HMM_PASSES, None, [pair.gold for pair in seen]))
    data = _Jackknifed(Corpus.of(pair.words for pair in pairs), Corpus.of(pair.tags for pair in pairs), hmms)
    training = Training(epochs=min(max(1500 // len(pairs), 2), 8), batch_size=4, learning_rate=0.1, l2=1.0, seed=seed)
    for fold, hmm in enumerate(hmms):
        model = LinkModel.untrained("fertility")
        seen_numbers = _without(fold, len(pairs))
        model.fit(
            data.features, data.corpus.cells, golds, seen_numbers, training, None, _stage("aligner", fold, progress)
        )
        aligner = Aligner._of(hmm, model)
        if fold < FOLDS:
            held_out.append(link_probabilities(aligner, pairs[fold::FOLDS], with_tags=True))
    return aligner, _interleaved(held_out)
