"""The scores that the first iteration of an HMM's training counts under."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from plait.errors import InputError
from plait.kernels import Ints
from plait.tasks.hmm.emissions import Emissions
from plait.tasks.hmm.estimation import Tables
from plait.tasks.sequences.answers import Answers

# In counts: what a guess at an unlabelled word weighs beside a label.
_GUESS = 1e-3


def given_scores(init: Sequence[ArrayLike], like: Tables) -> Tables:
    arrays, shapes = [np.array(each, dtype=np.float64) for each in init], [each.shape for each in like]
    if [each.shape for each in arrays] != shapes or not all(((each >= 0) & (each < math.inf)).all() for each in arrays):
        raise InputError(f"init must be three arrays of probabilities, with the shapes {shapes}")
    return Tables(*arrays).normalised().logs()


def guessed_scores(known: Tables, vocabulary: list[str], types: Ints, answers: Answers, seed: int) -> Tables:
    """From earlier counts and the labels that are given. Nothing that the labels allow is ruled out."""
    is_free = np.asarray(answers.allowed.all(axis=1))
    shares = answers.allowed * ~is_free[:, None] / answers.allowed.sum(axis=1, keepdims=True)
    labelled = np.array([np.bincount(types, each[answers.codes], len(vocabulary)) for each in shares.T])
    if (labelled + known.emission).any():
        emissions = Emissions(vocabulary, labelled + known.emission)
        guess = (np.exp(emissions.scores(vocabulary)) * emissions.prior).T
    else:
        # Equal states would stay equal.
        guess = np.random.default_rng(seed).gamma(1.0, size=labelled.shape)
    unlabelled = _GUESS * guess * np.bincount(types, is_free[answers.codes], len(vocabulary))
    return known.plus([_GUESS, _GUESS, labelled + unlabelled]).normalised().logs()
