"""Non-projective marginals to full relative precision, however small: what messages and sharp scores need.

Walk from a word to a head drawn by weight, and on from there. The marginal of the arc h -> d is in proportion to its
weight times the chance that a walk from h *escapes* to the root without meeting d. Eliminating every word but d, as
`matrix_tree` does, and substituting back gives those chances with no subtraction. Halving the words shares the work
among all d, so that it stays cubic.
"""

import math

import numpy as np

from plait.kernels import Floats, inline, subroutine
from plait.kernels.charts import LOG_SUM, SUM, certain, impossible, is_precise, plus, times, weights_of
from plait.kernels.compiler.products import sum_product
from plait.kernels.elementary import exp, log
from plait.kernels.logspace import copy_into, log_sum


@subroutine
def marginals(arcs: Floats, single_root: bool, out: Floats) -> float:
    """Write the marginals, and return log Z; or NaN if some are so small that they need `log_marginals`."""
    size = len(arcs)
    weights, totals = weights_of(arcs, SUM), np.zeros(size)
    log_z = _escape(weights, single_root, SUM, out) if is_precise(weights) else np.nan
    if log_z > -np.inf:
        for head in range(size):
            out[head, 0] = 0.0
            for word in range(size):
                out[head, word] *= weights[head, word]
                totals[word] += out[head, word]
        for word in range(1, size):
            totals[word] = 1.0 / totals[word]
        for head in range(size):
            for word in range(size):
                out[head, word] *= totals[word]
    return log_z


@subroutine
def log_marginals(arcs: Floats, single_root: bool, out: Floats) -> float:
    """Write the log marginals, and return log Z."""
    log_z = _escape(arcs, single_root, LOG_SUM, out)
    if log_z > -np.inf:
        for word in range(1, len(arcs)):
            column = out[:, word] + arcs[:, word]
            total = log_sum(column)
            for head in range(len(arcs)):
                out[head, word] = column[head] - total
        out[:, 0] = -np.inf
    return log_z


@subroutine
def _escape(weights: Floats, single_root: bool, semiring: int, chances: Floats) -> float:
    """Fill chances[h, d]. Returns log Z, or NaN if plain weights would lose precision.

    Numba cannot cache a recursive function, so the halving runs on a stack of its own, with a frame for each depth.
    A frame is four matrices: the weights, the chances, and the shares and outgoing arcs of its eliminated words.
    """
    size = len(weights)
    depths = int(math.log2(max(size - 2, 1))) + 2
    frames = [
        np.full((4, (size - 2 >> depth) + 2, (size - 2 >> depth) + 2), impossible(semiring))
        for depth in range(depths + 1)
    ]
    words, halves_done = np.zeros(depths + 1, dtype=np.int64), np.zeros(depths + 1, dtype=np.int64)
    root_is_small = np.zeros(depths + 1, dtype=np.bool_)
    takes_over = np.zeros(depths + 1, dtype=np.int64)
    copy_into(weights, frames[0][0])
    words[0], root_is_small[0] = size - 1, single_root
    depth, log_z, leaves = 0, 0.0, 0
    while depth >= 0:
        frame, count = frames[depth], words[depth]
        if count == 1:
            if frame[0, 0, 1] == impossible(semiring):
                return -np.inf
            if leaves == 0:
                log_z += log(frame[0, 0, 1]) if semiring == SUM else frame[0, 0, 1]
            frame[1, 0, 1], frame[1, 1, 1] = certain(semiring), impossible(semiring)
            leaves += 1
            depth -= 1
            continue
        if halves_done[depth] > 0:
            backwards = halves_done[depth] == 2
            kept = words[depth + 1]
            if not _substitute(frame, count, frames[depth + 1][1], kept, backwards, takes_over[depth], semiring):
                return np.nan
            if backwards:
                depth -= 1
                continue
        backwards = halves_done[depth] == 1
        kept = count // 2 if backwards else count - count // 2
        if backwards:
            _reverse(frame[0], count)
        reduced = frames[depth + 1][0]
        log_pivots, takes_over[depth] = _reduce(frame, count, reduced, kept, root_is_small[depth], semiring)
        if not log_pivots > -np.inf:
            return log_pivots
        if leaves == 0:
            log_z += log_pivots
        halves_done[depth] += 1
        depth += 1
        words[depth], halves_done[depth] = kept, 0
        root_is_small[depth] = root_is_small[depth - 1] and takes_over[depth - 1] == 0
    copy_into(frames[0][1], chances)
    return log_z


@subroutine
def _reverse(weights: Floats, count: int) -> None:
    """The second half is handled as the first, with the words in reverse order."""
    for word in range(1, count // 2 + 1):
        one, other = weights[word], weights[count + 1 - word]
        for k in range(count + 1):
            one[k], other[k] = other[k], one[k]
    for head in range(count + 1):
        for word in range(np.uint64(1), np.uint64(count // 2 + 1)):
            mirror = np.uint64(count + 1) - word
            weights[head, word], weights[head, mirror] = weights[head, mirror], weights[head, word]


@inline
def _product(vector: Floats, matrix: Floats, out: Floats, semiring: int) -> None:
    if semiring == SUM:
        sum_product(vector, matrix, out)
    else:
        _log_product(vector, matrix, out)


@subroutine
def _log_product(vector: Floats, matrix: Floats, out: Floats) -> None:
    out[:], totals = -np.inf, np.zeros(len(out))
    for i in range(len(vector)):
        for j in range(len(out)):
            out[j] = max(out[j], vector[i] + matrix[i, j])
    for i in range(len(vector)):
        if vector[i] > -np.inf:
            for j in range(len(out)):
                totals[j] += exp(vector[i] + matrix[i, j] - out[j]) if out[j] > -np.inf else 0.0
    for j in range(len(out)):
        out[j] += log(totals[j])


@subroutine
def _reduce(
    frame: Floats, count: int, reduced: Floats, kept: int, root_is_small: bool, semiring: int
) -> tuple[float, int]:
    """Eliminate all but `kept` words. Returns the sum of the log pivots, and the word that takes over from the root.

    Under a single root, a word with no other head left must be the root's child. It then acts as an ordinary root, and
    the true root's other arcs vanish beside it.
    """
    weights, shares, outgoing = frame[0], frame[2], frame[3]
    log_pivots, takes_over, nothing = 0.0, 0, impossible(semiring)
    for k in range(count, kept, -1):
        step = count - k
        _product(outgoing[:step, k], shares, shares[step, :k], semiring)
        _product(shares[:step, k], outgoing, outgoing[step, :k], semiring)
        for other in range(np.uint64(takes_over > 0), np.uint64(k)):
            shares[step, other] = plus(shares[step, other], weights[other, k], semiring)
        for other in range(k):
            outgoing[step, other] = plus(outgoing[step, other], weights[k, other], semiring)
        outgoing[step, 0] = nothing
        heads = shares[step, int(root_is_small and takes_over == 0) : k]
        pivot = heads.sum() if semiring == SUM else log_sum(heads)
        if pivot == nothing and root_is_small and takes_over == 0:
            pivot, takes_over = shares[step, 0], k
            shares[:step, 0] = nothing
        if pivot == nothing:
            return (np.nan if semiring == SUM and not _are_precise(frame, step + 1) else -np.inf), 0
        log_pivots += log(pivot) if semiring == SUM else pivot
        inverse = 1.0 / pivot if semiring == SUM else -pivot
        for other in range(k):
            shares[step, other] = times(shares[step, other], inverse, semiring)
    for head in range(kept + 1):
        _product(shares[: count - kept, head], outgoing, reduced[head, : kept + 1], semiring)
        if head > 0 or takes_over == 0:
            for word in range(1, kept + 1):
                reduced[head, word] = plus(reduced[head, word], weights[head, word], semiring)
        reduced[head, head] = nothing
    if semiring == SUM and not (_are_precise(frame, count - kept) and is_precise(reduced)):
        return np.nan, 0
    return log_pivots, takes_over


@inline
def _are_precise(frame: Floats, steps: int) -> bool:
    return is_precise(frame[2, :steps]) and is_precise(frame[3, :steps])


@subroutine
def _substitute(
    frame: Floats, count: int, inner: Floats, kept: int, backwards: bool, takes_over: int, semiring: int
) -> bool:
    """From the chances among the kept words, those from every word. False if precision was lost."""
    chances, shares, saved = frame[1], frame[2], frame[3]
    for head in range(kept + 1):
        for word in range(kept + 1):
            saved[head, word] = inner[head, word] if word else impossible(semiring)
    for k in range(kept + 1, count + 1):
        _product(shares[count - k, :k], saved, saved[k, : kept + 1], semiring)
        if k == takes_over:
            saved[0, :] = impossible(semiring)
    for head in range(count + 1):
        row = chances[count + 1 - head if backwards and head else head]
        for word in range(1, kept + 1):
            row[np.uint64(count + 1 - word if backwards else word)] = saved[head, word]
    return semiring != SUM or is_precise(saved[: count + 1])
