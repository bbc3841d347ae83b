"""Where an HMM's training starts: a guess at each word's states, and the scores of the first iteration."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from plait.errors import InputError
from plait.features.words import Words
from plait.kernels import Floats, Ints
from plait.tasks.hmm.emissions import Emissions
from plait.tasks.hmm.estimation import Tables
from plait.tasks.labeller.constraints import LabelConstraints

# With no labels: how many of the commonest words tell contexts apart, and the rounds of k-means.
_CONTEXTS, _ROUNDS = 100, 15
# A word that occurs this often is half trusted to belong to its cluster. Noise keeps every state open to every word.
_HALF_TRUSTED, _NOISE = 5.0, 0.1


def given_scores(init: Sequence[ArrayLike], like: Tables) -> Tables:
    arrays, shapes = [np.array(table, dtype=np.float64) for table in init], [table.shape for table in like]
    if [p.shape for p in arrays] != shapes or not all(((p >= 0) & (p < math.inf)).all() for p in arrays):
        raise InputError(f"init must be three arrays of probabilities, with the shapes {shapes}")
    return Tables(*arrays).normalised().logs()


def labelled_counts(words: Words, types: Ints, gold: LabelConstraints, like: Tables) -> Tables:
    """Of the labels that are given. One that leaves a choice is shared among its states, and an unknown one is none."""
    from scipy.sparse import coo_array

    is_given = ~gold.allowed.all(axis=1, keepdims=True)
    shares = np.where(is_given, gold.allowed / gold.allowed.sum(axis=1, keepdims=True), 0.0)
    codes, later = gold.codes, np.setdiff1d(np.arange(len(types)), words.starts)
    pairs = coo_array((np.ones(len(later)), (codes[later - 1], codes[later])), shape=(len(shares), len(shares)))
    by_word = coo_array((np.ones(len(types)), (types, codes)), shape=(like.emission.shape[1], len(shares)))
    first = shares[codes[words.starts[words.lengths > 0]]].sum(axis=0)
    return Tables(first, shares.T @ (pairs @ shares), (by_word @ shares).T)


def guess_from_labels(vocabulary: list[str], counts: Floats) -> Floats:
    """(K, words): P(state | word), as prediction would guess it from these counts of emissions."""
    emissions = Emissions(vocabulary, counts)
    return (np.exp(emissions.scores(vocabulary)) * emissions.prior).T


def guess_from_contexts(types: Ints, states: int, seed: int) -> Floats:
    """(K, words): P(state | word), from k-means on the words that come before and after (Schütze 1995).

    From a random start, the accuracy swings by ten points with the seed, and is lower at its best.
    """
    from scipy.sparse import coo_array, diags_array

    counts = np.bincount(types)
    commonest = np.argsort(-counts, kind="stable")
    contexts = np.minimum(np.argsort(commonest), _CONTEXTS)[types]
    places = np.r_[types[1:], types[:-1]], np.r_[contexts[:-1], contexts[1:] + _CONTEXTS + 1]
    neighbours = coo_array((np.ones(len(places[0])), places), shape=(len(counts), 2 * _CONTEXTS + 2)).tocsr()
    # Roots of probabilities are unit vectors, whose distance is Hellinger's.
    points = (diags_array(1 / np.maximum(neighbours.sum(axis=1), 1)) @ neighbours).sqrt()
    centres = points[commonest[:states]].toarray()
    for _ in range(_ROUNDS):
        clusters = (points @ centres.T).argmax(axis=1)
        members = coo_array((counts, (clusters, np.arange(len(counts)))), shape=(len(centres), len(counts)))
        centres = (members @ points).toarray()
        centres /= np.linalg.norm(centres, axis=1, keepdims=True).clip(1e-20)
    guess = np.random.default_rng(seed).gamma(1.0, _NOISE / states, size=(states, len(counts)))
    guess[clusters, np.arange(len(counts))] += counts / (counts + _HALF_TRUSTED)
    return guess / guess.sum(axis=0)


def guessed_scores(seen: Tables, guess: Floats, occurrences: Floats) -> Tables:
    """Each word's `occurrences` go by the `guess`. Transitions are those `seen`, smoothed so that none is ruled out."""
    emission = guess * occurrences
    smoothing = len(guess) * emission.sum(axis=1) / emission.sum()
    return Tables(seen.first + smoothing, seen.transition + smoothing, emission).normalised().logs()
