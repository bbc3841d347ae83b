"""Between the (off, on) pairs of a tree's Booleans and the plain arc scores that its algorithms take.

Each word has exactly one head. So turning an arc on turns the word's other arcs off, and the "off" marginal of an arc
is the sum of the others.
"""

import numpy as np

from plait.kernels import Floats, Ints, subroutine
from plait.kernels.compiler.memory import flat
from plait.kernels.elementary import exp, log

# Below this, 1 - P(on) has lost most of its digits. Mean field must know whether it is truly 0.
_LOST = 1e-6


@subroutine
def read_pairs(pairs: Floats, length: int, arcs: Floats) -> float:
    """Write one item's scores [head, dependent], the best in each column being 0, and return what was taken out."""
    size = length + 1
    constant, top = 0.0, np.full(size, -np.inf)
    any_certain = False
    for head in range(size):
        row, out = flat(pairs[head]), arcs[head]
        for word in range(size):
            off, on = row[2 * word], row[2 * word + 1]
            any_certain |= off == -np.inf
            constant += off if off > -np.inf else 0.0
            out[word] = on - off if off > -np.inf else on
        out[0] = out[head] = -np.inf
    if any_certain:
        for head in range(size):
            for word in range(size):
                if pairs[head, word, 0] == -np.inf:
                    kept = arcs[head, word]
                    if kept == -np.inf:
                        return kept
                    arcs[:size, word] = -np.inf
                    arcs[head, word] = kept
    for head in range(size):
        for word in range(size):
            top[word] = arcs[head, word] if arcs[head, word] > top[word] else top[word]
    top[0] = 0.0
    for word in range(size):
        constant += top[word]
    if constant > -np.inf:
        for head in range(size):
            for word in range(size):
                arcs[head, word] -= top[word]
    return constant


@subroutine
def write_pairs(marginals: Floats, pairs: Floats) -> None:
    size, is_sharp = len(marginals), False
    for head in range(size):
        row = flat(pairs[head])
        for word in range(size):
            on = marginals[head, word] if marginals[head, word] > 0.0 else 0.0
            on = on if on < 1.0 else 1.0
            row[2 * word], row[2 * word + 1] = 1.0 - on, on
            is_sharp |= 1.0 - on < _LOST
    for word in range(1, size if is_sharp else 0):
        for head in range(size):
            if pairs[head, word, 0] < _LOST:
                pairs[head, word, 0] = 0.0
                for other in range(size):
                    pairs[head, word, 0] += pairs[other, word, 1] if other != head else 0.0
                break


@subroutine
def write_logs_of_pairs(marginals: Floats, pairs: Floats) -> None:
    """For marginals of full relative precision. An arc above 0.6 is "off" by the sum of its rivals."""
    size = len(marginals)
    unlikely = np.zeros(size)
    for head in range(size):
        for word in range(size):
            unlikely[word] += marginals[head, word] if marginals[head, word] <= 0.6 else 0.0
    for head in range(size):
        row = flat(pairs[head])
        for word in range(size):
            on = marginals[head, word]
            row[2 * word], row[2 * word + 1] = 1.0 - on if on <= 0.6 else unlikely[word], on
        for k in range(2 * size):
            row[k] = log(row[k])


@subroutine
def write_log_pairs(log_marginals: Floats, pairs: Floats) -> None:
    size = len(log_marginals)
    likeliest, best, runner_up = np.zeros(size, dtype=np.int64), np.full(size, -np.inf), np.full(size, -np.inf)
    for head in range(size):
        row = flat(pairs[head])
        for word in range(size):
            on = log_marginals[head, word]
            row[2 * word], row[2 * word + 1] = log(max(1.0 - exp(on), 0.25)), on
            runner_up[word] = max(runner_up[word], min(on, best[word]))
            likeliest[word] = head if on > best[word] else likeliest[word]
            best[word] = max(on, best[word])
    others = np.zeros(size)
    for head in range(size):
        for word in range(size):
            is_other = (head != likeliest[word]) & (runner_up[word] > -np.inf)
            others[word] += exp(log_marginals[head, word] - runner_up[word]) if is_other else 0.0
    for word in range(1, size):
        pairs[likeliest[word], word, 0] = runner_up[word] + log(others[word])


@subroutine
def is_tree(heads: Ints, projective: bool, single_root: bool) -> bool:
    """`heads` is unpadded, and its entry 0 is not read."""
    size = len(heads)
    reached_from = np.zeros(size, dtype=np.int64)
    for start in range(1, size):
        word = start
        while word > 0 and reached_from[word] == 0:
            reached_from[word], word = start, heads[word]
        if word < 0 or reached_from[word] == start:
            return False
    if single_root and (heads[1:] == 0).sum() > 1:
        return False
    if projective:
        for word in range(1, size):
            low, high = min(word, heads[word]), max(word, heads[word])
            for inner in range(low + 1, high):
                if not low <= heads[inner] <= high:
                    return False
    return True
