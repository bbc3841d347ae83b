"""A structure: a factor over all of an item's variables, summed over by a dynamic program."""

import copy
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.graph.arrays import as_integers, as_scores, expectation, require_shape, sum_to_shape, weigh
from plait.graph.circuit import Circuit
from plait.graph.factor import Factor, LocalFactor, Summary
from plait.graph.structure import checked, expectations, k_best, sampling
from plait.graph.structure.hidden_scores import has_hidden_scores
from plait.graph.structure.log_odds import as_log_odds
from plait.graph.structure.messages import incoming_to, log_marginals, send
from plait.graph.structure.outputs import output, output_method
from plait.graph.structure.repeated import Repeated
from plait.graph.tensors import is_tensor, is_traced, make_traceable, plain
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

    @property
    def summary(self) -> Summary:
        return Summary(self.log_z, self.gradients)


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
    # The results that torch.compile and torch.func get from a custom operator.
    _operators: tuple[str, ...] = (
        *("log_partition", "marginals", "argmax", "entropy"),
        *("log_prob", "expectation", "cross_entropy", "kl"),
    )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        make_traceable(cls)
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
        self._shared = None if self.made_variables else variables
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
            checked.require_batch_first(variables, type(self).__name__)
        self.all_variables = variables
        self.row_items = np.arange(variables.shape[0])

    # A type checker would take every structure for Any.
    if not TYPE_CHECKING:

        @wraps(__init__, assigned=())
        def __new__(cls, *arguments: Any, **named: Any) -> Any:
            if is_traced((*arguments, *named.values())):
                from plait.graph.structure.traced import TracedStructure, can_write

                if can_write(arguments, named):
                    return TracedStructure(cls, arguments, named)
            return object.__new__(cls)

    def set_parameter(self, name: str, scores: ArrayLike, live: Bools | None = None) -> None:
        """Check and keep one of `parameter_names`. `live` covers its leading axes, and is false for padding."""
        if name not in self.parameter_names:
            raise TypeError(f"{name!r} is not among the parameter_names of {type(self).__name__}")
        setattr(self, name, as_scores(self.as_array(name, scores), name, live))
        if live is not None:
            self._read = {**self._read, name: live}

    def make_variables(self, scores: ArrayLike, mask: ArrayLike | None) -> Variables:
        """Variables that belong to this structure, for a subclass that makes `all_variables` only when asked."""
        variables = (Booleans if self.boolean else Variables)(scores, mask)
        variables.block.maker = type(self).__name__
        return variables

    @cached_property
    def variables(self) -> Variables:
        """For other factors to share."""
        return self.all_variables

    def variables_named(self, name: str) -> Variables | None:
        """The variables whose unary scores go by this name, or None for a parameter."""
        return self.variables if name == "scores" else None

    # What a subclass may define.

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
        draws = (sampling.draw_ancestrally(self, self._by_state(scores), rng) for _ in range(max(count, 1)))
        return np.stack([self.configuration_of(states) for states in draws], axis=1)[:, :count]

    def top_k_over(self, scores: Floats, k: int) -> tuple[Ints, Floats]:
        """The k best configurations (B, k, ...) and their scores (B, k). By default from many calls of `max_over`."""
        return k_best.k_best(self, self._by_state(scores), k)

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

    def configuration_of(self, states: Ints) -> Ints:
        """A state for each variable, in the form that users see. `states_of` is the inverse."""
        return states

    @classmethod
    def configuration_shape(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        """That of `argmax`, for scores of this shape. torch.compile and torch.func must know it in advance."""
        return shape if cls.boolean else shape[:-1]

    def states_of(self, configuration: ArrayLike) -> Ints:
        """The inverse of `configuration_of`. A state of -1 is unknown."""
        return as_integers(configuration, "the configuration")

    def inner_score(self, states: Ints, weights: Floats) -> Summary:
        """What the structure itself adds to the score of these states, or -inf, and the counts of its parameters."""
        return self.solve(np.where(self.all_variables.one_hot(states) > 0, 0.0, -np.inf), weights).summary

    def expected_inner_score(self, parameters: Mapping[str, Floats]) -> Floats | float:
        """(B,): each item's expected counts times these arrays, which have the names and shapes of the parameters."""
        counts = checked.count(self, self.state_scores)[2] if parameters else {}
        return sum(expectation(count, parameters[name]) for name, count in counts.items())

    def min_risk(self, gains: Floats) -> Ints:
        """The feasible states with the largest sum of `gains`, whatever the structure's inner scores."""
        return self.maximise(gains * _OVERWHELMING)[1]

    def solve(self, incoming: Floats, weights: Floats, wanted: Wanted = "counts") -> Solution:
        """The distribution under `incoming` (B, ..., K), in which a Boolean is an (off, on) pair.

        Each item's counts are times its weight, and an item of weight 0 may be skipped. A log marginal is -inf only
        for a state that no configuration has.
        """
        log_z, marginals, counts = checked.count(self, incoming)
        if wanted == "log_marginals":
            marginals = checked.floored_logs(marginals, log_z, self.all_variables.block.boolean)
        weights = np.where(log_z > -np.inf, weights, 0.0)
        gradients = {name: sum_to_shape(weigh(counts[name], weights), getattr(self, name).shape) for name in counts}
        return Solution(log_z, marginals, gradients)

    def maximise(self, incoming: Floats) -> tuple[Floats, Ints]:
        """The best score, and a state for each variable: -1 in padding and where nothing is feasible."""
        return checked.maximise(self, incoming)

    # As a distribution.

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
        return expectations.entropy(self)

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
            from plait.graph.structure.tensors import expectation_of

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
            from plait.graph.structure.tensors import divergence_of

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
        return expectations.log_prob(self, configuration)

    @cached_property
    def solution(self) -> Solution:
        """`solve` under the structure's own scores, in NumPy."""
        return self.solve(self.state_scores, np.ones(len(self.row_items)))

    @cached_property
    def state_scores(self) -> Floats:
        """(B, ..., K): the unary scores of `all_variables`, to read only."""
        return self.all_variables.take(self.all_variables.block.scores)

    # As a factor.

    @cached_property
    def scope(self) -> tuple[Variables, ...]:
        return (self.all_variables,)

    @cached_property
    def scope_rows(self) -> tuple[Ints, ...]:
        rows = self.all_variables.rows
        return (rows.reshape(len(rows), int(np.prod(rows.shape[1:]))),)

    def new_messages(self) -> Floats:
        return np.zeros((*self.scope_rows[0].shape, self.all_variables.states))

    def send(self, source: Values, beliefs: Values, messages: Floats, rows: Ints, damping: float) -> None:
        send(self, log_marginals, source, beliefs, messages, rows, damping)

    def bethe_terms(self, beliefs: Values, messages: Floats, weights: Floats) -> Summary:
        return self.solve(incoming_to(self, beliefs, messages, self.row_items), weights).summary

    def score_terms(self, one_hot: Values, weights: Floats) -> Summary:
        return self.inner_score(one_hot.states(self.all_variables), weights)

    # Forms of the scores, and twins under other scores.

    def with_padding_fixed(self, incoming: Floats) -> Floats:
        """A copy in which a variable that is padding can take only state 0, which scores 0."""
        scores, view = incoming.copy(), self.all_variables
        only_first = np.where(np.arange(view.states) == 0, 0.0, -np.inf)
        scores.reshape(-1, view.states)[np.flatnonzero(~view.mask)] = only_first
        return scores

    @property
    def _parameters(self) -> dict[str, Floats]:
        return {name: getattr(self, name) for name in self.parameter_names}

    @property
    def _raw_scores(self) -> Floats:
        return self.all_variables.present(self.with_padding_fixed(self.state_scores))

    def _by_state(self, scores: Floats) -> Floats:
        return np.stack([np.zeros(scores.shape), scores], axis=-1) if self.all_variables.block.boolean else scores

    def _as_incoming(self, scores: ArrayLike) -> Floats:
        view = self.all_variables
        require_shape(np.asarray(scores), "scores", view.present(self.state_scores).shape)
        return self._by_state(as_scores(scores, "scores", view.mask))

    def _under(self, incoming: Floats) -> Self:
        """A twin in NumPy whose `state_scores` give the distribution that `incoming` does, where that is feasible."""
        twin = self._without_results()
        twin._tensors, twin._has_tensors, twin.state_scores = {}, False, incoming
        twin.all_variables = self.all_variables
        if self.all_variables.block.boolean:
            sizes = [np.abs(scores[scores > -np.inf]).max(initial=0.0) for scores in self._parameters.values()]
            twin.state_scores = self._by_state(as_log_odds(incoming, 100 * sum(sizes)))
        return twin

    @cached_property
    def _without_tensors(self) -> Self:
        """A twin that answers in NumPy."""
        twin = copy.copy(self)
        twin._tensors, twin._has_tensors = {}, False
        return twin

    def _repeated(self, items: Ints, scores: Floats) -> Any:
        """A batch whose rows are these `items`, in ascending order, under these scores: a `Repeated` or its like."""
        return Repeated(self, items, scores)

    @property
    def _constructor(self) -> Callable[..., "Structure"]:
        return type(self)

    def _hand_over(self, result: str) -> Floats:
        """An array that the caller may keep and change."""
        return getattr(self, result).copy()

    # What this structure has.

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Structure, method)

    @property
    def _can_maximise(self) -> bool:
        return self._defines("max_over") or self._defines("maximise")

    @cached_property
    def _has_tensors(self) -> bool:
        return bool(self._tensors) or (not self.made_variables and self.all_variables.block.tensor is not None)

    @cached_property
    def _has_hidden_scores(self) -> bool:
        return not self.declares_all_scores and has_hidden_scores(self)


def _expected_counts(structure: Structure, name: str) -> Floats:
    return structure.solution.gradients[name]
