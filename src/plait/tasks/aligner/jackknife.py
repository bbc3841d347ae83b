"""An aligner that reads parts of speech too, for a model that is built on it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from plait.data.parallel.bitext import Pair
from plait.data.parallel.links import Gold
from plait.kernels import Floats, Ints
from plait.learning.settings import Training
from plait.tasks.aligner.features import LinkFeatures
from plait.tasks.aligner.hmm import HMM_PASSES, Hmm
from plait.tasks.aligner.link_model import LinkModel
from plait.tasks.aligner.model import Aligner, among
from plait.tasks.aligner.pairs import pair_key
from plait.tasks.aligner.text import Corpus
from plait.tasks.model import OnProgress
from plait.tasks.stacking import NEVER, jackknifed


def link_probabilities(aligner: Aligner, words: Sequence[Pair], tags: Sequence[Pair] | None) -> list[Floats]:
    of_tags = None if tags is None else Corpus.of(tags, aligner.normalizer)
    return aligner._grids(Corpus.of(words, aligner.normalizer), tags=of_tags, cosines=aligner._cosines(words))


class _Unseen(NamedTuple):
    corpus: Corpus
    tags: Corpus
    cosines: Sequence[Floats]
    folds: Ints
    hmms: dict[int, Hmm]

    def features(self, chosen: Ints) -> LinkFeatures:
        """Each pair's features, from the HMM of its fold."""
        batch, (first, *others) = self.corpus.batch(chosen), sorted(set(self.folds[chosen].tolist()))
        directions, frequencies = self.hmms[first].directions(batch), self.hmms[first].lexicon.frequencies(batch)
        for fold in others:
            hmm, own = self.hmms[fold], self.folds[chosen] == fold
            for side, (direction, shares) in enumerate(zip(hmm.directions(batch), hmm.lexicon.frequencies(batch))):
                directions[side].links[own] = direction.links[own]
                directions[side].log_ratios[own], frequencies[side][own] = direction.log_ratios[own], shares[own]
        return LinkFeatures(batch, directions, frequencies, self.tags.batch(chosen), among(self.cosines, chosen))


def fit_aligner(
    untrained: Aligner,
    words: Sequence[Pair],
    tags: Sequence[Pair],
    golds: Sequence[Gold],
    folds: Ints,
    text: Iterable[Pair],
    progress: OnProgress,
) -> tuple[Aligner, list[Floats]]:
    """With each pair's link probabilities from a copy that has not seen its fold. With no gold, it is just the HMMs."""
    known, hmms = set(map(pair_key, words)), {}
    more = [each for each in text if pair_key(each) not in known]
    for fold in {NEVER, *folds.tolist()}:
        seen = np.flatnonzero((folds != fold) | (fold == NEVER)).tolist()
        own_golds = [*(golds[each] for each in seen), *[Gold(set(), set())] * len(more)]
        hmms[fold] = Hmm.fit(Corpus.of([*(words[each] for each in seen), *more]), HMM_PASSES, None, own_golds)
    has_links = np.array([bool(each.possible) for each in golds])
    untrained._load_encoder(bool(has_links.any()))
    data = _Unseen(Corpus.of(words), Corpus.of(tags), untrained._cosines(words), folds, hmms)
    epochs = min(max(1500 // max(int(has_links.sum()), 1), 2), 8)
    training = Training(epochs=epochs, batch_size=4, learning_rate=0.1, l2=1.0, seed=untrained.training.seed)

    def fit(fold: int, seen: Ints, stage: OnProgress) -> Aligner:
        model = LinkModel.untrained("fertility") if has_links[seen].any() else None
        if model:
            model.fit(data.features, data.corpus.cells, golds, seen[has_links[seen]], training, None, stage)
        return untrained._with(hmms[fold], model)

    def answer(aligner: Aligner, own: Ints) -> list[Floats]:
        return aligner._grids(data.corpus, own.tolist(), data.tags, data.cosines)

    return jackknifed(folds, fit, answer, "aligner", progress)
