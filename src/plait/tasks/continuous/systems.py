"""The parameters of a linear system, and their M step (Shumway and Stoffer 1982): two regressions on expected moments.

    transition = E[x_{t+1} x_tᵀ] E[x_t x_tᵀ]⁻¹            emission = E[y_t x_tᵀ] E[x_t x_tᵀ]⁻¹

Each covariance is the mean square of what its regression leaves. The statistics are of the errors under the last
parameters, so that a small noise on a large state keeps its precision.
"""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from plait.factors.gaussian_chain import GaussianChain
from plait.kernels import Floats, Ints
from plait.tasks.continuous.components import regression_on_seen, spreads
from plait.tasks.continuous.model import Sums
from plait.tasks.continuous.rows import by_pattern, by_row, by_series, is_live


class System(NamedTuple):
    """As for `GaussianChain`, and `offset` is added to every observation."""

    transition: Floats
    transition_cov: Floats
    emission: Floats
    emission_cov: Floats
    initial_mean: Floats
    initial_cov: Floats
    offset: Floats

    @staticmethod
    def shapes(d: int, n: int) -> dict[str, tuple[int, ...]]:
        return dict(zip(System._fields, [(d, d), (d, d), (n, d), (n, n), (d,), (d, d), (n,)]))

    def chain(self, values: Floats, lengths: Ints) -> GaussianChain:
        return GaussianChain(by_series(values - self.offset, lengths), *self[:6], lengths)

    def check(self) -> "System":
        self.chain(self.offset[None], np.ones(1, dtype=np.int64))
        return self

    def statistics(self, chain: Any, values: Floats, lengths: Ints, weights: Floats) -> Sums:
        """From a smoothed chain. `weights` (rows,) say how far each observation is this system's."""
        means, covariances, pairs = chain.means, chain.covariances, is_live(lengths)[:, 1:]
        before, errors = means[:, :-1][pairs], (means[:, 1:] - means[:, :-1] @ self.transition.T)[pairs]
        spread, cross, later = (
            each[pairs].sum(axis=0) for each in (covariances[:, :-1], chain.cross_covariances, covariances[:, 1:])
        )
        slope = cross - self.transition @ spread
        sums = Sums(steps=len(errors), states=before.T @ before + spread, step_slopes=errors.T @ before + slope)
        sums["step_errors"] = errors.T @ errors + later - slope @ self.transition.T - self.transition @ cross.T
        starts = means[:, 0] - self.initial_mean
        sums.add(
            {
                "series": len(starts),
                "starts": starts.sum(axis=0),
                "start_errors": starts.T @ starts + covariances[:, 0].sum(axis=0),
            }
        )

        means, covariances = by_row(means, lengths), by_row(covariances, lengths)
        for is_seen, rows in by_pattern(values):
            # A row with no values says nothing of the emission.
            own, (slopes, unknown) = weights[rows] * is_seen.any(), regression_on_seen(self.emission_cov, is_seen)
            inputs, through = np.column_stack([means[rows], np.ones(len(own))]), slopes @ self.emission[is_seen]
            errors = (values[rows] - self.offset - means[rows] @ self.emission.T)[:, is_seen] @ slopes.T
            spread = np.tensordot(own, covariances[rows], 1)
            part = {"rows": own.sum(), "inputs": (inputs.T * own) @ inputs + np.pad(spread, (0, 1))}
            part["slopes"] = (errors.T * own) @ inputs - np.pad(through @ spread, [(0, 0), (0, 1)])
            sums.add(part | {"errors": (errors.T * own) @ errors + through @ spread @ through.T + unknown * own.sum()})
        return sums

    def estimated(self, sums: Sums, fixed: Container[str], floor: Floats) -> "System":
        d, new = len(self.transition), dict[str, Floats]()
        if sums["steps"]:
            is_free = np.full(d, "transition" not in fixed)
            change, left = _regressed(sums["states"], sums["step_slopes"], sums["step_errors"], is_free)
            new |= {"transition": self.transition + change, "transition_cov": _semi_definite(left / sums["steps"])}
        if sums["rows"] > 1e-6:
            is_free = np.array([*["emission" not in fixed] * d, "offset" not in fixed])
            change, left = _regressed(sums["inputs"], sums["slopes"], sums["errors"], is_free)
            new |= {"emission": self.emission + change[:, :d], "offset": self.offset + change[:, d]}
            new["emission_cov"] = _semi_definite(left / sums["rows"], floor)
        shift = sums["starts"] / sums["series"] * ("initial_mean" not in fixed)
        new["initial_mean"] = self.initial_mean + shift
        new["initial_cov"] = _semi_definite(sums["start_errors"] / sums["series"] - np.outer(shift, shift))
        return self._replace(**{name: each for name, each in new.items() if name not in fixed})


def _regressed(inputs: Floats, slopes: Floats, errors: Floats, is_free: np.ndarray) -> tuple[Floats, Floats]:
    """The change in the free coefficients, and the squared errors that it leaves."""
    change, sizes = np.zeros(slopes.shape), np.sqrt(inputs.diagonal()[is_free]).clip(1e-150)
    inverse = np.linalg.pinv(inputs[np.ix_(is_free, is_free)] / sizes / sizes[:, None], hermitian=True)
    change[:, is_free] = slopes[:, is_free] / sizes @ inverse / sizes
    return change, errors - change @ slopes.T


def _semi_definite(matrix: Floats, floor: Floats | None = None) -> Floats:
    """The likeliest covariance that is at least the diagonal `floor`, or else at least 0."""
    sizes = np.sqrt(np.abs(matrix.diagonal()).clip(1e-300) if floor is None else floor + np.abs(matrix.diagonal()))
    least = np.diag(np.zeros(len(matrix)) if floor is None else floor)
    values, vectors = np.linalg.eigh(((matrix + matrix.T) / 2 - least) / sizes / sizes[:, None])
    root = sizes[:, None] * vectors * np.sqrt(values.clip(0))
    return root @ root.T + least


def first_guess(values: Floats, d: int, given: dict[str, Floats], rng: np.random.Generator) -> System:
    """The states are the principal components of a few successive rows, and the matrices are regressions on those."""
    variances, n = spreads(values), values.shape[1]
    offset = given.get("offset", np.zeros(n) if "emission" in given else np.nanmean(values, axis=0))
    filled = np.where(np.isnan(values), np.nanmean(values, axis=0), values) - offset
    if "emission" in given:
        emission, transition = given["emission"], np.eye(d)
        states = filled @ np.linalg.pinv(emission).T
        sizes = np.where(states.var(axis=0) > 0, states.var(axis=0), states.var(axis=0).max() / 100 or 1.0)
        noise, start = np.diag(sizes) / 10, states[0]
    else:
        lags = 2 * -(-d // n) if d > n else 1
        windows = np.hstack([np.roll(filled / np.sqrt(variances), -lag, axis=0) for lag in range(lags)])
        windows += 1e-3 * rng.normal(size=windows.shape)
        scales, directions = (each[..., ::-1][..., :d] for each in np.linalg.eigh(windows.T @ windows / len(windows)))
        states, sizes, start = windows @ directions / np.sqrt(scales.clip(1e-12)), np.ones(d), np.zeros(d)
        emission, transition = filled.T @ states / len(states), states[1:].T @ states[:-1] / len(states)
        noise = _semi_definite(np.eye(d) - transition @ transition.T, np.full(d, 1e-3))
    guess = System(transition, noise, emission, np.diag(variances) / 10, start, 1e4 * np.diag(sizes), offset)
    return guess._replace(**given).check()
