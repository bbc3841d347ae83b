"""Gibbs sampling (Geman and Geman 1984): one variable at a time, and each structure as a whole.

    y_c ~ p(y_c | the rest) ∝ exp( own scores of c + Σ_f log φ_f(y_c, the rest) )         for each component c in turn

The marginals are the frequencies of the states.
"""

import math

import numpy as np

from plait.graph.algorithm import algorithm
from plait.graph.factor_graph import FactorGraph, as_graph
from plait.graph.posterior import Estimate, Gradients, Posterior, add_gradients, assigned
from plait.graph.structure.sampling import draw_one
from plait.graph.values import Values
from plait.inference import flat_tables
from plait.inference.components import components
from plait.inference.dual_decomposition import dual_decomposition
from plait.inference.feasible import find_feasible
from plait.inference.flat_tables import FlatTables, slots_of
from plait.inference.least_risk import can_maximise, decode_together
from plait.kernels import Bools, Floats, Ints, inline, kernel
from plait.kernels.logspace import draw

_AGREEMENT = 1.1
# Noise of this size on the unary scores sends the chains' starts far apart, as the diagnostic needs.
_SCATTER = 10.0
# Sharp scores overrule that noise, and a few chains may start in one mode by chance. Scouts are runs that look for
# another: they start wherever noise of this size puts them, and have this many sweeps to settle.
_SCOUTS, _OVERWHELMING, _SCOUT_SWEEPS = 12, 1e8, 8
# A scout is somewhere else while it takes some state this much more often than the chains did.
_FAR = 0.5
# A mode that scores this much less than the chains' samples changes no marginal that they could measure.
_NEGLIGIBLE = 7.0
# Nats of entropy for each state never taken, under which the chains have hardly moved.
_FROZEN = 0.01


class Sampled(Posterior):
    """`r_hat` (B,) is the largest split R-hat of any state (Gelman and Rubin 1992). Under 1.1, it has `converged`.

    It is inf if the chains agree but may all be stuck: a run from elsewhere stays in a mode that they missed, or
    they have hardly moved and a bound leaves room for a much better configuration.
    """

    is_differentiable = False

    def __init__(self, sampler: "_Sampler", marginals: Values, r_hat: Floats, sweeps: int, samples: int) -> None:
        def estimate(weights: Floats) -> Estimate:
            return Estimate(np.zeros(len(r_hat)), sampler.gradients(weights, samples))

        progress = sampler.feasible, sampler.feasible & (r_hat < _AGREEMENT), np.full(len(r_hat), sweeps)
        super().__init__(sampler.graph, marginals, *progress, estimate, decoder=decode_together)
        self.r_hat = r_hat

    @property
    def log_partition(self) -> Floats:
        raise ValueError("Gibbs sampling gives no log Z; mean_field and tree_reweighted bound it")


@algorithm
def gibbs(graph: FactorGraph, sweeps: int = 1_000, chains: int = 4, burn_in: int = 100, seed: int = 0) -> Sampled:
    """Marginals from the samples of several chains, each of which makes `sweeps` passes after its `burn_in`.

    Hard zeros can keep a chain from states that are possible. The chains start apart, so that `r_hat` may show it.

    Returns:
        A `Posterior` with `r_hat` (B,), and no `log_partition`.

    Raises:
        ValueError: a setting is out of range, or a structure other than a chain is shared or touched twice by a factor.

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.gibbs(pair, seed=0).marginals(y)[0, :, 0].round(1)
        array([0.7, 0.4])
    """
    graph = as_graph(graph)._untangled()
    if sweeps < 4 or chains < 1 or burn_in < 0:
        raise ValueError("gibbs needs at least 4 sweeps, at least 1 chain, and a burn_in from 0 up")
    sampler, half = _Sampler(graph, np.random.default_rng(seed)), sweeps // 2
    total, squares = graph.unary.zeros(), graph.unary.zeros()
    lowest = np.full(graph.items, np.inf)
    for _ in range(chains):
        sampler.restart(sampler.noise(_SCATTER), sampler.feasible)
        sampler.run(burn_in, is_counted=False)
        for _ in range(2):
            means = sampler.run(half, is_counted=True).flat / half
            total.flat += means / (2 * chains)
            squares.flat += means**2 / (2 * chains)
            lowest = np.minimum(lowest, sampler.score())
    # An indicator's variance within a chain follows from its mean. A floor of one sample keeps rare states quiet.
    within = np.maximum(total.flat - squares.flat, 1 / half)
    between = (squares.flat - total.flat**2) * 2 * chains / (2 * chains - 1)
    ratios = total.like(np.sqrt(1 + np.maximum(between, 0) / within))
    r_hat = np.max([ratios.by_item(block).max(axis=(1, 2), initial=1.0) for block in graph.blocks], axis=0)
    r_hat[_may_have_missed_a_mode(sampler, total, lowest, sampler.feasible & (r_hat < _AGREEMENT), half)] = np.inf
    np.minimum(total.flat, 1.0, out=total.flat)
    return Sampled(sampler, total, r_hat, sweeps, 2 * chains * half)


class _Sampler:
    def __init__(self, graph: FactorGraph, rng: np.random.Generator) -> None:
        self.graph, self.rng, self.net = graph, rng, flat_tables.flatten(graph, graph.local_factors)
        self.blocks = {part.structure: part for part in components(graph, "gibbs") if part.structure}
        self.fallback, self.feasible = find_feasible(graph, np.ones(graph.items, dtype=bool))
        is_free = graph.is_live & self.feasible[graph.variable_items] & ~graph.marked(graph.structures)
        self.free = np.flatnonzero(is_free)
        self.joint_starts = np.cumsum(self.net.row_entries) - self.net.row_entries
        self.joint_counts = np.zeros(self.net.row_entries.sum())
        self.inner_counts: Gradients = {structure: {} for structure in graph.structures}

    def noise(self, size: float) -> Floats:
        return size * self.rng.gumbel(size=len(self.graph.unary.flat))

    def score(self) -> Floats:
        return assigned(self.graph, self.one_hot, self.feasible).log_partition

    def restart(self, noise: Floats, items: Bools) -> None:
        """From a feasible configuration that scores well with this `noise` on the unary scores."""
        scattered = self.graph._with(self.graph.factors, self.graph.unary.like(self.graph.unary.flat + noise))
        self.one_hot, has_start = find_feasible(scattered, items)
        self.one_hot.assign(self.fallback, ~has_start)

    def run(self, sweeps: int, is_counted: bool) -> Values:
        """How often each state occurs."""
        graph, counts = self.graph, self.graph.unary.zeros()
        tallies = self.joint_starts, self.joint_counts if is_counted else np.zeros_like(self.joint_counts), counts.flat
        for at_once in [1] * sweeps if self.blocks else [sweeps]:
            for structure, component in self.blocks.items():
                view, fields = structure.all_variables, graph.unary.copy()
                component.add_inputs(self.one_hot, fields, self.feasible)
                states = draw_one(structure, fields.get(view), self.rng)
                self.one_hot.set_states(view, states, np.flatnonzero(self.feasible))
            _sweep(self.net, self.free, self.feasible, graph.unary.flat, self.one_hot.flat, at_once, self.rng, *tallies)
            if is_counted and self.blocks:
                sample = assigned(graph._with(graph.structures), self.one_hot, self.feasible)
                add_gradients(self.inner_counts, sample._estimate.gradients)
        return counts

    def gradients(self, weights: Floats, samples: int) -> Gradients:
        gradients = Gradients()
        for structure, totals in self.inner_counts.items():
            gradients[structure] = {name: total / samples for name, total in totals.items()}
        for factor, counts in flat_tables.by_factor(self.graph.local_factors, self.joint_counts, math.prod).items():
            joint = (counts * weights[factor.row_items, None] / samples).reshape(-1, *factor.sizes)
            gradients[factor] = {"scores": factor.gradient_from(np.arange(len(joint)), joint)}
        return gradients


def _may_have_missed_a_mode(sampler: _Sampler, marginals: Values, typical: Floats, items: Bools, sweeps: int) -> Bools:
    """Chains that are stuck in the same place agree. `typical` is the lowest score that one of them ended with.

    A scout has has_start another mode if it scores about as well and, over up to `sweeps`, never comes round to them.
    """
    graph = sampler.graph
    is_live = np.concatenate([np.repeat(block.live, block.states) for block in graph.blocks])
    unseen = is_live & (marginals.flat == 0) & (graph.unary.flat > -np.inf)

    def count(states: Bools) -> Floats:
        return marginals.like(states.astype(np.float64)).expect(marginals.like(np.ones(len(states))))

    doubted, missed = items & (count(unseen) > 0), np.zeros_like(items)
    aims = [-marginals.flat]
    if doubted.any() and can_maximise(graph):
        best = dual_decomposition(graph._with(graph.factors))
        aims.append(best._values.flat)
        # No configuration scores above log Z, which is a typical score plus the entropy. A bound may be loose, so
        # this is held only against chains that have hardly moved, and so offer no evidence of their own.
        entropy = -marginals.expect(marginals.like(np.log(np.maximum(marginals.flat, 1e-300))))
        missed = doubted & (entropy < _FROZEN * count(unseen)) & (best.bound > typical + entropy + _NEGLIGIBLE)
    for scout in range(_SCOUTS):
        if not (away := items & ~missed).any():
            break
        sampler.restart(_OVERWHELMING * aims[scout] if scout < len(aims) else sampler.noise(_OVERWHELMING), away)
        sampler.run(_SCOUT_SWEEPS, is_counted=False)
        highest = np.full(graph.items, -np.inf)
        for stretch in _doubling(_SCOUT_SWEEPS, sweeps):
            frequencies = sampler.run(stretch, is_counted=False).flat / stretch
            highest = np.maximum(highest, sampler.score())
            away &= (count(frequencies > marginals.flat + _FAR) > 0) & (highest > typical - _NEGLIGIBLE)
            if not away.any():
                break
        missed |= away
    return missed


def _doubling(first: int, total: int) -> list[int]:
    """Lengths that double from `first`, and add up to at most `total`, unless the first alone is more."""
    return [first * 2**step for step in range(max(int(math.log2(total / first + 1)), 1))]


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
            if items[item]:
                joint_counts[joint_starts[row] + _entry(net, row, states)] += 1.0
