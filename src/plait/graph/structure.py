"""A structure: a factor over all of an item's variables, summed over by a dynamic program."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.graph import expectations
from plait.graph.arrays import as_integers, as_scores, expectation, require_range, require_shape, sum_to_shape
from plait.graph.circuit import Circuit
from plait.graph.factor import Factor, LocalFactor, Summary
from plait.graph.hidden_scores import entropy_by_chain_rule, has_hidden_scores
from plait.graph.k_best import k_best
from plait.graph.log_odds import as_log_odds, best_over_pairs, sum_over_pairs
from plait.graph.messages import absorb, divide_out
from plait.graph.outputs import output, output_method
from plait.graph.tensors import is_tensor, plain
from plait.graph.values import Values
from plait.graph.variables import Booleans, Kind, Variables
from plait.kernels import Bools, Floats, Ints

# Marginals are multiplied by this for minimum-risk decoding, so that a structure's inner scores only break ties.
_OVERWHELMING = 2.0**36

# How much of a `Solution` an algorithm reads. Only "counts" has gradients, and "log_marginals" has logs for marginals.
Wanted = Literal["log_z", "marginals", "log_marginals", "counts"]


class Solution(NamedTuple):
    """All that a structure knows under some scores."""

    log_z: Floats  # (B,)
    marginals: Floats  # (B, ..., K)
    gradients: dict[str, Floats]  # for the structure's own score arrays, such as a chain's transitions


class Structure(Factor):
    """Base class for structures. Alone, a structure is an exact distribution; in a graph, it is a factor.

    A subclass defines `sum_over`, and perhaps `max_over`. The manual's "Writing a structure" lists what else it may.

    The algorithms ask through `solve` and `maximise`, which check the answers and turn log-odds into (off, on) pairs.
    A structure whose kernels need neither defines those two instead, and gets `sum_over` and `max_over` from them.

    Args:
        variables: `Variables`, `Booleans`, or raw scores, from which the structure makes its own.
        mask: (B, ...), false for padding.
        parameters: an array of scores for each of `parameter_names`. It becomes an attribute, in float64.

    Attributes:
        boolean: raw scores are log-odds.
        parameter_names: the structure's own arrays of scores, such as a chain's transitions. Each can be learnt, and
            gets an attribute `<name>_marginals` with its expected counts.
        declares_all_scores: a promise that a feasible configuration scores nothing but its variables' scores and the
            parameters. It spares `entropy` a search for others.
        has_exact_messages: the log marginals from `solve` keep their precision however sharp the distribution.
        all_variables: what the algorithms see. A subclass with two kinds of variable narrows `variables` to one.
    """

    boolean = False
    parameter_names: tuple[str, ...] = ()
    declares_all_scores = False
    has_exact_messages = False
    # Each array of scores, and the attribute that holds its marginals.
    score_arrays: Mapping[str, str] = {"scores": "marginals"}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in vars(cls).get("parameter_names", ()):
            counts = output(partial(_expected_counts, name=name))
            counts.__doc__ = f"Expected counts, in the shape of `{name}`: the gradient of the batch's log Z."
            counts.__set_name__(cls, f"{name}_marginals")
            setattr(cls, f"{name}_marginals", counts)
            cls.score_arrays = {**cls.score_arrays, name: f"{name}_marginals"}

    def __init__(
        self, variables: Variables | ArrayLike, mask: ArrayLike | None = None, **parameters: ArrayLike
    ) -> None:
        for name, scores in parameters.items():
            self.set_parameter(name, scores)
        self.made_variables = not isinstance(variables, Variables)
        mask = plain(mask)
        if not isinstance(variables, Variables):
            variables = self.make_variables(self.as_array("scores", variables), mask)
        elif mask is not None and not np.all(np.asarray(mask, dtype=bool) | ~variables.mask):
            variables = variables.where(np.asarray(mask, dtype=bool))
        if variables.block.kind is not Kind.DISCRETE:
            raise TypeError(f"{type(self).__name__} takes discrete variables")
        if self.boolean and not variables.block.boolean:
            raise TypeError(f"{type(self).__name__} takes scores or Booleans, not categorical Variables")
        if not variables.is_whole:
            _check_view(variables, type(self).__name__)
        self.all_variables = variables
        self.row_items = np.arange(variables.shape[0])

    def set_parameter(self, name: str, scores: ArrayLike, live: Bools | None = None) -> None:
        """Check and keep one of `parameter_names`. `live` covers its leading axes, and is false for padding."""
        if name not in self.parameter_names:
            raise TypeError(f"{name!r} is not among the parameter_names of {type(self).__name__}")
        setattr(self, name, as_scores(self.as_array(name, scores), name, live))

    def make_variables(self, scores: ArrayLike, mask: ArrayLike | None) -> Variables:
        """Variables that belong to this structure, for a subclass that makes `all_variables` only when asked."""
        variables = (Booleans if self.boolean else Variables)(scores, mask)
        variables.block.maker = type(self).__name__
        return variables

    def variables_named(self, name: str) -> Variables | None:
        """The variables whose unary scores go by this name, or None for a parameter."""
        return self.variables if name == "scores" else None

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Structure, method)

    @property
    def _can_maximise(self) -> bool:
        return self._defines("max_over") or self._defines("maximise")

    @cached_property
    def _has_tensors(self) -> bool:
        return bool(self._tensors) or (not self.made_variables and self.all_variables.block.tensor is not None)

    @cached_property
    def _without_tensors(self) -> Self:
        """A twin that answers in NumPy."""
        twin = copy.copy(self)
        twin._tensors, twin._has_tensors = {}, False
        return twin

    def _under(self, incoming: Floats) -> Self:
        """A twin in NumPy whose `state_scores` give the distribution that `incoming` does, where that is feasible."""
        twin = self._without_results()
        twin._tensors, twin._has_tensors, twin.state_scores = {}, False, incoming
        if self.all_variables.block.boolean:
            sizes = [np.abs(scores[scores > -np.inf]).max(initial=0.0) for scores in self._parameters.values()]
            twin.state_scores = self._by_state(as_log_odds(incoming, 100 * sum(sizes)))
        return twin

    def _hand_over(self, result: str) -> Floats:
        """An array that the caller may keep and change."""
        return getattr(self, result).copy()

    @property
    def _parameters(self) -> dict[str, Floats]:
        return {name: getattr(self, name) for name in self.parameter_names}

    @cached_property
    def variables(self) -> Variables:
        """For other factors to share."""
        return self.all_variables

    @cached_property
    def scope(self) -> tuple[Variables, ...]:
        return (self.all_variables,)

    def sum_over(self, scores: Floats) -> tuple[Floats, Floats]:
        """log Z (B,) and the marginals, in the shape of `scores`, when the variables have these scores."""
        if self._defines("solve"):
            log_z, marginals, _ = self.solve(self._as_incoming(scores), np.ones(len(scores)), "marginals")
            return log_z, self.all_variables.present(marginals)
        if self._defines("count_over"):
            return self.count_over(scores)[:2]
        raise NotImplementedError(f"{type(self).__name__} must define sum_over")

    def max_over(self, scores: Floats) -> tuple[Floats, Ints]:
        """The best score (B,), and the configuration that has it: a state for each variable."""
        if not self._defines("maximise"):
            name = type(self).__name__
            raise NotImplementedError(f"{name} does not define max_over, so it has no best configuration")
        best, states = self.maximise(self._as_incoming(scores))
        return best, self.configuration_of(states)

    def count_over(self, scores: Floats) -> tuple[Floats, Floats, dict[str, Floats]]:
        """`sum_over`, and each item's expected counts for each parameter. A structure with parameters defines this.

        Counts are (B, *shape) for a parameter that the batch shares, and in its own shape for one with the batch first.
        """
        log_z, marginals = self.sum_over(scores)
        return log_z, marginals, {}

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> Ints:
        """(B, count, ...): independent configurations. By default each variable is drawn given the ones before."""
        draws = [self.configuration_of(self._draw_in_turn(self._by_state(scores), rng)) for _ in range(max(count, 1))]
        return np.stack(draws, axis=1)[:, :count]

    def top_k_over(self, scores: Floats, k: int) -> tuple[Ints, Floats]:
        """The k best configurations (B, k, ...) and their scores (B, k). By default from many calls of `max_over`."""
        shape, live = self.state_scores.shape, self.scope_rows[0] >= 0
        if self.variables is not self.all_variables:
            live &= np.isin(self.scope_rows[0], self.variables.rows)

        def best_of(flat_scores: Floats) -> tuple[Floats, Ints]:
            best, states = self.maximise(flat_scores.reshape(shape))
            return best, states.reshape(live.shape)

        states, totals = k_best(best_of, self._by_state(scores).reshape(*live.shape, shape[-1]), live, k)
        return np.stack(
            [self.configuration_of(ranked.reshape(shape[:-1])) for ranked in states.swapaxes(0, 1)], 1
        ), totals

    def write_circuit(self, circuit: Circuit, item: int, scores: Ints, *parameters: Ints) -> ArrayLike:
        """Write one feasible item's Z on the circuit, and return the nodes whose product it is.

        The arguments hold a node for each score of the whole batch, and of each parameter. Without this method, a
        gradient through the marginals takes a sum for each state, and one through a parameter's counts is an error.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define write_circuit")

    def log_derivations(self, states: Ints) -> Floats | float:
        """(B,): for a structure that reaches these states in several ways of equal score, the log of how many.

        Sums count each way, and so does `inner_score`. Maxima take one.
        """
        return 0.0

    def as_tables(self) -> dict[str, LocalFactor]:
        """For each parameter, a `Table` with its scores. Together they must be the whole of this structure.

        With this, every algorithm takes a factor that touches the structure twice, and `exact` can use a junction tree.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define as_tables")

    @output
    def log_partition(self) -> Floats:
        """(B,): log Z, or -inf for an item with no feasible configuration."""
        return self.solution.log_z

    @output
    def marginals(self) -> Floats:
        """The gradient of log Z with respect to the scores."""
        return self.all_variables.present(self.solution.marginals)

    @output
    def argmax(self) -> Ints:
        """The most probable configuration."""
        return self.configuration_of(self.maximise(self.state_scores)[1])

    @output
    def entropy(self) -> Floats:
        """(B,), in nats.

        Raises:
            NotImplementedError: if the structure has scores that it does not declare, and too many configurations
                to go through.
        """
        if not self._has_hidden_scores:
            mean_score = expectation(self.solution.marginals, self.state_scores)
            mean_score += self.expected_inner_score(self._parameters)
            return np.maximum(self.solution.log_z - mean_score, 0.0)
        entropy = entropy_by_chain_rule(self._flat_marginals, self._flat_scores, self.scope_rows[0] >= 0)
        if entropy is None:
            cause = f"{type(self).__name__} has scores of its own, and too many configurations to go through"
            raise NotImplementedError(f"{cause}; for its entropy, declare them in parameter_names")
        return entropy

    def expectation(self, values: ArrayLike, **others: ArrayLike) -> Floats:
        """(B,): the mean of the sum of the `values` that a configuration collects, as it would collect scores.

        Args:
            values: in the shape of the scores.
            others: values for other arrays of scores, by name, such as `transition=`.

        Example:
            >>> plait.Chain(np.zeros((1, 3, 2)), np.zeros((2, 2))).expectation(np.tile([0, 1], (1, 3, 1)))
            array([1.5])
        """
        given = {"scores": values, **others}
        if self._has_tensors or any(map(is_tensor, given.values())):
            from plait.graph.structure_tensors import expectation_of

            return expectation_of(self, given)
        return expectations.expected(self, expectations.as_directions(self, given))

    def cross_entropy(self, other: Self) -> Floats:
        """(B,): -E[log other], in nats. It is inf where `other` forbids something that this allows.

        Raises:
            TypeError, ValueError: the two differ in more than their scores.
        """
        return self._divergence(other, less_entropy=False)

    def kl(self, other: Self) -> Floats:
        """(B,): KL(this ‖ other), which is `cross_entropy` less `entropy`."""
        return self._divergence(other, less_entropy=True)

    def _divergence(self, other: Self, less_entropy: bool) -> Floats:
        if self._has_tensors or getattr(other, "_has_tensors", False):
            from plait.graph.structure_tensors import divergence_of

            return divergence_of(self, other, less_entropy)
        return np.maximum(expectations.cross_entropy(self, other) - (self.entropy if less_entropy else 0.0), 0.0)

    @output_method
    def sample(self, count: int, seed: int | np.random.Generator | None = None) -> Ints:
        """(B, count, ...): independent draws, in the form of `argmax`."""
        return self.sample_over(self._raw_scores, count, np.random.default_rng(seed))

    @output_method
    def top_k(self, k: int) -> tuple[Ints, Floats]:
        """The k best configurations (B, k, ...) and their scores (B, k). Past the last they are -1 and -inf."""
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        return self.top_k_over(self._raw_scores, k)

    @output_method
    def log_prob(self, configuration: ArrayLike) -> Floats:
        """(B,): the log probability of one configuration an item, -inf if it is not feasible."""
        states = self.states_of(configuration)
        require_shape(states, "the configuration", self.all_variables.shape)
        states = np.where(live := self.all_variables.mask, states, -1)
        require_range(states, "configuration", -1, self.all_variables.states - 1)
        chosen = self.state_scores.take(np.arange(states.size) * self.all_variables.states + states.reshape(-1))
        by_variable = np.where(states >= 0, chosen.reshape(states.shape), np.where(live, -np.inf, 0.0))
        score = (
            by_variable.sum(axis=tuple(range(1, states.ndim))) + self.inner_score(states, np.ones(len(states))).by_row
        )
        log_z = self.solution.log_z
        return np.minimum(score - np.where(log_z > -np.inf, log_z, np.inf), 0.0)

    @cached_property
    def state_scores(self) -> Floats:
        """(B, ..., K): the unary scores of `all_variables`, to read only."""
        return self.all_variables.take(self.all_variables.block.scores)

    @property
    def _raw_scores(self) -> Floats:
        return self.all_variables.present(self.with_padding_fixed(self.state_scores))

    def _by_state(self, scores: Floats) -> Floats:
        return np.stack([np.zeros(scores.shape), scores], axis=-1) if self.all_variables.block.boolean else scores

    def _as_incoming(self, scores: ArrayLike) -> Floats:
        view = self.all_variables
        require_shape(np.asarray(scores), "scores", view.present(self.state_scores).shape)
        return self._by_state(as_scores(scores, "scores", view.mask))

    @property
    def _flat_scores(self) -> Floats:
        return self.state_scores.reshape(*self.scope_rows[0].shape, self.all_variables.states)

    def _flat_marginals(self, flat_scores: Floats) -> Floats:
        incoming = flat_scores.reshape(self.state_scores.shape)
        return self.solve(incoming, np.ones(len(incoming)), "marginals").marginals.reshape(flat_scores.shape)

    @cached_property
    def _has_hidden_scores(self) -> bool:
        def unexplained(held: Floats) -> Floats:
            log_z, _, counts = self._checked_counts(held.reshape(self.state_scores.shape))
            return log_z - _score_of(counts, self._parameters)

        return not self.declares_all_scores and has_hidden_scores(self._flat_marginals, unexplained, self._flat_scores)

    @cached_property
    def solution(self) -> Solution:
        """`solve` under the structure's own scores, in NumPy."""
        return self.solve(self.state_scores, np.ones(len(self.row_items)))

    def expected_inner_score(self, parameters: Mapping[str, Floats]) -> Floats | float:
        """(B,): each item's expected counts times these arrays, which have the names and shapes of the parameters."""
        return _score_of(self._checked_counts(self.state_scores)[2], parameters) if parameters else 0.0

    def configuration_of(self, states: Ints) -> Ints:
        """A state for each variable, in the form that users see. `states_of` is the inverse."""
        return states

    def states_of(self, configuration: ArrayLike) -> Ints:
        """The inverse of `configuration_of`. A state of -1 is unknown."""
        return as_integers(configuration, "the configuration")

    def _one_hot(self, states: Ints) -> Floats:
        chosen = states[..., None] == np.arange(self.all_variables.states)
        return (chosen & self.all_variables.mask[..., None]).astype(np.float64)

    def with_padding_fixed(self, incoming: Floats) -> Floats:
        """A copy in which a variable that is padding can take only state 0, which scores 0."""
        scores, padding = incoming.copy(), np.flatnonzero(~self.all_variables.mask)
        scores.reshape(-1, self.all_variables.states)[padding] = np.where(
            np.arange(self.all_variables.states) == 0, 0.0, -np.inf
        )
        return scores

    def _checked_counts(self, incoming: Floats) -> tuple[Floats, Floats, dict[str, Floats]]:
        """`count_over`, with its answer checked, since a subclass may be anyone's."""
        source = f"{type(self).__name__}.{'count_over' if self.parameter_names else 'sum_over'}"
        counts: dict[str, Floats] = {}

        def checked(scores: Floats) -> tuple[Floats, Floats]:
            *sums, given = self.count_over(scores)
            log_z, marginals = (np.array(plain(part), dtype=np.float64) for part in sums)
            require_shape(log_z, f"the log Z from {source}", scores.shape[:1])
            require_shape(marginals, f"the marginals from {source}", scores.shape)
            if given.keys() != set(self.parameter_names):
                raise ValueError(f"{source} must return counts for {', '.join(self.parameter_names)}, and no others")
            for name, array in given.items():
                counts[name], shape = np.array(plain(array), dtype=np.float64), getattr(self, name).shape
                has_batch = counts[name].ndim == len(shape) and shape[:1] in ((1,), scores.shape[:1])
                of_item = shape[1:] if has_batch else shape
                require_shape(counts[name], f"the counts of {name} from {source}", (len(scores), *of_item))
            for array in (marginals, *counts.values()):
                array[log_z == -np.inf] = 0.0
            if any(np.isnan(array).any() for array in (log_z, marginals, *counts.values())):
                raise ValueError(f"{source} returned NaN; it must allow for scores of -inf")
            return log_z, marginals

        scores = self.with_padding_fixed(incoming)
        log_z, marginals = sum_over_pairs(checked, scores) if self.all_variables.block.boolean else checked(scores)
        return log_z, np.where(self.all_variables.mask[..., None], marginals, 0.0), counts

    def solve(self, incoming: Floats, weights: Floats, wanted: Wanted = "counts") -> Solution:
        """The distribution under `incoming` (B, ..., K), in which a Boolean is an (off, on) pair.

        Each item's counts are times its weight, and an item of weight 0 may be skipped. A log marginal is -inf only
        for a state that no configuration has.
        """
        log_z, marginals, counts = self._checked_counts(incoming)
        if wanted == "log_marginals":
            # A marginal of 0 may be an underflow, and 1 - P(on) may be rounding noise. A small floor leaves the state
            # alive, so a later round can correct the message when other factors favour it.
            marginals = np.maximum(marginals, 1e-300)
            if self.all_variables.block.boolean:
                marginals[..., 0][marginals[..., 0] < 1e-9] = 1e-13
            marginals = np.log(marginals)
            marginals[log_z == -np.inf] = -np.inf
        weights = np.where(log_z > -np.inf, weights, 0.0)
        gradients = {name: sum_to_shape((counts[name].T * weights).T, getattr(self, name).shape) for name in counts}
        return Solution(log_z, marginals, gradients)

    def maximise(self, incoming: Floats) -> tuple[Floats, Ints]:
        """The best score, and a state for each variable: -1 in padding and where nothing is feasible."""

        def best_states(scores: Floats) -> tuple[Floats, Ints]:
            best, configuration = self.max_over(scores)
            return np.array(best, dtype=np.float64), self.states_of(configuration)

        scores = self.with_padding_fixed(incoming)
        best, states = best_over_pairs(best_states, scores) if self.all_variables.block.boolean else best_states(scores)
        states[best == -np.inf] = -1
        return best, np.where(self.all_variables.mask, states, -1)

    def _max_marginals(self, incoming: Floats) -> Floats:
        """The best score with each variable held in each state, by asking for every one."""
        scores = incoming.reshape(len(incoming), -1, self.all_variables.states).copy()
        best, live = np.full(scores.shape, -np.inf), self.scope_rows[0] >= 0
        for place in np.flatnonzero(live.any(axis=0)):
            of_variable = scores[:, place].copy()
            for state in np.flatnonzero((of_variable > -np.inf).any(axis=0)):
                scores[:, place] = np.where(
                    (np.arange(of_variable.shape[1]) == state) | ~live[:, place, None], of_variable, -np.inf
                )
                best[:, place, state] = self.maximise(scores.reshape(incoming.shape))[0]
            scores[:, place] = of_variable
        return best

    def _draw(self, incoming: Floats, rng: np.random.Generator) -> Ints:
        """One sample of the states. Log-odds cannot say that a Boolean is certainly on, so those go one by one."""
        if self.all_variables.block.boolean:
            return self._draw_in_turn(incoming, rng)
        return self.states_of(self.sample_over(self.with_padding_fixed(incoming), 1, rng)[:, 0])

    def _draws(self, count: int, rng: np.random.Generator) -> Ints:
        """(count, B, ...): samples of the states."""
        view, drawn = self.all_variables, self.sample_over(self._raw_scores, count, rng).swapaxes(0, 1)
        states = np.array([self.states_of(configuration) for configuration in drawn], dtype=np.int64).reshape(
            count, *view.shape
        )
        # A configuration may leave some states unsaid.
        if self.variables is not view:
            for draw in states:
                given = (draw[..., None] < 0) | (draw[..., None] == np.arange(view.states))
                draw[...] = self._draw_in_turn(np.where(given, self.state_scores, -np.inf), rng)
        return np.where(view.mask, states, -1)

    def _draw_in_turn(self, incoming: Floats, rng: np.random.Generator) -> Ints:
        scores, live = incoming.reshape(self._flat_scores.shape).copy(), self.scope_rows[0] >= 0
        states = np.full(live.shape, -1)
        for place in np.flatnonzero(live.any(axis=0)):
            marginals = self._flat_marginals(scores)
            drawn = (marginals[:, place] / rng.exponential(size=scores[:, place].shape)).argmax(axis=1)
            states[:, place] = np.where(live[:, place] & marginals[:, place].any(axis=1), drawn, -1)
            scores[:, place][(np.arange(self.all_variables.states) != drawn[:, None]) & live[:, place, None]] = -np.inf
        return states.reshape(self.all_variables.shape)

    def min_risk(self, gains: Floats) -> Ints:
        """The feasible states with the largest sum of `gains`, whatever the structure's inner scores."""
        return self.maximise(gains * _OVERWHELMING)[1]

    def inner_score(self, states: Ints, weights: Floats) -> Summary:
        """What the structure itself adds to the score of these states, or -inf, and the counts of its parameters."""
        solution = self.solve(np.where(self._one_hot(states) > 0, 0.0, -np.inf), weights)
        return Summary(solution.log_z, solution.gradients)

    @cached_property
    def scope_rows(self) -> tuple[Ints, ...]:
        rows = self.all_variables.rows
        return (rows.reshape(len(rows), int(np.prod(rows.shape[1:]))),)

    def new_messages(self) -> Floats:
        return np.zeros((*self.scope_rows[0].shape, self.all_variables.states))

    def _incoming(self, beliefs: Values, messages: Floats, items: Ints) -> Floats:
        incoming = np.zeros(messages.shape)
        divide_out(beliefs[self.all_variables.block], self.scope_rows[0], messages, items, incoming)
        return incoming.reshape(*self.all_variables.shape, self.all_variables.states)

    def _weights_of(self, items: Ints) -> Floats:
        weights = np.zeros(len(self.row_items))
        weights[items] = 1.0
        return weights

    def send(
        self, source: Values, beliefs: Values, messages: Floats, rows: Ints, damping: float, maximise: bool = False
    ) -> None:
        incoming, shape = self._incoming(source, messages, rows), messages.shape
        if maximise:
            logs = self._max_marginals(incoming)
        else:
            logs = self.solve(incoming, self._weights_of(rows), "log_marginals").marginals
        targets = beliefs[self.all_variables.block]
        absorb(targets, self.scope_rows[0], messages, rows, incoming.reshape(shape), logs.reshape(shape), damping)

    def bethe_terms(self, beliefs: Values, messages: Floats, weights: Floats) -> Summary:
        solution = self.solve(self._incoming(beliefs, messages, self.row_items), weights)
        return Summary(solution.log_z, solution.gradients)

    def score_terms(self, one_hot: Values, weights: Floats) -> Summary:
        return self.inner_score(one_hot.states(self.all_variables), weights)


def _score_of(counts: Mapping[str, Floats], parameters: Mapping[str, Floats]) -> Floats | float:
    return sum(expectation(count, parameters[name]) for name, count in counts.items())


def _expected_counts(structure: Structure, name: str) -> Floats:
    return structure.solution.gradients[name]


def _check_view(view: Variables, name: str) -> None:
    where = np.nonzero(view.mask) if view.shape else None
    if (
        where is None
        or view.shape[0] != view.block.shape[0]
        or (view.rows[where] // max(view.block.per_item, 1) != where[0]).any()
    ):
        raise ValueError(f"{name}'s variables must keep the batch as their first axis, with every item in its place")
    if len(np.unique(view.rows[where])) < len(where[0]):
        raise ValueError(f"{name} names one variable twice")
