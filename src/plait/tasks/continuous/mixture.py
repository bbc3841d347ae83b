"""A mixture of Gaussians."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from plait.data.measurements.numbers import Measurements
from plait.display.plots import draw_clusters, draw_series
from plait.errors import InputError
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Variables
from plait.inference.exact import exact
from plait.kernels import Floats, Ints
from plait.learning.settings import OnProgress
from plait.tasks.continuous import variational
from plait.tasks.continuous.components import (
    Components,
    by_k_means,
    covariance_shape,
    spreads,
    variance_floor,
)
from plait.tasks.continuous.model import ContinuousModel, Sums, check_shares, labelled, logs
from plait.tasks.continuous.rows import Shard, in_shards
from plait.tasks.continuous.settings import MixtureSettings


class _Mixture(NamedTuple):
    weights: Floats
    means: Floats
    covariances: Floats
    kind: str
    # Under variational Bayes: what stands for the log weights in training, and the KL from the prior.
    terms: Floats | None = None
    divergence: float = 0.0

    @property
    def components(self) -> Components:
        return Components.of(self.means, self.covariances, self.kind)

    def with_components(self, own: Components) -> "_Mixture":
        return self._replace(
            means=own.means, covariances=own.covariances[0] if self.kind == "tied" else own.covariances
        )

    def labels(self, values: Floats) -> Variables:
        return Variables(
            self.components.log_densities(values) + (logs(self.weights) if self.terms is None else self.terms)
        )


def _expect(context: tuple[None, _Mixture], shard: Shard) -> tuple[Sums, float]:
    q = exact(labels := context[1].labels(shard[0]))  # type: ignore[arg-type]
    return context[1].components.statistics(shard[0], q.marginals(labels)), q.log_partition.sum()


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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weight_prior is not None and not 0 < self.weight_prior < np.inf:
            raise InputError(f"weight_prior must be above 0, not {self.weight_prior}")

    def fit(self, X: Any, y: Any = None, progress: OnProgress = None) -> Self:
        """`y` is not read."""
        table, rng = self._read_training(X, None), self._new_generator()
        given = self._given({name: getattr(self, f"{name}_init") for name in self._shapes()})
        floor, centre, variances = (
            variance_floor(table.values, self.reg_covar),
            np.nanmean(table.values, 0),
            spreads(table.values),
        )

        def estimate(sums: Sums, last: _Mixture) -> _Mixture:
            if self.estimator == "em":
                shares = sums["counts"] / sums["counts"].sum()
                return last.with_components(last.components.estimated(sums, floor))._replace(weights=shares)
            weights, own, terms, divergence = variational.posterior(
                last.components, sums, centre, variances, self.weight_prior or 1 / self.n_components
            )
            return last.with_components(own)._replace(weights=weights, terms=terms, divergence=divergence)

        def run() -> tuple[_Mixture, list[float]]:
            arrays = given
            if len(given) < len(self._shapes()):
                own, weights = by_k_means(
                    table.values, self.n_components, self.covariance_type, floor, given.get("means"), rng
                )
                arrays = (
                    dict(
                        zip(
                            self._shapes(), (weights, own.means, own.covariances.reshape(self._shapes()["covariances"]))
                        )
                    )
                    | given
                )
            return self._run_em(
                self._checked(arrays), in_shards(table, are_independent=True), _expect, estimate, progress
            )

        best, objectives = max((run() for _ in range(self.n_init)), key=lambda each: each[1][-1])
        # The first objective of variational Bayes is that of a start with no posterior, and so is no ELBO.
        return self._keep(best._replace(terms=None), objectives[self.estimator == "vb" and len(objectives) > 1 :])

    def fit_predict(self, X: Any, y: Any = None) -> Ints:
        return self.fit(X).predict(X)

    def graph(self, inputs: Any) -> FactorGraph:
        """A graph with an item for each row, and the `Variables` "components" (rows,)."""
        values = self._read(inputs).values
        return FactorGraph(labels := self.parameters.labels(values))._named({"components": labels})

    def predict(self, X: Any) -> Ints:
        """(rows,): the likeliest component."""
        return self.predict_proba(X).argmax(axis=1)

    def predict_proba(self, X: Any) -> Floats:
        """(rows, K)."""
        return self._solve(self._read(X))[1]

    def score_samples(self, X: Any) -> Floats:
        """(rows,): the log density of each row's observed values."""
        return self._solve(self._read(X))[0]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of a row."""
        return float(self.score_samples(X).mean())

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion. Lower is better."""
        (k, d), densities = self.parameters.means.shape, self.score_samples(X)
        free = {"full": k * d * (d + 1) // 2, "tied": d * (d + 1) // 2}.get(self.covariance_type, k * d) + k * d + k - 1
        return float(free * np.log(len(densities)) - 2 * densities.sum())

    def sample(self, n_samples: int = 1, random_state: int | None = None) -> tuple[Floats, Ints]:
        """New rows, and the component of each."""
        self._require_training()
        labels = (rng := np.random.default_rng(random_state)).choice(
            self.n_components, n_samples, p=self.parameters.weights
        )
        return self.parameters.components.sample(labels, rng), labels

    def _solve(self, table: Measurements) -> tuple[Floats, Floats]:
        blocks = [self.parameters.labels(values) for values, _ in in_shards(table, are_independent=True)]
        results = [(q.log_partition, q.marginals(each)) for each in blocks for q in [exact(each)]]
        return np.concatenate([each for each, _ in results]), np.concatenate([each for _, each in results])

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        k, d = self.n_components, self.n_features_in_
        return {"weights": (k,), "means": (k, d), "covariances": covariance_shape(self.covariance_type, k, d)}

    def _checked(self, arrays: dict[str, Floats]) -> _Mixture:
        check_shares("weights", arrays["weights"])
        (
            mixture := _Mixture(arrays["weights"], arrays["means"], arrays["covariances"], self.covariance_type)
        ).components.check()
        return mixture

    def _log_likelihood(self, table: Measurements) -> float:
        return float(self._solve(table)[0].sum())

    def _answers(self, table: Measurements, probabilities: bool) -> dict[str, np.ndarray]:
        densities, shares = self._solve(table)
        return labelled("component", shares.argmax(axis=1), shares, probabilities) | {"log_density": densities}

    def _draw(self, table: Measurements) -> str:
        labels, own = self._solve(table)[1].argmax(axis=1), self.parameters.components
        if self.n_features_in_ > 1:
            return draw_clusters(table.values[:, :2], labels, own.means[:, :2], own.full[:, :2, :2], self._names)
        order = np.argsort(table.values[:, 0])
        return draw_series(
            table.values[order], labels[order], own.means[labels[order]], own.full[labels[order], 0] ** 0.5, self._names
        )
