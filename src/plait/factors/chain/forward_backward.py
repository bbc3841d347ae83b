"""Forward-backward, twice: fast on scaled probabilities (Rabiner 1989), and safe in log space.

    α_t(j) = φ_t(j) Σ_i α_{t-1}(i) A(i, j)            β_t(i) = Σ_j A(i, j) φ_{t+1}(j) β_{t+1}(j)
    Z = Σ_j α_T(j)                                    P(y_t = j) = α_t(j) β_t(j) / Z

Both write each item's `log_z` and `marginals` (as logs if asked), and add `weights[item]` times its transition
marginals to `counts`. They skip an output that is empty.
"""

import math

import numpy as np

from plait.kernels import Floats, Ints, inline, kernel
from plait.kernels.compiler.memory import flat
from plait.kernels.compiler.products import sum_outer, sum_product
from plait.kernels.compiler.reductions import largest
from plait.kernels.elementary import exp, log
from plait.kernels.logspace import TINY, Matrices, exp_in_place, log_sum


@kernel
def scaled(
    scores: Floats,
    lengths: Ints,
    transitions: Matrices,
    strides: tuple[int, int],
    items: Ints,
    weights: Floats,
    logs: bool,
    log_z: Floats,
    marginals: Floats,
    counts: Floats,
) -> Ints:
    """Returns the items that came close to underflow, and that `in_log_space` must redo."""
    longest, states = scores.shape[1:]
    emission = np.empty((longest, states))
    alpha, beta = np.empty((longest, states)), np.empty((longest, states))
    totals, scratch = np.empty(longest), np.empty((states, states) if len(counts) else (0, 0))
    unsafe, unsafe_count = np.empty(len(items), dtype=np.int64), 0

    for item in items:
        length, first, step = lengths[item], item * strides[0], strides[1]
        log_z[item] = _forward(scores[item, :length], transitions, first, step, emission, alpha, totals)
        safe = not math.isnan(log_z[item])
        if safe and length > 0 and len(marginals) > 0:
            out = flat(marginals[item, :length])
            if log_z[item] == -np.inf:
                out[:] = -np.inf if logs else 0.0
                continue
            safe = _backward(length, transitions, first, step, emission, alpha, totals, beta)
            if safe:
                _multiply(flat(alpha), flat(beta), logs, out)
                if len(counts) > 0:
                    _count(length, transitions, first, step, alpha, emission, weights[item], scratch, counts)
        if not safe:
            unsafe[unsafe_count] = item
            unsafe_count += 1
    return unsafe[:unsafe_count]


@inline
def _forward(
    scores: Floats, transitions: Matrices, first: int, step: int, emission: Floats, alpha: Floats, totals: Floats
) -> float:
    """Fill `alpha`, each row summing to 1, and return log Z, or NaN if precision would be lost."""
    length, states = scores.shape
    log_z = 0.0
    for t in range(length):
        top = largest(scores[t])
        if top == -np.inf:
            return top
        log_z += top
        for k in range(states):
            emission[t, k] = scores[t, k] - top
    if not exp_in_place(flat(emission)[: length * states]):
        return np.nan

    for t in range(length):
        if t == 0:
            alpha[0, :] = 1.0
        else:
            matrix = first + (t - 1) * step
            log_z += transitions.shifts[matrix]
            sum_product(alpha[t - 1], transitions.weights[matrix], alpha[t])
        total = 0.0
        for k in range(states):
            alpha[t, k] *= emission[t, k]
            total += alpha[t, k]
        if math.isnan(log_z):
            return log_z
        if total == 0.0:
            return -np.inf
        lost = False
        for k in range(states):
            alpha[t, k] /= total
            lost |= (alpha[t, k] < TINY) & (alpha[t, k] > 0.0)
        if lost:
            return np.nan
        totals[t] = total
    for t in range(length):
        log_z += log(totals[t])
    return log_z


@inline
def _backward(
    length: int,
    transitions: Matrices,
    first: int,
    step: int,
    emission: Floats,
    alpha: Floats,
    totals: Floats,
    beta: Floats,
) -> bool:
    """Fill `beta` so that alpha * beta is the marginal, and fold it into `emission`. False if precision was lost."""
    beta[length - 1, :] = 1.0
    for t in range(length - 1, -1, -1):
        lost = False
        for k in range(beta.shape[1]):
            # Nothing bounds beta at a state that cannot be reached, and nothing needs it there.
            value = beta[t, k] if alpha[t, k] > 0.0 else 0.0
            lost |= (value < TINY) & (value > 0.0)
            beta[t, k] = value
            emission[t, k] *= value / totals[t]
        if lost:
            return False
        if t > 0:
            sum_product(emission[t], transitions.transposed[first + (t - 1) * step], beta[t - 1])
    return True


@inline
def _multiply(alpha: Floats, beta: Floats, logs: bool, out: Floats) -> None:
    if logs:
        for i in range(len(out)):
            out[i] = log(alpha[i] * beta[i])
    else:
        for i in range(len(out)):
            out[i] = min(alpha[i] * beta[i], 1.0)


@inline
def _count(
    length: int,
    transitions: Matrices,
    first: int,
    step: int,
    alpha: Floats,
    ahead: Floats,
    weight: float,
    scratch: Floats,
    counts: Floats,
) -> None:
    """The marginal of (i, j) at step t is alpha[t, i] * transition[i, j] * ahead[t + 1, j]."""
    # Steps that share a matrix are summed in one product.
    run = 1 if step else max(length - 1, 1)
    for t in range(0, length - 1, run):
        matrix = first + t * step
        sum_outer(alpha[t : t + run], ahead[t + 1 : t + 1 + run], scratch)
        tally, sums, steps = flat(counts[matrix]), flat(scratch), flat(transitions.weights[matrix])
        for i in range(len(tally)):
            tally[i] += weight * sums[i] * steps[i]


@kernel
def log_forward(scores: Floats, transitions: Floats, first: int, step: int, alpha: Floats) -> float:
    """Fill `alpha` with the log probability of each state given the scores so far, and return log Z."""
    length, states = scores.shape
    terms = np.empty(states)
    log_z = 0.0
    for t in range(length):
        for j in range(states):
            alpha[t, j] = scores[t, j]
            if t > 0:
                for i in range(states):
                    terms[i] = alpha[t - 1, i] + transitions[first + (t - 1) * step, i, j]
                alpha[t, j] += log_sum(terms)
        total = log_sum(alpha[t])
        if total == -np.inf:
            return total
        for j in range(states):
            alpha[t, j] -= total
        log_z += total
    return log_z


@kernel
def in_log_space(
    scores: Floats,
    lengths: Ints,
    transitions: Matrices,
    strides: tuple[int, int],
    items: Ints,
    weights: Floats,
    logs: bool,
    log_z: Floats,
    marginals: Floats,
    counts: Floats,
) -> None:
    """The backward pass shares each state's marginal among its predecessors, so it sums to 1 however sharp."""
    longest, states = scores.shape[1:]
    alpha, pairs = np.empty((longest, states)), np.empty((states, states))
    terms = np.empty(states)
    for item in items:
        length, first, step = lengths[item], item * strides[0], strides[1]
        log_z[item] = log_forward(scores[item, :length], transitions.scores, first, step, alpha)
        if len(marginals) == 0:
            continue
        if log_z[item] == -np.inf:
            marginals[item, :length] = -np.inf if logs else 0.0
            continue
        # Row t + 1 of alpha already holds log marginals when row t is replaced by its own.
        for t in range(length - 2, -1, -1):
            matrix = first + t * step
            for j in range(states):
                for i in range(states):
                    terms[i] = alpha[t, i] + transitions.scores[matrix, i, j]
                total = log_sum(terms)
                for i in range(states):
                    pairs[i, j] = _share(terms[i], total) + alpha[t + 1, j]
            for i in range(states):
                alpha[t, i] = log_sum(pairs[i])
                if len(counts) > 0:
                    for j in range(states):
                        counts[matrix, i, j] += weights[item] * exp(pairs[i, j])
        for t in range(length):
            for k in range(states):
                marginals[item, t, k] = alpha[t, k] if logs else exp(min(alpha[t, k], 0.0))


@inline
def _share(part: float, total: float) -> float:
    return part - total if part > -np.inf else part


@kernel
def steps_back(
    scores: Floats, lengths: Ints, transitions: Matrices, strides: tuple[int, int], tags: Ints, out: Floats
) -> None:
    """Write P(tags[t] at t, given tags[t + 1] at t + 1), which needs only the forward pass."""
    longest, states = scores.shape[1:]
    emission, alpha = np.empty((longest, states)), np.empty((longest, states))
    totals, terms = np.empty(longest), np.empty(states)
    for item, length in enumerate(lengths):
        first, step = item * strides[0], strides[1]
        log_z = _forward(scores[item, :length], transitions, first, step, emission, alpha, totals)
        in_logs = math.isnan(log_z)
        if in_logs:
            log_z = log_forward(scores[item, :length], transitions.scores, first, step, alpha)
        for t in range(length - 1 if log_z > -np.inf else 0):
            matrix, tag, after = first + t * step, tags[item, t], tags[item, t + 1]
            if in_logs:
                for k in range(states):
                    terms[k] = alpha[t, k] + transitions.scores[matrix, k, after]
                out[item, t] = exp(_share(terms[tag], log_sum(terms)))
            else:
                total = 0.0
                for k in range(states):
                    total += alpha[t, k] * transitions.transposed[matrix, after, k]
                out[item, t] = alpha[t, tag] * transitions.transposed[matrix, after, tag] / max(total, 1e-300)
