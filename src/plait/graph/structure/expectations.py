"""Expected scores under a structure p, and the divergences that are made of them.

E_p[f]      = Σ_i P(y_i) f_i                         over the indicators y of states and parameters
H(p)        = log Z_p - E_p[p's scores]
H(p, q)     = log Z_q - E_p[q's scores]
KL(p ‖ q)   = H(p, q) - H(p)
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.graph.arrays import as_scores, expectation, require_range, require_shape
from plait.graph.ports import Directions, Port, split_directions
from plait.graph.structure.hidden_scores import entropy_by_chain_rule
from plait.graph.tensors import plain
from plait.graph.values import Values
from plait.kernels import Floats

if TYPE_CHECKING:
    from plait.graph.structure.base import Structure


def as_directions(p: "Structure", values: Mapping[str, Any]) -> Directions:
    """Checked copies of arrays that are named, and shaped, like those of the structure."""
    directions = []
    for name, given in values.items():
        if name not in p.score_arrays:
            raise TypeError(f"{type(p).__name__} has no scores named {name!r}; it has {', '.join(p.score_arrays)}")
        port, label = Port(p, name), "values" if name == "scores" else name
        counts = getattr(p, p.score_arrays[name])
        require_shape(np.asarray(plain(given)), label, counts.shape)
        # What no configuration collects is as good as padding.
        directions.append((port, as_scores(given, label, (counts > 0) | np.isfinite(plain(given)))))
    return directions


def expected(p: "Structure", directions: Directions) -> Floats:
    of_states = Values.unary_scores([p.all_variables.block]).zeros()
    given = {port.name: direction for port, direction in split_directions(directions, of_states).items()}
    total = expectation(p.solution.marginals, of_states.get(p.all_variables))
    if given:
        zeros = {name: np.zeros(getattr(p, name).shape) for name in p.parameter_names}
        total += p.expected_inner_score(zeros | given)
    return total


def entropy(p: "Structure") -> Floats:
    if p._has_hidden_scores:
        return entropy_by_chain_rule(p)
    return np.maximum(p.solution.log_z - _mean_score(p, p), 0.0)


def log_prob(p: "Structure", configuration: ArrayLike) -> Floats:
    view, states = p.all_variables, p.states_of(configuration)
    require_shape(states, "the configuration", view.shape)
    states = np.where(live := view.mask, states, -1)
    require_range(states, "configuration", -1, view.states - 1)
    chosen = p.state_scores.take(np.arange(states.size) * view.states + states.reshape(-1)).reshape(states.shape)
    by_variable = np.where(states >= 0, chosen, np.where(live, -np.inf, 0.0))
    score = by_variable.sum(axis=tuple(range(1, states.ndim))) + p.inner_score(states, np.ones(len(states))).by_row
    return np.minimum(score - np.where(p.solution.log_z > -np.inf, p.solution.log_z, np.inf), 0.0)


def cross_entropy(p: "Structure", q: "Structure") -> Floats:
    _require_alike(p, q)
    mean = _mean_score(p, q)
    log_z = np.where(mean > -np.inf, q.solution.log_z, 0.0)
    return np.where(p.solution.log_z > -np.inf, np.where(log_z > -np.inf, np.maximum(log_z - mean, 0.0), np.inf), 0.0)


def _mean_score(p: "Structure", q: "Structure") -> Floats:
    return expectation(p.solution.marginals, q.state_scores) + p.expected_inner_score(q._parameters)


def _require_alike(p: "Structure", q: "Structure") -> None:
    """Under other constraints, q could rule out a configuration of p with no score to show it."""
    name = type(p).__name__
    if type(p) is not type(q):
        raise TypeError(f"a {name} can be compared only with a {name}, not with a {type(q).__name__}")
    first, second = _design(p), _design(q)
    for key in {**first, **second}:
        if not np.array_equal(first.get(key), second.get(key)):  # type: ignore[arg-type]
            raise ValueError(f"the two structures may differ only in their scores, but they differ in {key}")
    if p._has_hidden_scores or q._has_hidden_scores:
        raise NotImplementedError(f"{name} has scores of its own; to compare two, declare them in parameter_names")


def _design(structure: "Structure") -> dict[str, Any]:
    def is_setting(key: str, value: object) -> bool:
        is_cached = isinstance(getattr(type(structure), key, None), cached_property)
        is_whole = isinstance(value, int | np.integer) or (isinstance(value, np.ndarray) and value.dtype.kind in "biu")
        return is_whole and not is_cached and key not in ("made_variables", "_has_gaps", "_item_cost")

    shapes = {f"the shape of {name}": scores.shape for name, scores in structure._parameters.items()}
    settings = {key.lstrip("_"): value for key, value in vars(structure).items() if is_setting(key, value)}
    return {"shape": structure.state_scores.shape, **shapes, **settings, "padding": structure.all_variables.mask}
