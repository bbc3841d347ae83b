"""A linear dynamical system, learnt by EM on a `GaussianChain`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.data.measurements.numbers import Measurements
from plait.errors import InputError
from plait.factors.gaussian_chain.structure import Forecast
from plait.kernels import Floats
from plait.tasks.base.settings import learnt
from plait.tasks.continuous.components import spreads
from plait.tasks.continuous.model import Columns, ContinuousModel, RunEM, joined
from plait.tasks.continuous.rows import Sums, each_series
from plait.tasks.continuous.settings import LinearSystemSettings
from plait.tasks.continuous.systems import System, first_guess, signal_columns


@dataclass(eq=False)
class LinearSystem(LinearSystemSettings, ContinuousModel):
    """Smooths, fills in and forecasts a series. `X`, and the arguments that are not listed, are as for `GaussianHMM`.

    Args:
        n_states: D. By default that of any given matrix, or else the number of columns.
        transition, transition_cov, emission, emission_cov, initial_mean, initial_cov: starting values, as for
            `GaussianChain`. By default the first state has a broad prior.
        offset: (N,), added to each observation. By default the columns' means, or 0 if `emission` is given.
        fixed: the names of those that training leaves alone. It always leaves `offset`.
        learn_start: also learn `initial_mean` and `initial_cov`, which takes many series.
        local_level: fix `transition` and `emission` at the identity, so that each column is a random walk under noise.

    Attributes:
        Each of those arrays, with a trailing underscore; and converged_, n_iter_ and objectives_.

    Example:
        >>> level = plait.tasks.LinearSystem(local_level=True)
        >>> level.fit([1.0, 2.0, np.nan, 4.0, 5.0]).predict([1.0, np.nan, 3.0]).round(1).ravel()
        array([1., 2., 3.])
    """

    n_states_: int = learnt(0)
    _forecasts_every_series: bool = learnt(True)

    _kept = ("n_states_", "_forecasts_every_series")
    _file_options = ("forecast",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := self._fixed - set(System._fields):
            raise InputError(f"{min(unknown)!r} cannot be fixed; the parameters are {', '.join(System._fields)}")

    def predict(self, X: Any, lengths: Any = None) -> Floats:
        """(rows, N): the observations without their noise, and with their gaps filled."""
        return self.transform(X, lengths) @ self.parameters.emission.T + self.parameters.offset

    def transform(self, X: Any, lengths: Any = None) -> Floats:
        """(rows, D): the smoothed states."""
        return self._by_row("states", X, lengths)

    def forecast(self, X: Any, steps: int) -> Forecast:
        """`means` (steps, N) and `covariances` (steps, N, N) of the rows that would follow the last series of `X`."""
        last = each_series(self._read(X))[-1]
        return self.parameters.forecast(last, steps)

    def _added(self, table: Measurements, forecast: int = 0, **options: Any) -> tuple[Columns, list[Any]]:
        columns, rows_ahead = super()._added(table, **options)
        parts, continued = [columns], each_series(table) if forecast else []
        for series in continued if self._forecasts_every_series else continued[-1:]:
            rows_ahead += table.rows_ahead(series.number, forecast, is_named=self._forecasts_every_series)
            means, covariances = self.parameters.forecast(series, forecast)
            parts.append(signal_columns(self._names, means, covariances.diagonal(axis1=1, axis2=2) ** 0.5))
        return joined(parts), rows_ahead

    @property
    def _fixed(self) -> set[str]:
        names = {self.fixed} if isinstance(self.fixed, str) else set(self.fixed)
        names |= {"transition", "emission"} if self.local_level else set()
        return names | {"offset", *(() if self.learn_start else ("initial_mean", "initial_cov"))}

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return System.shapes(self.n_states_, self.n_features_in_)

    def _checked(self, arrays: dict[str, Floats]) -> System:
        return System(**arrays).check()

    def _starts(self, table: Measurements, rng: np.random.Generator, run_em: RunEM) -> Iterator[System]:
        given = {name: getattr(self, name) for name in System._fields}
        if self.local_level:
            if self.n_states not in (None, self.n_features_in_):
                raise InputError("a local level has one state for each column")
            given |= dict.fromkeys(("transition", "emission"), np.eye(self.n_features_in_))
        over_states = (array for name, array in given.items() if name not in ("emission_cov", "offset"))
        sizes = (np.shape(array)[-1] for array in over_states if np.ndim(array))
        self.n_states_ = self.n_states or next(sizes, self.n_features_in_)
        yield first_guess(table.values, self.n_states_, self._given(given), rng)

    def _m_step(self, values: Floats) -> Callable[[System, Sums], System]:
        floor = 1e-12 * spreads(values)
        return lambda last, sums: last.estimated(sums, self._fixed, floor)
