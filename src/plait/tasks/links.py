"""What the tasks over a sentence and its translation share: links as evidence, as answers, and as probabilities."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from plait.data.files import is_path, source_name
from plait.data.parallel.pair import DocPair, Link
from plait.errors import InputError
from plait.factors.all_on import AllOn
from plait.features.linear import HashedScorer
from plait.features.matrix import FeatureMatrix
from plait.features.scorer import Reasons
from plait.graph.variables import Variables
from plait.kernels import Bools, Floats, Ints
from plait.learning.likelihood import Source
from plait.learning.settings import OnProgress
from plait.learning.weights import Weights
from plait.tasks.base.batch import Encoded, TaskBatch
from plait.tasks.base.explanation import explained
from plait.tasks.base.options import Options
from plait.tasks.base.task import Task
from plait.tasks.base.training import TrainingData
from plait.tasks.calibration import Outcomes, Platt

_Part = TypeVar("_Part")

# With no gold there is nothing to hold out. This map is fitted to the dev links of six language pairs.
WITHOUT_GOLD = Platt(slope=0.25, bias=1.36, doubt=6.15)
# Maps are fitted on text that the model has read. It wavers over a new word, which says little of a pair's other links.
_DOUBT_IF_NEW = 1 / 3
# A map is fitted to the links that are chosen, and says nothing of marginals far below the first, or above the second.
_LOWEST_CHOSEN, _HIGHEST = 0.4, 1 - 5e-5


@dataclass(eq=False, kw_only=True)
class PairTask(Task):
    """A task over `DocPair`s, whose graph has the `Booleans` "links" (B, n, m)."""

    examples_are = "pairs"

    def without_gold(self, pair: DocPair) -> DocPair:
        return pair.replace(links=[], uncertain=frozenset())

    def _options(self, method: str, values: Sequence[Any], named: dict[str, Any]) -> Options:
        """What `predict` returns always has probabilities."""
        options = super()._options(method, values, named)
        return replace(options, probabilities=True) if method == "predict" else options

    def fit_weights(self, encoded: Encoded, dev: Encoded | None, progress: OnProgress) -> None:
        """One stage of training. What the earlier stages say of the `dev` pairs is encoded, and so is found once."""

        def dev_score() -> float:
            return self.dev_figure(self.metrics(Options()).over(self.compare_encoded(dev)))

        docs = TrainingData(encoded.docs, None, [], Options(calibrate=False), progress, {})
        self.learn(docs, encoded, dev_score=dev_score if dev else None)

    def dev_figure(self, report: dict[str, Any]) -> float:
        return 100 - report["aer"]

    def compare_encoded(self, encoded: Any) -> list[tuple[DocPair, DocPair]]:
        """Each gold pair with what the present weights make of it."""
        blank = replace(encoded, docs=list(map(self.without_gold, encoded.docs)))
        return list(zip(encoded.docs, self.decode(blank.docs, blank, Options())))

    def annotate_links(self, batch: TaskBatch, marginals: Floats, chosen: Bools, is_new: Any = False) -> None:
        """From padded grids. With `keep`, the given links stay and are certain. `is_new` marks pairs with new words."""
        wanted = batch.options.probabilities
        probabilities = calibrated(marginals, self.calibrations["links"], is_new) if wanted else marginals
        for pair, *grids in zip(batch.docs, chosen, marginals, probabilities):
            for link in pair.sure if batch.options.keep else ():
                for grid in grids:
                    grid[link] = 1
            n, m = len(pair.source), len(pair.target)
            pair.links, pair.uncertain = links_of(grids[0]), frozenset()
            pair.marginals, pair.probabilities = grids[1][:n, :m], grids[2][:n, :m] if wanted else None

    def finish(self, docs: list[DocPair], encoded: Encoded, options: Options) -> None:
        for pair in docs:
            if pair.marginals is None:
                pair.links, pair.uncertain = sorted(pair.sure) if options.keep else [], frozenset()
                pair.marginals, pair.probabilities = np.zeros((2, 0, 0))

    def add_outcomes(self, outcomes: Outcomes, gold: list[DocPair], options: Options) -> None:
        for right, predicted in self.compare(gold, Options()):
            self.add_outcome(outcomes, right, predicted)

    def add_outcome(self, outcomes: Outcomes, gold: DocPair, predicted: DocPair) -> None:
        """How the chosen links turned out, if the pair has been aligned."""
        if gold.links and predicted.links:
            marginals = np.minimum(predicted.marginals[*zip(*predicted.links)], _HIGHEST)
            are_right = map(set(gold.links).__contains__, predicted.links)
            outcomes.add("links", marginals, are_right, float(hesitation(predicted.marginals)))

    def certainty(self, pair: DocPair) -> float:
        return 1 - float(hesitation(pair.marginals))

    def explanation(self, pair: DocPair, options: Options) -> list[dict[str, Any]]:
        """For each link, what adds to its log-odds."""
        if not self.process([pair], options)[0].links:
            return []
        explanations = []
        for (i, k), (names, added) in zip(pair.links, self.link_reasons(pair), strict=True):
            reasons = [*names, "the rest of the graph"], np.append(added, log_odds(pair.marginals[i, k]) - added.sum())
            by_state = reasons[0], np.outer(reasons[1], [0, 1])
            probabilities = np.array([1 - pair.probabilities[i, k], pair.probabilities[i, k]])
            word = f"{pair.source.forms[i]} – {pair.target.forms[k]} ({i}-{k})"
            explanations.append({"word": word, **explained(["unlinked", "linked"], 1, probabilities, by_state)})
        return explanations

    def link_reasons(self, pair: DocPair) -> Iterable[Reasons]:
        """For each of the pair's links, the names of what scores it alone, and their scores."""
        raise NotImplementedError

    def with_links(self, pairs: Iterable[DocPair], source: Any) -> Iterator[DocPair]:
        """The pairs, unless none has been aligned."""
        first = list[DocPair]()
        for pair in (pairs := iter(pairs)):
            first.append(pair)
            if pair.links:
                return itertools.chain(first, pairs)
        where = "a third field" if is_path(source) else "the third part of each (source, target, links)"
        raise InputError(f"there are no links; give them as {where}, or in a file of their own", source_name(source))


class Sources(list[Source]):
    """Where the scores of hashed features went in a graph."""

    def scored(self, weights: Weights, features: FeatureMatrix, make: Callable[[Floats], _Part], *port: str) -> _Part:
        """The variables or the factor that `make` builds from the features' scores."""
        scorer = HashedScorer(weights).scores(features)
        part = make(scorer.scores)
        self.append((scorer, part, *port))  # type: ignore[arg-type]
        return part

    def all_on(self, weights: Weights, features: FeatureMatrix, *members: Variables, priors: Any = 0.0) -> AllOn:
        """A factor that gives each row of features its score where all its Booleans are on."""
        return self.scored(weights, features, lambda scores: AllOn(priors + scores, *members))


def link_states(pairs: Sequence[DocPair], shape: tuple[int, ...], are_whole: bool = True) -> Ints:
    """(B, n, m): 1 for a sure link, 0 for none, and -1 where that is not known, as for a link that is only possible."""
    states = np.full((len(pairs), *shape), -1)
    for grid, pair in zip(states, pairs):
        if are_whole and pair.links:
            grid[:] = 0
        for link in pair.links:
            grid[link] = -1 if link in pair.uncertain else 1
    return states


def links_of(chosen: Bools) -> list[Link]:
    return list(zip(*(axis.tolist() for axis in np.nonzero(chosen))))


def calibrated(marginals: Floats, platt: Platt, is_new: Bools | bool = False) -> Floats:
    """For grids (B, n, m). Unlikely links are only scaled down, so that the order of a pair's links is kept."""
    if platt == Platt():
        return marginals
    doubts = hesitation(marginals) * np.where(is_new, _DOUBT_IF_NEW, 1.0)
    likely = np.nonzero(marginals > _LOWEST_CHOSEN)
    scales = np.minimum(platt(np.full(doubts.shape, _LOWEST_CHOSEN), doubts) / _LOWEST_CHOSEN, 1.0).astype(
        marginals.dtype
    )
    probabilities = marginals * scales[:, None, None]
    probabilities[likely] = platt(np.minimum(marginals[likely], _HIGHEST), doubts[likely[0]])
    return probabilities


def hesitation(marginals: Floats) -> Floats:
    """Σ m (1 - m) / Σ m over a grid. The more a model wavers, the less even its surest links are to be trusted."""
    wavering = (marginals * (1 - marginals)).sum(axis=(-2, -1))
    return np.maximum(wavering, 0) / np.maximum(marginals.sum(axis=(-2, -1)), 1e-9)


def log_odds(probabilities: Floats) -> Floats:
    """They stay finite, so that other factors and evidence can overrule them."""
    on = np.asarray(probabilities, dtype=np.float64).clip(1e-30, 1 - 1e-7)
    return np.log(on) - np.log1p(-on)
