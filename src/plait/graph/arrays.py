"""Where arrays enter, to be checked and copied once; and arithmetic on scores that allows for -inf."""

import numpy as np
from numpy.typing import ArrayLike

from plait.errors import InputError
from plait.graph.tensors import plain
from plait.kernels import Bools, Floats, Ints, kernel
from plait.kernels.threads import spread

# In entries, and in multiply-adds for each.
_WORTH_THREADS, _COPY_COST = 2**19, 16
_READ_AS_THEY_ARE, _ALL_LIVE = (np.dtype(np.float64), np.dtype(np.float32)), np.ones(1, dtype=bool)
# NumPy takes longer to start a reduction than Python takes over so many numbers.
_FEW = 32


def as_scores(values: ArrayLike, name: str, live: Bools | None = None) -> Floats:
    """A float64 copy with 0 in the padding. `live` covers the leading axes."""
    given = plain(values)
    if type(given) is not np.ndarray or given.dtype not in _READ_AS_THEY_ARE or not given.flags.carray:
        given = np.array(given, dtype=np.float64, order="C")
    scores, rows = np.empty(given.shape), _ALL_LIVE if live is None else live.ravel()
    source, target = given.ravel(), scores.ravel()
    if given.size < _WORTH_THREADS:
        is_clean = _copy_scores(source, rows, 0, len(rows), target)
    else:
        rows = np.ones(len(given), dtype=bool) if live is None else rows
        shards = np.arange(len(rows)), _COPY_COST * given.size / len(rows)
        is_clean = all(spread(lambda shard: _copy_scores(source, rows, shard[0], shard[-1] + 1, target), *shards))
    return scores if is_clean else clean_scores(scores, name, live)


@kernel
def _copy_scores(source: Floats, live: Bools, first: int, end: int, target: Floats) -> bool:
    """These rows of two flat arrays, which have as many as `live`. False if one has NaN or +inf."""
    width, is_clean = len(source) // max(len(live), 1), True
    while first < end:
        last = first + 1
        while last < end and live[last] == live[first]:
            last += 1
        run, out = source[first * width : last * width], target[first * width : last * width]
        for i in range(len(run)):
            out[i] = score = run[i] if live[first] else 0.0
            is_clean &= score < np.inf
        first = last
    return is_clean


def clean_scores(scores: Floats, name: str, live: Bools | None) -> Floats:
    """`as_scores`, in place."""
    if live is not None and np.count_nonzero(live) < live.size:
        scores[~live] = 0.0
    # The maximum is NaN if any entry is, so one pass finds both faults.
    if scores.size and not scores.max() < np.inf:
        where = np.argwhere(~(scores < np.inf))[0].tolist()
        raise ValueError(f"{name}{where} is {scores[tuple(where)]}; a score is a finite number, or -inf to forbid")
    return scores


def as_integers(values: ArrayLike, name: str) -> Ints:
    array = np.asarray(plain(values))
    kind = array.dtype.kind
    if not (kind in "biu" or (kind == "f" and (np.isfinite(array) & (array == array.round())).all())):
        raise ValueError(f"{name} must hold whole numbers")
    return array.astype(np.int64, order="C")


def as_mask(mask: ArrayLike | None, shape: tuple[int, ...]) -> Bools:
    if mask is None:
        return np.ones(shape, dtype=bool)
    live = np.array(plain(mask), dtype=bool, order="C")
    require_shape(live, "mask", shape)
    return live


def as_lengths(lengths: ArrayLike | None, items: int, longest: int) -> Ints:
    if lengths is None:
        return np.full(items, longest, dtype=np.int64)
    array = as_integers(lengths, "lengths")
    require_shape(array, "lengths", (items,))
    require_range(array, "lengths", 0, longest)
    return array


def as_length_pairs(lengths: ArrayLike | None, live: Bools) -> Ints:
    """(B, 2), for a grid (B, n, m). By default they reach its last row and its last column that are `live`."""
    if lengths is None:
        ends = [np.where(side, np.arange(side.shape[1]) + 1, 0) for side in (live.any(axis=2), live.any(axis=1))]
        return np.stack([of_side.max(axis=1, initial=0) for of_side in ends], axis=1)
    array = as_integers(lengths, "lengths")
    require_shape(array, "lengths", (len(live), 2))
    for side in (0, 1):
        require_range(array[:, side], f"lengths[:, {side}]", 0, live.shape[1 + side])
    return array


def require_shape(array: np.ndarray, name: str, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {shape}")


def require_range(array: Ints, name: str, lowest: int, highest: int) -> None:
    extremes = array.ravel().tolist() if array.size <= _FEW else (array.min(), array.max())
    if extremes and not lowest <= min(extremes) <= max(extremes) <= highest:
        where = np.argwhere((array < lowest) | (array > highest))[0].tolist()
        raise ValueError(f"{name}{where} is {array[tuple(where)]}, outside the range {lowest} to {highest}")


def require_all(is_right: np.ndarray, values: Floats, name: str, wanted: str) -> None:
    if not is_right.all():
        where = np.argwhere(~np.atleast_1d(is_right))[0].tolist()
        raise InputError(f"{name}{where} is {np.atleast_1d(values)[tuple(where)]}, but must be {wanted}")


def can_broadcast(leading: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Scores have no axes in front or all of them, each of which may be 1. NumPy would pair item t with position t."""
    return not leading or (len(leading) == len(shape) and all(size in (1, full) for size, full in zip(leading, shape)))


def support(scores: Floats) -> Floats:
    """Scores that forbid what these do, and prefer nothing."""
    return np.where(scores > -np.inf, 0.0, -np.inf)


def finite_part(scores: Floats) -> Floats:
    """With 0 in place of -inf."""
    return np.where(scores > -np.inf, scores, 0.0)


def clamp(scores: Floats, states: Ints) -> Floats:
    """Scores (..., K) that leave each variable only its state in `states` (...). A state of -1 leaves it free."""
    states = states[..., None]
    return np.where((states < 0) | (states == np.arange(scores.shape[-1])), scores, -np.inf)


def draw_states(probabilities: Floats, rng: np.random.Generator, axis: int = -1) -> Ints:
    """The winner of a race of exponential clocks, each as fast as its state is likely."""
    return (probabilities / rng.exponential(size=probabilities.shape)).argmax(axis=axis)


def weigh(array: Floats, weights: Floats) -> Floats:
    """With one weight for each place on the first axis."""
    return array * weights.reshape(-1, *[1] * (array.ndim - 1))


def sum_to_shape(array: Floats, shape: tuple[int, ...]) -> Floats:
    """Undo broadcasting: sum over the axes that `shape` lacks or holds at size 1."""
    padded = (1,) * (array.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != array.shape[axis])
    return (array.sum(axis=axes) if axes else array).reshape(shape)


def sum_by_item(values: Floats, items: Ints, count: int) -> Floats:
    return np.bincount(items, values, minlength=count).astype(np.float64, copy=False)


def expectation(probabilities: Floats, scores: Floats) -> Floats:
    """Sum of probability times score over all but the first axis, where 0 times -inf is 0."""
    products = np.multiply(probabilities, scores, out=np.zeros(probabilities.shape), where=probabilities > 0)
    return products.sum(axis=tuple(range(1, products.ndim)))


def entropy_terms(probabilities: Floats) -> Floats:
    """-p log p, which is 0 at 0. SciPy has this, but importing that would add a tenth to the start of every command."""
    return -probabilities * np.log(np.maximum(probabilities, 1e-300))
