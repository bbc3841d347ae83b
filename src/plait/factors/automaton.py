"""Constraints on which states a line of variables takes, as a finite automaton that reads it from left to right.

The automaton's state before each variable is one more variable, and a table allows only its own moves. So every
algorithm takes it, and with a chain the junction tree is the product of the two.
"""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.factors.table import Table
from plait.graph.arrays import as_scores
from plait.graph.factor import LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Indicators, Variables
from plait.kernels import Floats, Ints


class Automaton(Table):
    """It starts in state 0. Padding is left out of a line, and a line that is all padding is absent.

    Args:
        marks: indicators on the same variables. A variable's symbol is the number, from 1, of the one that is on, or 0.
        moves: (Q, symbols): the next state, or -1 to forbid.
        scores, finals: a line that ends in state q scores `scores.flat[finals[q]]`, or 0 where that is -1.
    """

    def __init__(self, marks: list[Indicators], axis: int, moves: Ints, scores: ArrayLike, finals: Ints) -> None:
        source, axis = marks[0].source, normalize_axis_index(axis, len(marks[0].shape))
        if axis == 0:
            raise ValueError("axis 0 is the batch, and a constraint cannot join two items")
        order = np.moveaxis(np.argsort(~source.mask, axis=axis, kind="stable"), axis, -1)

        def in_lines(values: Ints) -> Ints:
            return np.take_along_axis(np.moveaxis(np.broadcast_to(values, source.shape), axis, -1), order, -1)

        read = source._select(in_lines(source.rows))
        lengths, places = read.mask.sum(axis=-1, keepdims=True), np.arange(order.shape[-1] + 1)
        is_live = (places <= lengths) & (lengths > 0)
        at_start = np.where((places == 0)[:, None] & (np.arange(len(moves)) > 0), -np.inf, 0.0)
        memory = Variables(np.broadcast_to(at_start, (*is_live.shape, len(moves))), is_live)
        LocalFactor.__init__(self, (memory[..., :-1], read, memory[..., 1:]))
        self.scores = as_scores(self.as_array("scores", scores), "scores", None)
        self._arrange(self.shape)
        symbols = np.zeros((*self.shape, source.states), dtype=np.int64)
        for symbol, mark in enumerate(marks, 1):
            symbols[in_lines(mark.state)[..., None] == np.arange(source.states)] = symbol
        self._is_move = np.moveaxis(moves[:, symbols], 0, -2)[..., None] == np.arange(len(moves))
        # For each row and next state, the place of its score, or -1.
        self._entry = np.where((places[1:] == lengths)[..., None], finals, -1)

    @cached_property
    def _tables(self) -> Floats:
        added = np.append(self.scores, 0.0)[self._entry][..., None, None, :]
        return np.where(self._is_move, added, -np.inf).reshape(-1, np.prod(self.sizes))

    def _gradients(self, counts: Floats) -> dict[str, Floats]:
        by_entry = counts.reshape(self._is_move.shape).sum(axis=(-3, -2))
        totals = np.bincount(self._entry.ravel() + 1, by_entry.ravel(), self.scores.size + 1).astype(float)
        return {"scores": totals[1:].reshape(self.scores.shape)}


def as_product(graph: FactorGraph) -> FactorGraph:
    """If it has an automaton, its chains as tables too. The two then make a ladder, which is quick to solve."""
    if not any(isinstance(factor, Automaton) for factor in graph.local_factors):
        return graph
    return graph._expanded(structure for structure in graph.structures if structure._defines("as_tables"))


def counter(links: Indicators, counts: ArrayLike, axis: int = -1, open_ended: bool = False) -> Automaton:
    """What `Fertility` is on the states of other variables."""
    if len(shape := np.shape(counts)) != 1 or not shape[0]:
        raise ValueError(f"on the result of equals, counts must have shape (C,), not {tuple(shape)}")
    so_far = np.arange(shape[0])
    one_more = np.append(so_far[1:], so_far[-1] if open_ended else -1)
    return Automaton([links], axis, np.stack([so_far, one_more], axis=1), counts, so_far)


class Precedes(Automaton):
    """In each line along `axis`, no variable that is `first` comes after one that is `second`.

    Args:
        first, second: `equals` of the same variables, for different states.
        score: of a line that breaks this. `marginals` of the factor is the expected number of those.

    Example:
        >>> tags = plait.Variables(np.zeros((1, 2, 2)))
        >>> np.exp(plait.exact(plait.Precedes(tags.equals(0), tags.equals(1))).log_partition).round()
        array([3.])
    """

    def __init__(self, first: Indicators, second: Indicators, score: ArrayLike = -np.inf, axis: int = -1) -> None:
        if not (isinstance(first, Indicators) and isinstance(second, Indicators)):
            raise TypeError("Precedes takes two results of equals")
        is_alike = first.block is second.block and np.array_equal(first.source.rows, second.source.rows)
        if not is_alike or ((first.state == second.state) & first.mask).any() or np.ndim(score):
            raise ValueError("Precedes takes two different states of the same variables, and one score")
        # The states are: no second yet, a second so far, and broken.
        moves = np.array([[0, 0, 1], [1, 2, 1], [2, 2, 2]])
        super().__init__([first, second], axis, moves, score, np.array([-1, -1, 0]))
