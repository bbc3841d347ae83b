"""The rounds of mean field, in PyTorch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import Function

from plait.graph.factor import Factor, LocalFactor
from plait.graph.ports import Port
from plait.graph.structure import Structure
from plait.graph.values import of_items
from plait.inference.components import Component
from plait.inference.coordinate_ascent import CoordinateAscent, Start, start_from
from plait.inference.unrolled.rounds import FORBIDDEN, Rounds, along, finite, is_forbidden
from plait.kernels import Bools, Ints


class MeanFieldRounds(Rounds):
    """`init` counts as a constant."""

    def __init__(self, state: CoordinateAscent, init: Start, periods: Mapping[Factor, int]) -> None:
        if any(component.cluster for component in state.components):
            raise NotImplementedError("with clusters, mean field has gradients only once it has converged")
        self.state, self.init, self.periods = state, init, periods
        super().__init__(state.graph, state.marginals, state.feasible)

    def run(self) -> Tensor:
        state, self.fields, self.marginals = self.state, finite(self.unary), torch.zeros_like(self.unary)
        for component in state.components:
            self._respond(component, np.ones(self.graph.items, dtype=bool))
        if self.init is not None:
            given = self.graph.unary.like(np.full(len(self.unary), np.nan))
            start_from(self.init, given)
            self.marginals = torch.where(torch.tensor(np.isnan(given.flat)), self.marginals, torch.tensor(given.flat))
        for iteration in range(state.iterations.max(initial=0)):
            for component in state.due(iteration, self.periods):
                self._gather(component, state.iterations > iteration)
                self._respond(component, state.iterations > iteration)
        return self.marginals

    def _gather(self, component: Component, items: Bools) -> None:
        for places in (self.places(*selected) for selected in of_items(component.members, items).items()):
            self.fields = self.fields.index_put((places,), finite(self.unary[places]))
        for factor, slot, touching in component.inputs:
            rows = touching[items[factor.row_items[touching]]]
            places = self.places(factor.scope[slot].block, factor.members[slot, rows])
            self.fields = self.fields.index_put((places,), self._expected(factor, slot, rows), accumulate=True)

    def _respond(self, component: Component, items: Bools) -> None:
        if component.structure:
            places, is_live = self.structure_places[component.structure]
            chosen = is_live & torch.tensor(items)[:, None]
            marginals = self.solve(component.structure, self.fields[places]).log_marginals.exp()
            # A floor under a structure's messages must not bring back what is impossible.
            marginals = marginals.masked_fill(marginals <= 1e-12, 0.0)
            self.marginals = self.marginals.index_put((places[chosen],), marginals[chosen])
            return
        for places in (self.places(*selected) for selected in of_items(component.members, items).items()):
            self.marginals = self.marginals.index_put((places,), self.fields[places].softmax(1))

    def _beliefs(self, factor: LocalFactor, rows: Ints | slice = slice(None)) -> list[Tensor]:
        places = (self.places(view.block, members[rows]) for view, members in zip(factor.scope, factor.members))
        return [along(slot, len(factor.scope), self.marginals[of_slot]) for slot, of_slot in enumerate(places)]

    def _expected(self, factor: LocalFactor, slot: int, rows: Ints) -> Tensor:
        """(rows, K): the score of each state in `slot`, averaged over the other variables."""
        scores = self.scores[Port(factor)]
        if factor.is_dense:
            smoothed = _Smooth.apply(factor, self._beliefs(factor)[0])[rows]
            return smoothed @ (scores + scores.T) / 2 if scores.ndim else smoothed * scores
        others = (belief for other, belief in enumerate(self._beliefs(factor, rows)) if other != slot)
        weights, is_out = math.prod(others, start=torch.ones(())), is_forbidden(tables := scores[rows])
        terms = (weights * tables.masked_fill(is_out, 0.0)).masked_fill(is_out & (weights > 0), FORBIDDEN)
        return terms.movedim(slot + 1, 1)[..., None].flatten(2).sum(2)

    def log_z(self) -> Tensor:
        graph, terms = self.graph, []
        added = self.marginals * (self.fields - finite(self.unary)).masked_fill(is_forbidden(self.fields), 0.0)
        for structure, members, *_ in self.state.components:
            if structure:
                terms.append(self.solve(structure, self.fields[self.structure_places[structure][0]]).log_z)
            for block, rows in members.items():
                places = self.places(block, rows)
                by_row = (0.0 if structure else self.fields[places].logsumexp(1)) - added[places].sum(1)
                terms.append(self.sum_by_item(by_row, block.items_of(rows)))
        for factor in graph.local_factors:
            expected = self._expected(factor, 0, np.arange(len(factor.row_items)))
            by_row = self._beliefs(factor)[0].flatten(1) * expected.masked_fill(is_forbidden(expected), 0.0)
            terms.append(self.sum_by_item(by_row.sum(1) / (2 if factor.is_dense else 1), factor.row_items))
        return torch.stack(terms).sum(0)

    def counts(self, factor: Factor, name: str) -> Tensor:
        if isinstance(factor, Structure):
            return self.solve(factor, self.fields[self.structure_places[factor][0]]).counts[name]
        assert isinstance(factor, LocalFactor)
        first, *others = self._beliefs(factor)
        if not factor.is_dense:
            return math.prod(others, start=first)
        of_feasible = first.masked_fill(torch.tensor(~self.feasible[factor.row_items, None]), 0.0)
        pairs = of_feasible.T @ _Smooth.apply(factor, first) / 2
        return (pairs + pairs.T) / 2 if self.scores[Port(factor)].ndim else pairs.trace()


class _Smooth(Function):
    @staticmethod
    def forward(context: Any, factor: Any, values: Tensor) -> Tensor:
        context.factor = factor
        return torch.tensor(factor.smooth(values.numpy(force=True)))

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        return None, torch.tensor(context.factor.smooth(upstream.numpy(), transposed=True))
