"""Between the algorithms and a structure's `count_over` and `max_over`, which may be anyone's.

The structure gets fixed padding and plain log-odds, and its answers are checked.
"""

from typing import TYPE_CHECKING

import numpy as np

from plait.graph.arrays import require_shape
from plait.graph.structure.log_odds import best_over_pairs, sum_over_pairs
from plait.graph.tensors import plain
from plait.graph.variables import Variables
from plait.kernels import Floats, Ints

if TYPE_CHECKING:
    from plait.graph.structure.base import Structure


def count(structure: "Structure", incoming: Floats) -> tuple[Floats, Floats, dict[str, Floats]]:
    """log Z, the marginals (B, ..., K), and each item's counts."""
    view, counts = structure.all_variables, dict[str, Floats]()

    def sum_over(scores: Floats) -> tuple[Floats, Floats]:
        nonlocal counts
        log_z, marginals, counts = _checked_count_over(structure, scores)
        return log_z, marginals

    scores = structure.with_padding_fixed(incoming)
    log_z, marginals = sum_over_pairs(sum_over, scores) if view.block.boolean else sum_over(scores)
    return log_z, np.where(view.mask[..., None], marginals, 0.0), counts


def maximise(structure: "Structure", incoming: Floats) -> tuple[Floats, Ints]:
    def max_over(scores: Floats) -> tuple[Floats, Ints]:
        best, configuration = structure.max_over(scores)
        return _doubles(best), structure.states_of(configuration)

    view, scores = structure.all_variables, structure.with_padding_fixed(incoming)
    best, states = best_over_pairs(max_over, scores) if view.block.boolean else max_over(scores)
    states[best == -np.inf] = -1
    return best, np.where(view.mask, states, -1)


def floored_logs(marginals: Floats, log_z: Floats, boolean: bool) -> Floats:
    """A marginal of 0 may be an underflow, and 1 - P(on) may be rounding noise.

    A small floor leaves the state alive, so a later round can correct the message when other factors favour it.
    """
    marginals = np.maximum(marginals, 1e-300)
    if boolean:
        marginals[..., 0][marginals[..., 0] < 1e-9] = 1e-13
    logs = np.log(marginals)
    logs[log_z == -np.inf] = -np.inf
    return logs


def require_batch_first(view: Variables, name: str) -> None:
    """Of a view that a structure is given."""
    rows, has_batch = view.rows[view.mask], view.shape[:1] == view.block.shape[:1]
    if not has_batch or (view.block.items_of(rows) != view.mask.nonzero()[0]).any():
        raise ValueError(f"{name}'s variables must keep the batch as their first axis, with every item in its place")
    if len(np.unique(rows)) < len(rows):
        raise ValueError(f"{name} names one variable twice")


def _checked_count_over(structure: "Structure", scores: Floats) -> tuple[Floats, Floats, dict[str, Floats]]:
    source = f"{type(structure).__name__}.{'count_over' if structure.parameter_names else 'sum_over'}"
    log_z, marginals, counts = structure.count_over(scores)
    log_z, marginals, counts = _doubles(log_z), _doubles(marginals), {name: _doubles(counts[name]) for name in counts}
    require_shape(log_z, f"the log Z from {source}", scores.shape[:1])
    require_shape(marginals, f"the marginals from {source}", scores.shape)
    if counts.keys() != set(structure.parameter_names):
        raise ValueError(f"{source} must return counts for {', '.join(structure.parameter_names)}, and no others")
    for name, parameter in structure._parameters.items():
        has_batch = counts[name].ndim == parameter.ndim and parameter.shape[:1] in ((1,), scores.shape[:1])
        of_item = parameter.shape[1:] if has_batch else parameter.shape
        require_shape(counts[name], f"the counts of {name} from {source}", (len(scores), *of_item))
    for array in (marginals, *counts.values()):
        array[log_z == -np.inf] = 0.0
    if any(np.isnan(array).any() for array in (log_z, marginals, *counts.values())):
        raise ValueError(f"{source} returned NaN; it must allow for scores of -inf")
    return log_z, marginals, counts


def _doubles(answer: Floats) -> Floats:
    return np.array(plain(answer), dtype=np.float64)
