"""What the two algorithms' rounds share: a graph's scores as tensors, and its factors as differentiable functions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import Function

from plait.caching import cached_property
from plait.graph.arrays import weigh
from plait.graph.factor import Factor, LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.graph.ports import Port, split_directions
from plait.graph.structure import Structure
from plait.graph.structure.second_order import hessian_product
from plait.graph.values import Values
from plait.graph.variables import Block
from plait.kernels import Bools, Floats, Ints

# It stands for -inf where a gradient passes, since that of a log-sum-exp of nothing but -inf is NaN.
FORBIDDEN = -1e30


def finite(scores: Tensor) -> Tensor:
    return scores.masked_fill(scores < FORBIDDEN / 10, FORBIDDEN)


def is_forbidden(scores: Tensor) -> Tensor:
    return scores < FORBIDDEN / 10


class TensorSolution(NamedTuple):
    log_z: Tensor
    log_marginals: Tensor  # (B, variables, K)
    counts: dict[str, Tensor]


class Rounds(ABC):
    """Beliefs, fields and marginals are flat tensors, laid out like `Values`."""

    def __init__(self, graph: FactorGraph, marginals: Values, feasible: Bools) -> None:
        self.graph, self.unary = graph, torch.tensor(graph.unary.flat, requires_grad=True)
        self.feasible = feasible
        self.scores = {Port(factor): _by_row(factor) for factor in graph.local_factors}
        for structure in graph.structures:
            for name, parameter in structure._parameters.items():
                self.scores[Port(structure, name)] = torch.tensor(parameter)
        for scores in self.scores.values():
            scores.requires_grad_()
        with torch.enable_grad():
            self.marginals = self.run()
        again = marginals.like(self.marginals.detach().numpy().copy())
        again.assign(0.0, ~self.feasible)
        if not np.allclose(again.flat, marginals.flat, rtol=0, atol=1e-4):
            cause = "the run restarted at a hard constraint, or is so unstable that rounding changes its result"
            raise NotImplementedError(f"there is no gradient through these rounds: {cause}")

    @abstractmethod
    def run(self) -> Tensor:
        """The final marginals."""

    @abstractmethod
    def log_z(self) -> Tensor: ...

    @abstractmethod
    def counts(self, factor: Factor, name: str) -> Tensor:
        """In the shape of the entry of `scores`."""

    def gradients(self, of: Port | None, upstream: Floats, ports: Sequence[Port]) -> list[Floats]:
        with torch.enable_grad():
            inputs = [self.unary, *self.scores.values()]
            slopes = torch.autograd.grad(self._loss(of, upstream), inputs, retain_graph=True, materialize_grads=True)
        of_states, others = self.graph.unary.like(slopes[0].numpy()), dict(zip(self.scores, slopes[1:]))
        of_states.assign(0.0, ~self.feasible)
        gradients = []
        for port in ports:
            if (view := port.view) is not None:
                gradients.append(view.present(of_states.get(view)))
            elif isinstance(port.part, LocalFactor) and not port.part.is_dense:
                gradients.append(port.part.gradient_from(np.arange(len(others[port])), others[port].numpy()))
            else:
                gradients.append(others[port].numpy())
        return gradients

    def _loss(self, of: Port | None, upstream: Floats) -> Tensor:
        if of is None:
            return self.log_z()[torch.tensor(self.feasible)] @ torch.tensor(upstream[self.feasible])
        if of.view is not None:
            split_directions([(of, upstream)], weights := self.graph.unary.zeros())
            weights.assign(0.0, ~self.feasible)
            return self.marginals @ torch.tensor(weights.flat)
        factor = of.part
        assert isinstance(factor, Factor)
        if isinstance(factor, LocalFactor) and not factor.is_dense:
            twin = factor._with_scores("scores", upstream.reshape(factor.scores.shape))
            upstream = twin.tables_of()
            upstream[~self.feasible[factor.row_items]] = 0.0
        return (self.counts(factor, of.name) * torch.tensor(upstream)).sum()

    def places(self, block: Block, rows: Ints) -> Tensor:
        """(..., K): where these variables' states are in a flat tensor."""
        return torch.tensor(self.graph.unary.starts[block] + rows[..., None] * block.states + np.arange(block.states))

    def sum_by_item(self, values: Tensor, items: Ints) -> Tensor:
        return torch.zeros(self.graph.items, dtype=values.dtype).index_add(0, torch.tensor(items), values)

    @cached_property
    def structure_places(self) -> dict[Structure, tuple[Tensor, Tensor]]:
        """For each, the places of its variables (B, variables, K), and which are no padding (B, variables)."""
        rows = {structure: structure.scope_rows[0] for structure in self.graph.structures}
        return {
            structure: (self.places(structure.all_variables.block, members.clip(0)), torch.tensor(members >= 0))
            for structure, members in rows.items()
        }

    def solve(self, structure: Structure, incoming: Tensor) -> TensorSolution:
        parameters = (self.scores[Port(structure, name)] for name in structure.parameter_names)
        log_z, log_marginals, *counts = _Solve.apply(structure, self.feasible.astype(float), incoming, *parameters)
        return TensorSolution(log_z, log_marginals, dict(zip(structure.parameter_names, counts)))


def _by_row(factor: LocalFactor) -> Tensor:
    """(R, K1, ..., Kn); or for a dense factor, which has no tables, its weights."""
    return torch.tensor(factor.scores if factor.is_dense else factor.tables_of())


def along(slot: int, arity: int, values: Tensor) -> Tensor:
    """From (R, K) to a shape that broadcasts with the tables."""
    return values.reshape(len(values), *(values.shape[1] if axis == slot else 1 for axis in range(arity)))


class _Solve(Function):
    """A structure's dynamic program. The derivatives of its marginals are exact products with its Hessian."""

    @staticmethod
    def forward(context: Any, structure: Structure, feasible: Floats, incoming: Tensor, *_: Tensor) -> Any:
        view = structure.all_variables
        scores = incoming.masked_fill(is_forbidden(incoming), -np.inf).numpy().reshape(*view.shape, view.states)
        scores = np.where(view.mask[..., None], scores, 0.0)
        log_z, _marginals, counts = structure.solve(scores, feasible)
        logs = structure.solve(scores, np.ones(len(scores)), "log_marginals").marginals
        logs = np.where(view.mask[..., None] & (scores > -np.inf), logs, -np.inf)
        context.state = structure, scores, logs, feasible
        results = log_z, logs.reshape(incoming.shape), *(counts[name] for name in structure.parameter_names)
        return tuple(finite(torch.tensor(result)) for result in results)

    @staticmethod
    def backward(context: Any, of_log_z: Tensor, of_logs: Tensor, *of_counts: Tensor) -> Any:
        (structure, scores, logs, feasible), names = context.state, context.state[0].parameter_names
        direction = of_logs.numpy().reshape(logs.shape) * np.exp(np.where(logs > -600, -logs, -np.inf))
        if structure.all_variables.block.boolean:
            direction = direction - direction[..., :1]
        moved = {name: upstream.numpy() for name, upstream in zip(names, of_counts)}
        slopes = hessian_product(structure._under(scores), direction, moved, feasible)
        weights = of_log_z.numpy() * feasible
        _, marginals, counts = structure.solve(scores, weights)
        of_incoming = torch.tensor(slopes.marginals + weigh(marginals, weights)).reshape(of_logs.shape)
        return None, None, of_incoming, *(torch.tensor(slopes.counts[name] + counts[name]) for name in names)
