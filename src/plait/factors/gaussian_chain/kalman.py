"""The Kalman filter and smoother in array form (Morf and Kailath 1975), which subtracts no covariances.

Write the filtered state as x_t = m_t + S_t z_t, with z_t standard normal. A step depends linearly on z_{t-1} and on the
two standard noises. Rotating those makes the dependence triangular, in the innovation e, the next z, and a rest r:

    y_t - C A m     [ C A S   C √Q   √R ]            [ F  0    0 ]   e
    x_t - A m       [ A S     √Q     0  ]    =>      [ K  S_t  0 ]   z_t
    z_{t-1}         [ I       0      0  ]            [ H  J    M ]   r

The last row is the smoother: z_{t-1} = H e + J z_t + M r. Only F is inverted, so Q and the state's covariance may be
singular. These gains do not depend on the observed values, and under constant matrices they settle and are reused.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels import Bools, Floats, Ints, inline, inline_in_order, kernel
from plait.kernels.compiler.products import matrix_product
from plait.kernels.logspace import copy_into

_SETTLED, _DEGENERATE = 1e-15, 1e-14
_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
# Items with the same gains go so many at a time, as the columns of a matrix product.
_LANES = 16


class System(NamedTuple):
    """One item. Each stack has a matrix for every step, or one for all. Roots R have R Rᵀ as their covariance."""

    transitions: Floats
    transition_roots: Floats
    emissions: Floats
    emission_roots: Floats
    initial_root: Floats


class Gains(NamedTuple):
    arrays: Floats  # the triangular arrays that differ. An unobserved row has a 1 on the diagonal and is else 0
    numbers: Ints  # (T,): each step's array
    fault: int  # a step whose observation has no variance, or -1


@inline
def _at(stack: Floats, step: int) -> Floats:
    return stack[step if len(stack) > 1 else 0]


@inline
def _triangularise(array: Floats, rows: int) -> None:
    """Householder reflections from the right, which leave a diagonal from 0 up in the first rows."""
    for i in range(rows):
        tail, total = array[i, i:], 0.0
        for j in range(len(tail)):
            total += tail[j] * tail[j]
        if total > 0.0:
            norm = np.sqrt(total)
            sign = 1.0 if tail[0] > 0.0 else -1.0
            tail[0] += sign * norm
            scale = 1.0 / (norm * abs(tail[0]))
            for row in range(i + 1, len(array)):
                other, overlap = array[row, i:], 0.0
                for j in range(len(tail)):
                    overlap += other[j] * tail[j]
                for j in range(len(tail)):
                    other[j] -= overlap * scale * tail[j]
                other[0] *= -sign
            tail[:] = 0.0
            tail[0] = norm


@inline
def _fill(system: System, t: int, is_seen: Bools, root: Floats, array: Floats) -> None:
    """The array before its rotation. `root` is S_{t-1}."""
    (n, d), transition = system.emissions.shape[1:], _at(system.transitions, max(t - 1, 0))
    noise = _at(system.transition_roots, t - 1) if t else system.initial_root
    emission, emission_root = _at(system.emissions, t), _at(system.emission_roots, t)
    array[:] = 0.0
    for i in range(d):
        for j in range(d):
            array[n + i, d + j] = noise[i, j]
            for k in range(d if t else 0):
                array[n + i, j] += transition[i, k] * root[k, j]
        array[n + d + i, i] = 1.0
    for i in range(n):
        for k in range(d if is_seen[i] else 0):
            for j in range(2 * d):
                array[i, j] += emission[i, k] * array[n + k, j]
        for j in range(n if is_seen[i] else 0):
            array[i, 2 * d + j] = emission_root[i, j]
        # A missing value stands as a noise of its own, which tells nothing.
        if not is_seen[i]:
            array[i, 2 * d + n + i] = 1.0


@inline
def _is_near(first: Floats, second: Floats) -> bool:
    """Row by row, since the state's entries may have very different units."""
    for i in range(len(first)):
        size, gap = 0.0, 0.0
        for j in range(first.shape[1]):
            size, gap = max(size, abs(first[i, j])), max(gap, abs(first[i, j] - second[i, j]))
        if gap > _SETTLED * size:
            return False
    return True


@kernel
def find_gains(system: System, is_seen: Bools) -> Gains:
    (steps, n), d = is_seen.shape, system.emissions.shape[2]
    # Columns for missing values are needed only if there are any.
    arrays = np.empty((steps, n + 2 * d, n + 2 * d + (0 if is_seen.all() else n)))
    is_constant = max(len(system[0]), len(system[1]), len(system[2]), len(system[3])) == 1
    numbers, sizes, count, is_settled = np.empty(steps, np.int64), np.empty(n), 0, False
    for t in range(steps):
        for i in range(n if is_settled else 0):
            is_settled &= is_seen[t, i] == is_seen[t - 1, i]
        if not is_settled:
            array, root = arrays[count], arrays[max(count - 1, 0), n : n + d, n : n + d]
            _fill(system, t, is_seen[t], root, array)
            for i in range(n):
                sizes[i] = 0.0
                for entry in array[i]:
                    sizes[i] += abs(entry)
            _triangularise(array, n + d)
            for i in range(n):
                if array[i, i] <= _DEGENERATE * sizes[i]:
                    return Gains(arrays[:count], numbers, t)
            is_settled, count = is_constant and t > 0 and _is_near(root, array[n : n + d, n : n + d]), count + 1
        numbers[t] = count - 1
    return Gains(arrays[:count], numbers, -1)


@inline_in_order
def _apply(matrix: Floats, columns: Floats, out: Floats) -> None:
    """matrix @ columns. A lone column rounds as it would among others, and skips the choice of tiles."""
    if out.shape[1] > 1:
        matrix_product(matrix, columns, out)
        return
    for i in range(len(out)):
        total = 0.0
        for j in range(len(columns)):
            total += matrix[i, j] * columns[j, 0]
        out[i, 0] = total


@kernel
def filter_means(
    system: System, gains: Gains, starts: Floats, observed: Floats, means: Floats, innovations: Floats, terms: Floats
) -> None:
    """For items with the same gains. `terms` gets log p(y_t | what came before)."""
    n, d = system.emissions.shape[1:]
    for first in range(0, len(observed), _LANES):
        lanes = min(_LANES, len(observed) - first)
        predicted, mean, errors = np.empty((d, lanes)), np.empty((d, lanes)), np.empty((n, lanes))
        for lane in range(lanes):
            for i in range(d):
                predicted[i, lane] = starts[first + lane, i]
        log_scale, last = 0.0, -1
        for t, number in enumerate(gains.numbers):
            array = gains.arrays[number]
            if t:
                _apply(_at(system.transitions, t - 1), mean, predicted)
            if number != last:
                log_scale, last = 0.0, number
                for i in range(n):
                    log_scale += 0.0 if np.isnan(observed[0, t, i]) else _LOG_ROOT_TWO_PI + np.log(array[i, i])
            _apply(_at(system.emissions, t), predicted, errors)
            for lane in range(lanes):
                squares = 0.0
                for i in range(n):
                    error = observed[first + lane, t, i] - errors[i, lane]
                    for j in range(i):
                        error -= array[i, j] * errors[j, lane]
                    error = 0.0 if np.isnan(observed[first + lane, t, i]) else error / array[i, i]
                    errors[i, lane] = innovations[first + lane, t, i] = error
                    squares += error * error
                terms[first + lane, t] = -log_scale - squares / 2
            _apply(array[n : n + d, :n], errors, mean)
            for lane in range(lanes):
                for i in range(d):
                    means[first + lane, t, i] = mean[i, lane] = mean[i, lane] + predicted[i, lane]


@kernel
def smooth_means(gains: Gains, innovations: Floats, noises: Floats, means: Floats) -> None:
    """Turns filtered means into smoothed ones; or with standard `noises` (B, T, D + N), into samples."""
    n, d = innovations.shape[2], means.shape[2]
    size = gains.arrays.shape[2] if noises.size else n + d
    for first in range(0, len(means), _LANES):
        lanes = min(_LANES, len(means) - first)
        known, z, shift = np.empty((size, lanes)), np.zeros((d, lanes)), np.empty((d, lanes))
        for lane in range(lanes if noises.size else 0):
            for i in range(d):
                z[i, lane] = noises[first + lane, 0, i]
        for t in range(len(gains.numbers) - 1, -1, -1):
            array = gains.arrays[gains.numbers[t]]
            _apply(array[n : n + d, n : n + d], z, shift)
            for lane in range(lanes):
                for i in range(n):
                    known[i, lane] = innovations[first + lane, t, i]
                for i in range(d):
                    known[n + i, lane] = z[i, lane]
                    means[first + lane, t, i] += shift[i, lane]
                for i in range(n + d, size):
                    known[i, lane] = noises[first + lane, t, i - n - d]
            _apply(array[n + d :, :size], known, z)


@inline
def _times_transpose(left: Floats, right: Floats, out: Floats) -> None:
    for i in range(len(left)):
        for j in range(len(right)):
            total = 0.0
            for k in range(left.shape[1]):
                total += left[i, k] * right[j, k]
            out[i, j] = total


@inline
def _times(left: Floats, right: Floats, out: Floats) -> None:
    _times_transpose(left, right.T, out)


@kernel
def smooth_covariances(gains: Gains, covariances: Floats, crosses: Floats) -> None:
    """Cov(x_t) and Cov(x_{t+1}, x_t), from W_t, a root of Cov(z_t):  W_{t-1} Wᵀ_{t-1} = J W_t Wᵀ_t Jᵀ + M Mᵀ."""
    d, arrays = covariances.shape[1], gains.arrays
    n, is_settled = arrays.shape[1] - 2 * d, False
    root, spread, lagged = np.eye(d), np.empty((d, d)), np.empty((d, d))
    joined = np.empty((d, arrays.shape[2] - n))
    for t in range(len(gains.numbers) - 1, -1, -1):
        number, before = gains.numbers[t], gains.numbers[max(t - 1, 0)]
        if is_settled and t and number == before == gains.numbers[t + 1]:
            copy_into(covariances[t + 1], covariances[t])
            copy_into(crosses[t], crosses[t - 1])
            continue
        _times(arrays[number, n : n + d, n : n + d], root, spread)
        _times_transpose(spread, spread, covariances[t])
        _times(arrays[number, n + d :, n : n + d], root, joined[:, :d])
        if t:
            _times(arrays[before, n : n + d, n : n + d], joined[:, :d], lagged)
            _times_transpose(spread, lagged, crosses[t - 1])
        for i in range(d):
            for j in range(d, joined.shape[1]):
                joined[i, j] = arrays[number, n + d + i, n + j]
        _triangularise(joined, d)
        is_settled = _is_near(root, joined[:, :d])
        for i in range(d):
            for j in range(d):
                root[i, j] = joined[i, j]
