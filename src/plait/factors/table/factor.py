"""A factor that lists a score for every joint state of its variables."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.factors.table import any_arity, pairs
from plait.factors.table.rows import TableRows
from plait.graph.arrays import as_scores, sum_to_shape
from plait.graph.factor import LocalFactor, Summary
from plait.graph.values import Values
from plait.graph.variables import Variables
from plait.kernels import Bools, Floats, Ints
from plait.kernels.logspace import Matrices, scaled_matrices
from plait.kernels.threads import spread, spread_sum


class Table(LocalFactor):
    """Scores for the joint states of n views, which have equal rank and broadcast to one shape S.

    `scores` is (K1, ..., Kn), shared by every row, or (*S, K1, ..., Kn), where an axis of size 1 is shared. A Boolean
    has the two states (off, on). Potts tables, which only tell equal states from unequal, are recognised, and their
    messages take time linear in K.

    Raises:
        ValueError: for a wrong shape, NaN or +inf, or a row that joins two items or names a variable twice.

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.exact(pair).marginals(y)[0, :, 0].round(2)
        array([0.7, 0.4])
    """

    def __init__(self, scores: ArrayLike, *variables: Variables) -> None:
        super().__init__(variables)
        scores = self.as_array("scores", scores)
        given, sizes = np.shape(scores), self.sizes
        leading, last = given[: -len(sizes)], given[-len(sizes) :]
        if len(last) < len(sizes) or any(a != b and not (leading and a == 1) for a, b in zip(last, sizes)):
            raise ValueError(f"a Table over these variables must have a shape that ends in {sizes}, not {given}")
        self.scores = as_scores(scores, "scores", self._arrange(leading))

    def _arrange(self, leading: tuple[int, ...]) -> Bools | None:
        """For tables in an array of this shape. It returns those that some row reads, or None for one table."""
        self._leading = leading
        self._row_cost = math.prod(self.sizes) + 40 * sum(self.sizes)
        self._is_shared, self._is_pairwise = leading != self.shape, len(self.scope) == 2
        if not leading:
            return None
        self._row_tables, read = self._entries(leading)
        return read

    @cached_property
    def _row_tables(self) -> Ints:
        return self._entries(self._leading)[0]

    @cached_property
    def _tables(self) -> Floats:
        shape = self._leading + self.sizes
        full = self.scores if self.scores.shape == shape else np.broadcast_to(self.scores, shape).copy()
        return full.reshape(-1, math.prod(self.sizes))

    @cached_property
    def _matrices(self) -> Matrices:
        return scaled_matrices(self._tables.reshape(len(self._tables), *self.sizes))

    @cached_property
    def _is_potts(self) -> bool:
        size = self.sizes[0]
        if self.sizes != (size, size) or size < 2:
            return False
        pattern = np.where(np.eye(size, dtype=bool).reshape(-1), self._tables[:, :1], self._tables[:, 1:2])
        # With a forbidden entry, mean field needs exact zeros, which a subtraction would not give.
        return bool((self._tables == pattern).all() and self._tables.min(initial=0.0) > -np.inf)

    @cached_property
    def _is_binary_and_finite(self) -> bool:
        return self.sizes == (2, 2) and bool(self.scores.min(initial=0.0) > -np.inf)

    @cached_property
    def _transposed(self) -> Floats:
        return np.ascontiguousarray(self._tables.reshape(len(self._tables), *self.sizes).transpose(0, 2, 1))

    def _layout(self, values: Values) -> TableRows:
        return TableRows(self._tables, self._row_tables, self.members, values.offsets(self.scope), np.array(self.sizes))

    def _gradients(self, counts: Floats) -> dict[str, Floats]:
        return {"scores": sum_to_shape(counts.reshape(self._leading + self.sizes), self.scores.shape)}

    def _sum_counts(self, count: Callable[[Ints, Floats], None], weights: Floats) -> dict[str, Floats]:
        rows = self.rows_of(weights != 0)
        return self._gradients(spread_sum(count, rows, self._row_cost, self._tables.shape, self._is_shared))

    def new_messages(self) -> Floats:
        return np.zeros((len(self.row_items), sum(self.sizes)))

    def send(self, source: Values, beliefs: Values, messages: Floats, rows: Ints, damping: float) -> None:
        layout, state = self._layout(beliefs), (source.flat, beliefs.flat, messages, damping)

        def send(shard: Ints) -> None:
            if not self._is_pairwise:
                return any_arity.send(layout, shard, *state)
            run = partial(pairs.send, layout, self._matrices, self._is_potts or None)
            if (done := run(None, shard, *state)) < len(shard):
                run(True, shard[done:], *state)

        spread(send, rows, self._row_cost, self.row_items)

    def bethe_terms(self, beliefs: Values, messages: Floats, weights: Floats) -> Summary:
        layout, log_z = self._layout(beliefs), np.zeros(len(self.row_items))
        state = (beliefs.flat, messages, weights[self.row_items], log_z)

        def count(rows: Ints, counts: Floats) -> None:
            if self._is_pairwise:
                rows = pairs.bethe_terms(layout, self._matrices, rows, *state, counts)
            if len(rows):
                any_arity.bethe_terms(layout, rows, *state, counts)

        return Summary(log_z, self._sum_counts(count, weights))

    def add_expected_scores(self, marginals: Values, fields: Values, slot: int, rows: Ints) -> None:
        layout = self._layout(marginals)
        add = partial(any_arity.add_expected, layout)
        if self._is_pairwise:
            facing = self._tables.reshape(len(self._tables), *self.sizes) if slot else self._transposed
            add = partial(pairs.add_expected, layout, facing, self._is_potts)
            if self._is_binary_and_finite:
                add = partial(pairs.add_expected_binary, layout, facing)
        spread(lambda shard: add(shard, slot, marginals.flat, fields.flat), rows, self._row_cost, self.row_items)

    def expected_terms(self, marginals: Values, weights: Floats) -> Summary:
        layout, expected = self._layout(marginals), np.zeros(len(self.row_items))
        state = (marginals.flat, weights[self.row_items], expected)

        def count(rows: Ints, counts: Floats) -> None:
            any_arity.expected_terms(layout, rows, *state, counts)

        return Summary(expected, self._sum_counts(count, weights))

    def tables(self) -> tuple[Floats, Ints]:
        return self._tables, self._row_tables

    def gradient_from(self, rows: Ints, tables: Floats) -> Floats:
        counts = np.zeros(self._tables.shape)
        np.add.at(counts, self._row_tables[rows], tables.reshape(len(rows), math.prod(self.sizes)))
        return self._gradients(counts)["scores"]
