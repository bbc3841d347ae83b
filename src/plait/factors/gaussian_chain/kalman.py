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

from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.kernels.logspace import copy_into

_SETTLED, _DEGENERATE = 1e-15, 1e-14
_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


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
        own, total = array[i, i:], 0.0
        for j in range(len(own)):
            total += own[j] * own[j]
        if total > 0.0:
            norm = np.sqrt(total)
            sign = 1.0 if own[0] > 0.0 else -1.0
            own[0] += sign * norm
            scale = 1.0 / (norm * abs(own[0]))
            for row in range(i + 1, len(array)):
                other, overlap = array[row, i:], 0.0
                for j in range(len(own)):
                    overlap += other[j] * own[j]
                for j in range(len(own)):
                    other[j] -= overlap * scale * own[j]
                other[0] *= -sign
            own[:] = 0.0
            own[0] = norm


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
                for each in array[i]:
                    sizes[i] += abs(each)
            _triangularise(array, n + d)
            for i in range(n):
                if array[i, i] <= _DEGENERATE * sizes[i]:
                    return Gains(arrays[:count], numbers, t)
            is_settled, count = is_constant and t > 0 and _is_near(root, array[n : n + d, n : n + d]), count + 1
        numbers[t] = count - 1
    return Gains(arrays[:count], numbers, -1)


@kernel
def filter_means(
    system: System, gains: Gains, start: Floats, observed: Floats, means: Floats, innovations: Floats, terms: Floats
) -> None:
    """`terms` gets log p(y_t | what came before)."""
    n, d = system.emissions.shape[1:]
    log_determinant, last = 0.0, -1
    for t in range(len(observed)):
        number, a, c = gains.numbers[t], min(t, len(system.transitions)) - 1, min(t, len(system.emissions) - 1)
        if number != last:
            log_determinant, last = 0.0, number
            for i in range(n):
                log_determinant += np.log(gains.arrays[number, i, i])
        for i in range(d):
            total = 0.0 if t else start[i]
            for j in range(d if t else 0):
                total += system.transitions[a, i, j] * means[t - 1, j]
            means[t, i] = total
        terms[t] = -log_determinant
        for i in range(n):
            error = observed[t, i]
            if np.isnan(error):
                innovations[t, i] = 0.0
                continue
            for j in range(d):
                error -= system.emissions[c, i, j] * means[t, j]
            for j in range(i):
                error -= gains.arrays[number, i, j] * innovations[t, j]
            innovations[t, i] = error = error / gains.arrays[number, i, i]
            terms[t] -= _LOG_ROOT_TWO_PI + error * error / 2
        for i in range(d):
            for j in range(n):
                means[t, i] += gains.arrays[number, n + i, j] * innovations[t, j]


@kernel
def smooth_means(gains: Gains, innovations: Floats, noises: Floats, means: Floats) -> None:
    """Turns filtered means into smoothed ones; or with standard `noises` (T, 2 D + N), into a sample."""
    (steps, n), d, arrays = innovations.shape, means.shape[1], gains.arrays
    z, earlier, rest = np.zeros(d), np.empty(d), arrays.shape[2] - n - d if len(noises) else 0
    for i in range(d if len(noises) else 0):
        z[i] = noises[0, i]
    for t in range(steps - 1, -1, -1):
        number = gains.numbers[t]
        for i in range(d):
            shift, total = 0.0, 0.0
            for j in range(d):
                shift += arrays[number, n + i, n + j] * z[j]
                total += arrays[number, n + d + i, n + j] * z[j]
            for j in range(n):
                total += arrays[number, n + d + i, j] * innovations[t, j]
            for j in range(rest):
                total += arrays[number, n + d + i, n + d + j] * noises[t, j]
            means[t, i], earlier[i] = means[t, i] + shift, total
        for i in range(d):
            z[i] = earlier[i]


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
