"""Slow and obvious answers, which share no code with plait's engine."""

import itertools
from functools import cache

import numpy as np
from hypothesis import strategies

from plait.testing import Enumeration as Enumeration
from plait.testing import random_scores as random_scores

seeds = strategies.integers(0, 2**32 - 1)


def all_states(*sizes):
    return itertools.product(*map(range, sizes))


def one_hot(states, size):
    return np.eye(size)[np.asarray(states, dtype=int)]


def finite_difference(function, array, step=1e-5):
    gradient = np.zeros(array.shape)
    for index in np.ndindex(array.shape):
        nudge = np.zeros(array.shape)
        nudge[index] = step
        gradient[index] = (function(array + nudge) - function(array - nudge)) / (2 * step)
    return gradient


def path_score(tags, scores, transition):
    steps = np.broadcast_to(transition, (max(len(scores) - 1, 0), *transition.shape[-2:]))
    unary = sum(scores[t, tag] for t, tag in enumerate(tags))
    return unary + sum(steps[t, a, b] for t, (a, b) in enumerate(itertools.pairwise(tags)))


@cache
def all_trees(length, projective, single_root):
    """Heads, with -1 first."""

    def ancestors(heads, word):
        return [word := heads[word] if word else 0 for _ in range(length)]

    def is_tree(heads):
        if (single_root and heads.count(0) > 1) or any(ancestors(heads, word)[-1] for word in range(1, length + 1)):
            return False
        between = [(h, w) for d, h in enumerate(heads) if d for w in range(min(h, d) + 1, max(h, d))]
        return not projective or all(head in ancestors(heads, word) for head, word in between)

    return list(filter(is_tree, ((-1, *heads) for heads in all_states(*[length + 1] * length))))


def is_separable(order):
    """Whether an ITG can derive a permutation: it has no four entries in the pattern 2413 or 3142."""
    patterns = (tuple(np.argsort(four)) for four in itertools.combinations(order, 4))
    return not any(pattern in ((1, 3, 0, 2), (2, 0, 3, 1)) for pattern in patterns)


@cache
def all_matchings(rows, columns, itg=False):
    """As 0/1 grids, the empty one first."""
    grids = []
    for size in range(min(rows, columns) + 1):
        for chosen in itertools.combinations(range(rows), size):
            for order in itertools.permutations(range(columns), size):
                if not itg or is_separable(order):
                    grids.append(np.zeros((rows, columns), dtype=int))
                    grids[-1][chosen, order] = 1
    return grids


def bispans_of(rows, columns):
    sides = (itertools.combinations_with_replacement(range(size), 2) for size in (rows, columns))
    return [(*source, *target) for source, target in itertools.product(*sides)]


def all_derivations(rows, columns):
    """Every bracketing of every ITG alignment, as its set of bispans. A 1 × 1 bispan is a link."""

    @cache
    def under(i, j, k, m):
        if i > j or k > m:
            return []
        ways = [frozenset()] if (i, k) == (j, m) else []
        for smaller in [(i + 1, j, k, m), (i, j - 1, k, m), (i, j, k + 1, m), (i, j, k, m - 1)]:
            ways += under(*smaller)
        for a, b in itertools.product(range(i, j), range(k, m)):
            for first, second in itertools.permutations([(k, b), (b + 1, m)]):
                ways += [x | y for x in under(i, a, *first) for y in under(a + 1, j, *second)]
        return [way | {(i, j, k, m)} for way in ways]

    return [frozenset(), *under(0, rows - 1, 0, columns - 1)]


@cache
def all_bracketings(first, last):
    """As lists of (first, last, split), where a word has no split."""
    if first >= last:
        return [[(first, last, None)] if first == last else []]
    return [
        [(first, last, split), *left, *right]
        for split in range(first, last)
        for left in all_bracketings(first, split)
        for right in all_bracketings(split + 1, last)
    ]


@cache
def all_labelled_trees(length, labels):
    """As grids of labels, with -1 for a span that is not in the tree."""
    grids = []
    for spans in all_bracketings(0, length - 1):
        for chosen in all_states(*[labels] * len(spans)):
            grids.append(np.full((length, length), -1))
            for (first, last, _), label in zip(spans, chosen):
                grids[-1][first, last] = label
    return grids
