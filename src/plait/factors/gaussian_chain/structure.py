"""A chain of Gaussian states, seen through Gaussian noise."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.errors import InputError
from plait.factors.gaussian_chain import kalman
from plait.factors.gaussian_chain.gradients import gradients
from plait.factors.gaussian_chain.matrices import as_matrices, roots_of
from plait.graph.arrays import as_lengths, require_all
from plait.graph.structure import Structure
from plait.graph.tensors import is_tensor, plain
from plait.graph.variables import Kind, Variables
from plait.kernels import Floats

_ARGUMENTS = "observations", "transition", "transition_cov", "emission", "emission_cov", "initial_mean", "initial_cov"
_NO_NOISE = np.empty((0, 0, 0))
# Of a mean or a standard deviation, so that its square is a number.
_LARGEST = 1e150


class _Filtered(NamedTuple):
    runs: list[tuple[slice, kalman.Gains]]
    means: Floats
    innovations: Floats
    terms: Floats


class Forecast(NamedTuple):
    """Of the observations: (B, steps, N) and (B, steps, N, N)."""

    means: Floats
    covariances: Floats


class GaussianChain(Structure):
    """A linear dynamical system (Kalman 1960; Rauch, Tung and Striebel 1965).

        x[0] ~ N(initial_mean, initial_cov)
        x[t] ~ N(transition x[t - 1], transition_cov)            y[t] ~ N(emission x[t], emission_cov)

    With tensors, `log_partition` has gradients for every argument. In a graph, `variables` (B, T) stand for the moments
    [x 1]ᵀ[x 1] of each step, flattened: a `Table` weighs them, and `mean_field` solves it with this smoother.

    Args:
        observations: (B, T, N). NaN is a missing value.
        transition, transition_cov: (D, D), or (B, T - 1, D, D) where B and T - 1 may each be 1 to share.
        emission, emission_cov: (N, D) and (N, N), or with (B, T) in front in the same way.
        initial_mean, initial_cov: (D,) and (D, D), or with B in front.
        lengths: (B,).

    Raises:
        ValueError: for a wrong shape, a number that is not finite, a covariance that is not symmetric and positive
            semi-definite, or an observation that the model leaves no variance.

    Example:
        >>> two_sensors = plait.GaussianChain([[[2, np.nan]]], [[1]], [[0]], [[1], [1]], np.eye(2), [0], [[1]])
        >>> two_sensors.means.round(4), two_sensors.covariances.round(4), two_sensors.log_partition.round(4)
        (array([[[1.]]]), array([[[[0.5]]]]), array([-2.2655]))
    """

    # What a table on the moments adds to log Z, beyond the likelihood of the observations that stand for it.
    _constant: Floats | float = 0.0
    _has_tensors = False
    made_variables = True
    _operators = ("log_partition",)

    def __init__(
        self,
        observations: ArrayLike,
        transition: ArrayLike,
        transition_cov: ArrayLike,
        emission: ArrayLike,
        emission_cov: ArrayLike,
        initial_mean: ArrayLike,
        initial_cov: ArrayLike,
        lengths: ArrayLike | None = None,
    ) -> None:
        given = observations, transition, transition_cov, emission, emission_cov, initial_mean, initial_cov
        self._given: dict[str, Any] = {name: array for name, array in zip(_ARGUMENTS, given) if is_tensor(array)}
        self.observations = np.array(plain(observations), dtype=np.float64, order="C")
        if self.observations.ndim != 3 or not (d := (0, *np.shape(initial_mean))[-1]):
            shapes = f"{self.observations.shape} and {tuple(np.shape(initial_mean))}"
            raise ValueError(f"observations must have shape (B, T, N), and initial_mean (D,), not {shapes}")
        items, steps, n = self.observations.shape
        self.lengths, self.row_items = as_lengths(lengths, items, steps), np.arange(items)
        self._live = live = np.arange(steps) < self.lengths[:, None]
        self.observations[~live] = np.nan
        require_all(~np.isinf(self.observations), self.observations, "observations", "finite")
        self.transition = as_matrices(transition, "transition", (d, d), live[:, 1:])
        self.transition_cov = as_matrices(transition_cov, "transition_cov", (d, d), live[:, 1:])
        self.emission = as_matrices(emission, "emission", (n, d), live)
        self.emission_cov = as_matrices(emission_cov, "emission_cov", (n, n), live)
        self.initial_mean = as_matrices(initial_mean, "initial_mean", (d,), self.lengths > 0)
        self.initial_cov = as_matrices(initial_cov, "initial_cov", (d, d), self.lengths > 0)
        self._roots = {name: roots_of(getattr(self, name), name) for name in _ARGUMENTS if name.endswith("cov")}

    @property
    def _arrays(self) -> dict[str, Floats]:
        return {name: getattr(self, name) for name in _ARGUMENTS}

    def _runs(self) -> Iterator[tuple[slice, kalman.System, kalman.Gains]]:
        """Successive items with the same matrices and the same gaps, and so with the same gains."""
        stacks = self.transition, self._roots["transition_cov"], self.emission, self._roots["emission_cov"]
        arrays = [stack if stack.ndim == 4 else stack[None, None] for stack in stacks]
        # With one step there is no transition, but the kernels look at the first.
        arrays = [stack if stack.shape[1] else np.zeros((1, 1, *stack.shape[2:])) for stack in arrays]
        arrays.append(self._roots["initial_cov"].reshape(-1, *self.initial_cov.shape[-2:]))
        is_seen, is_new = ~np.isnan(self.observations), np.ones(len(self.lengths) + 1, dtype=bool)

        def solve(item: int) -> tuple[kalman.System, kalman.Gains]:
            system = kalman.System(*(stack[item % len(stack)] for stack in arrays))
            gains = kalman.find_gains(system, is_seen[item, : self.lengths[item]])
            if gains.fault >= 0:
                cause = "is certain under the model, so it has no density; give emission_cov some variance"
                raise InputError(f"observations[{item}, {gains.fault}], or a sum of its entries, {cause}")
            _require_bounded(gains.arrays)
            return system, gains

        longest = None
        if len(is_seen) > 1 and all(len(stack) == 1 for stack in arrays):
            is_new[1:-1] = (is_seen[1:] != is_seen[:-1]).any(axis=(1, 2)) | (np.diff(self.lengths) != 0)
            # With no gaps, each item's gains are the first of the longest one's.
            if np.count_nonzero(is_seen) == self.lengths.sum() * is_seen.shape[2]:
                longest = solve(int(self.lengths.argmax()))
        for first, end in pairwise(np.flatnonzero(is_new).tolist()):
            (system, gains), length = longest or solve(first), self.lengths[first]
            yield slice(first, end), system, kalman.Gains(gains.arrays[:length], gains.numbers[:length], gains.fault)

    @cached_property
    def _filtered(self) -> _Filtered:
        (items, steps, _), d = self.observations.shape, self.initial_mean.shape[-1]
        out = _Filtered([], np.zeros((items, steps, d)), np.zeros(self.observations.shape), np.zeros((items, steps)))
        starts = np.broadcast_to(self.initial_mean, (items, d)).copy()
        for run, system, gains in self._runs():
            out.runs.append((run, gains))
            kalman.filter_means(system, gains, *(array[run] for array in (starts, self.observations, *out[1:])))
        _require_bounded(out.means)
        return out

    def _smoothed_means(self, noises: Floats = _NO_NOISE) -> Floats:
        means = self._filtered.means.copy()
        for run, gains in self._filtered.runs:
            kalman.smooth_means(gains, self._filtered.innovations[run], noises[run], means[run])
        return means

    @cached_property
    def _smoothed(self) -> list[tuple[Floats, Floats]]:
        """For each run, the covariances and cross-covariances that its items share."""
        (_, steps, d), by_run = self._filtered.means.shape, list[tuple[Floats, Floats]]()
        for _, gains in self._filtered.runs:
            by_run.append((np.zeros((steps, d, d)), np.zeros((max(steps - 1, 0), d, d))))
            kalman.smooth_covariances(gains, *by_run[-1])
        return by_run

    def _stacked(self, which: int) -> Floats:
        items, steps, d = self._filtered.means.shape
        stack = np.empty((items, max(steps - which, 0), d, d))
        for (run, _), moments in zip(self._filtered.runs, self._smoothed):
            stack[run] = moments[which]
        return stack

    def _answer(self, value: Floats, has_gradient: bool = False) -> Any:
        if not self._given:
            return value
        from plait.graph.autograd import Leaves

        def of_arguments(weights: Floats) -> list[Floats]:
            if not has_gradient:
                raise NotImplementedError("of a GaussianChain's results, only log_partition has a gradient")
            return list(map(gradients(self, weights).__getitem__, self._given))

        return Leaves({}, [], list(self._given.values())).once(value, of_arguments, *self._given.values())

    @cached_property
    def _without_tensors(self) -> Any:
        twin = self._without_results()
        twin._given, twin._filtered = {}, self._filtered
        return twin

    @cached_property
    def log_partition(self) -> Floats:
        """(B,): the log-likelihood of the observed values."""
        return self._answer(self._filtered.terms.sum(axis=1) + self._constant, has_gradient=True)

    @cached_property
    def means(self) -> Floats:
        """(B, T, D): of each state, given all observations."""
        return self._answer(self._smoothed_means())

    @cached_property
    def covariances(self) -> Floats:
        """(B, T, D, D)."""
        return self._answer(self._stacked(0))

    @cached_property
    def cross_covariances(self) -> Floats:
        """(B, T - 1, D, D): Cov(x[t + 1], x[t]), given all observations."""
        return self._answer(self._stacked(1))

    @cached_property
    def filtered_means(self) -> Floats:
        """(B, T, D): of each state, given the observations up to its own."""
        return self._answer(self._filtered.means.copy())

    @cached_property
    def filtered_covariances(self) -> Floats:
        """(B, T, D, D)."""
        (items, steps, d), n = self._filtered.means.shape, self.observations.shape[2]
        covariances = np.zeros((items, steps, d, d))
        for run, gains in self._filtered.runs:
            roots = gains.arrays[:, n : n + d, n : n + d]
            covariances[run, : len(gains.numbers)] = (roots @ roots.mT)[gains.numbers]
        return self._answer(covariances)

    def sample(self, count: int, seed: int | np.random.Generator | None = None) -> Floats:  # type: ignore[override]
        """(B, count, T, D): whole paths of the state, given the observations."""
        (items, steps, d), n, rng = self._filtered.means.shape, self.observations.shape[2], np.random.default_rng(seed)
        paths = np.zeros((items, count, steps, d))
        for draw in range(count):
            paths[:, draw] = self._smoothed_means(rng.normal(size=(items, steps, d + n)))
        return self._answer(paths)

    def forecast(self, steps: int) -> Forecast:
        """The next observations after each item's end. Matrices that vary in time go on as they were last."""
        alone, items, last = self._without_tensors, self.row_items, (self.lengths - 1).clip(0)

        def final(stack: Floats, at: Any) -> Floats:
            return stack if stack.ndim == 2 else stack[items % len(stack), at.clip(0) % stack.shape[1]]

        if steps < 0 or (self.transition.ndim + self.transition_cov.ndim > 4 and (self.lengths < 2).any()):
            raise ValueError("a forecast needs steps from 0 up, and if the transition varies, a last one to go on with")
        (n, d), has_past = self.emission.shape[-2:], (self.lengths > 0)[:, None, None]
        transition, noise = final(self.transition, last - 1), final(self.transition_cov, last - 1)
        emission, emission_cov = final(self.emission, last), final(self.emission_cov, last)
        mean, covariance = np.zeros((len(items), d, 1)), np.zeros((len(items), d, d))
        if self._live.size:
            mean, covariance = alone.filtered_means[items, last, :, None], alone.filtered_covariances[items, last]
        out = Forecast(np.zeros((len(items), steps, n)), np.zeros((len(items), steps, n, n)))
        for step in range(steps):
            has_begun = has_past | (step > 0)
            mean = np.where(has_begun, transition @ mean, self.initial_mean[..., None])
            covariance = np.where(has_begun, transition @ covariance @ transition.mT + noise, self.initial_cov)
            out.means[:, step] = (emission @ mean)[..., 0]
            out.covariances[:, step] = emission @ covariance @ emission.mT + emission_cov
        return Forecast(*map(self._answer, out))

    @cached_property
    def all_variables(self) -> Variables:
        if any(tensor.requires_grad for tensor in self._given.values()):
            raise NotImplementedError("no gradient reaches a GaussianChain in a graph; detach its arguments")
        moments = (self.initial_mean.shape[-1] + 1) ** 2
        variables = self.make_variables(np.zeros((*self._live.shape, moments)), self._live)
        variables.block.kind = Kind.MOMENTS
        return variables

    def _under(self, incoming: Floats) -> Any:
        """A score -xᵀJx / 2 + hᵀx + c is, up to a constant, one more observation: J^-½ h = J^½ x + standard noise."""
        (n, d), twin = self.emission.shape[-2:], self._without_results()
        incoming = np.where(self._live[..., None], incoming, 0.0)
        require_all(np.isfinite(incoming), incoming, "the scores of the moments", "finite")
        form = incoming.reshape(*self._live.shape, d + 1, d + 1)
        values, vectors = np.linalg.eigh(-(form + form.mT)[..., :d, :d])
        pulls = np.einsum("...ij,...i->...j", vectors, (form + form.mT)[..., :d, d])
        top = np.abs(values).max(axis=-1, keepdims=True)
        is_seen, floor = values > 1e-13 * top + 1e-200, 1e-13 * top + 1e-200
        # Along a flat direction, this much of a slope is rounding error.
        slack = 1e-5 * (np.abs(pulls).sum(axis=-1, keepdims=True) + np.sqrt(top * (1 + np.abs(form[..., d:, d]))))
        if (values < -floor).any() or (~is_seen & (np.abs(pulls) > slack + 1e-90)).any():
            raise ValueError("the scores of a GaussianChain's moments must be a quadratic with a highest point")
        sizes = np.sqrt(np.where(is_seen, values, 1.0))
        seen = np.where(is_seen, pulls / sizes, np.nan)
        twin._constant = (form[..., d, d] + np.nansum(seen**2 + np.log(2 * np.pi), axis=-1) / 2).sum(axis=1)
        twin._given, twin.observations = {}, np.concatenate([self.observations, seen], axis=2)
        emission = np.broadcast_to(self.emission, (*self._live.shape, n, d))
        twin.emission = np.ascontiguousarray(np.concatenate([emission, sizes[..., None] * vectors.mT], axis=2))
        root = np.pad(self._roots["emission_cov"], [(0, 0)] * (self.emission_cov.ndim - 2) + [(0, d)] * 2)
        twin._roots = self._roots | {"emission_cov": root + np.diag([0.0] * n + [1.0] * d)}
        return twin

    def sum_over(self, scores: Floats) -> tuple[Floats, Floats]:
        """log Z, and the moments (B, T, (D + 1)²), when those have these scores."""
        given = self._under(scores)
        extended = np.concatenate([given.means, self._live[..., None]], axis=2)
        moments = extended[..., None] * extended[..., None, :]
        moments[..., :-1, :-1] += given.covariances
        return given.log_partition, moments.reshape(scores.shape)

    def with_padding_fixed(self, incoming: Floats) -> Floats:
        return incoming

    def _discrete_only(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("that is for discrete structures; a GaussianChain has means and covariances")

    argmax = entropy = property(_discrete_only)
    top_k = log_prob = expectation = _divergence = _discrete_only


def _require_bounded(array: Floats) -> None:
    if not -_LARGEST < array.min(initial=0.0) <= array.max(initial=0.0) < _LARGEST:
        raise InputError("the state overflows: the transition makes it grow, and no observation holds it")
