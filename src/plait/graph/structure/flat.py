"""For the algorithms that hold one variable after another at a state, whatever the shape of the structure."""

from typing import TYPE_CHECKING

import numpy as np

from plait.kernels import Floats, Ints

if TYPE_CHECKING:
    from plait.graph.structure.base import Structure


class FlatStructure:
    """A structure whose variables lie in one row for each item. `live` is (B, N), and scores have `shape` (B, N, K)."""

    def __init__(self, structure: "Structure") -> None:
        self.structure, self.live = structure, structure.scope_rows[0] >= 0
        self.shape = (*self.live.shape, structure.all_variables.states)

    def unflatten(self, scores: Floats) -> Floats:
        return scores.reshape(*self.structure.all_variables.shape, self.shape[2])

    def marginals(self, scores: Floats) -> Floats:
        solution = self.structure.solve(self.unflatten(scores), np.ones(len(scores)), "marginals")
        return solution.marginals.reshape(self.shape)

    def maximise(self, scores: Floats) -> tuple[Floats, Ints]:
        best, states = self.structure.maximise(self.unflatten(scores))
        return best, states.reshape(self.live.shape)
