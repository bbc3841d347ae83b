"""`AllOn` where some Booleans are states of other variables, as the equivalent table."""

import math

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.factors.table import Table
from plait.graph.arrays import as_scores, sum_to_shape
from plait.graph.factor import LocalFactor
from plait.graph.variables import Indicators, Variables
from plait.kernels import Floats


class AllInStates(Table):
    """Each row is a table that is 0 but for one entry. Rows that share a score and their states share a table."""

    def __init__(self, scores: ArrayLike, *booleans: Variables) -> None:
        others = [view for view in booleans if not isinstance(view, Indicators)]
        if not all(isinstance(view, Variables) and view.block.boolean for view in others):
            raise TypeError("AllOn takes Booleans; for categorical variables use variables.equals(state) or a Table")
        views = [view if isinstance(view, Indicators) else view.equals(1) for view in booleans]
        LocalFactor.__init__(self, tuple(view.source for view in views))
        self._given, scores = booleans, self.as_array("scores", scores)
        self.scores = as_scores(scores, "scores", self._entries(np.shape(scores))[1])
        _, *states = np.broadcast_arrays(self.scores, *(view.state for view in views))
        self._arrange(states[0].shape)
        # For each table, the flat place of its one entry.
        self._places = np.ravel_multi_index(states, self.sizes).reshape(-1, 1)

    @cached_property
    def _tables(self) -> Floats:
        tables = np.zeros((len(self._places), math.prod(self.sizes)))
        np.put_along_axis(tables, self._places, np.broadcast_to(self.scores, self._leading).reshape(-1, 1), axis=1)
        return tables

    def _gradients(self, counts: Floats) -> dict[str, Floats]:
        all_on = np.take_along_axis(counts, self._places, axis=1).reshape(self._leading)
        return {"scores": sum_to_shape(all_on, self.scores.shape)}
