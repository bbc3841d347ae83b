"""A mixture of Gaussians."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from plait.data.measurements.numbers import Measurements
from plait.display.plots import draw_clusters, draw_series
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.inference.exact import exact
from plait.kernels import Floats, Ints
from plait.learning.settings import OnProgress
from plait.tasks.continuous import variational
from plait.tasks.continuous.components import Components, by_k_means, covariance_shape, spreads, variance_floor
from plait.tasks.continuous.model import Columns, ContinuousModel, RunEM, labelled, logs
from plait.tasks.continuous.rows import Shard, Sums
from plait.tasks.continuous.settings import MixtureSettings


class _Mixture(NamedTuple):
    weights: Floats
    means: Floats
    covariances: Floats
    # Under variational Bayes: what stands for the log weights in training, and the KL from the prior.
    terms: Floats | None = None
    divergence: float = 0.0

    @property
    def components(self) -> Components:
        return Components(self.means, self.covariances)

    def graph(self, shard: Shard) -> FactorGraph:
        log_weights = logs(self.weights) if self.terms is None else self.terms
        labels = Variables(self.components.log_densities(shard.values) + log_weights)
        return FactorGraph(labels)._named({"components": labels})

    def solve(self, shard: Shard) -> tuple[Floats, Floats]:
        """Each row's responsibilities, and its log density."""
        q = exact(graph := self.graph(shard))
        return q.marginals(graph["components"]), q.log_partition

    def expect(self, shard: Shard) -> tuple[Sums, float]:
        shares, log_densities = self.solve(shard)
        return self.components.statistics(shard.values, shares), log_densities.sum()

    def shares(self, shard: Shard) -> Floats:
        return self.solve(shard)[0]

    def log_likelihood(self, shard: Shard) -> Floats:
        return self.solve(shard)[1]

    def answers(self, shard: Shard, names: list[str], probabilities: bool = False) -> Columns:
        shares, log_densities = self.solve(shard)
        return labelled("component", shares.argmax(axis=1), shares, probabilities) | {"log_density": log_densities}

    def draw(self, shard: Shard, names: list[str]) -> str:
        labels, covariances = self.shares(shard).argmax(axis=1), self.components.full
        if len(names) > 1:
            return draw_clusters(shard.values[:, :2], labels, self.means[:, :2], covariances[:, :2, :2], names)
        labels = labels[order := np.argsort(shard.values[:, 0])]
        return draw_series(shard.values[order], labels, self.means[labels], covariances[labels, 0] ** 0.5, names)


@dataclass(eq=False)
class GaussianMixture(MixtureSettings, ContinuousModel):
    """Clusters rows of numbers. `X` is an array, a data frame or a CSV file, and NaN is a missing value.

    Args:
        covariance_type: "full", "diag" or "tied".
        estimator: "em", or "vb" for variational Bayes, which empties the components that it does not need.
        tol: training stops when the objective for a row changes by less.
        reg_covar: added to each variance. By default a millionth of the column's.
        n_init: how many starts to take the best of.
        weight_prior: for "vb", the Dirichlet concentration on each weight. By default 1 / `n_components`.
        weights_init, means_init, covariances_init: starting values, in place of those from k-means.
        columns: the names of those to read. By default all but dates.
        reading: what a table leaves open, by the names of the flags: `delimiter`, `decimal`, `header`, `time`,
            `date_order` and `step`.

    Attributes:
        weights_, means_, covariances_, converged_, n_iter_: as in scikit-learn.
        objectives_: the log-likelihood or the ELBO of a row, before each iteration.

    Example:
        >>> np.sort(plait.tasks.GaussianMixture(2).fit([0.9, 1.1, 5.0, 5.2]).means_.ravel()).round(1)
        array([1. , 5.1])
    """

    _kept = ("n_components", "covariance_type", "estimator")
    _has_independent_rows = True

    def fit(self, X: Any, y: Any = None, progress: OnProgress = None) -> Self:
        """`y` is not read."""
        return super().fit(X, None, progress)

    def fit_predict(self, X: Any, y: Any = None) -> Ints:
        return self.fit(X).predict(X)

    def predict(self, X: Any) -> Ints:
        """(rows,): the likeliest component."""
        return self.predict_proba(X).argmax(axis=1)

    def predict_proba(self, X: Any) -> Floats:
        """(rows, K)."""
        return self._by_row("shares", X)

    def score_samples(self, X: Any) -> Floats:
        """(rows,): the log density of each row's observed values."""
        return self._by_row("log_likelihood", X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of a row."""
        return super().score(X)

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion. Lower is better."""
        densities, (k, d) = self.score_samples(X), self.parameters.means.shape
        free = {"full": k * d * (d + 1) // 2, "tied": d * (d + 1) // 2}.get(self.covariance_type, k * d) + k * d + k - 1
        return float(free * np.log(len(densities)) - 2 * densities.sum())

    def sample(self, n_samples: int = 1, random_state: int | None = None) -> tuple[Floats, Ints]:
        """New rows, and the component of each."""
        self._require_training()
        rng = np.random.default_rng(random_state)
        labels = rng.choice(self.n_components, n_samples, p=self.parameters.weights)
        return self.parameters.components.sample(labels, rng), labels

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        k, d = self.n_components, self.n_features_in_
        return {"weights": (k,), "means": (k, d), "covariances": covariance_shape(self.covariance_type, k, d)}

    def _checked(self, arrays: dict[str, Floats]) -> _Mixture:
        return _Mixture(arrays["weights"], *Components.of(arrays, self.covariance_type).check())

    def _starts(self, table: Measurements, rng: np.random.Generator, run_em: RunEM) -> Iterator[_Mixture]:
        given = self._given({name: getattr(self, f"{name}_init") for name in self._shapes()})
        for _ in range(self.n_init):
            is_whole = given.keys() == self._shapes().keys()
            start = self._checked(given if is_whole else by_k_means(table.values, self, given, rng))
            # There is no ELBO until a first step has made a posterior.
            yield run_em(start, 1)[0] if self.estimator == "vb" else start

    def _m_step(self, values: Floats) -> Callable[[_Mixture, Sums], _Mixture]:
        floor, centre, variances = variance_floor(values, self.reg_covar), np.nanmean(values, axis=0), spreads(values)

        def maximise(last: _Mixture, sums: Sums) -> _Mixture:
            if self.estimator == "em":
                return _Mixture(sums["counts"] / sums["counts"].sum(), *last.components.estimated(sums, floor))
            weights, components, terms, divergence = variational.posterior(
                last.components, sums, centre, variances, self.weight_prior or 1 / self.n_components
            )
            return _Mixture(weights, *components, terms, divergence)

        return maximise
