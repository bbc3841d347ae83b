"""`AllOn` where some Booleans are states of other variables, as the equivalent table."""

import math

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.factors.table import Table
from plait.graph.arrays import as_scores, sum_to_shape
from plait.graph.factor import LocalFactor, Summary
from plait.graph.values import Values
from plait.graph.variables import Indicators, Variables
from plait.kernels import Floats, Ints


class AllInStates(LocalFactor):
    """Each row is a table that is 0 but for one entry. Rows that share a score and their states share a table."""

    def __init__(self, scores: ArrayLike, *booleans: Variables) -> None:
        others = [each for each in booleans if not isinstance(each, Indicators)]
        if not all(isinstance(each, Variables) and each.block.boolean for each in others):
            raise TypeError("AllOn takes Booleans; for categorical variables use variables.equals(state) or a Table")
        views = [each if isinstance(each, Indicators) else each.equals(1) for each in booleans]
        super().__init__(tuple(view.source for view in views))
        scores = self.as_array("scores", scores)
        self.scores = as_scores(scores, "scores", self._entries(np.shape(scores))[1])
        self._sizes = tuple(view.states for view in self.scope)
        _, *states = np.broadcast_arrays(self.scores, *(view.state for view in views))
        # For each table, the flat place of its one entry.
        self._places = np.ravel_multi_index(states, self._sizes)

    @cached_property
    def _table(self) -> Table:
        tables = np.zeros((*self._places.shape, math.prod(self._sizes)))
        np.put_along_axis(tables, self._places[..., None], self.scores[..., None], axis=-1)
        return Table(tables.reshape(self._places.shape + self._sizes), *self.scope)

    def _gradient(self, of_tables: Floats) -> Floats:
        flat = of_tables.reshape(*self._places.shape, math.prod(self._sizes))
        return sum_to_shape(np.take_along_axis(flat, self._places[..., None], axis=-1)[..., 0], self.scores.shape)

    def _summary(self, of_table: Summary) -> Summary:
        return Summary(of_table.by_row, {"scores": self._gradient(of_table.gradients["scores"])})

    def new_messages(self) -> Floats:
        return self._table.new_messages()

    def send(self, source: Values, beliefs: Values, messages: Floats, rows: Ints, damping: float) -> None:
        self._table.send(source, beliefs, messages, rows, damping)

    def bethe_terms(self, beliefs: Values, messages: Floats, weights: Floats) -> Summary:
        return self._summary(self._table.bethe_terms(beliefs, messages, weights))

    def add_expected_scores(self, marginals: Values, fields: Values, slot: int, rows: Ints) -> None:
        self._table.add_expected_scores(marginals, fields, slot, rows)

    def expected_terms(self, marginals: Values, weights: Floats) -> Summary:
        return self._summary(self._table.expected_terms(marginals, weights))

    def tables(self) -> tuple[Floats, Ints]:
        return self._table.tables()

    def gradient_from(self, rows: Ints, tables: Floats) -> Floats:
        return self._gradient(self._table.gradient_from(rows, tables))
