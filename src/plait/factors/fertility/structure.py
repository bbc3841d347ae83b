"""Factors on how many Booleans are on along an axis. One over rows and one over columns make a matching."""

import math
from collections.abc import Mapping
from functools import wraps
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.factors.automaton import counter
from plait.factors.fertility import counting
from plait.graph.arrays import can_broadcast, expectation, sum_to_shape, support, weigh
from plait.graph.circuit import Circuit
from plait.graph.factor import Summary
from plait.graph.structure import Solution, Structure, Wanted
from plait.graph.variables import Booleans, Indicators
from plait.kernels import Floats, Ints
from plait.kernels.threads import spread


class Fertility(Structure):
    """Scores each *line* of Booleans along `axis` by how many are on, in time linear in its length.

    Padding is left out of a line, and a line that is all padding is absent. A configuration is 0 or 1 for each Boolean.

    Args:
        links: `Booleans` (B, ...), or their log-odds. With `variables.equals(k)` the result is a table, whose
            marginals are those of its `counts` (C,).
        counts: the scores of 0, 1, ..., C - 1 Booleans on. (C,), or the shape of `links` without `axis` and then C,
            where an axis of size 1 is shared.
        open_ended: the last score also holds for every larger count. Otherwise those are forbidden.

    Raises:
        ValueError: for a wrong shape, or NaN or +inf outside the padding.

    Example:
        >>> np.exp(plait.Fertility(np.zeros((1, 3)), [0.0, 0.0, 0.0]).log_partition).round()  # up to two of three
        array([7.])
    """

    boolean = has_exact_messages = declares_all_scores = True
    parameter_names = ("counts",)
    counts: Floats
    counts_marginals: Floats
    # Those that a subclass supplies, before the caller's arguments.
    _fixed: tuple[Any, ...] = ()

    def __init__(
        self, links: Booleans | Indicators | ArrayLike, counts: ArrayLike, axis: int = -1, open_ended: bool = False
    ) -> None:
        shape = tuple(np.shape(links))
        self.axis, self.open_ended = normalize_axis_index(axis, len(shape)), bool(open_ended)
        if self.axis == 0:
            raise ValueError(f"axis 0 is the batch, and {type(self).__name__} cannot join two items")
        super().__init__(links)
        present, given = np.asarray(self.variables.mask.any(axis=self.axis)), tuple(np.shape(counts))
        if not given or not given[-1] or not can_broadcast(given[:-1], present.shape):
            raise ValueError(f"counts must have shape (C,) or {present.shape} + (C,), not {given}")
        read = sum_to_shape(present.astype(np.float64), given[:-1]) > 0 if len(given) > 1 else None
        self.set_parameter("counts", counts, read)

        # The kernels see every shape as (B, axes before, the axis, axes after).
        before, after = math.prod(shape[1 : self.axis]), math.prod(shape[self.axis + 1 :])
        self._grid, self._by_line = (shape[0], before, shape[self.axis], after), (*present.shape, given[-1])
        self._item_cost = math.prod(shape[1:]) * (40 + 10 * given[-1])

    @wraps(__init__, assigned=())  # type: ignore[misc]
    def __new__(cls, links: Any = None, *arguments: Any, **named: Any) -> Any:
        if isinstance(links, Indicators):
            return counter(links, *cls._fixed, *arguments, **named)
        return Structure.__new__(cls, *(links, *arguments), **named)

    @cached_property
    def _lines(self) -> counting.Lines:
        items, before, _, after = self._grid
        scores = np.broadcast_to(self.counts, self._by_line).reshape(items, before, after, self._by_line[-1])
        return counting.Lines(self.variables.mask.reshape(self._grid), scores.copy(), self.open_ended)

    @property
    def count_marginals(self) -> Floats:
        """The expected number of lines with each count, in the shape of `counts`."""
        return self.counts_marginals

    def write_circuit(self, circuit: Circuit, item: int, scores: Ints, *parameters: Ints) -> Ints:
        """ways_t(c) = ways_{t-1}(c) + ways_{t-1}(c - 1) scores_t, for each line."""
        present, size = self._lines.live[item].any(axis=1), self._by_line[-1]
        counts = np.broadcast_to(parameters[0], self._by_line)[item].reshape(*present.shape, size)[present]
        ways = np.where(np.arange(size) == 0, circuit.ONE, np.full(counts.shape, circuit.ZERO))
        stays = (np.arange(size) == size - 1) & self.open_ended
        for link in scores.reshape(self._grid)[item].swapaxes(1, 2)[present].T[..., None]:
            fewer = np.pad(ways[:, :-1], [(0, 0), (1, 0)], constant_values=circuit.ZERO)
            weights = np.broadcast_arrays(circuit.ONE, link, np.where(stays, link, circuit.ZERO))
            ways = circuit.sum(np.stack([ways, fewer, ways], axis=2), np.stack(weights, axis=2))
        return circuit.sum(ways, counts)

    def _run(self, incoming: Floats, items: Ints, logs: bool) -> tuple[Floats, Floats, Floats]:
        pairs = np.ascontiguousarray(incoming).reshape(*self._grid, 2)
        log_z, out, by_count = np.zeros(len(pairs)), np.zeros(pairs.shape), np.zeros(self._lines.scores.shape)
        results = log_z, out, by_count
        spread(lambda shard: counting.marginals(pairs, self._lines, shard, logs, *results), items, self._item_cost)
        return log_z, out.reshape(incoming.shape), by_count

    def _gradients(self, by_count: Floats, weights: Floats) -> dict[str, Floats]:
        return {"counts": sum_to_shape(weigh(by_count, weights).reshape(self._by_line), self.counts.shape)}

    def solve(self, incoming: Floats, weights: Floats, wanted: Wanted = "counts") -> Solution:
        log_z, marginals, by_count = self._run(incoming, weights.nonzero()[0], logs=wanted == "log_marginals")
        return Solution(log_z, marginals, self._gradients(by_count, weights) if wanted == "counts" else {})

    def expected_inner_score(self, parameters: Mapping[str, Floats]) -> Floats:
        by_count = self._run(self.state_scores, self.row_items, logs=False)[2]
        return expectation(by_count.reshape(self._by_line), parameters["counts"])

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> Ints:
        """All lines at once. rest[t][c] sums over the Booleans from t on, given that c are on before."""
        live, size = self._lines.live, self._by_line[-1]
        links = np.moveaxis(np.where(live, np.reshape(scores, self._grid), -np.inf), 2, 0)[..., None]
        # The last entry stands for too many.
        one_more = np.minimum(np.arange(size + 1) + 1, size - 1 if self.open_ended else size)
        counts = np.where(np.expand_dims(live.any(axis=2), 3), self._lines.scores, 0.0)
        rest = [np.pad(counts, [(0, 0)] * 3 + [(0, 1)], constant_values=-np.inf)]
        for link in links[::-1]:
            rest.append(np.logaddexp(rest[-1], link + rest[-1][..., one_more]))
        rest.reverse()
        so_far, states = np.zeros((*counts.shape[:3], count), np.int64), np.empty((*self._grid, count), np.int64)
        for t, link in enumerate(links):
            off, on = (np.take_along_axis(rest[t + 1], taken, axis=3) for taken in (so_far, one_more[so_far]))
            states[:, :, t] = is_on = on + link > off + rng.logistic(size=so_far.shape)
            so_far = np.where(is_on, one_more[so_far], so_far)
        states[~live], states[(rest[0][..., 0] == -np.inf).any(axis=(1, 2))] = -1, -1
        return np.moveaxis(states.reshape(*self.variables.shape, count), -1, 1)

    def _search(self, incoming: Floats, lines: counting.Lines) -> tuple[Floats, Ints]:
        pairs = np.ascontiguousarray(incoming).reshape(*self._grid, 2)
        best, states = np.zeros(len(pairs)), np.full(self._grid, -1)
        spread(lambda shard: counting.best(pairs, lines, shard, best, states), self.row_items, self._item_cost)
        return best, states.reshape(self.variables.shape)

    def maximise(self, incoming: Floats) -> tuple[Floats, Ints]:
        return self._search(incoming, self._lines)

    def min_risk(self, gains: Floats) -> Ints:
        return self._search(gains, self._lines._replace(scores=support(self._lines.scores)))[1]

    def inner_score(self, states: Ints, weights: Floats) -> Summary:
        on, present = (states == 1).reshape(self._grid).sum(axis=2), np.asarray(self._lines.live.any(axis=2))
        size = self._by_line[-1]
        chosen = (np.minimum(on, size - 1) if self.open_ended else on)[..., None] == np.arange(size)
        by_count = (chosen & present[..., None]).astype(np.float64)
        too_many = (present & ~chosen.any(axis=3)).any(axis=(1, 2))
        scores = np.where(too_many, -np.inf, expectation(by_count, self._lines.scores))
        return Summary(scores, self._gradients(by_count, weights))


class AtMostOne(Fertility):
    """At most one Boolean is on in each line along `axis`. `links` are as for `Fertility`.

    Example:
        >>> plait.AtMostOne(np.zeros((1, 3))).marginals
        array([[0.25, 0.25, 0.25]])
    """

    _fixed = ([0.0, 0.0],)

    def __init__(self, links: Booleans | Indicators | ArrayLike, axis: int = -1) -> None:
        super().__init__(links, self._fixed[0], axis)


class ExactlyOne(Fertility):
    """Exactly one Boolean is on in each line along `axis`. `links` are as for `Fertility`.

    Example:
        >>> plait.ExactlyOne(np.zeros((1, 2))).marginals
        array([[0.5, 0.5]])
    """

    _fixed = ([-np.inf, 0.0],)

    def __init__(self, links: Booleans | Indicators | ArrayLike, axis: int = -1) -> None:
        super().__init__(links, self._fixed[0], axis)
