"""The discriminative aligner: a Boolean for each link, under one of several structures (Burkett and Klein 2012)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from plait.data.parallel.links import Gold
from plait.factors.all_on import AllOn
from plait.factors.fertility import AtMostOne, Fertility
from plait.factors.itg import ITG
from plait.features.linear import HashedScorer
from plait.features.weights import saved_weights, zeros
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Booleans, Variables
from plait.inference.belief_propagation import belief_propagation
from plait.inference.exact import exact
from plait.kernels import Bools, Floats, Ints
from plait.learning.likelihood import Inference, Lesson, Source
from plait.learning.settings import Training
from plait.learning.training import learn
from plait.learning.weights import Weights
from plait.store.model_file import ModelState
from plait.tasks.aligner import bispans, decoding
from plait.tasks.aligner.features import FERTILITY_BITS, LINK_BITS, NEIGHBOURS, LinkFeatures, overlap
from plait.tasks.model import OnProgress

STRUCTURES = ("fertility", "matching", "itg", "independent")
# 0, 1, 2, and 3 or more links.
_FERTILITIES = 4
_ITERATIONS = 3


class LinkModel(NamedTuple):
    structure: str
    weights: Weights
    fertility_weights: Weights

    @classmethod
    def untrained(cls, structure: str) -> "LinkModel":
        return cls(structure, zeros(2**LINK_BITS), zeros(2**FERTILITY_BITS, _FERTILITIES))

    @classmethod
    def from_saved(cls, saved: ModelState, structure: str) -> "LinkModel":
        fertility = saved_weights(saved, "fertility", 2**FERTILITY_BITS, _FERTILITIES)
        return cls(structure, saved_weights(saved, "links", 2**LINK_BITS), fertility)

    def arrays(self) -> dict[str, Any]:
        return {"links": self.weights.values, "fertility": self.fertility_weights.values}

    def probabilities(self, features: LinkFeatures) -> Floats:
        graph, links, _ = self.graph(features)
        return self._inference()(graph).marginals(links)

    def fit(
        self,
        features_of: Callable[[Ints], LinkFeatures],
        sizes: Ints,
        golds: Sequence[Gold],
        examples: Ints,
        training: Training,
        dev_score: Callable[[], float] | None,
        progress: OnProgress,
    ) -> None:
        def lesson(chosen: Ints) -> Lesson:
            features = features_of(examples[chosen])
            states = self.gold_states(features, [golds[each] for each in examples[chosen]])
            graph, links, sources = self.graph(features, states == 1)
            return Lesson(graph, {links: states}, sources)

        weights = [self.weights, self.fertility_weights]
        learn(weights, lesson, sizes[examples], self._inference(), training, dev_score, progress)

    def gold_states(self, features: LinkFeatures, golds: Sequence[Gold]) -> Ints:
        """Without the sure links that the structure cannot hold."""
        states = np.array([decoding.gold_states(gold, features.posteriors.shape[1:]) for gold in golds])
        for grid, posteriors in zip(states, features.posteriors):
            if self.structure == "matching":
                grid[grid == 1] = decoding.best_matching(np.where(grid == 1, 10 + posteriors, 0.0))[grid == 1]
            elif self.structure == "itg":
                grid[grid == 1] = bispans.derivable(np.ascontiguousarray(posteriors), grid == 1)[grid == 1]
        return states

    def _inference(self) -> Inference:
        if self.structure in ("itg", "independent"):
            return exact
        return partial(belief_propagation, max_iterations=_ITERATIONS, tolerance=0.05)

    def graph(self, features: LinkFeatures, gold: Bools | None = None) -> tuple[FactorGraph, Variables, list[Source]]:
        scorer, lengths = HashedScorer(self.weights).scores(features.links()), features.batch.lengths
        if self.structure == "itg":
            itg = ITG(scorer.scores, lengths, bispans.chart(features.posteriors, lengths, gold), normal_form=True)
            return FactorGraph(itg), itg.variables, [(scorer, itg)]
        links = Booleans(scorer.scores, features.batch.live)
        sources: list[Source] = [(scorer, links)]
        factors: list[Factor] = []
        for number, step in enumerate(NEIGHBOURS[: {"fertility": None, "matching": 2}.get(self.structure, 0)]):
            scorer = HashedScorer(self.weights).scores(features.neighbours(number))
            factors.append(AllOn(scorer.scores, *(links[part] for part in overlap(step, *links.shape[1:]))))
            sources.append((scorer, factors[-1]))
        for side in (0, 1):
            if self.structure == "matching":
                factors.append(AtMostOne(links, axis=2 - side))
            elif self.structure == "fertility":
                scorer = HashedScorer(self.fertility_weights).scores(features.fertilities(side))
                factors.append(Fertility(links, scorer.scores, axis=2 - side, open_ended=True))
                sources.append((scorer, factors[-1], "counts"))
        return FactorGraph(links, *factors), links, sources
