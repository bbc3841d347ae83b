"""Gibbs sampling (Geman and Geman 1984): one variable at a time, and each structure as a whole."""

import math

import numpy as np

from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Estimate, Posterior, assigned
from plait.graph.tensors import algorithm
from plait.graph.values import Values
from plait.inference import flat_tables
from plait.inference.components import components
from plait.inference.feasible import find_feasible
from plait.inference.flat_tables import FlatTables, slots_of
from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.kernels.logspace import draw

_AGREEMENT = 1.1
# Noise of this size on the unary scores sends the chains' starts far apart, as the diagnostic needs.
_SCATTER = 10.0


class Sampled(Posterior):
    """`r_hat` (B,) is the largest split R-hat of any state (Gelman and Rubin 1992). Under 1.1, it has `converged`."""

    r_hat: Floats
    is_differentiable = False

    @property
    def log_partition(self) -> Floats:
        raise ValueError("Gibbs sampling gives no log Z; mean_field and tree_reweighted bound it")


@algorithm
def gibbs(graph: FactorGraph, sweeps: int = 1_000, chains: int = 4, burn_in: int = 100, seed: int = 0) -> Sampled:
    """Marginals from the samples of several chains, each of which makes `sweeps` passes after its `burn_in`.

    Hard zeros can keep a chain from states that are possible. The chains start apart, so that `r_hat` may show it.
    """
    graph = as_graph(graph)
    if sweeps < 4 or chains < 1 or burn_in < 0:
        raise ValueError("gibbs needs at least 4 sweeps, at least 1 chain, and a burn_in from 0 up")
    sampler, half = _Sampler(graph, np.random.default_rng(seed)), sweeps // 2
    total, squares = graph.unary.zeros(), graph.unary.zeros()
    for _ in range(chains):
        sampler.restart()
        sampler.run(burn_in, is_counted=False)
        for _ in range(2):
            means = sampler.run(half, is_counted=True).flat / half
            total.flat += means / (2 * chains)
            squares.flat += means**2 / (2 * chains)
    # An indicator's variance within a chain follows from its mean. A floor of one sample keeps rare states quiet.
    within = np.maximum(total.flat - squares.flat, 1 / half)
    between = (squares.flat - total.flat**2) * 2 * chains / (2 * chains - 1)
    ratios = total.like(np.sqrt(1 + np.maximum(between, 0) / within))
    r_hat = np.max([ratios.by_item(block).max(axis=(1, 2), initial=1.0) for block in graph.blocks], axis=0)

    def estimate(weights: Floats) -> Estimate:
        return Estimate(np.zeros(graph.items), sampler.gradients(weights, 2 * chains * half))

    np.minimum(total.flat, 1.0, out=total.flat)
    feasible = sampler.feasible
    result = Sampled(graph, total, feasible, feasible & (r_hat < _AGREEMENT), np.full(graph.items, sweeps), estimate)
    result.r_hat = r_hat
    return result


class _Sampler:
    def __init__(self, graph: FactorGraph, rng: np.random.Generator) -> None:
        self.graph, self.rng, self.net = graph, rng, flat_tables.flatten(graph, graph.local_factors)
        self.blocks = [each for each in components(graph, "gibbs") if each.structure]
        self.fallback, self.feasible = find_feasible(graph, np.ones(graph.items, dtype=bool))
        is_free = np.append(self.feasible, False)[self.net.variable_items]
        for numbers in map(graph.numbers, graph.structures):
            is_free[numbers[numbers >= 0]] = False
        self.free = np.flatnonzero(is_free)
        self.joint_starts = np.cumsum(self.net.row_entries) - self.net.row_entries
        self.joint_counts = np.zeros(self.net.row_entries.sum())
        self.inner_counts: dict[Factor, dict[str, Floats]] = {structure: {} for structure in graph.structures}

    def restart(self) -> None:
        noise = _SCATTER * self.rng.gumbel(size=len(self.graph.unary.flat))
        scattered = self.graph._with(self.graph.factors, self.graph.unary.like(self.graph.unary.flat + noise))
        self.one_hot, found = find_feasible(scattered, self.feasible)
        self.one_hot.assign(self.fallback, ~found)

    def run(self, sweeps: int, is_counted: bool) -> Values:
        """How often each state occurs."""
        graph, counts = self.graph, self.graph.unary.zeros()
        tallies = self.joint_starts, self.joint_counts if is_counted else np.zeros_like(self.joint_counts), counts.flat
        for at_once in [1] * sweeps if self.blocks else [sweeps]:
            for component in self.blocks:
                structure, fields = component.structure, graph.unary.copy()
                assert structure
                component.add_inputs(self.one_hot, fields, self.feasible)
                drawn = structure._one_hot(structure._draw(fields.get(structure.all_variables), self.rng))
                self.one_hot.set(structure.all_variables, drawn, np.flatnonzero(self.feasible))
            _sweep(self.net, self.free, self.feasible, graph.unary.flat, self.one_hot.flat, at_once, self.rng, *tallies)
            if is_counted and self.blocks:
                gradients = assigned(graph._with(graph.structures), self.one_hot, self.feasible)._estimate.gradients
                for factor, own in self.inner_counts.items():
                    own.update({name: own.get(name, 0.0) + each for name, each in gradients[factor].items()})
        return counts

    def gradients(self, weights: Floats, samples: int) -> dict[Factor, dict[str, Floats]]:
        factors = self.graph.local_factors
        shapes = [[view.states for view in factor.scope] for factor in factors]
        gradients = {f: {name: each / samples for name, each in own.items()} for f, own in self.inner_counts.items()}
        for factor, shape, counts in zip(
            factors, shapes, flat_tables.by_factor(factors, self.joint_counts, list(map(math.prod, shapes)))
        ):
            joint = (counts * weights[factor.row_items, None] / samples).reshape(-1, *shape)
            gradients[factor] = {"scores": factor.gradient_from(np.arange(len(joint)), joint)}
        return gradients


@inline
def _entry(net: FlatTables, row: int, states: Ints) -> int:
    entry = 0
    for slot in slots_of(net, row):
        entry += states[net.slot_variables[slot]] * net.slot_strides[slot]
    return entry


@kernel
def _sweep(
    net: FlatTables,
    free: Ints,
    items: Bools,
    unary: Floats,
    one_hot: Floats,
    sweeps: int,
    rng: np.random.Generator,
    joint_starts: Ints,
    joint_counts: Floats,
    counts: Floats,
) -> None:
    starts, states = net.state_starts, np.zeros(len(net.variable_items), dtype=np.int64)
    for variable in range(len(states)):
        states[variable] = one_hot[starts[variable] : starts[variable + 1]].argmax()
    scores = np.empty(len(unary))
    for _ in range(sweeps):
        for variable in free:
            start, size = starts[variable], starts[variable + 1] - starts[variable]
            one_hot[start + states[variable]], states[variable] = 0.0, 0
            for k in range(size):
                scores[k] = unary[start + k]
            for touch in range(net.touch_starts[variable], net.touch_starts[variable + 1]):
                slot = net.touches[touch]
                entry = net.row_scores[net.slot_rows[slot]] + _entry(net, net.slot_rows[slot], states)
                for k in range(size):
                    scores[k] += net.scores[entry + k * net.slot_strides[slot]]
            states[variable] = draw(scores[:size], rng.random())
            one_hot[start + states[variable]] = 1.0
        for k in range(len(counts)):
            counts[k] += one_hot[k]
        for row, item in enumerate(net.row_items):
            joint_counts[joint_starts[row] + _entry(net, row, states)] += items[item]
