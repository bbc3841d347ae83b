"""The parameters of a linear system, and their M step (Shumway and Stoffer 1982): two regressions on expected moments.

    transition = E[x_{t+1} x_tᵀ] E[x_t x_tᵀ]⁻¹            emission = E[y_t x_tᵀ] E[x_t x_tᵀ]⁻¹

Each covariance is the mean square of what its regression leaves. The statistics are of the errors under the last
parameters, so that a small noise on a large state keeps its precision.
"""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from plait.display.plots import draw_series
from plait.factors.gaussian_chain import GaussianChain
from plait.factors.gaussian_chain.structure import Forecast
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats
from plait.tasks.continuous.components import regression_on_seen, spreads
from plait.tasks.continuous.model import Columns
from plait.tasks.continuous.rows import Shard, Sums, by_pattern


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

    def chain(self, shard: Shard) -> GaussianChain:
        return GaussianChain(shard.by_series(shard.values - self.offset), *self[:6], shard.lengths)

    def check(self) -> "System":
        self.chain(Shard(self.offset[None], np.ones(1, dtype=np.int64)))
        return self

    def graph(self, shard: Shard) -> FactorGraph:
        return FactorGraph(chain := self.chain(shard))._named({"states": chain})

    def expect(self, shard: Shard) -> tuple[Sums, float]:
        return self.statistics(chain := self.chain(shard), shard, np.ones(len(shard.values))), chain.log_partition.sum()

    def states(self, shard: Shard) -> Floats:
        return shard.by_row(self.chain(shard).means)

    def signal(self, shard: Shard) -> tuple[Floats, Floats]:
        """The means and standard deviations of the observations without their noise."""
        chain = self.chain(shard)
        states, covariances = shard.by_row(chain.means), shard.by_row(chain.covariances)
        variances = np.einsum("nd,rde,ne->rn", self.emission, covariances, self.emission, optimize=True)
        return states @ self.emission.T + self.offset, np.sqrt(variances.clip(0))

    def forecast(self, series: Shard, steps: int) -> Forecast:
        means, covariances = self.chain(series).forecast(steps)
        return Forecast(means[0] + self.offset, covariances[0])

    def log_likelihood(self, shard: Shard) -> Floats:
        return self.chain(shard).log_partition

    def answers(self, shard: Shard, names: list[str]) -> Columns:
        return signal_columns(names, *self.signal(shard))

    def draw(self, shard: Shard, names: list[str]) -> str:
        return draw_series(shard.values, np.zeros(len(shard.values), int), *self.signal(shard), names)

    def statistics(self, chain: Any, shard: Shard, weights: Floats) -> Sums:
        """From a smoothed chain. `weights` (rows,) say how far each observation is this system's."""
        means, covariances, pairs, values = chain.means, chain.covariances, shard.is_live[:, 1:], shard.values
        before, errors = means[:, :-1][pairs], (means[:, 1:] - means[:, :-1] @ self.transition.T)[pairs]
        moments = covariances[:, :-1], chain.cross_covariances, covariances[:, 1:]
        spread, cross, later = (moment[pairs].sum(axis=0) for moment in moments)
        slope = cross - self.transition @ spread
        sums = Sums(steps=len(errors), states=before.T @ before + spread, step_slopes=errors.T @ before + slope)
        sums["step_errors"] = errors.T @ errors + later - slope @ self.transition.T - self.transition @ cross.T
        starts = means[:, 0] - self.initial_mean
        sums.update(series=len(starts), starts=starts.sum(axis=0))
        sums["start_errors"] = starts.T @ starts + covariances[:, 0].sum(axis=0)

        means, covariances = shard.by_row(means), shard.by_row(covariances)
        for is_seen, rows in by_pattern(values):
            # A row with no values says nothing of the emission.
            shares = weights[rows] if is_seen.any() else np.zeros_like(weights[rows])
            slopes, unknown = regression_on_seen(self.emission_cov, is_seen)
            inputs, through = np.column_stack([means[rows], np.ones(len(shares))]), slopes @ self.emission[is_seen]
            errors = (values[rows] - self.offset - means[rows] @ self.emission.T)[:, is_seen] @ slopes.T
            spread = np.tensordot(shares, covariances[rows], 1)
            part = {"rows": shares.sum(), "inputs": (inputs.T * shares) @ inputs + np.pad(spread, (0, 1))}
            part["slopes"] = (errors.T * shares) @ inputs - np.pad(through @ spread, [(0, 0), (0, 1)])
            part["errors"] = (errors.T * shares) @ errors + through @ spread @ through.T + unknown * shares.sum()
            sums.add(part)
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
        shift = np.zeros(d) if "initial_mean" in fixed else sums["starts"] / sums["series"]
        new["initial_mean"] = self.initial_mean + shift
        new["initial_cov"] = _semi_definite(sums["start_errors"] / sums["series"] - np.outer(shift, shift))
        return self._replace(**{name: array for name, array in new.items() if name not in fixed})


def signal_columns(names: list[str], means: Floats, deviations: Floats) -> Columns:
    kinds = {"mean": means, "sd": deviations}
    return {f"{name}_{kind}": table[:, at] for at, name in enumerate(names) for kind, table in kinds.items()}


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
        scales, directions = (part[..., ::-1][..., :d] for part in np.linalg.eigh(windows.T @ windows / len(windows)))
        states, sizes, start = windows @ directions / np.sqrt(scales.clip(1e-12)), np.ones(d), np.zeros(d)
        emission, transition = filled.T @ states / len(states), states[1:].T @ states[:-1] / len(states)
        noise = _semi_definite(np.eye(d) - transition @ transition.T, np.full(d, 1e-3))
    guess = System(transition, noise, emission, np.diag(variances) / 10, start, 1e4 * np.diag(sizes), offset)
    return guess._replace(**given).check()
