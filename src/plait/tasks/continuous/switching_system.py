"""A switching state-space model (Ghahramani and Hinton 2000): linear systems run, and a regime says which is seen.

    p = Chain(s) ∏_m GaussianChain(x^m) ∏_t N(y_t | emission_m x_t^m + offset_m, emission_cov_m), with m = s_t

The log of the last factor is linear in the regime and in the moments of a state, so it is a `Table`. Mean field then
keeps every chain whole: forward-backward and the Kalman smoothers take turns, each with the others' expected scores.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.data.measurements.numbers import Measurements
from plait.display.plots import draw_series
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.factors.gaussian_chain import GaussianChain
from plait.factors.table import Table
from plait.graph.factor_graph import FactorGraph
from plait.inference.mean_field import mean_field
from plait.kernels import Floats, Ints
from plait.tasks.base.settings import learnt
from plait.tasks.continuous.components import spreads
from plait.tasks.continuous.gaussian_hmm import GaussianHMM
from plait.tasks.continuous.model import Columns, ContinuousModel, RunEM, labelled, logs, normalised
from plait.tasks.continuous.rows import Shard, Sums, by_pattern, in_shards
from plait.tasks.continuous.settings import SwitchingSystemSettings
from plait.tasks.continuous.systems import System, first_guess

# Mean field clings to its start. So one start weighs the observations in by these steps, as the paper does.
_ANNEALING = np.geomspace(0.02, 0.8, 8)
_ROUNDS, _WARM_UP = 20, 15
_PARAMETERS = ("startprob", "transmat", *System._fields)


class _Switching(NamedTuple):
    """The fields of `System`, each with the regimes first."""

    startprob: Floats
    transmat: Floats
    transition: Floats
    transition_cov: Floats
    emission: Floats
    emission_cov: Floats
    initial_mean: Floats
    initial_cov: Floats
    offset: Floats
    # In training: for each shard by its number, the regimes' marginals that the last E step left. While those are
    # held, the systems are fitted to them.
    last_shares: Mapping[int, Floats] = {}
    is_held: bool = False

    @property
    def systems(self) -> list[System]:
        return [System(*arrays) for arrays in zip(*(getattr(self, name) for name in System._fields))]

    def regimes(self, scores: Floats, lengths: Ints) -> Chain:
        return Chain(scores, logs(self.transmat), lengths, start=logs(self.startprob))

    def graph(self, shard: Shard, weight: float = 1.0) -> FactorGraph:
        """The smoothers come first, so that a start needs only the regimes' marginals."""
        shape, (count, _, d) = shard.is_live.shape, self.emission.shape
        regimes, chains, tables = self.regimes(np.zeros((*shape, count)), shard.lengths), [], []
        for number, system in enumerate(self.systems):
            unobserved = system._replace(emission=np.zeros((0, d)), emission_cov=np.zeros((0, 0)))
            chains.append(GaussianChain(np.zeros((*shape, 0)), *unobserved[:6], shard.lengths))
            scores = np.zeros((*shape, count, (d + 1) ** 2))
            scores[:, :, number] = weight * shard.by_series(_log_density(system, shard.values))
            tables.append(Table(scores, regimes.variables, chains[-1].variables))
        names = {"regimes": regimes, **{f"states_{number}": chain for number, chain in enumerate(chains)}}
        return FactorGraph(*chains, regimes, *tables)._named(names)

    def solve(self, shard: Shard) -> tuple[FactorGraph, Any]:
        """With no start, each series takes the better of two: annealing, and how well each system alone predicts."""
        graph, start = self.graph(shard), self.last_shares.get(shard.number)
        if start is not None and self.is_held:
            return graph, mean_field(graph.observe(graph["regimes"], start.argmax(axis=2)), 1)
        if start is not None:
            return graph, _mean_field_from(start, graph, 2)
        predicted = np.stack([system.chain(shard)._filtered.terms for system in self.systems], axis=2)
        by_prediction, annealed = (
            self.regimes(scores, shard.lengths).marginals for scores in (predicted, 0 * predicted)
        )
        for cooler in (self.graph(shard, weight) for weight in _ANNEALING):
            annealed = _mean_field_from(annealed, cooler, 2).marginals(cooler["regimes"])
        first, second = (_mean_field_from(shares, graph) for shares in (by_prediction, annealed))
        is_first = (first.log_partition >= second.log_partition)[:, None, None]
        better = np.where(is_first, first.marginals(graph["regimes"]), second.marginals(graph["regimes"]))
        return graph, _mean_field_from(better, graph)

    def expect(self, shard: Shard) -> tuple[Sums, float]:
        graph, q = self.solve(shard)
        shares = q.marginals(regimes := graph["regimes"])
        by_system = [
            system.statistics(chain._under(q._incoming(chain)), shard, weights)
            for system, chain, weights in zip(self.systems, graph.structures, shard.by_row(shares).T)
        ]
        sums = Sums({name: np.array([part[name] for part in by_system]) for name in by_system[0]})
        sums.update(first_regimes=q.marginals(regimes, "start"), switches=q.marginals(regimes, "transition"))
        sums[f"shares {shard.number}"] = shares
        return sums, q.log_partition.sum()

    def signal(self, shard: Shard) -> tuple[Floats, Floats]:
        """The regimes' marginals, and the observations without their noise."""
        graph, q = self.solve(shard)
        shares = shard.by_row(q.marginals(graph["regimes"]))
        by_system = [
            shard.by_row(q.means(chain)) @ system.emission.T + system.offset
            for system, chain in zip(self.systems, graph.structures)
        ]
        return shares, np.einsum("rm,mrn->rn", shares, np.array(by_system))

    def shares(self, shard: Shard) -> Floats:
        return self.signal(shard)[0]

    def log_likelihood(self, shard: Shard) -> Floats:
        return self.solve(shard)[1].log_partition

    def answers(self, shard: Shard, names: list[str], probabilities: bool = False) -> Columns:
        shares, signal = self.signal(shard)
        means = {f"{name}_mean": column for name, column in zip(names, signal.T)}
        return labelled("regime", shares.argmax(axis=1), shares, probabilities) | means

    def draw(self, shard: Shard, names: list[str]) -> str:
        shares, signal = self.signal(shard)
        return draw_series(shard.values, shares.argmax(axis=1), signal, 0 * signal, names)


def _mean_field_from(shares: Floats, graph: FactorGraph, rounds: int = _ROUNDS) -> Any:
    return mean_field(graph, rounds, 1e-4, {graph["regimes"].variables: shares})


def _log_density(system: System, values: Floats) -> Floats:
    """(rows, (D + 1)²): of each row's observed values, as weights on the moments [x 1]ᵀ[x 1]."""
    forms = np.zeros((len(values), *[len(system.transition) + 1] * 2))
    for is_seen, rows in by_pattern(values):
        root = np.linalg.cholesky(system.emission_cov[np.ix_(is_seen, is_seen)])
        gaps = (system.offset - values[rows])[:, is_seen, None]
        slopes = np.broadcast_to(system.emission[is_seen], (*gaps.shape[:2], len(system.transition)))
        errors = np.linalg.inv(root) @ np.concatenate([slopes, gaps], axis=2)
        forms[rows] = -errors.mT @ errors / 2
        forms[rows, -1, -1] -= np.log(root.diagonal() * np.sqrt(2 * np.pi)).sum()
    return forms.reshape(len(values), -1)


@dataclass(eq=False)
class SwitchingSystem(SwitchingSystemSettings, ContinuousModel):
    """Finds the regimes of a series whose dynamics change. `X` and the other arguments are as for `GaussianHMM`.

    Args:
        n_states: the size of each regime's state. By default the number of columns.
        init: every parameter by name, to start from in place of a guess.
        fixed: the names of parameters that training leaves alone.

    Attributes:
        startprob_, transmat_: of the regimes.
        transition_, transition_cov_, emission_, emission_cov_, initial_mean_, initial_cov_, offset_: as for
            `LinearSystem`, with the regimes first.
        objectives_: the ELBO for a row in each iteration, which never falls. `score` is an ELBO too.
    """

    n_states_: int = learnt(0)

    _kept = ("n_regimes", "n_states_")

    def __post_init__(self) -> None:
        super().__post_init__()
        if set(self.fixed) - set(_PARAMETERS) or (self.init is not None and self.init.keys() != set(_PARAMETERS)):
            raise InputError(f"init must give all of these, and fixed may name any: {', '.join(_PARAMETERS)}")

    def predict(self, X: Any, lengths: Any = None) -> Ints:
        """(rows,): the likeliest regime of each."""
        return self.predict_proba(X, lengths).argmax(axis=1)

    def predict_proba(self, X: Any, lengths: Any = None) -> Floats:
        """(rows, regimes). Mean field is too sure of these."""
        return self._by_row("shares", X, lengths)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        m, of_one = self.n_regimes, System.shapes(self.n_states_, self.n_features_in_)
        return {"startprob": (m,), "transmat": (m, m), **{name: (m, *shape) for name, shape in of_one.items()}}

    def _checked(self, arrays: dict[str, Floats]) -> _Switching:
        model = _Switching(**arrays, last_shares={}, is_held=False)
        if any(np.linalg.eigvalsh(system.check().emission_cov)[0] <= 0 for system in model.systems):
            raise InputError("each emission_cov of a switching system must be positive definite")
        return model

    def _starts(self, table: Measurements, rng: np.random.Generator, run_em: RunEM) -> Iterator[_Switching]:
        given = np.shape(self.init["initial_mean"])[-1:] if self.init else ()
        self.n_states_ = self.n_states or [*given, self.n_features_in_][0]
        if self.init:
            yield self._checked(self._given(self.init))
            return
        for by_changes in (False, True) * self.n_init:
            guess = self._first_guess(table, by_changes, rng)
            warm, _ = run_em(guess, _WARM_UP)
            yield warm._replace(startprob=guess.startprob, transmat=guess.transmat, last_shares={}, is_held=False)

    def _first_guess(self, table: Measurements, by_changes: bool, rng: np.random.Generator) -> _Switching:
        """The regimes are the states of an HMM over each row with the one before it, or over their difference."""
        before = np.roll(table.values, 1, axis=0)
        before[table.lengths.cumsum() - table.lengths] = np.nan
        features = table.values - before if by_changes else np.hstack([table.values, before])
        if np.isnan(features).all(axis=0).any():
            raise InputError("a switching system needs each column to be observed in some two successive rows")
        hmm = GaussianHMM(self.n_regimes, max_iter=30, tol=0, n_init=2, random_state=int(rng.integers(2**31)))
        hmm.fit(features, table.lengths)
        shares = [hmm.parameters.chain(shard).marginals for shard in in_shards(table._replace(values=features))]
        # A system that is not yet seen drifts from its start, so that start must not be vague.
        system = first_guess(table.values, self.n_states_, {}, rng)._replace(initial_cov=10 * np.eye(self.n_states_))
        uniform, arrays = np.full(self.n_regimes, 1 / self.n_regimes), _stacked([system] * self.n_regimes)
        switches = 0.99 * hmm.transmat_ + 0.01 * uniform
        return _Switching(uniform, switches, **arrays, last_shares=dict(enumerate(shares)), is_held=True)

    def _m_step(self, values: Floats) -> Callable[[_Switching, Sums], _Switching]:
        fixed, floor = {*self.fixed, "initial_mean", "initial_cov"}, 1e-6 * spreads(values)

        def maximise(last: _Switching, sums: Sums) -> _Switching:
            shares = {int(name.split()[1]): sums.pop(name) for name in list(sums) if name.startswith("shares ")}
            arrays = _stacked(
                system.estimated(Sums({name: total[regime] for name, total in sums.items()}), fixed, floor)
                for regime, system in enumerate(last.systems)
            )
            arrays["startprob"] = normalised(sums["first_regimes"], last.startprob)
            arrays["transmat"] = normalised(sums["switches"], last.transmat)
            return last._replace(**{name: arrays[name] for name in arrays.keys() - fixed}, last_shares=shares)

        return maximise


def _stacked(systems: Iterable[System]) -> dict[str, Any]:
    return dict(zip(System._fields, map(np.array, zip(*systems))))
