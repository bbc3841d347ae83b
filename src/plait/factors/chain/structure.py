"""The linear chain."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.factors.chain import forward_backward, paths
from plait.factors.chain.transitions import Transitions
from plait.factors.table import Table
from plait.graph.arrays import as_lengths, can_broadcast, expectation, support
from plait.graph.circuit import Circuit
from plait.graph.factor import LocalFactor, Summary
from plait.graph.structure import Solution, Structure, Wanted
from plait.graph.structure.outputs import output
from plait.graph.variables import Variables
from plait.kernels import Bools, Floats, Ints
from plait.kernels.compiler.products import ROWS
from plait.kernels.threads import spread, spread_sum

_NOT_WANTED = np.empty((0, 0, 0))


class Chain(Structure):
    """A sequence of categorical variables with a score for each pair of neighbours.

    The distribution of a linear-chain CRF (Lafferty, McCallum and Pereira 2001) or of an HMM's hidden states.

    Args:
        scores: (B, T, K), or `Variables` of shape (B, T).
        transition: [previous, next]. (K, K), or (B, T-1, K, K) where B and T-1 may each be 1 to share.
        lengths: (B,). By default every position, or every one that the variables' mask leaves.
        start, end: (K,) or (B, K), for the first tag and for each item's last.

    Raises:
        ValueError: for a wrong shape, or NaN or +inf outside the padding.

    Example:
        >>> plait.Chain([[[1.0, 0.0], [0.0, 0.5]]], np.eye(2)).argmax
        array([[0, 0]])
    """

    has_exact_messages = True
    parameter_names: tuple[str, ...] = ("transition",)
    declares_all_scores = True
    transition: Floats
    transition_marginals: Floats
    start: Floats | None = None
    end: Floats | None = None

    def __init__(
        self,
        scores: Variables | ArrayLike,
        transition: ArrayLike | Transitions,
        lengths: ArrayLike | None = None,
        start: ArrayLike | None = None,
        end: ArrayLike | None = None,
    ) -> None:
        shape = (*scores.shape, scores.states) if isinstance(scores, Variables) else tuple(np.shape(scores))
        if len(shape) != 3:
            raise ValueError(f"a Chain's scores must have shape (B, T, K), not {shape}")
        items, longest, states = shape
        self.lengths: Ints = as_lengths(lengths, items, longest)
        super().__init__(scores, live := np.arange(longest) < self.lengths[:, None])
        if not self.made_variables:
            live = self.variables.mask
            if (live[:, 1:] > live[:, :-1]).any():
                advice = "index the variables to close gaps"
                raise ValueError(f"a Chain's padding must come after its live positions; {advice}")
            self.lengths = live.sum(axis=1, dtype=np.int64)

        given, steps = tuple(np.shape(transition)), max(longest - 1, 0)
        leading = given[:-2] or (1, 1)
        if given[-2:] != (states, states) or not can_broadcast(leading, (items, steps)):
            shapes = f"{(states, states)} or {(items, steps, states, states)}"
            raise ValueError(f"transition must have shape {shapes}, not {given}")
        if isinstance(transition, Transitions):
            self.transition, self._steps = transition.scores, transition
        else:
            shared_axes = tuple(axis for axis in (0, 1) if leading[axis] == 1)
            read = np.asarray(live[:, 1:].any(axis=shared_axes, keepdims=True)) if len(given) == 4 else None
            self.set_parameter("transition", transition, read)
        # The step from position t of an item uses matrix item * strides[0] + t * strides[1].
        self._strides = (leading[1] if leading[0] != 1 else 0, 1 if leading[1] != 1 else 0)
        self._item_cost = _cost(longest, states)
        # For `start` and `end`, if they are given: the items that are not empty, and their positions.
        self._ends: dict[str, tuple[Ints, Ints]] = {}
        if start is not None:
            self._set_end("start", start, np.zeros_like(self.lengths))
        if end is not None:
            self._set_end("end", end, self.lengths - 1)

    def _set_end(self, name: str, scores: ArrayLike, positions: Ints) -> None:
        shapes, items = ((self.variables.states,), (len(positions), self.variables.states)), self.lengths.nonzero()[0]
        if (shape := tuple(np.shape(scores))) not in shapes:
            raise ValueError(f"{name} must have shape {shapes[0]} or {shapes[1]}, not {shape}")
        self.parameter_names, self._ends[name] = (*self.parameter_names, name), (items, positions[items])
        self.score_arrays = {**self.score_arrays, name: f"{name}_marginals"}
        self.set_parameter(name, scores, self.lengths > 0 if len(shape) == 2 else None)

    def _with_ends(self, incoming: Floats, only_forbidding: bool = False) -> Floats:
        incoming = incoming.copy() if self._ends else incoming
        for name, places in self._ends.items():
            end_scores = support(getattr(self, name)) if only_forbidding else getattr(self, name)
            incoming[places] += end_scores[places[0]] if end_scores.ndim == 2 else end_scores
        return incoming

    def _counts_at_ends(self, marginals: Floats, weights: Floats) -> dict[str, Floats]:
        return {name: self._end_counts(name, marginals[places], weights) for name, places in self._ends.items()}

    def _end_counts(self, name: str, chances: Floats, weights: Floats) -> Floats:
        """From the marginals at that end of the items that are not empty, in the shape of its scores."""
        counts, items = np.zeros(getattr(self, name).shape), self._ends[name][0]
        if counts.ndim == 1:
            return np.einsum("b,bk->k", weights[items], chances)
        counts[items] = chances * weights[items, None]
        return counts

    @output
    def start_marginals(self) -> Floats:
        """Expected counts of the first tag, in the shape of `start`, which must have been given."""
        return self._counts_of("start")

    @output
    def end_marginals(self) -> Floats:
        """The same for the last tag."""
        return self._counts_of("end")

    def _counts_of(self, name: str) -> Floats:
        if name not in self._ends:
            raise AttributeError(f"this Chain was given no {name} scores")
        return self.solution.gradients[name]

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> Ints:
        uniforms = rng.random((len(self.lengths), count, self.variables.shape[1]))
        tags = np.full(uniforms.shape, -1)
        model = (self._with_ends(scores), self.lengths, self._steps.stack, self._strides)
        spread(lambda items: paths.sample(*model, items, uniforms, tags), self.row_items, 4 * self._item_cost)
        return tags

    def top_k_over(self, scores: Floats, k: int) -> tuple[Ints, Floats]:
        tags = np.full((len(self.lengths), k, scores.shape[1]), -1)
        best = np.full(tags.shape[:2], -np.inf)
        model = (self._with_ends(scores), self.lengths, self._steps.transposed, self._strides)
        spread(lambda items: paths.top_k(*model, items, best, tags), self.row_items, k * self._item_cost)
        return tags, best

    def write_circuit(self, circuit: Circuit, item: int, scores: Ints, *parameters: Ints) -> Ints:
        """α_t(j) = Σ_i α_{t-1}(i) transition(i, j) scores_t(j)."""
        if not self.lengths[item]:
            return np.array(circuit.ONE)
        alpha, steps = scores[item, 0], parameters[0].reshape(self._steps.stack.shape)[item * self._strides[0] :]
        shape = len(scores), len(alpha)
        ends = {name: np.broadcast_to(nodes, shape)[item] for name, nodes in zip(self._ends, parameters[1:])}
        if "start" in ends:
            alpha = circuit.sum(alpha[:, None], ends["start"][:, None])
        for t in range(1, self.lengths[item]):
            alpha = circuit.sum(alpha, steps[(t - 1) * self._strides[1]].T, scores[item, t, :, None])
        return circuit.sum(alpha, ends.get("end", circuit.ONE))

    def as_tables(self) -> dict[str, LocalFactor]:
        tags, states = self.variables, self.variables.states
        tables: dict[str, LocalFactor] = {"transition": Table(self.transition, tags[:, :-1], tags[:, 1:])}
        for name, places in self._ends.items():
            is_end = np.zeros(tags.shape, dtype=bool)
            is_end[places] = True
            tables[name] = Table(getattr(self, name).reshape(-1, 1, states), tags.where(is_end))
        return tables

    @cached_property
    def _sums(self) -> tuple[Floats, Floats, Floats]:
        """Under its own scores: log Z, the marginals and α. That is all that decoding asks, and has no counts."""
        scores = self._with_ends(self.state_scores)
        log_z, marginals, filtered = np.empty(len(scores)), np.empty(scores.shape), np.empty(scores.shape)
        # No weight is read without counts.
        out = log_z, False, log_z, marginals, _NOT_WANTED, filtered
        spread(lambda shard: self._run(scores, shard, *out), self.row_items, self._item_cost / 2)
        return log_z, marginals, filtered

    def _stretches(self, tags: Ints, continues: Bools) -> Floats:
        """(B, T): the probability of all `tags` from each position back to the last one that no tag `continues`."""
        out, (_, marginals, filtered) = np.zeros(tags.shape), self._sums
        model = self.lengths, self._steps.transposed, self._strides
        forward_backward.stretches(marginals, filtered, *model, tags, continues, out)
        return out

    @cached_property
    def _steps(self) -> Transitions:
        return Transitions(self.transition)

    def _run(self, incoming: Floats, items: Ints, weights: Floats, logs: bool, *out: Floats) -> None:
        """`out` is log Z, the marginals, the counts and α."""
        if len(items) > ROWS:
            # Items that go in step should be of one length.
            items = items[self.lengths[items].argsort(kind="stable")]
        model, strides = (incoming, self.lengths), self._strides
        if not forward_backward.scaled(*model, self._steps.weights, strides, items, weights, logs, *out):
            unsafe = items[np.isnan(out[0][items])]
            forward_backward.in_log_space(*model, self._steps.stack, strides, unsafe, weights, logs, *out)

    def _repeated(self, items: Ints, scores: Floats) -> Any:
        if self._strides[0] or self._ends or type(self) is not Chain:
            return super()._repeated(items, scores)
        return self._rows(self.lengths[items], scores)

    def _rows(self, lengths: Ints, scores: Floats) -> "Chain":
        """Other items under these shared transitions. They are not checked, and have no variables."""
        rows = object.__new__(Chain)
        rows.transition, rows._steps, rows._strides, rows._ends = self.transition, self._steps, self._strides, {}
        rows.lengths, rows.row_items, rows._item_cost = lengths, np.arange(len(lengths)), _cost(*scores.shape[1:])
        rows.state_scores = scores
        return rows

    def solve(self, incoming: Floats, weights: Floats, wanted: Wanted = "counts") -> Solution:
        items, incoming, log_z = weights.nonzero()[0], self._with_ends(incoming), np.zeros(len(incoming))
        # The kernels write all of an item's marginals, each on its own thread.
        new_array = np.empty if len(items) == len(incoming) else np.zeros
        marginals = _NOT_WANTED if wanted == "log_z" else new_array(incoming.shape)

        def run(shard: Ints, counts: Floats = _NOT_WANTED) -> None:
            self._run(incoming, shard, weights, wanted == "log_marginals", log_z, marginals, counts, _NOT_WANTED)

        if wanted != "counts":
            spread(run, items, self._item_cost / 2)
            return Solution(log_z, marginals, {})
        counts = spread_sum(run, items, self._item_cost, self._steps.stack.shape, shared=self._strides[0] == 0)
        of_ends = self._counts_at_ends(marginals, weights)
        return Solution(log_z, marginals, {"transition": counts.reshape(self.transition.shape), **of_ends})

    def expected_inner_score(self, parameters: Mapping[str, Floats]) -> Floats:
        total, items = np.zeros(len(self.lengths)), len(self.lengths)
        for name, places in self._ends.items():
            end_scores = np.broadcast_to(parameters[name], (items, self.variables.states))[places[0]]
            total[places[0]] += expectation(self.solution.marginals[places], end_scores)
        if self._strides[0]:
            return total + expectation(self.solution.gradients["transition"], parameters["transition"])
        # Shared transitions have their counts summed over the batch, and here they are needed item by item.
        scores = self._with_ends(self.state_scores)
        log_z, marginals, ones = np.zeros(items), np.zeros(scores.shape), np.ones(items)
        for item in range(items):
            counts = np.zeros(self._steps.stack.shape)
            self._run(scores, self.row_items[item : item + 1], ones, False, log_z, marginals, counts, _NOT_WANTED)
            total[item] += expectation(counts, parameters["transition"].reshape(counts.shape)).sum()
        return total

    def maximise(self, incoming: Floats) -> tuple[Floats, Ints]:
        best, tags = np.zeros(len(incoming)), np.full(incoming.shape[:2], -1)
        model = (self._with_ends(incoming), self.lengths, self._steps.transposed, self._strides)
        spread(lambda items: paths.viterbi(*model, items, best, tags), self.row_items, self._item_cost)
        return best, tags

    def min_risk(self, gains: Floats) -> Ints:
        gains = self._with_ends(gains, only_forbidding=True)
        tags, broken = paths.best_at_each_position(gains, self.lengths, self._steps.stack, self._strides)
        if len(broken):
            model = (gains, self.lengths, self._steps.allowed, self._strides)
            spread(lambda items: paths.viterbi(*model, items, np.empty(len(tags)), tags), broken, self._item_cost)
        return tags

    def inner_score(self, states: Ints, weights: Floats) -> Summary:
        counts = np.zeros(self._steps.stack.shape)
        score = paths.score(states, self.lengths, self._steps.stack, self._strides, weights, counts)
        gradients: dict[str, Floats] = {"transition": counts.reshape(self.transition.shape)}
        for name, places in self._ends.items():
            end_scores, items, tags = getattr(self, name), places[0], states[places]
            of_tags = end_scores[items, tags] if end_scores.ndim == 2 else end_scores[tags]
            score[items] += np.where(tags < 0, 0.0, of_tags)
            gradients[name] = self._end_counts(name, tags[:, None] == np.arange(end_scores.shape[-1]), weights)
        return Summary(score, gradients)


def _cost(longest: int, states: int) -> int:
    return longest * states * (states + 20)
