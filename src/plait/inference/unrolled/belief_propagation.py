"""The rounds of belief propagation, in PyTorch (Gormley, Dredze and Eisner 2015)."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from plait.graph.factor import Factor, LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.graph.ports import Port
from plait.graph.structure import Structure
from plait.graph.values import Values
from plait.inference.tree_schedule import tree_schedule
from plait.inference.unrolled.rounds import FORBIDDEN, Rounds, along, finite, is_forbidden
from plait.kernels import Bools, Ints, kernel


class MessageRounds(Rounds):
    """`messages` has a tensor for each view of each factor's scope."""

    def __init__(
        self,
        graph: FactorGraph,
        marginals: Values,
        feasible: Bools,
        iterations: Ints,
        damping: float,
        is_parallel: bool,
        periods: Mapping[Factor, int],
    ) -> None:
        self.iterations, self.damping, self.is_parallel, self.periods = iterations, damping, is_parallel, periods
        super().__init__(graph, marginals, feasible)

    def run(self) -> Tensor:
        graph, self.beliefs = self.graph, finite(self.unary)
        self.scopes = {
            factor: [self.places(view.block, rows) for view, rows in zip(factor.scope, factor.members)]
            for factor in graph.local_factors
        }
        self.messages: dict[Factor, list[Tensor]] = {
            factor: [torch.zeros(places.shape).double() for places in scope] for factor, scope in self.scopes.items()
        }
        for structure, (places, _) in self.structure_places.items():
            self.messages[structure] = [torch.zeros(places.shape).double()]
        is_tree, steps = tree_schedule(graph)
        for factor, rows in [*steps, *((structure, structure.rows_of(~is_tree)) for structure in graph.structures)]:
            self._send(factor, rows, 0.0, None)
        is_solved = is_tree & all(factor.has_exact_messages for factor in graph.factors)
        rounds = np.where(is_solved, 0, self.iterations)
        for iteration in range(rounds.max(initial=0)):
            source = self.beliefs if self.is_parallel else None
            for factor in (*graph.local_factors, *graph.structures):
                if iteration % self.periods[factor] == 0:
                    self._send(factor, factor.rows_of(rounds > iteration), self.damping, source)
        marginals = torch.zeros_like(self.beliefs)
        for places in (self.places(*selected) for selected in graph.live.items()):
            marginals[places] = self.beliefs[places].softmax(1)
        return marginals

    def _send(self, factor: Factor, rows: Ints, damping: float, source: Tensor | None) -> None:
        """With no `source`, each row uses the messages just sent. Rows that share no variable can go together."""
        if isinstance(factor, Structure):
            (places, is_live), incoming = self.structure_places[factor], self._to_structure(factor, source)
            logs, chosen = self.solve(factor, incoming).log_marginals, torch.zeros_like(is_live)
            chosen[rows] = is_live[rows]
            outgoing = (logs - incoming).masked_fill(is_forbidden(logs), FORBIDDEN)
            self._absorb(factor, 0, chosen, places[chosen], outgoing[chosen], damping)
            return
        assert isinstance(factor, LocalFactor)
        scopes = self.graph.numbers(factor)[rows]
        waves = _waves(scopes, self.graph.variable_count) if source is None else np.zeros_like(rows)
        order = np.argsort(waves, kind="stable")
        for wave in map(torch.tensor, np.split(rows[order], np.flatnonzero(np.diff(waves[order])) + 1)):
            table, inputs = finite(self.scores[Port(factor)][wave]), self._to_table(factor, wave, source)
            for slot, places in enumerate(self.scopes[factor]):
                others = (incoming for other, incoming in enumerate(inputs) if other != slot)
                joint = sum(others, table).movedim(slot + 1, 1)
                self._absorb(factor, slot, wave, places[wave], joint[..., None].flatten(2).logsumexp(2), damping)

    def _to_structure(self, structure: Structure, source: Tensor | None = None) -> Tensor:
        beliefs = self.beliefs if source is None else source
        return beliefs[self.structure_places[structure][0]] - self.messages[structure][0]

    def _to_table(self, factor: LocalFactor, rows: Tensor | slice, source: Tensor | None = None) -> list[Tensor]:
        beliefs, pairs = self.beliefs if source is None else source, zip(self.scopes[factor], self.messages[factor])
        return [along(slot, len(factor.scope), beliefs[at[rows]] - old[rows]) for slot, (at, old) in enumerate(pairs)]

    def _absorb(self, factor: Factor, slot: int, rows: Tensor, places: Tensor, new: Tensor, damping: float) -> None:
        old, is_out = self.messages[factor][slot], is_forbidden(new)
        likeliest = (self.beliefs[places] + new).argmax(1, keepdim=True)
        change = ((1 - damping) * (new - new.gather(1, likeliest).detach() - old[rows])).masked_fill(is_out, 0.0)
        self.messages[factor][slot] = old.index_put((rows,), change, accumulate=True)
        self.beliefs = self.beliefs.index_put((places,), change.masked_fill(is_out, FORBIDDEN), accumulate=True)

    def _joint(self, factor: LocalFactor) -> Tensor:
        return finite(sum(self._to_table(factor, slice(None)), self.scores[Port(factor)])).flatten(1)

    def log_z(self) -> Tensor:
        graph = self.graph
        terms = [self.solve(structure, self._to_structure(structure)).log_z for structure in graph.structures]
        terms += [
            self.sum_by_item(self._joint(factor).logsumexp(1), factor.row_items) for factor in graph.local_factors
        ]
        for block, rows in graph.live.items():
            copies = torch.tensor(1 - graph.degrees[block][rows])
            by_variable = copies * self.beliefs[self.places(block, rows)].logsumexp(1)
            terms.append(self.sum_by_item(by_variable, block.items_of(rows)))
        return torch.stack(terms).sum(0)

    def counts(self, factor: Factor, name: str) -> Tensor:
        if isinstance(factor, Structure):
            return self.solve(factor, self._to_structure(factor)).counts[name]
        assert isinstance(factor, LocalFactor)
        return self._joint(factor).softmax(1).reshape(self.scores[Port(factor)].shape)


@kernel
def _waves(scopes: Ints, variables: int) -> Ints:
    """For each row, a number above those of all earlier rows with which it shares a variable."""
    waves, latest = np.zeros(len(scopes), np.int64), np.zeros(variables, np.int64)
    for row in range(len(scopes)):
        for variable in scopes[row]:
            waves[row] = max(waves[row], latest[variable] + 1)
        for variable in scopes[row]:
            latest[variable] = waves[row]
    return waves
