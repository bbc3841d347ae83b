"""A switching state-space model (Ghahramani and Hinton 2000): linear systems run, and a regime says which is seen.

    p = Chain(s) ∏_m GaussianChain(x^m) ∏_t N(y_t | emission_m x_t^m + offset_m, emission_cov_m), with m = s_t

The log of the last factor is linear in the regime and in the moments of a state, so it is a `Table`. Mean field then
keeps every chain whole: forward-backward and the Kalman smoothers take turns, each with the others' expected scores.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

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
from plait.learning.settings import OnProgress
from plait.tasks.continuous.components import spreads
from plait.tasks.continuous.gaussian_hmm import GaussianHMM
from plait.tasks.continuous.model import ContinuousModel, Sums, check_shares, labelled, logs, normalised
from plait.tasks.continuous.rows import by_pattern, by_row, by_series, in_shards, is_live
from plait.tasks.continuous.settings import SwitchingSystemSettings
from plait.tasks.continuous.systems import System, first_guess

# Mean field clings to its start. So one start weighs the observations in by these steps, as the paper does.
_ANNEALING = np.geomspace(0.02, 0.8, 8)
_ROUNDS, _WARM_UP = 20, 15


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
    # In training: for each shard by its number, the regimes' marginals that the last E step left.
    shares: Mapping[int, Floats] = {}

    @property
    def systems(self) -> list[System]:
        return [System(*each) for each in zip(*self[2:-1])]

    def regimes(self, scores: Floats, lengths: Ints) -> Chain:
        return Chain(scores, logs(self.transmat), lengths, start=logs(self.startprob))

    def graph(self, values: Floats, lengths: Ints, weight: float = 1.0) -> FactorGraph:
        """The smoothers come first, so that a start needs only the regimes' marginals."""
        shape, (count, _, d) = (len(lengths), lengths.max()), self.emission.shape
        regimes, unseen = self.regimes(np.zeros((*shape, count)), lengths), (np.zeros((0, d)), np.zeros((0, 0)))
        chains = [
            GaussianChain(np.zeros((*shape, 0)), *each[:2], *unseen, *each[4:6], lengths) for each in self.systems
        ]
        tables = []
        for number, (system, chain) in enumerate(zip(self.systems, chains)):
            scores = np.zeros((*shape, count, (d + 1) ** 2))
            scores[:, :, number] = weight * by_series(_log_density(system, values), lengths)
            tables.append(Table(scores, regimes.variables, chain.variables))
        names = {"regimes": regimes, **{f"states_{number}": each for number, each in enumerate(chains)}}
        return FactorGraph(*chains, regimes, *tables)._named(names)

    def solve(self, values: Floats, lengths: Ints, start: Floats | None = None) -> tuple[FactorGraph, Any]:
        """With no start, each series takes the better of two: annealing, and how well each system alone predicts."""
        graph = self.graph(values, lengths)

        def run(own: FactorGraph, shares: Floats, rounds: int) -> Any:
            return mean_field(own, rounds, 1e-4, {own["regimes"].variables: shares})

        if start is not None:
            return graph, run(graph, start, 2)
        predicted = np.stack([each.chain(values, lengths)._filtered.terms for each in self.systems], axis=2)
        starts = [self.regimes(each, lengths).marginals for each in (predicted, 0 * predicted)]
        for cooler in (self.graph(values, lengths, weight) for weight in _ANNEALING):
            starts[1] = run(cooler, starts[1], 2).marginals(cooler["regimes"])
        first, second = (run(graph, each, _ROUNDS) for each in starts)
        is_first = (first.log_partition >= second.log_partition)[:, None, None]
        return graph, run(graph, np.where(is_first, *(q.marginals(graph["regimes"]) for q in (first, second))), _ROUNDS)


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


class _Counts(list[tuple[int, Floats, list[Sums]]]):
    add = list.append


def _expect(context: tuple[bool, _Switching], shard: Any) -> tuple[Any, float]:
    """While the regimes are held, the systems are fitted to them."""
    (is_held, model), (values, lengths, number) = context, shard
    if is_held:
        graph, shares = model.graph(values, lengths), model.shares[number]
        q = mean_field(graph.observe(graph["regimes"], shares.argmax(axis=2)), 1)
    else:
        graph, q = model.solve(values, lengths, model.shares.get(number))
    shares = q.marginals(regimes := graph["regimes"])
    sums = [
        system.statistics(chain._under(q._incoming(chain)), values, lengths, weights)
        for system, chain, weights in zip(model.systems, graph.structures, by_row(shares, lengths).T)
    ]
    sums.append(Sums(starts=q.marginals(regimes, "start"), steps=q.marginals(regimes, "transition")))
    return (number, shares, sums), q.log_partition.sum()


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

    _kept = ("n_regimes", "n_states")

    def __post_init__(self) -> None:
        super().__post_init__()
        names = _Switching._fields[:-1]
        if set(self.fixed) - set(names) or (self.init is not None and self.init.keys() != set(names)):
            raise InputError(f"init must give all of these, and fixed may name any: {', '.join(names)}")

    def fit(self, X: Any, lengths: Any = None, progress: OnProgress = None) -> Self:
        table, rng = self._read_training(X, lengths), self._new_generator()
        given = np.shape(self.init["initial_mean"])[-1:] if self.init else ()
        self.n_states_ = self.n_states or [*given, self.n_features_in_][0]
        fixed = {*self.fixed, "initial_mean", "initial_cov"}
        shards, floor = [(*each, number) for number, each in enumerate(in_shards(table))], 1e-6 * spreads(table.values)

        def estimate(parts: _Counts, last: _Switching) -> _Switching:
            *sums, of_regimes = totals = [Sums() for _ in range(self.n_regimes + 1)]
            for total, own in (each for _, _, part in parts for each in zip(totals, part)):
                total.add(own)
            systems = (each.estimated(own, fixed, floor) for each, own in zip(last.systems, sums))
            # As for the HMM, nothing that was possible is ruled out.
            starts, steps = (
                old if name in fixed else normalised(of_regimes[kind] + 1e-12 * (old > 0), old)
                for name, kind, old in [("startprob", "starts", last.startprob), ("transmat", "steps", last.transmat)]
            )
            return _Switching._make(
                [starts, steps, *map(np.array, zip(*systems)), {each[0]: each[1] for each in parts}]
            )

        def run(start: _Switching, is_held: bool, most: int | None = None) -> tuple[_Switching, list[float]]:
            return self._run_em(start, shards, _expect, estimate, progress, is_held, _Counts, most)

        def from_guess(guess: _Switching) -> tuple[_Switching, list[float]]:
            warm = run(guess, True, _WARM_UP)[0]
            return run(warm._replace(startprob=guess.startprob, transmat=guess.transmat, shares={}), False)

        if self.init:
            best, objectives = run(self._checked(self._given(self.init)), False)
        else:
            guesses = (
                self._first_guess(table, shards, kind, rng) for _ in range(self.n_init) for kind in (False, True)
            )
            best, objectives = max(map(from_guess, guesses), key=lambda each: each[1][-1])
        return self._keep(best._replace(shares={}), objectives)

    def _first_guess(
        self, table: Measurements, shards: list[Any], by_changes: bool, rng: np.random.Generator
    ) -> _Switching:
        """The regimes are the states of an HMM over each row with the one before it, or over their difference."""
        before = np.roll(table.values, 1, axis=0)
        before[table.lengths.cumsum() - table.lengths] = np.nan
        features = table.values - before if by_changes else np.hstack([table.values, before])
        if np.isnan(features).all(axis=0).any():
            raise InputError("a switching system needs each column to be observed in some two successive rows")
        hmm = GaussianHMM(self.n_regimes, max_iter=30, tol=0, n_init=2, random_state=int(rng.integers(2**31)))
        shares = hmm.fit(features, table.lengths).predict_proba(features, table.lengths)
        ends, system = (
            np.cumsum([len(each[0]) for each in shards])[:-1],
            first_guess(table.values, self.n_states_, {}, rng),
        )
        by_shard = {each[2]: by_series(own, each[1]) for each, own in zip(shards, np.split(shares, ends))}
        # A system that is not yet seen drifts from its start, so that start must not be vague.
        arrays = (
            np.array([each] * self.n_regimes) for each in system._replace(initial_cov=10 * np.eye(self.n_states_))
        )
        uniform = np.full(self.n_regimes, 1 / self.n_regimes)
        return _Switching._make([uniform, 0.99 * hmm.transmat_ + 0.01 * uniform, *arrays, by_shard])

    def graph(self, inputs: Any, lengths: Any = None) -> FactorGraph:
        """A graph with an item for each series, the `Chain` "regimes", and `GaussianChain`s "states_0" and so on."""
        table = self._read(inputs, lengths)
        return self.parameters.graph(table.values, table.lengths)

    def predict(self, X: Any, lengths: Any = None) -> Ints:
        """(rows,): the likeliest regime of each."""
        return self.predict_proba(X, lengths).argmax(axis=1)

    def predict_proba(self, X: Any, lengths: Any = None) -> Floats:
        """(rows, regimes). Mean field is too sure of these."""
        table = self._read(X, lengths)
        return table.by_row(self._solve(table)[0])

    def _solve(self, table: Measurements) -> tuple[Floats, Floats, float]:
        """The regimes' marginals, the signal, and the ELBO."""
        shares, signals, bound = [], [], 0.0
        for values, lengths in in_shards(table):
            graph, q = self.parameters.solve(values, lengths)
            shares.append(by_row(q.marginals(graph["regimes"]), lengths))
            own = [
                q.means(chain) @ each.emission.T + each.offset
                for each, chain in zip(self.parameters.systems, graph.structures)
            ]
            signals.append(np.einsum("rm,mrn->rn", shares[-1], np.array(own)[:, is_live(lengths)]))
            bound += q.log_partition.sum()
        return np.concatenate(shares), np.concatenate(signals), float(bound)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        m, own = self.n_regimes, System.shapes(self.n_states_, self.n_features_in_)
        return {"startprob": (m,), "transmat": (m, m), **{name: (m, *each) for name, each in own.items()}}

    def _checked(self, arrays: dict[str, Floats]) -> _Switching:
        for name in ("startprob", "transmat"):
            check_shares(name, arrays[name])
        for each in (model := _Switching(**arrays, shares={})).systems:
            if np.linalg.eigvalsh(each.check().emission_cov)[0] <= 0:
                raise InputError("each emission_cov of a switching system must be positive definite")
        return model

    def _log_likelihood(self, table: Measurements) -> float:
        return self._solve(table)[2]

    def _answers(self, table: Measurements, probabilities: bool) -> dict[str, np.ndarray]:
        shares, signal, _ = self._solve(table)
        means = {f"{name}_mean": each for name, each in zip(self._names, signal.T)}
        return labelled("regime", shares.argmax(axis=1), shares, probabilities) | means

    def _draw(self, table: Measurements) -> str:
        shares, signal, _ = self._solve(table)
        return draw_series(table.values, shares.argmax(axis=1), signal, 0 * signal, self._names)
