"""A structure that nothing else touches, as one of the parts that `exact` and mean field solve."""

import numpy as np

from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Estimate
from plait.graph.structure import Structure
from plait.graph.values import Values
from plait.kernels import Floats, Ints


class Alone:
    def __init__(self, graph: FactorGraph, structure: Structure, scores: Floats) -> None:
        self.graph, self.structure, self.scores = graph, structure, scores

    def solve(self, weights: Floats, marginals: Values) -> Estimate:
        solution = self.structure.solve(self.scores, weights)
        marginals.set(self.structure.all_variables, solution.marginals, self.structure.row_items)
        return Estimate(solution.log_z, {self.structure: solution.gradients})

    def maximise(self, one_hot: Values) -> Floats:
        best, states = self.structure.maximise(self.scores)
        one_hot.set(self.structure.all_variables, self.structure._one_hot(states), self.structure.row_items)
        return best

    def entropy(self) -> Floats:
        return self.structure._under(self.scores).entropy

    def sample(self, states: Ints, rng: np.random.Generator) -> None:
        numbers, drawn = self.graph.numbers(self.structure), self.structure._under(self.scores)._draws(len(states), rng)
        states[:, numbers[numbers >= 0]] = drawn.reshape(len(states), *numbers.shape)[:, numbers >= 0]
