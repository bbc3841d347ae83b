"""What the algorithms ask of a factor.

A factor object is a block of *rows*, each of them one node of the factor graph. A `Structure` has one row an item,
which touches all of that item's variables. A `LocalFactor` has any number of rows, each over a few variables.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from plait.caching import cached_property
from plait.graph.arrays import can_broadcast
from plait.graph.tensors import is_tensor, plain
from plait.graph.values import Values
from plait.graph.variables import Variables
from plait.kernels import Bools, Floats, Ints

DENSE_REFUSAL = "a DenseGrid joins every pixel to every other, and only mean_field can sum over so many pairs"


class Summary(NamedTuple):
    """A number for each row of a factor, and its gradient with respect to each of the factor's score arrays.

    Methods that return one take `weights` (B,). The gradient is of the weighted sum over items, and the rows of an
    item with weight 0 may be skipped.
    """

    by_row: Floats
    gradients: dict[str, Floats]


class Factor(ABC):
    scope: tuple[Variables, ...]
    row_items: Ints  # (R,), ascending: the item of each row
    # False if messages lose precision on a peaked posterior, so that one pass over a tree may not be enough.
    has_exact_messages = True
    # True if each row, besides its own variable, depends on all others of its item.
    is_dense = False
    # The arguments that were tensors, by name, and the step of autograd that had made each.
    _tensors: Mapping[str, Any] = {}
    _histories: Mapping[str, Any] = {}
    # For each array of scores that may have padding, which entries of its leading axes are read. The others are lost.
    _read: Mapping[str, Bools] = {}

    def as_array(self, name: str, scores: Any) -> Any:
        """The scores in NumPy. A tensor is remembered, so that gradients can reach it."""
        if is_tensor(scores):
            self._tensors = {**self._tensors, name: scores}
            self._histories = {**self._histories, name: scores.grad_fn}
        return plain(scores)

    def variables_named(self, name: str) -> Variables | None:
        """The variables whose unary scores go by this name. With none, it names an attribute."""
        return None

    def _without_results(self) -> Self:
        """A copy over the same variables. Whatever follows from a factor's scores must be a cached property."""
        twin = copy.copy(self)
        for key in vars(self).keys() - {"all_variables", "variables", "scope", "scope_rows", "_rows", "row_items"}:
            if isinstance(getattr(type(self), key, None), cached_property):
                delattr(twin, key)
        return twin

    def _with_scores(self, name: str, scores: Floats) -> Self:
        twin = self._without_results()
        setattr(twin, name, scores)
        return twin

    @property
    @abstractmethod
    def scope_rows(self) -> tuple[Ints, ...]:
        """For each view of the scope, (R, n): the rows of its block that each factor row touches, or -1."""

    @abstractmethod
    def new_messages(self) -> Floats:
        """Messages that say nothing: zeros of shape (R, ...), in whatever layout `send` uses."""

    @abstractmethod
    def send(self, source: Values, beliefs: Values, messages: Floats, rows: Ints, damping: float) -> None:
        """Renew the messages of these rows, in order, and add their change to the log `beliefs`.

        What comes in to a row is the belief in `source` less the row's last message. A belief of -inf stays -inf:
        belief propagation rules a state out only if no configuration has it, so nothing needs dividing out there.
        """

    @abstractmethod
    def bethe_terms(self, beliefs: Values, messages: Floats, weights: Floats) -> Summary:
        """Each row's log Z under what comes in to it."""

    @abstractmethod
    def score_terms(self, one_hot: Values, weights: Floats) -> Summary:
        """Each row's own score at an assignment."""

    def rows_of(self, items: Bools) -> Ints:
        return items[self.row_items].nonzero()[0]


class _Rows(NamedTuple):
    positions: Ints
    members: Ints
    items: Ints


class LocalFactor(Factor):
    """Rows over a few variables each, one from every view of the scope. The views broadcast against each other."""

    scores: Floats  # unless its variables are continuous

    def __init__(self, scope: tuple[Variables, ...]) -> None:
        name = type(self).__name__
        if not scope or not all(isinstance(view, Variables) for view in scope):
            raise TypeError(f"{name} takes its scores, then one or more Variables or Booleans")
        shapes = [view.shape for view in scope]
        if len(set(map(len, shapes))) > 1 or any(len(set(sizes) - {1}) > 1 for sizes in zip(*shapes)):
            raise ValueError(f"{name}'s variables need equal rank, and only axes of size 1 broadcast; got {shapes}")
        self.scope, self.sizes = scope, tuple(view.states for view in scope)
        self.shape = tuple(max(sizes) if min(sizes) else 0 for sizes in zip(*shapes))
        self._given: tuple[Variables, ...] = scope
        # Whole blocks cannot be joined wrongly, and an algorithm that takes them as arrays never asks for their rows.
        whole_blocks = {view.block for view in scope if view.is_whole and view.shape[0] == self.shape[0]}
        if len(whole_blocks) < len(scope):
            self._rows = self._list_rows()

    @cached_property
    def _rows(self) -> _Rows:
        return self._list_rows()

    @property
    def positions(self) -> Ints:
        """(R,): each row's flat position in `shape`. A row that would touch padding is absent."""
        return self._rows.positions

    @property
    def members(self) -> Ints:
        """(arity, R): each row's variables, as rows of their blocks."""
        return self._rows.members

    @cached_property
    def row_items(self) -> Ints:
        return self._rows.items

    def _list_rows(self) -> _Rows:
        def refuse(faulty: Bools, fault: str) -> None:
            if np.count_nonzero(faulty):
                where = [int(i) for i in np.unravel_index(positions[faulty.argmax()], self.shape)]
                raise ValueError(f"{type(self).__name__} {fault} at {where}")

        scope, members = self.scope, np.empty((len(self.scope), *self.shape), dtype=np.int64)
        for slot, view in enumerate(scope):
            members[slot] = view.rows
        members = members.reshape(len(scope), -1)
        positions = (members.min(axis=0) >= 0).nonzero()[0]
        if len(positions) < members.shape[1]:
            members = members.take(positions, axis=1)
        items = scope[0].block.items_of(members[0])
        for slot in range(1, len(scope)):
            refuse(scope[slot].block.items_of(members[slot]) != items, "joins variables of two different items")
            for earlier in range(slot):
                if scope[slot].block is scope[earlier].block:
                    refuse(members[slot] == members[earlier], "names one variable twice")
        if np.count_nonzero(items[1:] < items[:-1]):
            order = np.argsort(items, kind="stable")
            members, positions, items = members[:, order], positions[order], items[order]
        return _Rows(positions, np.ascontiguousarray(members), items)

    def _entries(self, leading: tuple[int, ...]) -> tuple[Ints, Bools]:
        """For scores whose leading axes have this shape: each row's flat entry, and which entries are read."""
        if not can_broadcast(leading, self.shape):
            raise ValueError(
                f"{type(self).__name__}'s scores have leading axes {leading}, but its variables have shape "
                f"{self.shape}: give every axis or none, and size 1 to share"
            )
        if not leading:
            return np.zeros_like(self.positions), np.array(len(self.positions) > 0)
        read = np.zeros(leading, dtype=bool)
        entries = self.positions
        if leading != self.shape:
            entries = np.broadcast_to(np.arange(read.size).reshape(leading), self.shape).reshape(-1)[entries]
        read.reshape(-1)[entries] = True
        self._read = {"scores": read}
        return entries, read

    @cached_property
    def scope_rows(self) -> tuple[Ints, ...]:
        return tuple(self.members[:, :, None])

    @abstractmethod
    def add_expected_scores(self, marginals: Values, fields: Values, slot: int, rows: Ints) -> None:
        """Add to the variable in `slot` of each row the row's score, averaged over its other variables."""

    @abstractmethod
    def expected_terms(self, marginals: Values, weights: Floats) -> Summary:
        """Each row's score, averaged over independent variables with these marginals."""

    def score_terms(self, one_hot: Values, weights: Floats) -> Summary:
        return self.expected_terms(one_hot, weights)

    @abstractmethod
    def tables(self) -> tuple[Floats, Ints]:
        """The scores as tables (M, K1 * ... * Kn), and which of them each row uses."""

    def tables_of(self, rows: Ints | slice = slice(None)) -> Floats:
        """(len(rows), K1, ..., Kn)."""
        tables, used = self.tables()
        return tables[used[rows]].reshape(-1, *self.sizes)

    @abstractmethod
    def gradient_from(self, rows: Ints, tables: Floats) -> Floats:
        """The gradient of the scores, given these rows' joint marginals (len(rows), K1, ..., Kn)."""
