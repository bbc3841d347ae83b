"""A hidden Markov model with Gaussian emissions, by Baum-Welch on a `Chain`."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from plait.data.measurements.numbers import Measurements
from plait.display.plots import draw_series
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats, Ints
from plait.learning.settings import OnProgress
from plait.tasks.continuous.components import Components, by_k_means, covariance_shape, variance_floor
from plait.tasks.continuous.model import ContinuousModel, Sums, check_shares, labelled, logs, normalised
from plait.tasks.continuous.rows import Shard, by_row, by_series, in_shards
from plait.tasks.continuous.settings import GaussianHMMSettings

# Rows at a time, so that their temporaries stay in the processor's cache.
_RUN = 8_192


class _Hmm(NamedTuple):
    startprob: Floats
    transmat: Floats
    means: Floats
    covariances: Floats
    kind: str

    @property
    def components(self) -> Components:
        return Components.of(self.means, self.covariances, self.kind)

    def chain(self, values: Floats, lengths: Ints) -> Chain:
        scores = np.concatenate(
            [self.components.log_densities(values[at : at + _RUN]) for at in range(0, len(values), _RUN)]
        )
        scores[lengths.cumsum() - lengths] += logs(self.startprob)
        return Chain(by_series(scores, lengths), logs(self.transmat), lengths)


def _expect(context: tuple[None, _Hmm], shard: Shard) -> tuple[Sums, float]:
    (_, model), (values, lengths) = context, shard
    shares = by_row((chain := model.chain(values, lengths)).marginals, lengths)
    sums = Sums(starts=chain.marginals[:, 0].sum(axis=0), steps=chain.transition_marginals)
    for at in range(0, len(values), _RUN):
        sums.add(model.components.statistics(values[at : at + _RUN], shares[at : at + _RUN]))
    return sums, chain.log_partition.sum()


@dataclass(eq=False)
class GaussianHMM(GaussianHMMSettings, ContinuousModel):
    """Finds the states that a series of measurements moves between.

    `X` is (steps, columns), with `lengths` if it is several series end to end; or (series, steps, columns); or a data
    frame or a CSV file. NaN is a missing value. A column or index of dates orders the rows, and an absent date is a
    missing step. Answers are for the rows as given. Arguments that are not listed are as for `GaussianMixture`.

    Args:
        transmat_prior: the Dirichlet concentration on each transition. Under 1, it removes those that are hardly used.
        startprob_init, transmat_init: a probability of 0 here stays 0, as in a left-to-right model.
        series: the name of a column. The rows that have one value there are a series.

    Attributes:
        startprob_, transmat_, means_, covariances_, converged_, n_iter_, objectives_
    """

    _kept = ("n_components", "covariance_type")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.transmat_prior < np.inf:
            raise InputError(f"transmat_prior must be above 0, not {self.transmat_prior}")

    def fit(self, X: Any, lengths: Any = None, progress: OnProgress = None) -> Self:
        table, rng, k = self._read_training(X, lengths), self._new_generator(), self.n_components
        given = self._given({name: getattr(self, f"{name}_init") for name in self._shapes()})
        floor, shape = variance_floor(table.values, self.reg_covar), self._shapes()["covariances"]

        def estimate(sums: Sums, last: _Hmm) -> _Hmm:
            own, steps = last.components.estimated(sums, floor), (sums["steps"] + self.transmat_prior - 1).clip(0)
            transitions = normalised(steps * (last.transmat > 0), last.transmat)
            # A few series say little of where the next will start, so no start that was possible is ruled out.
            starts = normalised(sums["starts"] + 1e-12 * (last.startprob > 0), last.startprob)
            return _Hmm(starts, transitions, own.means, own.covariances.reshape(shape), last.kind)

        def run() -> tuple[_Hmm, list[float]]:
            arrays = {"startprob": np.full(k, 1 / k), "transmat": (np.eye(k) + 1 / k) / 2}
            if not {"means", "covariances"} <= given.keys():
                own = by_k_means(table.values, k, self.covariance_type, floor, given.get("means"), rng)[0]
                arrays |= {"means": own.means, "covariances": own.covariances.reshape(shape)}
            return self._run_em(self._checked(arrays | given), in_shards(table), _expect, estimate, progress)

        return self._keep(*max((run() for _ in range(self.n_init)), key=lambda each: each[1][-1]))

    def graph(self, inputs: Any, lengths: Any = None) -> FactorGraph:
        """A graph with an item for each series, and the `Chain` "states"."""
        table = self._read(inputs, lengths)
        return FactorGraph(chain := self.parameters.chain(table.values, table.lengths))._named({"states": chain})

    def predict(self, X: Any, lengths: Any = None) -> Ints:
        """(rows,): the likeliest path of states."""
        table = self._read(X, lengths)
        return table.by_row(self._of_chains(table, "argmax")[0])

    def predict_proba(self, X: Any, lengths: Any = None) -> Floats:
        """(rows, K), given the whole series."""
        table = self._read(X, lengths)
        return table.by_row(self._of_chains(table, "marginals")[0])

    def sample(self, n_samples: int = 1, random_state: int | None = None) -> tuple[Floats, Ints]:
        """A new series, and its states."""
        self._require_training()
        own, rng = self.parameters, np.random.default_rng(random_state)
        prior = Chain(np.zeros((1, n_samples, self.n_components)), logs(own.transmat), start=logs(own.startprob))
        return own.components.sample(states := prior.sample(1, rng)[0, 0], rng), states

    def _of_chains(self, table: Measurements, *names: str) -> list[Any]:
        chains = [self.parameters.chain(*each) for each in in_shards(table)]
        return [np.concatenate([by_row(getattr(each, name), each.lengths) for each in chains]) for name in names]

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        k, d = self.n_components, self.n_features_in_
        return {
            "startprob": (k,),
            "transmat": (k, k),
            "means": (k, d),
            "covariances": covariance_shape(self.covariance_type, k, d),
        }

    def _checked(self, arrays: dict[str, Floats]) -> _Hmm:
        for name in ("startprob", "transmat"):
            check_shares(name, arrays[name])
        (model := _Hmm(**arrays, kind=self.covariance_type)).components.check()
        return model

    def _log_likelihood(self, table: Measurements) -> float:
        return float(sum(self.parameters.chain(*each).log_partition.sum() for each in in_shards(table)))

    def _answers(self, table: Measurements, probabilities: bool) -> dict[str, np.ndarray]:
        states, shares = self._of_chains(table, "argmax", "marginals")
        return labelled("state", states, shares, probabilities)

    def _draw(self, table: Measurements) -> str:
        [states], own = self._of_chains(table, "argmax"), self.parameters.components
        return draw_series(
            table.values, states, own.means[states], own.full.diagonal(axis1=1, axis2=2)[states] ** 0.5, self._names
        )
