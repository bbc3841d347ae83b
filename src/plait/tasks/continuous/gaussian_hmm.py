"""A hidden Markov model with Gaussian emissions, by Baum-Welch on a `Chain`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.data.measurements.numbers import Measurements
from plait.display.plots import draw_series
from plait.factors.chain import Chain
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats, Ints
from plait.tasks.continuous.components import Components, by_k_means, covariance_shape, variance_floor
from plait.tasks.continuous.model import Columns, ContinuousModel, RunEM, labelled, logs, normalised
from plait.tasks.continuous.rows import Shard, Sums
from plait.tasks.continuous.settings import GaussianHMMSettings

# Rows at a time, so that their temporaries stay in the processor's cache.
_RUN = 8_192


class _Hmm(NamedTuple):
    startprob: Floats
    transmat: Floats
    means: Floats
    covariances: Floats

    @property
    def components(self) -> Components:
        return Components(self.means, self.covariances)

    def chain(self, shard: Shard) -> Chain:
        runs = (shard.values[at : at + _RUN] for at in range(0, len(shard.values), _RUN))
        scores = np.concatenate(list(map(self.components.log_densities, runs)))
        scores[shard.lengths.cumsum() - shard.lengths] += logs(self.startprob)
        return Chain(shard.by_series(scores), logs(self.transmat), shard.lengths)

    def graph(self, shard: Shard) -> FactorGraph:
        return FactorGraph(chain := self.chain(shard))._named({"states": chain})

    def expect(self, shard: Shard) -> tuple[Sums, float]:
        shares = shard.by_row((chain := self.chain(shard)).marginals)
        sums = Sums(starts=chain.marginals[:, 0].sum(axis=0), steps=chain.transition_marginals)
        for at in range(0, len(shares), _RUN):
            sums.add(self.components.statistics(shard.values[at : at + _RUN], shares[at : at + _RUN]))
        return sums, chain.log_partition.sum()

    def path(self, shard: Shard) -> Ints:
        return shard.by_row(self.chain(shard).argmax)

    def shares(self, shard: Shard) -> Floats:
        return shard.by_row(self.chain(shard).marginals)

    def log_likelihood(self, shard: Shard) -> Floats:
        return self.chain(shard).log_partition

    def answers(self, shard: Shard, names: list[str], probabilities: bool = False) -> Columns:
        chain = self.chain(shard)
        return labelled("state", shard.by_row(chain.argmax), shard.by_row(chain.marginals), probabilities)

    def draw(self, shard: Shard, names: list[str]) -> str:
        states, deviations = self.path(shard), self.components.full.diagonal(axis1=1, axis2=2) ** 0.5
        return draw_series(shard.values, states, self.means[states], deviations[states], names)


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

    def predict(self, X: Any, lengths: Any = None) -> Ints:
        """(rows,): the likeliest path of states."""
        return self._by_row("path", X, lengths)

    def predict_proba(self, X: Any, lengths: Any = None) -> Floats:
        """(rows, K), given the whole series."""
        return self._by_row("shares", X, lengths)

    def sample(self, n_samples: int = 1, random_state: int | None = None) -> tuple[Floats, Ints]:
        """A new series, and its states."""
        self._require_training()
        hmm, rng = self.parameters, np.random.default_rng(random_state)
        prior = Chain(np.zeros((1, n_samples, self.n_components)), logs(hmm.transmat), start=logs(hmm.startprob))
        return hmm.components.sample(states := prior.sample(1, rng)[0, 0], rng), states

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        k, d = self.n_components, self.n_features_in_
        emissions = {"means": (k, d), "covariances": covariance_shape(self.covariance_type, k, d)}
        return {"startprob": (k,), "transmat": (k, k), **emissions}

    def _checked(self, arrays: dict[str, Floats]) -> _Hmm:
        return _Hmm(arrays["startprob"], arrays["transmat"], *Components.of(arrays, self.covariance_type).check())

    def _starts(self, table: Measurements, rng: np.random.Generator, run_em: RunEM) -> Iterator[_Hmm]:
        k, given = self.n_components, self._given({name: getattr(self, f"{name}_init") for name in self._shapes()})
        given = {"startprob": np.full(k, 1 / k), "transmat": (np.eye(k) + 1 / k) / 2} | given
        for _ in range(self.n_init):
            is_whole = given.keys() == self._shapes().keys()
            yield self._checked(given if is_whole else by_k_means(table.values, self, given, rng))

    def _m_step(self, values: Floats) -> Callable[[_Hmm, Sums], _Hmm]:
        floor = variance_floor(values, self.reg_covar)

        def maximise(last: _Hmm, sums: Sums) -> _Hmm:
            transitions = normalised((sums["steps"] + self.transmat_prior - 1).clip(0), last.transmat, least=0.0)
            components = last.components.estimated(sums, floor)
            return _Hmm(normalised(sums["starts"], last.startprob), transitions, *components)

        return maximise
