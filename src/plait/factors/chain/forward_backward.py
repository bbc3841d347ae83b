"""Forward-backward, twice: fast on scaled probabilities (Rabiner 1989), and safe in log space.

    α_t(j) = φ_t(j) Σ_i α_{t-1}(i) A(i, j)            β_t(i) = Σ_j A(i, j) φ_{t+1}(j) β_{t+1}(j)
    Z = Σ_j α_T(j)                                    P(y_t = j) = α_t(j) β_t(j) / Z

Both write each item's `log_z` and `marginals` (as logs if asked), and add `weights[item]` times its transition
marginals to `counts`. They skip an output that is empty. `filtered` gets α, which sees no later position:
as it is from the fast path, and from the safe one as log α - 1, which is negative.
"""

import numpy as np

from plait.factors.chain.transitions import StepWeights
from plait.kernels import Bools, Floats, Ints, inline, kernel, subroutine
from plait.kernels.compiler.memory import as_rows, flat
from plait.kernels.compiler.products import ROWS, matrix_product
from plait.kernels.compiler.reductions import largest
from plait.kernels.elementary import exp, log
from plait.kernels.logspace import LOG_TINY, TINY, exponentiate, log_sum

# A longer item goes alone, since those beside it would be padded to its length.
_MOST_CELLS = 2**18


@kernel
def scaled(
    scores: Floats,
    lengths: Ints,
    steps: StepWeights,
    strides: tuple[int, int],
    items: Ints,
    weights: Floats,
    logs: bool,
    log_z: Floats,
    marginals: Floats,
    counts: Floats,
    filtered: Floats,
) -> bool:
    """False if some items came close to underflow. They have a log Z of NaN, and `in_log_space` must redo them.

    A few items that share their transitions go in step, as arrays (T, items, K). A step is then one matrix product.
    """
    states, is_safe, is_split = scores.shape[2], True, len(steps.rows) > 0
    together = ROWS if strides[0] == 0 and scores.shape[1] * states <= _MOST_CELLS else 1
    of_core = np.zeros(steps.core.shape) if is_split and len(counts) > 0 else counts
    for start in range(0, len(items), together):
        group, first, longest = items[start : start + together], items[start] * strides[0], 0
        for item in group:
            longest = max(longest, lengths[item])
        emission, alpha = np.empty((longest, len(group), states)), np.empty((longest, len(group), states))
        # α at the core's rows, and φ β at its columns.
        behind = np.empty((longest, len(group), len(steps.rows))) if is_split else alpha
        ahead = np.empty((longest, len(group), len(steps.columns))) if is_split else emission
        _emit(scores, lengths, group, emission, log_z)
        _forward(lengths, group, steps, first, strides[1], emission, alpha, behind, log_z)
        for row, item in enumerate(group[: len(group) if len(filtered) > 0 else 0]):
            for t in range(lengths[item]):
                for k in range(states):
                    filtered[item, t, k] = alpha[t, row, k]
        if len(marginals) > 0:
            _backward(lengths, group, steps, first, strides[1], emission, alpha, ahead, log_z, marginals)
            _finish(lengths, group, logs, log_z, marginals)
        if len(counts) > 0:
            _weigh(group, weights, log_z, ahead)
            _count(steps.core, first, strides[1], behind, ahead, of_core)
            if is_split:
                _weigh(group, weights, log_z, emission)
                _count_outside(steps, as_rows(alpha[:-1]), as_rows(emission[1:]), counts[0])
        for item in group:
            is_safe &= not np.isnan(log_z[item])
    for i, previous in enumerate(steps.rows[: len(steps.rows) if len(counts) > 0 else 0]):
        for j, following in enumerate(steps.columns):
            counts[0, previous, following] += of_core[0, i, j]
    return is_safe


@subroutine
def _step(
    steps: StepWeights, matrix: int, backwards: bool, source: Floats, gathered: Floats, sums: Floats, out: Floats
) -> None:
    """out = source @ the transitions, or their transpose. `gathered` is left with the source at the core's states."""
    core = steps.transposed[matrix] if backwards else steps.core[matrix]
    inputs, outputs = (steps.columns, steps.rows) if backwards else (steps.rows, steps.columns)
    for row in range(len(source)):
        for i in range(len(inputs)):
            gathered[row, i] = source[row, inputs[i]]
    matrix_product(gathered, core, sums if len(inputs) else out)
    side = 1 if backwards else 0
    for row in range(len(source) if len(inputs) else 0):
        for k in range(out.shape[1]):
            out[row, k] = 0.0
        for j in range(len(outputs)):
            out[row, outputs[j]] = sums[row, j]
        for pair in range(len(steps.outside)):
            out[row, steps.pairs[1 - side, pair]] += source[row, steps.pairs[side, pair]] * steps.outside[pair]


@inline
def _emit(scores: Floats, lengths: Ints, group: Ints, emission: Floats, log_z: Floats) -> None:
    """Fill `emission` with φ over each position's largest, or 0 in the padding. Start log Z with what is taken out."""
    for row in range(len(group)):
        item, total, lost = group[row], 0.0, False
        for t in range(len(emission)):
            top = largest(scores[item, t]) if t < lengths[item] else 0.0
            shift = top if top > -np.inf else 0.0
            is_live, total = t < lengths[item], total + top
            for k in range(scores.shape[2]):
                emission[t, row, k] = shifted = scores[item, t, k] - shift if is_live else -np.inf
                lost |= (shifted < LOG_TINY) & (shifted > -np.inf)
        log_z[item] = np.nan if lost else total
    exponentiate(emission)


@inline
def _forward(
    lengths: Ints,
    group: Ints,
    steps: StepWeights,
    first: int,
    step: int,
    emission: Floats,
    alpha: Floats,
    behind: Floats,
    log_z: Floats,
) -> None:
    """Fill `alpha`, each row summing to 1, and complete log Z. `emission` is divided by the same totals."""
    flat(alpha[:1])[:] = 1.0
    sums, shifts = np.empty((len(group), len(steps.columns))), steps.shifts
    for t in range(len(alpha)):
        if t > 0:
            _step(steps, first + (t - 1) * step, False, alpha[t - 1], behind[t - 1], sums, alpha[t])
        for row in range(len(group)):
            total, lost = 0.0, False
            for k in range(alpha.shape[2]):
                total += alpha[t, row, k] * emission[t, row, k]
            inverse = 1.0 / (total if total > 1e-305 else 1.0)
            for k in range(alpha.shape[2]):
                weight = emission[t, row, k] * inverse
                alpha[t, row, k] = value = alpha[t, row, k] * weight
                # Nothing bounds β at a state that cannot be reached, and nothing needs it there.
                emission[t, row, k] = weight if value > 0.0 else 0.0
                lost |= (value < TINY) & (value > 0.0)
            if t < lengths[group[row]]:
                log_z[group[row]] += np.nan if lost else log(total) + (shifts[first + (t - 1) * step] if t else 0.0)


@inline
def _backward(
    lengths: Ints,
    group: Ints,
    steps: StepWeights,
    first: int,
    step: int,
    emission: Floats,
    alpha: Floats,
    ahead: Floats,
    log_z: Floats,
    marginals: Floats,
) -> None:
    """Write the marginals α β, and fold β into `emission`."""
    beta, sums = np.empty((len(group), alpha.shape[2])), np.empty((len(group), len(steps.rows)))
    for t in range(len(alpha) - 1, -1, -1):
        for row in range(len(group)):
            item, lost = group[row], False
            is_last = t + 1 >= lengths[item]
            for k in range(alpha.shape[2]):
                value = 1.0 if is_last else beta[row, k]
                lost |= (value < TINY) & (value > 0.0) & (alpha[t, row, k] > 0.0)
                emission[t, row, k] *= value
                marginal = alpha[t, row, k] * value
                marginals[item, t, k] = marginal if marginal < 1.0 else 1.0
            if lost and log_z[item] > -np.inf:
                log_z[item] = np.nan
        if t > 0:
            _step(steps, first + (t - 1) * step, True, emission[t], ahead[t], sums, beta)


@inline
def _finish(lengths: Ints, group: Ints, logs: bool, log_z: Floats, marginals: Floats) -> None:
    """Clear the padding and the items that failed, and take any logs."""
    for item in group:
        out, live = flat(marginals[item]), lengths[item] * marginals.shape[2]
        out[live if log_z[item] > -np.inf else 0 :] = 0.0
        for i in range(live if logs else 0):
            out[i] = log(out[i])


@inline
def _weigh(group: Ints, weights: Floats, log_z: Floats, ahead: Floats) -> None:
    for row, item in enumerate(group):
        is_solved, weight = log_z[item] > -np.inf, weights[item]
        for t in range(0 if is_solved and weight == 1.0 else len(ahead)):
            for k in range(ahead.shape[2]):
                ahead[t, row, k] = weight * ahead[t, row, k] if is_solved else 0.0


@inline
def _count_outside(steps: StepWeights, alpha: Floats, ahead: Floats, counts: Floats) -> None:
    for pair in range(len(steps.outside)):
        previous, following, total = steps.pairs[0, pair], steps.pairs[1, pair], 0.0
        for row in range(len(alpha)):
            total += alpha[row, previous] * ahead[row, following]
        counts[previous, following] += total * steps.outside[pair]


@inline
def _count(matrices: Floats, first: int, step: int, alpha: Floats, ahead: Floats, counts: Floats) -> None:
    """The marginal of (i, j) at step t is alpha[t, i] * transition[i, j] * ahead[t + 1, j]."""
    # Steps that share a matrix are summed in one product.
    run, sums = 1 if step else max(len(alpha) - 1, 1), np.empty(matrices.shape[1:])
    for t in range(0, len(alpha) - 1, run):
        matrix_product(as_rows(alpha[t : t + run]).T, as_rows(ahead[t + 1 : t + 1 + run]), sums)
        tally, pairs, steps = flat(counts[first + t * step]), flat(sums), flat(matrices[first + t * step])
        for i in range(len(tally)):
            tally[i] += pairs[i] * steps[i]


@subroutine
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
    transitions: Floats,
    strides: tuple[int, int],
    items: Ints,
    weights: Floats,
    logs: bool,
    log_z: Floats,
    marginals: Floats,
    counts: Floats,
    filtered: Floats,
) -> None:
    """The backward pass shares each state's marginal among its predecessors, so it sums to 1 however sharp."""
    longest, states = scores.shape[1:]
    alpha, pairs = np.empty((longest, states)), np.empty((states, states))
    terms = np.empty(states)
    for item in items:
        length, first, step = lengths[item], item * strides[0], strides[1]
        log_z[item] = log_forward(scores[item, :length], transitions, first, step, alpha)
        for t in range(length if len(filtered) > 0 else 0):
            for k in range(states):
                filtered[item, t, k] = min(alpha[t, k], 0.0) - 1.0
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
                    terms[i] = alpha[t, i] + transitions[matrix, i, j]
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
def stretches(
    marginals: Floats,
    filtered: Floats,
    lengths: Ints,
    transposed: Floats,
    strides: tuple[int, int],
    tags: Ints,
    continues: Bools,
    out: Floats,
) -> None:
    """Write the probability of each stretch of `tags`, up to each of its positions. Some tags `continue` a stretch.

    P(y_s, ..., y_e) = P(y_e) Π_t P(y_t | y_t+1)            P(y_t | y_t+1) ∝ α_t(y_t) A(y_t, y_t+1)
    """
    terms = np.empty(marginals.shape[2])
    for item in range(len(lengths)):
        so_far = 1.0
        for t in range(lengths[item]):
            tag, matrix = tags[item, t], item * strides[0] + (t - 1) * strides[1]
            if t > 0 and continues[tag] and marginals[item, t, tag] > 0.0:
                count, of_given = 0, -np.inf
                for k in range(len(terms)):
                    if transposed[matrix, tag, k] > -np.inf:
                        alpha = filtered[item, t - 1, k]
                        terms[count] = transposed[matrix, tag, k] + (log(alpha) if alpha >= 0.0 else alpha + 1.0)
                        of_given, count = terms[count] if k == tags[item, t - 1] else of_given, count + 1
                so_far *= exp(_share(of_given, log_sum(terms[:count])))
            else:
                so_far = 1.0
            out[item, t] = so_far * marginals[item, t, tag]
