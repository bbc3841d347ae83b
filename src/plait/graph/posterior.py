"""What inference returns: a `Posterior` from the summing algorithms, an `Assignment` from the maximising ones."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from plait.caching import cached_property
from plait.graph.arrays import draw_states, entropy_terms, sum_by_item
from plait.graph.factor import Factor, Summary
from plait.graph.factor_graph import FactorGraph
from plait.graph.ports import Unrolled
from plait.graph.structure import Structure
from plait.graph.values import Selection, Values
from plait.graph.variables import Block, Kind, Variables
from plait.kernels import Bools, Floats, Ints

# Whether each item has converged, or a function that finds out.
Verdict = Bools | Callable[[], Bools]
Parts = Sequence[Variables | Structure]
# For each factor, an array for each of its own arrays of scores.
Gradients = dict[Factor, dict[str, Floats]]


class Estimate(NamedTuple):
    """log Z of each item, and its gradient with respect to the factors' own score arrays."""

    log_z: Floats
    gradients: Gradients

    @classmethod
    def from_terms(cls, base: Floats, summaries: dict[Factor, Summary]) -> "Estimate":
        for factor, summary in summaries.items():
            base = base + sum_by_item(summary.by_row, factor.row_items, len(base))
        return cls(base, {factor: summary.gradients for factor, summary in summaries.items()})


def add_gradients(totals: Gradients, more: Gradients) -> None:
    """For the factors that are in `totals`."""
    for factor, total in totals.items():
        for name, gradient in more[factor].items():
            total[name] = total.get(name, 0.0) + gradient


class Mixture(NamedTuple):
    """Row r is item `items[r]` given that a variable has the state `cases[r]`, whose posterior is `shares[r]`."""

    items: Ints  # ascending, with every item at least once
    cases: Ints
    shares: Floats
    rows: Callable[[], Any]  # the structure's `_repeated`, with what has been summed already


class IndependentPart(Protocol):
    """Some variables that are independent of all others."""

    def entropy(self) -> Floats: ...

    def sample(self, states: Ints, rng: np.random.Generator) -> None:
        """Write its variables' columns of `states` (draws, variables by number)."""


class Result:
    """Marginals, or one-hot states, for every variable of a graph. `converged` and `iterations` are (B,)."""

    def __init__(
        self, graph: FactorGraph, values: Values, feasible: Bools, converged: Verdict, iterations: Ints
    ) -> None:
        values.assign(0.0, ~feasible)
        self._converged = converged
        self.iterations = iterations
        self._graph, self._stand_ins = graph._original or graph, graph._stand_ins
        self._values = values
        self._feasible = feasible

    @cached_property
    def converged(self) -> Bools:
        return self._converged() if callable(self._converged) else self._converged

    def decode(self, part: Any) -> Any:
        """The state of each variable, or a structure's configuration; -1 in padding. For a list of parts, a list."""
        return list(map(self.decode, part)) if isinstance(part, list | tuple) else self._present(part, self._likeliest)

    def _likeliest(self, block: Block, threshold: float = 0.5) -> Ints:
        marginals = self._values[block]
        states = (marginals[:, 1] > threshold).astype(np.int64) if block.boolean else marginals.argmax(axis=1)
        return np.where(block.live & np.repeat(self._feasible, block.per_item), states, -1)

    @staticmethod
    def _present(part: Variables | Structure, states_of: Callable[[Block], Ints]) -> Ints:
        view = part.all_variables if isinstance(part, Structure) else part
        if view.block.kind is not Kind.DISCRETE:
            raise TypeError("continuous variables have no states to decode; use means")
        states = view.take(states_of(view.block), padding=-1)
        return part.configuration_of(states) if isinstance(part, Structure) else states


class Assignment(Result):
    """One configuration of each item."""

    @cached_property
    def score(self) -> Floats:
        """(B,): the configuration's total score, or -inf if none was found."""
        return best_score(self._graph, self._values, self._feasible)


class Posterior(Result):
    """A distribution over the variables of a graph. log Z and the factors' marginals are computed when first read."""

    is_differentiable = True

    def __init__(
        self,
        graph: FactorGraph,
        marginals: Values,
        feasible: Bools,
        converged: Verdict,
        iterations: Ints,
        estimate: Callable[[Floats], Estimate],
        *,
        log_z: Floats | None = None,
        decoder: Callable[["Posterior", Parts, float], Assignment | None] | None = None,
        incoming: Callable[[Structure], Floats] | None = None,
        factorisation: Callable[[], tuple[Selection, Sequence[IndependentPart]]] | None = None,
        unroll: Callable[[], Unrolled] | None = None,
        mixtures: Mapping[Structure, "Mixture"] = {},
    ) -> None:
        """An algorithm gives as much as it has.

        Args:
            estimate: takes a weight for each item, by which that item counts in the gradients.
            decoder: takes the parts to decode and a threshold. It gives None if each block can go alone.
            incoming: the scores under which a structure alone is what the algorithm believes of it.
            factorisation: of one distribution, the variables that are independent one by one, and the other parts.
            unroll: the algorithm's rounds, in a form that can be differentiated.
            mixtures: for each structure that was summed over the states of one other variable, its cases.
        """
        super().__init__(graph, marginals, feasible, converged, iterations)
        self._estimator, self._known_log_z, self._decoder = estimate, log_z, decoder
        self._incoming_to, self._factorisation, self._unroll = incoming, factorisation, unroll
        self._mixtures = mixtures

    def _incoming(self, structure: Structure) -> Floats:
        assert self._incoming_to, "only belief propagation and mean field keep what comes in to a structure"
        return self._incoming_to(structure)

    def _weighted_estimate(self, weights: Floats) -> Estimate:
        """A structure that was solved as tables gets their gradients."""
        estimate = self._estimator(weights)
        if not self._stand_ins:
            return estimate
        gradients: Gradients = {factor: dict(estimate.gradients.get(factor, {})) for factor in self._graph.factors}
        for (structure, name), (table, _) in self._stand_ins.items():
            assert isinstance(structure, Factor) and isinstance(table, Factor)
            gradients[structure][name] = estimate.gradients[table]["scores"].reshape(getattr(structure, name).shape)
        return Estimate(estimate.log_z, gradients)

    @cached_property
    def _estimate(self) -> Estimate:
        return self._weighted_estimate(self._feasible.astype(np.float64))

    @property
    def log_partition(self) -> Floats:
        """(B,): exact, Bethe or a bound, by the algorithm. It is -inf where nothing feasible was found."""
        log_z = self._estimate.log_z if self._known_log_z is None else self._known_log_z
        return np.where(self._feasible, log_z, -np.inf)

    def marginals(self, part: Variables | Factor, name: str = "scores") -> Floats:
        """The marginals of variables, or of a factor: the gradient of log Z with respect to its scores.

        `name` picks another of a factor's score arrays, as in `q.marginals(chain, "transition")`.
        """
        if isinstance(part, Variables):
            return part.present(self._values.get(part)).copy()
        if part not in self._graph.factors:
            raise ValueError(f"this {type(part).__name__} is not in the graph")
        if (view := part.variables_named(name)) is not None:
            return self.marginals(view)
        if name not in self._estimate.gradients[part]:
            raise ValueError(f"{type(part).__name__} has no scores named {name!r}")
        return self._estimate.gradients[part][name].copy()

    def means(self, part: Variables | Structure) -> Floats:
        """Of `Gaussians`, in their shape; or of a `GaussianChain`'s states, (B, T, D)."""
        return self._gaussian(part)[0]

    def variances(self, part: Variables | Structure) -> Floats:
        """Of `Gaussians`; or a `GaussianChain`'s covariances, (B, T, D, D)."""
        return self._gaussian(part)[1]

    def _gaussian(self, part: Any) -> tuple[Floats, Floats]:
        if isinstance(part, Variables) and part.block.kind is Kind.GAUSSIAN:
            return self._values.get(part)[..., 0].copy(), self._values.get(part)[..., 1].copy()
        if not (isinstance(part, Structure) and part.all_variables.block.kind is Kind.MOMENTS):
            raise TypeError("means and variances are of Gaussians or a GaussianChain; others have marginals")
        alone: Any = part._under(self._incoming(part))
        return alone.means, alone.covariances

    @cached_property
    def entropy(self) -> Floats:
        """(B,), in nats: of the true distribution from `exact`, and of the approximation from `mean_field`."""
        singles, parts = self._as_distribution()
        total = sum((part.entropy() for part in parts), np.zeros(self._graph.items))
        for block, rows in singles.items():
            by_row = entropy_terms(self._values[block][rows]).sum(axis=1)
            total += sum_by_item(by_row, block.items_of(rows), len(total))
        return np.where(self._feasible, np.maximum(total, 0.0), 0.0)

    def sample(self, part: Any, count: int, seed: int | np.random.Generator | None = None) -> Any:
        """(B, count, ...): draws of variables or of a structure, from the distribution whose `entropy` that is.

        For a list of parts it gives a list, whose arrays belong to the same draws.
        """
        (singles, parts), graph, rng = self._as_distribution(), self._graph, np.random.default_rng(seed)
        states = np.full((max(count, 1), graph.variable_count), -1)
        for block, rows in singles.items():
            marginals = self._values[block][rows]
            for draw in states:
                draw[graph.first_numbers[block] + rows] = draw_states(marginals, rng)
        for independent in parts:
            independent.sample(states, rng)
        states[:, ~self._feasible[graph.variable_items]] = -1

        def draws_of(one: Variables | Structure) -> Ints:
            return np.stack([self._present(one, graph.by_block(draw).__getitem__) for draw in states], 1)[:, :count]

        return list(map(draws_of, part)) if isinstance(part, list | tuple) else draws_of(part)

    def _as_distribution(self) -> tuple[Selection, Sequence[IndependentPart]]:
        if self._factorisation is None:
            cause = "this algorithm gives marginals, but no one distribution that has them"
            advice = "entropy and samples come from exact or mean_field, for discrete graphs"
            raise NotImplementedError(f"{cause}; {advice}")
        return self._factorisation()

    def decode(self, part: Any, threshold: float = 0.5) -> Any:
        """Minimum-risk states of variables, or a structure's configuration in the form of its `argmax`.

        Of the answers that the graph allows, it is the one with the largest sum of these variables' marginals, where
        a Boolean is worth P(on) - `threshold`. Some variables of a structure bring the rest of it into the sum. Other
        variables need only have states that fit. An item with no such answer is -1.

        For a list of parts it gives a list, whose arrays belong to one configuration.
        """
        parts = list(part) if isinstance(part, list | tuple) else [part]
        if together := self._decoder and self._decoder(self, parts, threshold):
            answers = list(map(together.decode, parts))
        else:
            answers = [self._present(asked, partial(self._least_risk, threshold=threshold)) for asked in parts]
        return answers if isinstance(part, list | tuple) else answers[0]

    def _gains(self, view: Variables, threshold: float) -> Floats:
        """What each state is worth to a minimum-risk decoding, (..., K)."""
        gains = self._values.get(view)
        if view.block.boolean:
            gains = np.stack([np.zeros(view.shape), gains[..., 1] - threshold], axis=-1)
        return np.where(self._graph.unary.get(view) > -np.inf, gains, -np.inf)

    def _least_risk(self, block: Block, threshold: float = 0.5) -> Ints:
        def chosen_by(owner: Structure) -> Ints:
            chosen = owner.min_risk(self._gains(owner.all_variables, threshold))
            chosen[~self._feasible] = -1
            return chosen

        owners = self._owners(block)
        if len(owners) == 1 and owners[0].all_variables.is_whole:
            return chosen_by(owners[0]).reshape(-1)
        states = self._likeliest(block, threshold)
        for owner in owners:
            view = owner.all_variables
            states[view.rows[view.mask]] = chosen_by(owner)[view.mask]
        return states

    def _owners(self, block: Block) -> list[Structure]:
        structures = tuple(structure for structure in self._graph.structures if structure.all_variables.block is block)
        owners = [structure for structure in structures if structure.made_variables]
        if not owners:
            shared = self._graph.count_touches(structures)[block] > 1
            owners = [structure for structure in structures if not structure.all_variables.take(shared).any()]
        return [owner for owner in owners if owner._can_maximise]


def best_score(graph: FactorGraph, one_hot: Values, feasible: Bools) -> Floats:
    """(B,): the score of one configuration an item, by one derivation of it."""
    ambiguous = (structure for structure in graph.structures if structure._defines("log_derivations"))
    ways = sum(structure.log_derivations(one_hot.states(structure.all_variables)) for structure in ambiguous)
    return assigned(graph, one_hot, feasible).log_partition - ways


def assigned(graph: FactorGraph, one_hot: Values, feasible: Bools) -> Posterior:
    """All mass on one configuration an item. Its log Z is that configuration's score, and its gradients are counts."""

    def estimate(weights: Floats) -> Estimate:
        terms = {factor: factor.score_terms(one_hot, weights) for factor in graph.factors}
        return Estimate.from_terms(one_hot.expect(graph.unary), terms)

    return Posterior(graph, one_hot, feasible, feasible, np.zeros(graph.items, dtype=np.int64), estimate)
