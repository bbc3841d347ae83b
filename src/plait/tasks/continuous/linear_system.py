"""A linear dynamical system, learnt by EM on a `GaussianChain`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from plait.data.measurements.numbers import Measurements
from plait.display.plots import draw_series
from plait.errors import InputError
from plait.factors.gaussian_chain.structure import Forecast
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats
from plait.learning.settings import OnProgress
from plait.store.model_file import ModelState
from plait.tasks.base.settings import learnt
from plait.tasks.continuous.components import spreads
from plait.tasks.continuous.model import ContinuousModel, Sums
from plait.tasks.continuous.rows import Shard, by_row, in_shards
from plait.tasks.continuous.settings import LinearSystemSettings
from plait.tasks.continuous.systems import System, first_guess


def _expect(context: tuple[None, System], shard: Shard) -> tuple[Sums, float]:
    chain = context[1].chain(*shard)
    return context[1].statistics(chain, *shard, np.ones(len(shard[0]))), chain.log_partition.sum()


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

    _kept = ("n_states",)
    _file_options = ("forecast",)
    _forecasts_every_series: bool = learnt(True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := self._fixed - set(System._fields):
            raise InputError(f"{min(unknown)!r} cannot be fixed; the parameters are {', '.join(System._fields)}")

    @property
    def _fixed(self) -> set[str]:
        names = {self.fixed} if isinstance(self.fixed, str) else set(self.fixed)
        names |= {"transition", "emission"} if self.local_level else set()
        return names | {"offset", *(() if self.learn_start else ("initial_mean", "initial_cov"))}

    def fit(self, X: Any, lengths: Any = None, progress: OnProgress = None) -> Self:
        table, given = self._read_training(X, lengths), {name: getattr(self, name) for name in System._fields}
        if self.local_level:
            if self.n_states not in (None, self.n_features_in_):
                raise InputError("a local level has one state for each column")
            given |= dict.fromkeys(("transition", "emission"), np.eye(self.n_features_in_))
        sizes = [
            np.shape(each)[-1]
            for name, each in given.items()
            if np.ndim(each) and name not in ("emission_cov", "offset")
        ]
        self.n_states_ = self.n_states or [*sizes, self.n_features_in_][0]
        start = first_guess(table.values, self.n_states_, self._given(given), self._new_generator())
        floor = 1e-12 * spreads(table.values)
        return self._keep(
            *self._run_em(
                start, in_shards(table), _expect, lambda sums, last: last.estimated(sums, self._fixed, floor), progress
            )
        )

    def graph(self, inputs: Any, lengths: Any = None) -> FactorGraph:
        """A graph with an item for each series, and the `GaussianChain` "states"."""
        table = self._read(inputs, lengths)
        return FactorGraph(chain := self.parameters.chain(table.values, table.lengths))._named({"states": chain})

    def predict(self, X: Any, lengths: Any = None) -> Floats:
        """(rows, N): the observations without their noise, and with their gaps filled."""
        table = self._read(X, lengths)
        return table.by_row(self._signal(table)[0])

    def transform(self, X: Any, lengths: Any = None) -> Floats:
        """(rows, D): the smoothed states."""
        table = self._read(X, lengths)
        return table.by_row(self._signal(table)[2])

    def forecast(self, X: Any, steps: int) -> Forecast:
        """`means` (steps, N) and `covariances` (steps, N, N) of the rows that would follow the last series of `X`."""
        table = self._read(X)
        return self._forecast(table.values[-table.lengths[-1] :], steps)

    def _forecast(self, series: Floats, steps: int) -> Forecast:
        means, covariances = self.parameters.chain(series, np.array([len(series)])).forecast(steps)
        return Forecast(means[0] + self.parameters.offset, covariances[0])

    def _signal(self, table: Measurements) -> tuple[Floats, Floats, Floats]:
        """Its mean and standard deviation, and the states."""
        own, chains = self.parameters, [self.parameters.chain(*each) for each in in_shards(table)]
        states, covariances = (
            np.concatenate([by_row(getattr(each, name), each.lengths) for each in chains])
            for name in ("means", "covariances")
        )
        variances = np.einsum("nd,rde,ne->rn", own.emission, covariances, own.emission, optimize=True)
        return states @ own.emission.T + own.offset, np.sqrt(variances.clip(0)), states

    def _added(self, table: Measurements, forecast: int = 0) -> tuple[dict[str, np.ndarray], list[Any]]:
        parts, rows_ahead = [self._all_answers(table, False)], []
        series = list(enumerate(np.split(table.values, table.lengths.cumsum()[:-1]))) if forecast else []
        for number, values in series if self._forecasts_every_series else series[-1:]:
            rows_ahead += table.rows_ahead(number, forecast, is_named=self._forecasts_every_series)
            means, covariances = self._forecast(values, forecast)
            parts.append(self._columns(means, covariances.diagonal(axis1=1, axis2=2) ** 0.5))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, rows_ahead

    def _columns(self, means: Floats, deviations: Floats) -> dict[str, np.ndarray]:
        kinds = {"mean": means, "sd": deviations}
        return {f"{name}_{kind}": own[:, at] for at, name in enumerate(self._names) for kind, own in kinds.items()}

    def _saved(self) -> ModelState:
        saved = super()._saved()
        saved.settings["forecasts_every_series"] = self._forecasts_every_series
        return saved

    @classmethod
    def _restored(cls, saved: ModelState) -> Self:
        model = super()._restored(saved)
        model._forecasts_every_series = saved.flag("forecasts_every_series")
        return model

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return System.shapes(self.n_states_, self.n_features_in_)

    def _checked(self, arrays: dict[str, Floats]) -> System:
        return System(**arrays).check()

    def _log_likelihood(self, table: Measurements) -> float:
        return float(sum(self.parameters.chain(*each).log_partition.sum() for each in in_shards(table)))

    def _answers(self, table: Measurements, probabilities: bool) -> dict[str, np.ndarray]:
        return self._columns(*self._signal(table)[:2])

    def _draw(self, table: Measurements) -> str:
        return draw_series(table.values, np.zeros(len(table.values), int), *self._signal(table)[:2], self._names)
