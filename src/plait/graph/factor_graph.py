"""A batch of models: factors, the variables they share, and any evidence."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.display.drawing import draw_factor_graph
from plait.graph.arrays import as_integers, require_range, require_shape
from plait.graph.factor import Factor, LocalFactor
from plait.graph.ports import Port
from plait.graph.structure import Structure
from plait.graph.tensors import plain
from plait.graph.values import Selection, Values, of_items
from plait.graph.variables import Block, Indicators, Kind, Variables
from plait.kernels import Bools, Floats, Ints, kernel

_Derived = TypeVar("_Derived")


class FactorGraph:
    """The product of the given factors and of their variables' unary scores.

    Variables that no factor touches can be listed among the factors. So can other graphs, which bring their evidence
    and their names; a factor that is also in one of them counts once. A name that they use for different parts is
    dropped, and those parts are still found through their own graphs.

    Attributes:
        parts: the variables and structures that have names, as in a task model's graph. `graph[name]` is one.
        labels: for the name of a part, the label of each of its states, or of each place on its last axis.

    Raises:
        ValueError: the batch sizes differ, a factor is listed twice, or a structure's variables come without it.

    Example:
        >>> y = plait.Variables(np.zeros((1, 2, 2)))
        >>> pair = plait.FactorGraph(plait.Table(np.log([[2, 5], [2, 1]]), y[:, 0], y[:, 1]))
        >>> plait.exact(pair.observe(y, [[1, -1]])).marginals(y)[0, 1].round(2)
        array([0.67, 0.33])
    """

    parts: Mapping[str, Variables | Structure] = {}
    labels: Mapping[str, list[str]] = {}
    # From `_expanded`: the graph that results answer for, and the tables that stand for its structures' parameters.
    _original: "FactorGraph | None" = None
    _stand_ins: Mapping[Port, Port] = {}
    # From a plan: what stands here for a part of the graph that was planned.
    _counterpart: Callable[[Any], Any] | None = None
    # Whether the factors' marginals will be read, so that an algorithm should find them along with the variables'.
    _is_for_learning = False

    def __init__(self, *parts: "Factor | Variables | FactorGraph") -> None:
        if not parts or not all(isinstance(part, Factor | Variables | FactorGraph) for part in parts):
            raise TypeError("FactorGraph takes one or more factors, variables or graphs, as separate arguments")
        listed = [part for part in parts if isinstance(part, Factor)]
        if len(set(listed)) < len(listed):
            raise ValueError("the same factor is listed twice")
        factors: list[Factor] = []
        blocks: list[Block] = []
        for part in parts:
            if isinstance(part, FactorGraph):
                factors += part.factors
                blocks += part.blocks
            elif isinstance(part, Factor):
                factors.append(part)
                blocks += (view.block for view in part.scope)
            else:
                blocks.append(part.block)
        self._assemble(list(dict.fromkeys(factors)), tuple(dict.fromkeys(blocks)))
        made = {structure.all_variables.block for structure in self.structures if structure.made_variables}
        for block in self.blocks:
            if block.maker and block not in made:
                raise ValueError(f"the graph uses the variables of a {block.maker}, so it must hold that {block.maker}")
        if graphs := [part for part in parts if isinstance(part, FactorGraph)]:
            self._inherit(graphs)

    def _assemble(self, factors: list[Factor], blocks: tuple[Block, ...]) -> None:
        if len(sizes := {block.shape[0] for block in blocks}) > 1:
            raise ValueError(f"all variables of a graph need the same batch size, but these have {sorted(sizes)}")
        self._hold(factors)
        self.blocks, self.items, self.unary = blocks, blocks[0].shape[0], Values.unary_scores(blocks)

    def _inherit(self, graphs: Sequence["FactorGraph"]) -> None:
        for block, scores in {block: graph.unary[block] for graph in graphs for block in graph.blocks}.items():
            self.unary[block][...] = scores
        for graph in graphs:
            for block in graph.blocks:
                self.unary[block][graph.unary[block] == -np.inf] = -np.inf
        named = [entry for graph in graphs for entry in graph.parts.items()]
        parts = dict(named)
        clashes = {name for name, part in named if part is not parts[name]}
        self.parts = {name: part for name, part in parts.items() if name not in clashes}
        self.labels = {name: states for graph in graphs for name, states in graph.labels.items() if name not in clashes}

    def _named(self, parts: Mapping[str, Variables | Structure], labels: Mapping[str, Sequence[str]] = {}) -> Self:
        self.parts, self.labels = dict(parts), {name: list(of_states) for name, of_states in labels.items()}
        return self

    def __getitem__(self, name: Any) -> Any:
        """The variables or the structure of this name. Raises KeyError, with the names that there are.

        A graph that a plan has made also takes any part of the plan's own graph, and gives what stands for it here.
        """
        if self._counterpart and not isinstance(name, str):
            return self._counterpart(name)
        if name not in self.parts:
            names = ", ".join(map(repr, self.parts)) or "none"
            raise KeyError(f"no one part of this graph is named {name!r}; its names are {names}")
        return self.parts[name]

    def _hold(self, factors: list[Factor]) -> None:
        self.factors = tuple(factors)
        self.structures = tuple(factor for factor in self.factors if isinstance(factor, Structure))
        self.local_factors = tuple(factor for factor in self.factors if isinstance(factor, LocalFactor))
        self._prepared: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, derive: Callable[[], _Derived]) -> _Derived:
        """For what follows from the graph's shape alone. Its copies under other scores or evidence share the result."""
        if key not in self._prepared:
            self._prepared[key] = derive()
        return self._prepared[key]

    def _with(self, factors: Sequence[Factor], unary: Values | None = None) -> "FactorGraph":
        """For an algorithm's own use: the same variables under other factors. It answers in NumPy."""
        other = object.__new__(FactorGraph)
        other._hold(list(factors))
        other.blocks, other.items, other.unary, other.has_tensors = self.blocks, self.items, unary or self.unary, False
        return other

    def _expanded(self, structures: Iterable[Structure]) -> "FactorGraph":
        """With these structures written out as their tables, for an algorithm that cannot take them whole."""
        if not (tables := {structure: structure.as_tables() for structure in structures}):
            return self
        groups = (tables[factor].values() if factor in tables else [factor] for factor in self.factors)
        other = self._with([factor for group in groups for factor in group])
        ports = {Port(whole, name): Port(table) for whole in tables for name, table in tables[whole].items()}
        other._original, other._stand_ins = self._original or self, {**self._stand_ins, **ports}
        return other

    def _untangled(self, also: Iterable[Structure] = ()) -> "FactorGraph":
        """With tables for each chain that is tangled, and for the structures in `also`."""
        chains = (structure for structure in self.structures if structure._defines("as_tables"))
        return self._expanded(dict.fromkeys([*also, *filter(self._is_tangled, chains)]))

    def _is_tangled(self, structure: Structure) -> bool:
        """Whether it shares a variable with another structure, or a factor touches it twice."""
        block, rows = structure.all_variables.block, structure.scope_rows[0]
        is_member = np.zeros(block.live.size, dtype=bool)
        is_member[rows[rows >= 0]] = True
        for factor in self.local_factors:
            slots = [is_member[rows] for view, rows in zip(factor.scope, factor.members) if view.block is block]
            if len(slots) > 1 and (np.count_nonzero(slots, axis=0) > 1).any():
                return True
        return bool((self.count_touches(self.structures)[block][is_member] > 1).any())

    def to_svg(self, beliefs: Any = None, item: int = 0) -> str:
        """A picture of one item. `beliefs` is the result of an algorithm, and shows as a pie for each variable."""
        live = of_items(self.live, np.arange(self.items) == range(self.items)[item])
        values, names = beliefs and getattr(beliefs, "_arrays", beliefs)._values, self._variable_names()
        numbers = {self.first_numbers[block] + row: (block, row) for block in live for row in live[block].tolist()}
        variables = {
            number: (names.get(number, str(place)), values[block][row].tolist() if values else [])
            for place, (number, (block, row)) in enumerate(numbers.items())
        }
        factors = [
            (type(factor).__name__, scope[scope >= 0].tolist())
            for factor in self.factors
            for scope in self.numbers(factor)[factor.row_items == item]
        ]
        return draw_factor_graph(variables, factors)

    def _variable_names(self) -> dict[int, str]:
        return {}

    @cached_property
    def has_tensors(self) -> bool:
        return any(factor._tensors for factor in self.factors) or any(block.tensor is not None for block in self.blocks)

    def observe(self, variables: Variables | Structure, values: ArrayLike) -> Self:
        """A new graph in which `variables` have these states; -1 leaves one unobserved.

        A Boolean array with one more axis gives the set of states that each variable may take. With a structure in
        place of variables, `values` is a configuration, in the form of its `argmax`.
        """
        if isinstance(variables, Structure):
            return self.observe(variables.all_variables, variables.states_of(values))
        if variables.block.kind is not Kind.DISCRETE:
            raise TypeError("only discrete variables can be observed; a continuous one has a factor for that")
        observed = copy.copy(self)
        observed.unary = self.unary.copy()
        scores, array = observed.unary[variables.block], np.asarray(plain(values))
        if array.dtype == bool and array.shape == (*variables.shape, variables.states):
            _forbid(scores, variables.rows.reshape(-1), np.ascontiguousarray(array).reshape(-1, variables.states))
        else:
            require_shape(array, "the observation", variables.shape)
            chosen = as_integers(np.where(variables.mask, array, -1), "the observation")
            require_range(chosen, "observation", -1, variables.states - 1)
            if isinstance(variables, Indicators):
                return self.observe(variables.source, variables.allowed(chosen))
            _forbid_others(scores, variables.rows.reshape(-1), chosen.reshape(-1))
        return observed

    @property
    def live(self) -> Selection:
        """Every variable that is not padding."""
        return self._once("live", lambda: {block: block.live.nonzero()[0] for block in self.blocks})

    @cached_property
    def first_numbers(self) -> dict[Block, int]:
        """Variables are numbered through the whole graph: a block's first number plus the row in that block."""
        return dict(zip(self.blocks, accumulate((block.live.size for block in self.blocks), initial=0)))

    @property
    def variable_count(self) -> int:
        return sum(block.live.size for block in self.blocks)

    @cached_property
    def variable_items(self) -> Ints:
        """For each variable's number, its item."""
        return np.concatenate([np.repeat(np.arange(self.items), block.per_item) for block in self.blocks])

    @cached_property
    def is_live(self) -> Bools:
        """For each variable's number, whether it is no padding."""
        return np.concatenate([block.live for block in self.blocks])

    def numbers(self, factor: Factor) -> Ints:
        """(R, n): the numbers of the variables of each of a factor's rows, and -1 for padding."""
        parts = zip(factor.scope, factor.scope_rows)
        return np.hstack([np.where(rows < 0, -1, rows + self.first_numbers[view.block]) for view, rows in parts])

    def marked(self, parts: Iterable[Variables | Structure]) -> Bools:
        """For each variable's number, whether it is in one of these."""
        marks = np.zeros(self.variable_count, dtype=bool)
        for part in parts:
            if not isinstance(view := part.all_variables if isinstance(part, Structure) else part, Variables):
                raise TypeError(f"variables or structures are needed here, not {type(part).__name__}")
            if view.block not in self.first_numbers:
                raise ValueError("these variables are not in the graph")
            marks[self.first_numbers[view.block] + view.rows[view.mask]] = True
        return marks

    def by_block(self, by_number: np.ndarray) -> dict[Block, np.ndarray]:
        """Views into an array that has an entry for each variable's number."""
        return {block: by_number[first : first + block.live.size] for block, first in self.first_numbers.items()}

    def count_touches(self, factors: tuple[Factor, ...]) -> dict[Block, Ints]:
        """For each variable, how many rows of these factors touch it."""
        counts: Selection = {block: np.zeros(block.live.size, dtype=np.int64) for block in self.blocks}
        for factor in factors:
            for view, rows in zip(factor.scope, factor.scope_rows):
                _count(rows.reshape(-1), counts[view.block])
        return counts

    @property
    def degrees(self) -> dict[Block, Ints]:
        return self._once("degrees", lambda: self.count_touches(self.factors))


def as_graph(given: FactorGraph | Factor | Variables, takes: Kind = Kind.DISCRETE) -> FactorGraph:
    """For an algorithm that `takes` one kind of variable besides discrete ones."""
    graph = given if isinstance(given, FactorGraph) else FactorGraph(given)
    for block in graph.blocks:
        if block.kind not in (Kind.DISCRETE, takes):
            raise ValueError(f"this algorithm cannot take {block.kind.value}")
    return graph


@kernel
def _forbid(scores: Floats, rows: Ints, allowed: Bools) -> None:
    for i, row in enumerate(rows):
        for k in range(scores.shape[1] if row >= 0 else 0):
            scores[row, k] = scores[row, k] if allowed[i, k] else -np.inf


@kernel
def _forbid_others(scores: Floats, rows: Ints, states: Ints) -> None:
    for i in range(len(rows)):
        if states[i] >= 0:
            kept = scores[rows[i], states[i]]
            scores[rows[i], :] = -np.inf
            scores[rows[i], states[i]] = kept


@kernel
def _count(rows: Ints, counts: Ints) -> None:
    for row in rows:
        if row >= 0:
            counts[row] += 1
