"""A structure: a factor over all of an item's variables, summed over by a dynamic program."""

import copy
from abc import abstractmethod
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from plait.graph.arrays import as_integers, expectation, require_range, require_shape
from plait.graph.factor import Factor, Summary
from plait.graph.log_odds import best_over_pairs, sum_over_pairs
from plait.graph.messages import absorb, divide_out
from plait.graph.tensors import output, output_method, plain
from plait.graph.values import Values
from plait.graph.variables import Booleans, Variables
from plait.kernels import Floats, Ints

# Marginals are multiplied by this for minimum-risk decoding, so that a structure's inner scores only break ties.
_OVERWHELMING = 2.0**36


class Solution(NamedTuple):
    log_z: Floats  # (B,)
    marginals: Floats  # (B, ..., K)
    gradients: dict[str, Floats]  # for the structure's own score arrays, such as a chain's transitions


class Structure(Factor):
    """Base class for structures. Alone, a structure is an exact distribution; in a graph, it is a factor.

    A subclass defines `sum_over`, and `max_over` if it can. It takes `Variables`, `Booleans` or raw scores, from which
    it makes its own variables: categorical ones, or Booleans if the class sets `boolean = True`.

    The methods with a leading underscore are what the algorithms call. They pass `incoming` scores with one entry for
    every state, (B, ..., K), so a Boolean is an (off, on) pair and can be certainly on. Each has a default in terms of
    `sum_over` or `max_over`, which the built-in structures replace with something faster or more precise.
    """

    boolean = False
    has_exact_messages = False
    # Each array of scores, and the attribute that holds its marginals.
    score_arrays: ClassVar[dict[str, str]] = {"scores": "marginals"}

    def __init__(self, variables: Variables | ArrayLike, mask: ArrayLike | None = None) -> None:
        self.made_variables = not isinstance(variables, Variables)
        mask = plain(mask)
        if not isinstance(variables, Variables):
            variables = self._make_variables(self._enter("scores", variables), mask)
        elif mask is not None and not np.all(np.asarray(mask, dtype=bool) | ~variables.mask):
            variables = variables.where(np.asarray(mask, dtype=bool))
        if not variables.is_whole:
            _check_view(variables, type(self).__name__)
        # What the algorithms see. A subclass with two kinds of variable narrows `variables` to the main kind.
        self._all = variables
        self.row_items = np.arange(variables.shape[0])

    def _make_variables(self, scores: ArrayLike, mask: ArrayLike | None) -> Variables:
        variables = (Booleans if self.boolean else Variables)(scores, mask)
        variables.block.maker = type(self).__name__
        return variables

    def _view_named(self, name: str) -> Variables | None:
        return self.variables if name == "scores" else None

    @cached_property
    def _has_tensors(self) -> bool:
        return bool(self._tensors) or (not self.made_variables and self._all.block.tensor is not None)

    @cached_property
    def _without_tensors(self) -> Self:
        """A twin that answers in NumPy."""
        twin = copy.copy(self)
        twin._tensors, twin._has_tensors = {}, False
        return twin

    @cached_property
    def variables(self) -> Variables:
        """For other factors to share."""
        return self._all

    @cached_property
    def scope(self) -> tuple[Variables, ...]:  # type: ignore[override]
        return (self._all,)

    @abstractmethod
    def sum_over(self, scores: Floats) -> tuple[Floats, Floats]:
        """log Z (B,) and the marginals, in the shape of `scores`, when the variables have these scores."""

    def max_over(self, scores: Floats) -> tuple[Floats, Ints]:
        """The best score (B,), and the configuration that has it: a state for each variable."""
        raise NotImplementedError(f"{type(self).__name__} does not define max_over, so it has no best configuration")

    @output
    def log_partition(self) -> Floats:
        """(B,): log Z, or -inf for an item with no feasible configuration."""
        return self._alone.log_z

    @output
    def marginals(self) -> Floats:
        """The gradient of log Z with respect to the scores."""
        return self._all.present(self._alone.marginals)

    @output
    def argmax(self) -> Ints:
        """The most probable configuration."""
        return self._configuration(self._best(self._unary)[1])

    @output
    def entropy(self) -> Floats:
        """(B,), in nats. A subclass with scores of its own adds their expectation in `_expected_inner_score`."""
        mean_score = expectation(self._alone.marginals, self._unary) + self._expected_inner_score()
        return np.maximum(self._alone.log_z - mean_score, 0.0)

    @output_method
    def log_prob(self, configuration: ArrayLike) -> Floats:
        """(B,): the log probability of one configuration an item, -inf if it is not feasible."""
        states = self._states(configuration)
        require_shape(states, "the configuration", self._all.shape)
        require_range(np.where(self._all.mask, states, 0), "configuration", -1, self._all.states - 1)
        one_hot = self._one_hot(states)
        score = expectation(one_hot, self._unary) + self._inner_score(one_hot, np.ones(len(states))).by_row
        score[(self._all.mask & (states < 0)).any(axis=tuple(range(1, states.ndim)))] = -np.inf
        log_z = self._alone.log_z
        return np.minimum(score - np.where(log_z > -np.inf, log_z, np.inf), 0.0)

    @cached_property
    def _unary(self) -> Floats:
        return self._all.take(self._all.block.scores)

    @cached_property
    def _alone(self) -> Solution:
        return self._solve(self._unary, np.ones(len(self.row_items)))

    def _expected_inner_score(self) -> Floats | float:
        return 0.0

    def _configuration(self, states: Ints) -> Ints:
        """A state for each variable, in the form that users see. `_states` is the inverse."""
        return states

    def _states(self, configuration: ArrayLike) -> Ints:
        return as_integers(configuration, "the configuration")

    def _one_hot(self, states: Ints) -> Floats:
        chosen = states[..., None] == np.arange(self._all.states)
        return (chosen & self._all.mask[..., None]).astype(np.float64)

    def _one_state_in_padding(self, incoming: Floats) -> Floats:
        scores, padding = incoming.copy(), np.flatnonzero(~self._all.mask)
        scores.reshape(-1, self._all.states)[padding] = np.where(np.arange(self._all.states) == 0, 0.0, -np.inf)
        return scores

    def _sum_over_states(self, scores: Floats) -> tuple[Floats, Floats]:
        """`sum_over`, with its answer checked, since a subclass may be anyone's."""
        log_z, marginals = (np.array(plain(part), dtype=np.float64) for part in self.sum_over(scores))
        require_shape(log_z, f"the log Z from {type(self).__name__}.sum_over", scores.shape[:1])
        require_shape(marginals, f"the marginals from {type(self).__name__}.sum_over", scores.shape)
        marginals[log_z == -np.inf] = 0.0
        if np.isnan(log_z).any() or np.isnan(marginals).any():
            raise ValueError(f"{type(self).__name__}.sum_over returned NaN; it must allow for scores of -inf")
        return log_z, marginals

    def _solve(self, incoming: Floats, weights: Floats) -> Solution:
        """Everything about the distribution under `incoming`. Items with weight 0 may be skipped."""
        scores = self._one_state_in_padding(incoming)
        if self._all.block.boolean:
            log_z, marginals = sum_over_pairs(self._sum_over_states, scores)
        else:
            log_z, marginals = self._sum_over_states(scores)
        return Solution(log_z, marginals * self._all.mask[..., None], {})

    def _log_z(self, incoming: Floats, items: Ints) -> Floats:
        """log Z alone. Here and below, only the listed items of the result are read."""
        return self._solve(incoming, np.ones(len(incoming))).log_z

    def _marginals(self, incoming: Floats, items: Ints) -> tuple[Floats, Floats]:
        return self._solve(incoming, np.ones(len(incoming)))[:2]

    def _log_marginals(self, incoming: Floats, items: Ints) -> Floats:
        """The logs of the marginals, which are -inf only for a state that no configuration has."""
        log_z, marginals = self._marginals(incoming, items)
        # A marginal of 0 may be an underflow, and 1 - P(on) may be rounding noise. A small floor leaves the state
        # alive, so a later round can correct the message when other factors favour it.
        marginals = np.maximum(marginals, 1e-300)
        if self._all.block.boolean:
            marginals[..., 0][marginals[..., 0] < 1e-9] = 1e-13
        logs = np.log(marginals)
        logs[log_z == -np.inf] = -np.inf
        return logs

    def _best(self, incoming: Floats) -> tuple[Floats, Ints]:
        """The best score, and a state for each variable: -1 in padding and where nothing is feasible."""

        def best_states(scores: Floats) -> tuple[Floats, Ints]:
            best, configuration = self.max_over(scores)
            return np.array(best, dtype=np.float64), self._states(configuration)

        scores = self._one_state_in_padding(incoming)
        best, states = best_over_pairs(best_states, scores) if self._all.block.boolean else best_states(scores)
        states[best == -np.inf] = -1
        return best, np.where(self._all.mask, states, -1)

    def _max_marginals(self, incoming: Floats) -> Floats:
        """The best score with each variable held in each state, by asking for every one."""
        scores = incoming.reshape(len(incoming), -1, self._all.states).copy()
        best, live = np.full(scores.shape, -np.inf), self.scope_rows[0] >= 0
        for place in np.flatnonzero(live.any(axis=0)):
            own = scores[:, place].copy()
            for state in np.flatnonzero((own > -np.inf).any(axis=0)):
                scores[:, place] = np.where((np.arange(own.shape[1]) == state) | ~live[:, place, None], own, -np.inf)
                best[:, place, state] = self._best(scores.reshape(incoming.shape))[0]
            scores[:, place] = own
        return best

    def _draw(self, incoming: Floats, rng: np.random.Generator) -> Ints:
        """One sample of the states, by drawing each variable given the ones before."""
        scores, live = incoming.reshape(len(incoming), -1, self._all.states).copy(), self.scope_rows[0] >= 0
        states = np.full(live.shape, -1)
        for place in np.flatnonzero(live.any(axis=0)):
            marginals = self._marginals(scores.reshape(incoming.shape), self.row_items)[1].reshape(scores.shape)
            drawn = (marginals[:, place] / rng.exponential(size=scores[:, place].shape)).argmax(axis=1)
            states[:, place] = np.where(live[:, place], drawn, -1)
            scores[:, place][(np.arange(scores.shape[2]) != drawn[:, None]) & live[:, place, None]] = -np.inf
        return states.reshape(self._all.shape)

    def _least_risk(self, gains: Floats) -> Ints:
        """The feasible states with the largest sum of `gains`, whatever the structure's inner scores."""
        return self._best(gains * _OVERWHELMING)[1]

    def _inner_score(self, one_hot: Floats, weights: Floats) -> Summary:
        """What the structure itself adds to a configuration's score: -inf if it is not feasible."""
        solution = self._solve(np.where(one_hot > 0, 0.0, -np.inf), weights)
        return Summary(solution.log_z, solution.gradients)

    @cached_property
    def scope_rows(self) -> tuple[Ints, ...]:
        rows = self._all.rows
        return (rows.reshape(len(rows), int(np.prod(rows.shape[1:]))),)

    def new_messages(self) -> Floats:
        return np.zeros((*self.scope_rows[0].shape, self._all.states))

    def _incoming(self, beliefs: Values, messages: Floats, items: Ints) -> Floats:
        incoming = np.zeros(messages.shape)
        divide_out(beliefs[self._all.block], self.scope_rows[0], messages, items, incoming)
        return incoming.reshape(*self._all.shape, self._all.states)

    def send(
        self, source: Values, beliefs: Values, messages: Floats, rows: Ints, damping: float, maximise: bool = False
    ) -> None:
        incoming = self._incoming(source, messages, rows)
        log_marginals = self._max_marginals(incoming) if maximise else self._log_marginals(incoming, rows)
        log_marginals = log_marginals.reshape(messages.shape)
        own_beliefs = beliefs[self._all.block]
        absorb(
            own_beliefs, self.scope_rows[0], messages, rows, incoming.reshape(messages.shape), log_marginals, damping
        )

    def bethe_terms(self, beliefs: Values, messages: Floats, weights: Floats) -> Summary:
        solution = self._solve(self._incoming(beliefs, messages, self.row_items), weights)
        return Summary(solution.log_z, solution.gradients)

    def score_terms(self, one_hot: Values, weights: Floats) -> Summary:
        return self._inner_score(one_hot.get(self._all), weights)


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
