"""An aligner that reads parts of speech too, for a model that is built on it."""

import copy
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from plait.data.parallel.pair import DocPair
from plait.kernels import Floats, Ints
from plait.learning.settings import OnProgress, Training
from plait.tasks.aligner.hmm import HMM_PASSES, Hmm
from plait.tasks.aligner.model import Aligner
from plait.tasks.aligner.text import Corpus, pair_key
from plait.tasks.base.options import Options
from plait.tasks.folds import NEVER, jackknifed, seen_by


def fit_aligner(
    aligner: Aligner, pairs: list[DocPair], folds: Ints, text: Iterable[DocPair], progress: OnProgress
) -> tuple[Aligner, list[Floats]]:
    """With each pair's marginals from a copy that has not seen its fold. With no gold, it is just the HMMs."""
    known, hmms = set(map(pair_key, pairs)), {}
    more = [pair.replace(links=[]) if pair.links else pair for pair in text if pair_key(pair) not in known]
    for fold in {NEVER, *folds.tolist()}:
        seen = [*(pairs[item] for item in seen_by(fold, folds)), *more]
        hmms[fold] = Hmm.fit(Corpus.of(seen), HMM_PASSES, None, seen)
    has_links = np.array([bool(pair.links) for pair in pairs])
    aligner.load_encoder(bool(has_links.any()))
    encoded = replace(aligner.encode(pairs, Options()), hmms=[hmms[fold] for fold in folds.tolist()])
    epochs = min(max(1500 // max(int(has_links.sum()), 1), 2), 8)
    aligner.training = Training(epochs=epochs, batch_size=4, learning_rate=0.1, l2=1.0, seed=aligner.training.seed)

    def fit(fold: int, seen: Ints, stage: OnProgress) -> Aligner:
        model = copy.copy(aligner)
        model.hmm, model.is_trained = hmms[fold], True
        if len(aligned := seen[has_links[seen]]):
            model.fit_new_weights(encoded.among(aligned), None, stage)
        return model

    def marginals(model: Aligner, unseen: Ints) -> list[Floats]:
        return [predicted.marginals for _, predicted in model.compare_encoded(encoded.among(unseen))]

    return jackknifed(folds, fit, marginals, "aligner", progress)
