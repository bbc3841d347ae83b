"""Sorting single variables and tables into blocks: one for each number of states, and one for each shape of table."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from plait.factors.table import Table
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Posterior
from plait.graph.variables import Variables
from plait.kernels import Floats, Ints

_Graph = TypeVar("_Graph", bound=FactorGraph)
# By their number of states.
Blocks = dict[int, Variables]


class BlockIndex:
    """Where each single variable and table of a network lies among the blocks."""

    def __init__(self, sizes: list[int], scopes: list[tuple[int, ...]]) -> None:
        self.sizes, self.scopes = sizes, scopes
        self.members = {size: np.flatnonzero(np.equal(sizes, size)) for size in dict.fromkeys(sizes)}
        self.columns = np.empty(len(sizes), dtype=np.int64)  # each variable's place in its block
        for members in self.members.values():
            self.columns[members] = np.arange(len(members))
        self.groups: dict[tuple[int, ...], list[int]] = {}
        for number, scope in enumerate(scopes):
            if len(scope) > 1:
                self.groups.setdefault(tuple(sizes[variable] for variable in scope), []).append(number)
        # A table over one variable joins its unary scores, and a constant joins the first variable's.
        self.unary = {number: (*scope, 0)[0] for number, scope in enumerate(scopes) if len(scope) < 2}

    def build(self, scores: Sequence[Floats], items: int) -> tuple[Blocks, list[Table]]:
        """Every item has the same scores."""
        unary = {size: np.zeros((items, len(members), size)) for size, members in self.members.items()}
        for number, variable in self.unary.items():
            unary[self.sizes[variable]][:, self.columns[variable]] += scores[number]
        blocks, tables = {size: Variables(of_block) for size, of_block in unary.items()}, []
        for shape, numbers in self.groups.items():
            columns = self.columns[np.array([self.scopes[table] for table in numbers])].T
            views = [blocks[size][:, of_slot] for size, of_slot in zip(shape, columns)]
            tables.append(Table(np.array([scores[table] for table in numbers])[None], *views))
        return blocks, tables

    def observe(self, graph: _Graph, blocks: Blocks, states: Ints) -> _Graph:
        """`states` is (items, variables)."""
        for size, members in self.members.items():
            graph = graph.observe(blocks[size], states[:, members])
        return graph

    def by_variable(self, blocks: Blocks, read: Callable[[Variables], np.ndarray]) -> list[np.ndarray]:
        """For the first item."""
        arrays = {size: read(block)[0] for size, block in blocks.items()}
        return [arrays[size][column] for size, column in zip(self.sizes, self.columns)]

    def counts(self, blocks: Blocks, tables: Sequence[Table], q: Posterior, weights: Floats) -> dict[int, Floats]:
        """For each table, its marginals summed over the items, with these weights."""
        gradients, counts = q._weighted_estimate(weights).gradients, dict[int, Floats]()
        for numbers, table in zip(self.groups.values(), tables):
            counts.update(zip(numbers, gradients[table]["scores"][0]))
        totals = {size: np.tensordot(weights, q.marginals(block), 1) for size, block in blocks.items()}
        for number, variable in self.unary.items():
            marginals = totals[self.sizes[variable]][self.columns[variable]]
            counts[number] = marginals if self.scopes[number] else marginals.sum()
        return counts
