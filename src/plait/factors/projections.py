"""Factors on a weighted sum s = Σ_i w_i x_i of `Gaussians`, and their messages in expectation propagation (Minka 2001).

Under the cavities, s is normal. Matching the mean and variance of that times the factor gives a *site*: a noisy
observation of s which stands for the factor. It then tells each x_i

    w_i x_i ~ N( site mean - Σ_{j ≠ i} w_j m_j,   site variance + Σ_{j ≠ i} w_j² v_j )

Beliefs and messages are (precision times mean, precision), so they add as log messages do.
"""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from plait.graph.arrays import require_all
from plait.graph.factor import LocalFactor, Summary
from plait.graph.gaussians import as_constants
from plait.graph.values import Values
from plait.graph.variables import Kind, Variables
from plait.kernels import Floats, Ints, inline, kernel

_LOG_TWO_PI = math.log(2 * math.pi)
# A cavity with less of its belief's precision is rounding error, and stands for none.
_FLAT = 1e-13


class _Rows(NamedTuple):
    places: Ints  # (R, n): where each variable's two numbers are in the flat values
    weights: Floats  # (R, n)
    values: Floats  # (R,)
    variances: Floats  # (R,)
    is_threshold: bool


class _Projection(LocalFactor):
    is_threshold = False

    def __init__(self, weights: ArrayLike, terms: tuple[Variables, ...], value: ArrayLike, variance: ArrayLike) -> None:
        name, given = type(self).__name__, as_constants(weights, "weights")
        if not terms or not all(isinstance(term, Variables) and term.block.kind is Kind.GAUSSIAN for term in terms):
            raise TypeError(f"{name} takes Gaussians")
        if len(terms) == 1:
            terms = tuple(terms[0][..., place] for place in range(terms[0].shape[-1]))
        if given.shape[-1:] != (len(terms),):
            wanted = f"end in an axis of {len(terms)}, one for each term"
            raise ValueError(f"{name}'s weights must {wanted}, not {given.shape}")
        values, variances = as_constants(value, "value"), as_constants(variance, "variance")
        # Here the arrays may be larger than the views, as a design matrix is than the coefficients.
        rank = len(terms[0].shape)
        shapes = [shape for shape in (given.shape[:-1], values.shape, variances.shape) if len(shape) == rank]
        rows = np.broadcast_to(terms[0].rows, np.broadcast_shapes(terms[0].shape, *shapes))
        super().__init__((terms[0]._select(rows.copy()), *terms[1:]))
        self._weights = self._by_row(given, "weights", given.shape[:-1])
        self._values, self._variances = self._by_row(values, "value"), self._by_row(variances, "variance")
        require_all((variances >= 0) | ~self._entries(variances.shape)[1], variances, "variance", "at least 0")
        fewest_terms = 1 if self.is_threshold else 2
        if ((self._variances == 0) & (np.count_nonzero(self._weights, axis=1) < fewest_terms)).any():
            raise ValueError(f"with a variance of 0, a row of {name} needs more terms whose weights are not 0")

    def _by_row(self, array: Floats, name: str, leading: tuple[int, ...] | None = None) -> Floats:
        entries, is_read = self._entries(array.shape if leading is None else leading)
        require_all((np.isfinite(array).T | ~is_read.T).T, array, name, "finite")
        return array.reshape(is_read.size, *array.shape[is_read.ndim :])[entries]

    def _layout(self, values: Values) -> _Rows:
        places = np.ascontiguousarray(values.offsets(self.scope) + 2 * self.members.T)
        return _Rows(places, self._weights, self._values, self._variances, self.is_threshold)

    def new_messages(self) -> Floats:
        return np.zeros((*self._weights.shape, 2))

    def send(self, source: Values, beliefs: Values, messages: Floats, rows: Ints, damping: float) -> None:
        _send(self._layout(beliefs), rows, beliefs.flat, messages, damping)

    def bethe_terms(self, beliefs: Values, messages: Floats, weights: Floats) -> Summary:
        return Summary(_log_z(self._layout(beliefs), beliefs.flat, messages), {})

    def _unsupported(self, *_: Any) -> NoReturn:
        raise ValueError(f"only expectation_propagation takes a {type(self).__name__}")

    add_expected_scores = expected_terms = tables = gradient_from = _unsupported  # type: ignore[assignment]


class Linear(_Projection):
    """The density N(value | Σ weights · terms, variance): a noisy measurement, or with variance 0 an equation.

    Args:
        weights: (n,), or (..., n) with every axis of the rows, where size 1 is shared.
        terms: n views of `Gaussians` that broadcast; or one view, whose last axis holds the n terms.
        value, variance: one number each, or with every axis of the rows.
    """

    def __init__(
        self, weights: ArrayLike, *terms: Variables, value: ArrayLike = 0.0, variance: ArrayLike = 0.0
    ) -> None:
        super().__init__(weights, terms, value, variance)


class Probit(_Projection):
    """The probability that Σ weights · terms, plus noise of this variance, is above `value`. See `Linear`."""

    is_threshold = True

    def __init__(
        self, weights: ArrayLike, *terms: Variables, value: ArrayLike = 0.0, variance: ArrayLike = 1.0
    ) -> None:
        super().__init__(weights, terms, value, variance)


class GreaterThan(Probit):
    """`first` exceeds `second` by more than `margin`, after any noise of this `variance` on their difference."""

    def __init__(self, first: Variables, second: Variables, margin: ArrayLike = 0.0, variance: ArrayLike = 0.0) -> None:
        super().__init__([1.0, -1.0], first, second, value=margin, variance=variance)


@inline
def _truncated(z: float) -> tuple[float, float, float]:
    """Of a standard normal that is kept above -z: the log of what is kept, its mean plus z, and its variance."""
    if z > -5.0:
        kept = math.erfc(-z / math.sqrt(2.0)) / 2
        mean = math.exp(-(z * z + _LOG_TWO_PI) / 2) / kept
        return math.log(kept), mean + z, 1.0 - mean * (mean + z)
    # Far in the tail those cancel. Laplace's continued fraction gives the differences themselves.
    tail = 0.0
    for depth in range(40, 1, -1):
        tail = depth / (tail - z)
    excess = 1.0 / (tail - z)
    return -(z * z + _LOG_TWO_PI) / 2 - math.log(excess - z), excess, excess * (tail - excess)


@inline
def _cavities(layout: _Rows, row: int, beliefs: Floats, messages: Floats, terms: Floats) -> tuple[float, float]:
    """Write each term's mean and variance, and the variance of those before it. Returns those of s."""
    mean, variance = 0.0, 0.0
    for i, place in enumerate(layout.places[row]):
        weight, precision = layout.weights[row, i], beliefs[place + 1] - messages[row, i, 1]
        terms[i, 0], terms[i, 1], terms[i, 2] = 0.0, np.inf if weight else 0.0, variance
        if precision > _FLAT * beliefs[place + 1]:
            terms[i, 0] = weight * (beliefs[place] - messages[row, i, 0]) / precision
            terms[i, 1] = weight * weight / precision
        mean, variance = mean + terms[i, 0], variance + terms[i, 1]
    return mean, variance


@inline
def _site(layout: _Rows, row: int, mean: float, variance: float) -> tuple[float, float]:
    value, noise = layout.values[row], layout.variances[row]
    if not layout.is_threshold:
        return value, noise
    total = variance + noise
    _, excess, left = _truncated((mean - value) / math.sqrt(total)) if total < np.inf else (0.0, 1.0, 1.0)
    return (mean + math.sqrt(total) / excess, noise + total * left / (1.0 - left)) if left < 1.0 else (0.0, np.inf)


@kernel
def _send(layout: _Rows, rows: Ints, beliefs: Floats, messages: Floats, damping: float) -> None:
    terms = np.empty((layout.places.shape[1], 3))
    for row in rows:
        mean, variance = _cavities(layout, row, beliefs, messages, terms)
        site_mean, later = _site(layout, row, mean, variance)
        for i in range(len(terms) - 1, -1, -1):
            weight, place, precision = layout.weights[row, i], layout.places[row, i], 1.0 / (terms[i, 2] + later)
            pull = weight * (site_mean - mean + terms[i, 0]) * precision if weight else 0.0
            for k, new in enumerate((pull, weight * weight * precision if weight else 0.0)):
                change = (1.0 - damping) * (new - messages[row, i, k])
                messages[row, i, k] += change
                beliefs[place + k] += change
            later += terms[i, 1]


@kernel
def _log_z(layout: _Rows, beliefs: Floats, messages: Floats) -> Floats:
    """log E[factor] under the cavities, plus log belief / cavity of each variable at the mean of its belief."""
    terms, log_z = np.empty((layout.places.shape[1], 3)), np.zeros(len(messages))
    for row in range(len(messages)):
        mean, variance = _cavities(layout, row, beliefs, messages, terms)
        gap, total, flats = mean - layout.values[row], variance + layout.variances[row], 0
        for i, place in enumerate(layout.places[row]):
            weight, precision = layout.weights[row, i], beliefs[place + 1]
            if terms[i, 1] == np.inf:
                log_z[row] += (math.log(precision / weight**2) - _LOG_TWO_PI) / 2
                flats += 1
            elif weight:
                distance = weight * beliefs[place] / precision - terms[i, 0]
                log_z[row] += (math.log(precision * terms[i, 1] / weight**2) + distance**2 / terms[i, 1]) / 2
        if flats:
            log_z[row] = log_z[row] if flats == 1 and not layout.is_threshold else np.inf
        elif layout.is_threshold:
            log_z[row] += _truncated(gap / math.sqrt(total))[0]
        else:
            log_z[row] -= (_LOG_TWO_PI + math.log(total) + gap * gap / total) / 2
    return log_z
