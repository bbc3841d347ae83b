"""Single paths through a chain: the best, the k best, random ones, and the score of a given one.

    to_end_t(i) = scores_t(i) + max_j ( transition(i, j) + to_end_{t+1}(j) )            (Viterbi 1967)

The searches first work out the best score from each state to the end, then choose from left to right. So among tied
paths they find the first in dictionary order. They take the transitions `transposed`, as [next, previous].
"""

import numpy as np

from plait.factors.chain.forward_backward import log_forward
from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.compiler.products import max_sum
from plait.kernels.logspace import draw, first_largest


@inline
def _best_to_end(scores: Floats, transposed: Floats, first: int, step: int, to_end: Floats) -> None:
    length, states = scores.shape
    to_end[length - 1, :] = 0.0
    for t in range(length - 1, -1, -1):
        for k in range(states):
            to_end[t, k] += scores[t, k]
        if t > 0:
            max_sum(to_end[t], transposed[first + (t - 1) * step], to_end[t - 1])


@kernel
def viterbi(
    scores: Floats, lengths: Ints, transposed: Floats, strides: tuple[int, int], items: Ints, best: Floats, tags: Ints
) -> None:
    to_end = np.empty(scores.shape[1:])
    for item in items:
        length, first, step = lengths[item], item * strides[0], strides[1]
        if length == 0:
            continue
        _best_to_end(scores[item, :length], transposed, first, step, to_end)
        tag = first_largest(to_end[0])
        best[item] = to_end[0, tag]
        if best[item] == -np.inf:
            continue
        tags[item, 0] = tag
        for t in range(1, length):
            for k in range(scores.shape[2]):
                to_end[t, k] += transposed[first + (t - 1) * step, k, tag]
            tags[item, t] = tag = first_largest(to_end[t])


@kernel
def best_at_each_position(
    scores: Floats, lengths: Ints, transitions: Floats, strides: tuple[int, int]
) -> tuple[Ints, Ints]:
    """Each position's best tag; and the items, left at -1, for which those make no path. Usually they do."""
    tags, broken, count = np.full(scores.shape[:2], -1), np.empty(len(scores), dtype=np.int64), 0
    for item, length in enumerate(lengths):
        is_path = True
        for t in range(length):
            tags[item, t] = tag = first_largest(scores[item, t])
            step = transitions[item * strides[0] + (t - 1) * strides[1], tags[item, t - 1], tag] if t else 0.0
            is_path &= scores[item, t, tag] + step > -np.inf
        if not is_path:
            tags[item], broken[count], count = -1, item, count + 1
    return tags, broken[:count]


@kernel
def top_k(
    scores: Floats, lengths: Ints, transposed: Floats, strides: tuple[int, int], items: Ints, best: Floats, tags: Ints
) -> None:
    """Beam search, which is exact here because a prefix is ranked by its best completion."""
    (longest, states), k = scores.shape[1:], best.shape[1]
    to_end = np.empty((longest, states))
    beams = np.empty((longest, k), dtype=np.int64)  # the rank of a prefix's parent, times `states`, plus its last tag
    so_far, extended, promise = np.empty(k), np.empty(k * states), np.empty(k * states)
    for item in items:
        length, first, step = lengths[item], item * strides[0], strides[1]
        if length > 0:
            _best_to_end(scores[item, :length], transposed, first, step, to_end)
        width, so_far[0] = 1, 0.0
        for t in range(length):
            for option in range(width * states):
                parent, tag = divmod(option, states)
                arrival = so_far[parent]
                if t > 0:
                    arrival += transposed[first + (t - 1) * step, tag, beams[t - 1, parent] % states]
                extended[option] = arrival + scores[item, t, tag]
                promise[option] = -(arrival + to_end[t, tag])
            ranked = np.argsort(promise[: width * states], kind="mergesort")
            width = 0
            for option in ranked[:k]:
                if promise[option] < np.inf:
                    beams[t, width], so_far[width] = option, extended[option]
                    width += 1
        for rank in range(width):
            best[item, rank], parent = so_far[rank], rank
            for t in range(length - 1, -1, -1):
                parent, tags[item, rank, t] = divmod(beams[t, parent], states)


@kernel
def sample(
    scores: Floats,
    lengths: Ints,
    transitions: Floats,
    strides: tuple[int, int],
    items: Ints,
    uniforms: Floats,
    tags: Ints,
) -> None:
    """Filter forwards, then draw backwards."""
    alpha, terms = np.empty(scores.shape[1:]), np.empty(scores.shape[2])
    for item in items:
        length, first, step = lengths[item], item * strides[0], strides[1]
        if log_forward(scores[item, :length], transitions, first, step, alpha) == -np.inf:
            continue
        for path in range(tags.shape[1]):
            for t in range(length - 1, -1, -1):
                for k in range(len(terms)):
                    terms[k] = alpha[t, k]
                    if t < length - 1:
                        terms[k] += transitions[first + t * step, k, tags[item, path, t + 1]]
                tags[item, path, t] = draw(terms, uniforms[item, path, t])


@kernel
def score(
    tags: Ints, lengths: Ints, transitions: Floats, strides: tuple[int, int], weights: Floats, counts: Floats
) -> Floats:
    """The sum of each path's transition scores. Adds its weight to the count of every transition that it uses."""
    total = np.zeros(len(lengths))
    for item in range(len(lengths)):
        for t in range(1, lengths[item]):
            matrix, previous, tag = item * strides[0] + (t - 1) * strides[1], tags[item, t - 1], tags[item, t]
            if min(previous, tag) >= 0:
                total[item] += transitions[matrix, previous, tag]
                counts[matrix, previous, tag] += weights[item]
    return total
