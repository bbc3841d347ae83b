"""A structure that nothing else touches, as one of the parts that `exact` and mean field solve."""

import numpy as np

from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Estimate
from plait.graph.structure import Structure, Wanted
from plait.graph.structure.sampling import draw_many
from plait.graph.values import Values
from plait.kernels import Floats, Ints


class Alone:
    def __init__(self, graph: FactorGraph, structure: Structure, scores: Floats) -> None:
        self.graph, self.structure, self.scores = graph, structure, scores

    def solve(self, weights: Floats, marginals: Values, wanted: Wanted = "counts") -> Estimate:
        solution = self.structure.solve(self.scores, weights, wanted)
        marginals.set(self.structure.all_variables, solution.marginals)
        return Estimate(solution.log_z, {self.structure: solution.gradients})

    def maximise(self, one_hot: Values) -> Floats:
        best, states = self.structure.maximise(self.scores)
        one_hot.set_states(self.structure.all_variables, states)
        return best

    def entropy(self) -> Floats:
        return self.structure._under(self.scores).entropy

    def sample(self, states: Ints, rng: np.random.Generator) -> None:
        numbers = self.graph.numbers(self.structure)
        drawn = draw_many(self.structure._under(self.scores), len(states), rng).reshape(len(states), *numbers.shape)
        states[:, numbers[numbers >= 0]] = drawn[:, numbers >= 0]
