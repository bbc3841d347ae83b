"""The results of a lone structure whose scores were tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from plait.graph.arrays import finite_part, weigh
from plait.graph.autograd import Leaves
from plait.graph.ports import Derivatives, Directions, Port, scores_at
from plait.graph.structure import expectations
from plait.graph.structure.second_order import LogProbability, StructureDerivatives
from plait.graph.tensors import is_tensor, plain
from plait.kernels import Floats

if TYPE_CHECKING:
    from plait.graph.structure.base import Structure


class TensorStructure:
    def __init__(self, structure: "Structure", others: Sequence[Tensor] = ()) -> None:
        self.arrays, blocks = structure._without_tensors, [] if structure.made_variables else [structure.scope[0].block]
        self.leaves = Leaves({structure: self.arrays}, blocks, others)
        self.solved = StructureDerivatives(self.arrays)

    def attribute(self, name: str) -> Tensor:
        for scores, marginals in self.arrays.score_arrays.items():
            if name == marginals:
                return self.leaves.marginals(self.solved, Port(self.arrays, scores), len(self.arrays.row_items))
        if name == "log_partition":
            return self.leaves.log_z(self.arrays.log_partition, lambda: self.solved)
        if name == "entropy":
            return self.leaves.once(self.arrays.entropy, self._entropy_gradients)
        return self.leaves.tensor(getattr(self.arrays, name))

    def call(self, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        result = method(self.arrays, *arguments, **named)
        if method.__name__ == "log_prob":
            given = np.array(plain([*arguments, *named.values()][0]))
            return self.leaves.log_z(result, lambda: LogProbability(self.arrays, self.arrays.states_of(given)))
        if method.__name__ == "top_k":
            scores = [
                self.leaves.log_z(score, self._best(configuration))
                for configuration, score in zip(result[0].swapaxes(0, 1), result[1].T)
            ]
            return self.leaves.tensor(result[0]), torch.stack(scores, dim=1)
        return result if isinstance(result, str) else self.leaves.tensor(result)

    def _best(self, configuration: np.ndarray) -> Callable[[], Derivatives]:
        """Those of a configuration's score, with any states that it leaves unsaid at their best."""

        def solve() -> Derivatives:
            given = StructureDerivatives(self.arrays, self.arrays.states_of(configuration))
            is_whole = self.arrays.variables is self.arrays.all_variables
            return given if is_whole else StructureDerivatives(self.arrays, self.arrays.maximise(given._scores)[1])

        return solve

    def scores(self) -> Directions:
        return scores_at([Port(self.arrays, name) for name in self.arrays.score_arrays])

    def covariances(self, directions: Directions, weights: Floats) -> list[Floats]:
        """The gradient of E[f] with respect to the leaves: the Hessian of log Z times f."""
        return self.solved.changes(directions, self.leaves.ports, weights)[1] if self.leaves.ports else []

    def _entropy_gradients(self, weights: Floats) -> list[Floats]:
        if self.arrays._has_hidden_scores:
            cause = f"{type(self.arrays).__name__} has scores of its own"
            raise NotImplementedError(f"{cause}; for the gradient of its entropy, declare them in parameter_names")
        return self.covariances(self.scores(), -weights)


def expectation_of(structure: "Structure", values: Mapping[str, Any]) -> Any:
    tensors = {name: value for name, value in values.items() if is_tensor(value)}
    p = TensorStructure(structure, list(tensors.values()))
    directions = expectations.as_directions(p.arrays, values)

    def gradients(weights: Floats) -> list[Floats]:
        finite = [(port, finite_part(direction)) for port, direction in directions]
        return p.covariances(finite, weights) + p.solved.gradients([Port(p.arrays, name) for name in tensors], weights)

    return p.leaves.once(expectations.expected(p.arrays, directions), gradients, *tensors.values())


def divergence_of(first: "Structure", second: "Structure", less_entropy: bool) -> Any:
    """For p, minus the Hessian times q's scores (less its own, for KL). For q, its marginals less those of p."""
    value = first._without_tensors._divergence(getattr(second, "_without_tensors", second), less_entropy)
    known = TensorStructure(first if first._has_tensors else second).leaves.inputs
    q = TensorStructure(second, known)
    p = TensorStructure(first, q.leaves.inputs)

    def gradients(weights: Floats) -> list[Floats]:
        weights = np.where(p.arrays.solution.log_z > -np.inf, weights, 0.0)
        pairs = zip(p.scores(), q.scores())
        directions = [(port, of_p - of_q if less_entropy else -of_q) for (port, of_p), (_, of_q) in pairs]
        _, by_state, counts = p.arrays.solve(p.arrays.state_scores, weights)
        under_p = q.solved._by_port(q.leaves.ports, weigh(by_state, weights), counts)
        for_q = map(np.subtract, q.solved.gradients(q.leaves.ports, weights), under_p)
        return [*p.covariances(directions, weights), *for_q]

    return p.leaves.once(value, gradients, *q.leaves.tensors)
