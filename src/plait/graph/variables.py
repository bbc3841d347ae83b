"""Variables come in blocks, and every `Variables` object is a view of one."""

import enum
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.graph.arrays import as_integers, as_mask, as_scores, clean_scores, require_range
from plait.graph.tensors import is_tensor, plain
from plait.kernels import Bools, Floats, Ints

_SLICING = {slice, int, type(None), type(Ellipsis)}


class Kind(enum.Enum):
    """What a variable's row of numbers means. The value says where such variables can go."""

    DISCRETE = "discrete variables"
    # Scores weigh the entries of [x 1]ᵀ[x 1], and marginals are their means: an exponential family, like any other.
    MOMENTS = "a GaussianChain, which goes alone or in mean_field"
    # Scores are precision times mean, and precision. Marginals are mean and variance.
    GAUSSIAN = "Gaussians, which go in expectation_propagation"


class Block:
    """The storage behind views: one row of state scores for each variable. A Boolean's states are (off, on)."""

    kind = Kind.DISCRETE

    def __init__(self, scores: Floats, live: Bools, boolean: bool) -> None:
        self.shape = live.shape
        self.states = scores.shape[-1]
        self.scores = scores.reshape(live.size, self.states)
        self.live = live.reshape(-1)
        self.boolean = boolean
        self.per_item = math.prod(self.shape[1:])
        # The kind of structure that made this block. A reference would be a cycle, and keep large arrays alive.
        self.maker: str | None = None
        self.tensor: Any = None  # the scores, if a user gave them as one

    def keep_tensor(self, scores: Any) -> None:
        if is_tensor(scores):
            self.tensor, self.history = scores, scores.grad_fn

    @cached_property
    def rows(self) -> Ints:
        """Each variable's row in `scores`, in the block's shape, and -1 for padding."""
        return np.where(self.live, np.arange(self.live.size), -1).reshape(self.shape)

    def items_of(self, rows: Ints) -> Ints:
        return rows // max(self.per_item, 1)


class Variables:
    """Categorical variables with their unary scores.

    `scores` is (B, ..., K), and `mask` (B, ...) is false for padding. Indexing gives a view, as it would on an array
    of shape (B, ...), and each element of a view remembers which item it belongs to.

    Raises:
        ValueError: for a wrong shape, or NaN or +inf outside the padding.

    Example:
        >>> plait.Variables(np.zeros((2, 5, 3)))[:, 1:]
        Variables(shape=(2, 4), states=3)
    """

    # The view that this one is a slice of, and the index. A plan takes the same slice of other variables.
    _slice_of: "tuple[Variables, Any] | None" = None

    def __init__(self, scores: ArrayLike, mask: ArrayLike | None = None) -> None:
        shape = tuple(np.shape(scores))
        if len(shape) < 2 or shape[-1] == 0:
            raise ValueError(f"scores must have shape (B, ..., K) with at least one state, not {shape}")
        live = as_mask(mask, shape[:-1])
        self._view(Block(as_scores(scores, "scores", live), live, boolean=False))
        self.block.keep_tensor(scores)

    @staticmethod
    def of(block: Block) -> "Variables":
        return object.__new__(Booleans if block.boolean else Variables)._view(block)

    def _view(self, block: Block, rows: Ints | None = None) -> Self:
        self.block = block
        self.is_whole = rows is None
        self._rows = rows
        return self

    @property
    def rows(self) -> Ints:
        return self.block.rows if self._rows is None else self._rows

    def _select(self, rows: Ints) -> Self:
        return object.__new__(type(self))._view(self.block, np.array(rows, order="C", copy=None))

    def __getitem__(self, index: Any) -> Self:
        by_axis = index if isinstance(index, tuple) else (index,)
        view = self._select(self.rows[tuple(map(plain, by_axis))])
        if _SLICING.issuperset(map(type, by_axis)):
            view._slice_of = self, index
        return view

    def where(self, mask: Bools) -> Self:
        """The same view, with padding wherever `mask` is false."""
        return self._select(np.where(mask, self.rows, -1))

    def equals(self, state: ArrayLike) -> "Indicators":
        """Booleans that are on where these variables have `state`: an integer, or an array that broadcasts with them.

        They go in `AllOn`, `Fertility` and its kin, `Precedes`, `observe`, and a result's `marginals` and `decode`;
        anything else raises TypeError.

        Raises:
            ValueError: a state is out of range (none is read in padding), or the shapes do not broadcast.
        """
        return Indicators(self, as_integers(state, "the state"))

    @property
    def variables(self) -> Self:
        """Itself, so that any named part of a graph has `variables`, as a structure does."""
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.block.shape if self.is_whole else self.rows.shape

    @property
    def states(self) -> int:
        return self.block.states

    @property
    def mask(self) -> Bools:
        return self.block.live.reshape(self.shape).copy() if self.is_whole else self.rows >= 0

    @property
    def scores(self) -> Floats:
        return self.present(self.take(self.block.scores)).copy()

    def take(self, by_row: np.ndarray, padding: float = 0) -> np.ndarray:
        """This view's share of an array that has one entry for each row of the block. It may be no copy."""
        if self.is_whole:
            return by_row.reshape(self.shape + by_row.shape[1:])
        return np.where(self.mask.reshape(self.shape + (1,) * (by_row.ndim - 1)), by_row[self.rows], padding)

    def present(self, by_state: Floats) -> Floats:
        """An array (..., K) in the form that users see."""
        return by_state

    def one_hot(self, states: Ints) -> Floats:
        """(..., K), from a state for each variable. Padding and a state of -1 are all 0."""
        chosen = states[..., None] == np.arange(self.states)
        return (chosen & self.mask[..., None]).astype(np.float64)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, states={self.states})"


class Booleans(Variables):
    """On-or-off variables. `log_odds` is (B, ...), and marginals are P(on) in the same shape."""

    def __init__(self, log_odds: ArrayLike, mask: ArrayLike | None = None) -> None:
        shape = tuple(np.shape(log_odds))
        if not shape:
            raise ValueError("log_odds must have shape (B, ...), with the batch first")
        live = as_mask(mask, shape)
        pairs = np.zeros((*shape, 2))
        pairs[..., 1] = plain(log_odds)
        if not (live.all() and pairs.max(initial=0.0) < np.inf):
            clean_scores(pairs[..., 1], "scores", live)
        self._view(Block(pairs, live, boolean=True))
        self.block.keep_tensor(log_odds)

    def present(self, by_state: Floats) -> Floats:
        return by_state[..., 1]


class Indicators(Variables):
    """What `equals` returns. They are no variables of their own: each is on when its `source` has its `state`."""

    def __init__(self, source: Variables, state: Ints) -> None:
        rows, states = np.broadcast_arrays(source.rows, state)
        require_range(np.where(rows >= 0, states, 0), "the state", 0, source.states - 1)
        self.block, self.is_whole, self.source = source.block, False, source._select(rows.copy())
        self._given = source
        # Axes of size 1 stay so, which lets the rows of a factor share a table.
        self.state = state.clip(0, source.states - 1).reshape((1,) * (rows.ndim - state.ndim) + state.shape)

    @property
    def rows(self) -> Ints:
        # Whatever reads rows takes them for whole variables, and would ignore the state.
        raise TypeError(
            "the result of equals goes only in AllOn, constraints, observe, decode and marginals, and no gradient "
            "passes through its marginals; use the variables themselves here"
        )

    def __getitem__(self, index: Any) -> Self:
        index = tuple(map(plain, index)) if isinstance(index, tuple) else plain(index)
        return type(self)(self.source[index], np.asarray(np.broadcast_to(self.state, self.shape)[index]))

    def where(self, mask: Bools) -> Self:
        return type(self)(self.source.where(mask), self.state)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def states(self) -> int:
        return 2

    @property
    def mask(self) -> Bools:
        return self.source.mask

    def take(self, by_row: np.ndarray, padding: float = 0) -> np.ndarray:
        """From a state for each row, 1 or 0; from a number for each state, that of `state`."""
        if by_row.ndim == 2:
            return np.where(self.mask, by_row[self.source.rows, self.state], padding)
        states = self.source.take(by_row, -1)
        return np.where(states < 0, padding, states == self.state)

    def allowed(self, values: Ints) -> Bools:
        """(..., K): the states that the source may take, given that these are on (1), off (0) or unknown (-1)."""
        is_state = np.arange(self.block.states) == self.state[..., None]
        return (is_state == (values[..., None] == 1)) | (values[..., None] < 0)
