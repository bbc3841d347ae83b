"""Scores for words from their templates, their look-ups and the user's own features."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import numpy as np

from plait.features.index import FeatureIndex
from plait.features.linear import IndexedScorer
from plait.features.matrix import FeatureMatrix
from plait.features.resources import Resources
from plait.features.scorer import Head, Reasons, Scorer, Scoring
from plait.features.sentence_scores import score_sentences
from plait.features.templates import Templates
from plait.features.tf_idf import TfIdf
from plait.features.user_features import FeatureFunction, UserFeatures
from plait.features.weights import saved_weights, to_arrays
from plait.features.words import Batch, Words
from plait.kernels import Floats
from plait.learning.likelihood import Derived, TracedScores
from plait.learning.settings import Training
from plait.learning.weights import Weights
from plait.store.model_file import ModelState


class TemplateScorer(Scorer[Words]):
    """Each view is a set of templates, with one `IndexedScorer` for all the heads that name it."""

    applies_dropout = True
    # To name its strongest features afterwards, it holds the hashes of the whole corpus all through training.
    names_features = True
    text_norm = IndexedScorer.text_norm

    def __init__(
        self, templates: Mapping[str, Templates], resources: Resources, function: FeatureFunction | None = None
    ) -> None:
        self.templates, self.resources, self.user_features = templates, resources, UserFeatures(function)
        self.views = {view: IndexedScorer() for view in templates}
        for scorer in self.views.values():
            scorer.text_norm = self.text_norm

    @property
    def weights(self) -> Sequence[Weights]:
        return [scorer.weights[number] for scorer, number in map(self._home, range(len(self.heads)))]

    def prepare(
        self, heads: Sequence[Head], inputs: Words, training: Training | None = None, fewest: int = 1
    ) -> Scoring:
        """A feature must occur `fewest` times."""
        self.resources.look_up(inputs, in_training=True)
        features, self.heads = self._features(inputs), heads
        self.user_features.take_fingerprint(inputs)
        if not self.names_features:
            features = {view: matrix._replace(spell=None) for view, matrix in features.items()}
        return self._by_head(
            {
                view: scorer.prepare([head for head in heads if head.view == view], features[view], training, fewest)
                for view, scorer in self.views.items()
            }
        )

    def read(self, inputs: Words) -> Scoring:
        kept: list[Scoring] = []

        def with_features() -> Scoring:
            if not kept:
                features = self._features(inputs)
                kept.append(self._by_head({view: self.views[view].read(features[view]) for view in features}))
            return kept[0]

        if self.user_features.name or self.user_features.function or len(self.heads) > len(self.views):
            return with_features()
        words = self.resources.look_up(inputs)
        texts = [self.templates[head.view].text(words) for head in self.heads]

        def scoring(batch: Batch) -> Sequence[TracedScores]:
            """A batch of whole sentences needs no table of features, unless a gradient is asked for."""
            scores: list[TracedScores] = []
            for number, (head, text) in enumerate(zip(self.heads, texts)):
                program, scorer = self.templates[head.view].program, self.views[head.view]
                if (sums := score_sentences(program, text, words, batch, scorer)) is None:
                    return with_features()(batch)
                scores.append(Derived(sums, partial(pull_back, batch, number)))
            return scores

        def pull_back(batch: Batch, head: int, gradient: Floats) -> list[tuple[Any, Floats]]:
            return [(with_features()(batch)[head], gradient)]

        return scoring

    @contextmanager
    def learning(self) -> Iterator[None]:
        with ExitStack() as stack:
            for scorer in self.views.values():
                stack.enter_context(scorer.learning())
            yield

    def reasons(self, inputs: Words, head: int = 0) -> list[Reasons]:
        scorer, number = self._home(head)
        return scorer.reasons(self._features(inputs)[self.heads[head].view], number)

    def strongest(self, head: int = 0) -> Mapping[str, Any]:
        scorer, number = self._home(head)
        return scorer.strongest(number)

    def describe(self) -> dict[str, Any]:
        count = sum(len(scorer.index) for scorer in self.views.values())
        return {"features": count, **self.user_features.describe(), **self.resources.describe()}

    def to_saved(self) -> ModelState:
        arrays = to_arrays({f"head.{number}": table for number, table in enumerate(self.weights[: len(self.heads)])})
        names: dict[str, str] = {}
        for view, scorer in self.views.items():
            arrays[f"features.{view}"] = scorer.index.keys
            names |= scorer.names
            if scorer.tf_idf:
                arrays[f"rarity.{view}"] = scorer.tf_idf.rarity
        texts = {view: templates.texts for view, templates in self.templates.items()}
        return ModelState("", {"templates": texts, "names": names, **self.user_features.to_json()}, arrays)

    @classmethod
    def from_saved(
        cls, saved: ModelState, heads: Sequence[Head], inputs: int, resources: Resources, supplied: Sequence[str] = ()
    ) -> Self:
        """For words with so many input columns, and these attributes that the task supplies."""
        scorer = cls({view: Templates(texts, inputs) for view, texts in saved.settings["templates"].items()}, resources)
        scorer.heads, scorer.user_features = heads, UserFeatures.from_json(saved.settings)
        if {head.view for head in heads} != scorer.templates.keys():
            raise ValueError("the templates are not those of the model's heads")
        no_words = resources.look_up(Words([[]] * inputs, np.zeros(0, np.int64)))
        for view, templates in scorer.templates.items():
            # Fails now, and not in the middle of a file, if a template asks for something that the file lacks.
            templates.check([*no_words.looked_up, *supplied])
            index, rarity = FeatureIndex(saved.array(f"features.{view}", np.uint64)), f"rarity.{view}"
            named = {f"head.{number}": head for number, head in enumerate(heads) if head.view == view}
            weights = [saved_weights(saved, name, len(index), len(head.labels)) for name, head in named.items()]
            tf_idf = TfIdf.from_saved(saved, rarity, len(index)) if rarity in saved.arrays else None
            scorer.views[view] = IndexedScorer(list(named.values()), index, weights, saved.settings["names"], tf_idf)
            scorer.views[view].text_norm = cls.text_norm
        return scorer

    def _features(self, words: Words) -> dict[str, FeatureMatrix]:
        from_user, words = self.user_features.of(words), self.resources.look_up(words)
        return {view: templates.features(words).beside(from_user) for view, templates in self.templates.items()}

    def _home(self, head: int) -> tuple[IndexedScorer, int]:
        """The scorer of a head, and the head's number there."""
        views = [earlier.view for earlier in self.heads[: head + 1]]
        return self.views[views[-1]], views.count(views[-1]) - 1

    def _by_head(self, scorings: Mapping[str, Scoring]) -> Scoring:
        def scoring(batch: Batch) -> list[TracedScores]:
            by_view = {view: iter(score(batch)) for view, score in scorings.items()}
            return [next(by_view[head.view]) for head in self.heads]

        return scoring
