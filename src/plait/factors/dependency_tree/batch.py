"""The tree algorithms, run over the items of a batch."""

import math

import numpy as np

from plait.factors.dependency_tree import eisner, escape, matrix_tree
from plait.factors.dependency_tree.arcs import is_tree, read_pairs, write_log_pairs, write_logs_of_pairs, write_pairs
from plait.factors.dependency_tree.spanning import best_tree
from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.logspace import draw, exponentiate, log_into


@inline
def _arcs_of(pairs: Floats, length: int) -> tuple[Floats, float]:
    arcs = np.empty((length + 1, length + 1))
    return arcs, read_pairs(pairs, length, arcs)


@inline
def _write(marginals: Floats, log_z: float, logs: bool, pairs: Floats) -> None:
    size = len(marginals)
    if log_z == -np.inf:
        pairs[:size, :size] = -np.inf if logs else 0.0
    elif logs:
        write_log_pairs(marginals, pairs)
    else:
        write_pairs(marginals, pairs)


@kernel
def sum_projective(
    pairs: Floats, lengths: Ints, single_root: bool, items: Ints, logs: bool, log_z: Floats, out: Floats
) -> None:
    for item in items:
        arcs, log_z[item] = _arcs_of(pairs[item], lengths[item])
        marginals = np.full(arcs.shape, -np.inf if logs else 0.0)
        if lengths[item] > 0 and log_z[item] > -np.inf:
            log_z[item] += eisner.inside_outside(arcs, single_root, logs, marginals)
        _write(marginals, log_z[item], logs, out[item])


@kernel
def sum_quickly(pairs: Floats, lengths: Ints, single_root: bool, items: Ints, log_z: Floats, out: Floats) -> None:
    """Leaves a log Z of NaN for the items that need `sum_carefully`."""
    for item in items:
        arcs, log_z[item] = _arcs_of(pairs[item], lengths[item])
        marginals = np.zeros(arcs.shape)
        if log_z[item] > -np.inf:
            log_z[item] += matrix_tree.eliminate(arcs, single_root, marginals)
        if not math.isnan(log_z[item]):
            _write(marginals, log_z[item], False, out[item])


@kernel
def sum_scores(scores: Floats, lengths: Ints, single_root: bool, items: Ints, log_z: Floats, out: Floats) -> None:
    """`sum_quickly` from plain scores, which forbid arcs into the root and loops, to plain marginals."""
    for item in items:
        size = lengths[item] + 1
        arcs, top = np.empty((size, size)), np.full(size, -np.inf)
        top[0] = 0.0
        for head in range(size):
            for word in range(size):
                top[word] = scores[item, head, word] if scores[item, head, word] > top[word] else top[word]
        for head in range(size):
            for word in range(size):
                arcs[head, word] = scores[item, head, word] - top[word]
        log_z[item] = top.sum() + matrix_tree.eliminate(arcs, single_root, arcs) if top.min() > -np.inf else np.nan
        for head in range(size):
            for word in range(size):
                on = arcs[head, word] if arcs[head, word] > 0.0 else 0.0
                out[item, head, word] = on if on < 1.0 else 1.0


@kernel
def sum_carefully(
    pairs: Floats, lengths: Ints, single_root: bool, items: Ints, logs: bool, log_z: Floats, out: Floats
) -> None:
    for item in items:
        arcs, log_z[item] = _arcs_of(pairs[item], lengths[item])
        marginals, are_logs = np.zeros(arcs.shape), False
        if lengths[item] > 0 and log_z[item] > -np.inf:
            total = escape.marginals(arcs, single_root, marginals)
            are_logs = math.isnan(total)
            log_z[item] += escape.log_marginals(arcs, single_root, marginals) if are_logs else total
        if are_logs and not logs:
            exponentiate(marginals)
        if logs and not are_logs and log_z[item] > -np.inf:
            write_logs_of_pairs(marginals, out[item])
        else:
            _write(marginals, log_z[item], logs, out[item])


@inline
def _total(arcs: Floats, heads: Ints) -> float:
    total = 0.0
    for word in range(1, len(arcs)):
        total += arcs[heads[word], word]
    return total


@kernel
def best_projective(pairs: Floats, lengths: Ints, single_root: bool, items: Ints, best: Floats, heads: Ints) -> None:
    no_chance = np.full((1, 2 * heads.shape[1]), -1.0)
    for item in items:
        arcs, best[item] = _arcs_of(pairs[item], lengths[item])
        if lengths[item] > 0 and best[item] > -np.inf:
            found = eisner.trace(arcs, single_root, no_chance, heads[item : item + 1])
            best[item] += _total(arcs, heads[item]) if found else -np.inf


@kernel
def best_spanning(pairs: Floats, lengths: Ints, single_root: bool, items: Ints, best: Floats, heads: Ints) -> None:
    for item in items:
        arcs, best[item] = _arcs_of(pairs[item], lengths[item])
        if best[item] > -np.inf:
            best[item] += _total(arcs, heads[item]) if best_tree(arcs, single_root, heads[item]) else -np.inf


@kernel
def sample_projective(
    pairs: Floats, lengths: Ints, single_root: bool, items: Ints, uniforms: Floats, heads: Ints
) -> None:
    for item in items:
        arcs, constant = _arcs_of(pairs[item], lengths[item])
        if lengths[item] > 0 and constant > -np.inf:
            eisner.trace(arcs, single_root, uniforms[item], heads[item])


@kernel
def sample_spanning(
    pairs: Floats, lengths: Ints, single_root: bool, items: Ints, uniforms: Floats, heads: Ints
) -> None:
    """Each word's head in turn, given those before. Random walks would be cheaper, but sharp cycles trap them."""
    for item in items:
        arcs, constant = _arcs_of(pairs[item], lengths[item])
        plain, marginals = np.empty(arcs.shape), np.empty(arcs.shape)
        for tree in range(heads.shape[1] if constant > -np.inf else 0):
            given = arcs.copy()
            for word in range(1, len(arcs)):
                log_z = escape.marginals(given, single_root, plain)
                if math.isnan(log_z):
                    log_z = escape.log_marginals(given, single_root, marginals)
                else:
                    log_into(plain, marginals)
                if log_z == -np.inf:
                    break
                heads[item, tree, word] = head = draw(marginals[:, word].copy(), uniforms[item, tree, word])
                given[:, word] = -np.inf
                given[head, word] = 0.0


@kernel
def feasibility(states: Ints, lengths: Ints, projective: bool, single_root: bool) -> Floats:
    """0 for each item whose arcs that are on form a tree, and -inf for the others."""
    scores = np.zeros(len(lengths))
    for item, length in enumerate(lengths):
        heads, arcs = np.full(length + 1, -1), 0
        for head in range(length + 1):
            for word in range(length + 1):
                if states[item, head, word] == 1:
                    heads[word], arcs = head, arcs + 1
        if arcs != length or not is_tree(heads, projective, single_root):
            scores[item] = -np.inf
    return scores
