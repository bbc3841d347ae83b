"""The results of a lone structure whose scores were tensors."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import Function

from plait.graph.autograd import Leaves, NoDerivative, doubles
from plait.graph.ports import Derivatives, Port
from plait.graph.second_order import SolvedAlone
from plait.graph.tensors import plain

if TYPE_CHECKING:
    from plait.graph.structure import Structure


class LoneStructure:
    def __init__(self, structure: "Structure") -> None:
        self.arrays = structure._without_tensors
        self.leaves = Leaves(
            {structure: self.arrays}, [] if structure.made_variables else [structure.all_variables.block]
        )
        self.solved = SolvedAlone(self.arrays)

    def attribute(self, name: str) -> Tensor:
        for scores, marginals in self.arrays.score_arrays.items():
            if name == marginals:
                return self.leaves.marginals(self.solved, Port(self.arrays, scores), len(self.arrays.row_items))
        if name == "log_partition":
            return self.leaves.log_z(self.arrays.log_partition, (1, lambda: self.solved))
        if name == "entropy":
            return _Entropy.apply(self.leaves, self.solved, *self.leaves.tensors)
        return self.leaves.tensor(getattr(self.arrays, name))

    def call(self, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        result = method(self.arrays, *arguments, **named)
        if method.__name__ == "log_prob":
            given = np.array(plain([*arguments, *named.values()][0]))
            return self.leaves.log_z(result, self._observed(given), (-1, lambda: self.solved))
        if method.__name__ == "top_k":
            scores = [
                self.leaves.log_z(own, self._observed(each)) for each, own in zip(result[0].swapaxes(0, 1), result[1].T)
            ]
            return self.leaves.tensor(result[0]), torch.stack(scores, dim=1)
        return result if isinstance(result, str) else self.leaves.tensor(result)

    def _observed(self, configuration: np.ndarray) -> tuple[int, Callable[[], Derivatives]]:
        return 1, lambda: SolvedAlone(self.arrays, self.arrays.states_of(configuration))


class _Entropy(Function):
    """Its gradient is minus the Hessian of log Z times the scores."""

    @staticmethod
    def forward(context: Any, leaves: Leaves, solved: SolvedAlone, *tensors: Tensor) -> Tensor:
        context.state = leaves, solved
        return leaves.tensor(solved.structure.entropy)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        leaves, solved = context.state
        if solved.structure._has_hidden_scores:
            cause = f"{type(solved.structure).__name__} has scores of its own"
            raise NotImplementedError(f"{cause}; for the gradient of its entropy, declare them in parameter_names")
        ports = [Port(solved.structure, name) for name in solved.structure.score_arrays]
        scores = [getattr(port.part, port.name) if port.view is None else port.view.scores for port in ports]
        directions = [(port, np.where(each > -np.inf, -each, 0.0)) for port, each in zip(ports, scores)]
        gradients = leaves.like_leaves(solved.changes(directions, leaves.ports, doubles(upstream))[1])
        return None, None, *(NoDerivative.apply(each, upstream, *leaves.tensors) for each in gradients)
