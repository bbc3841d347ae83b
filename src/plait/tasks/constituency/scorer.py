"""From sentences to the scores of their labelled spans, and training those as a CRF."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.factors.spans.span_tree import SpanTree
from plait.features.index import FeatureIndex
from plait.features.weights import MOST_WEIGHTS, saved_weights, to_arrays, widened, zeros
from plait.features.words import Batch
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.learning.likelihood import Lesson
from plait.learning.settings import Training
from plait.learning.training import learn
from plait.learning.weights import Linear, Weights
from plait.store.model_file import ModelState
from plait.tasks.constituency.features import EncodedTrees, SpanTemplates
from plait.tasks.constituency.labels import gold_labels
from plait.tasks.model import OnProgress

_PARTS = ("first", "last", "span")
_FEWEST = 2


class SpanScorer(NamedTuple):
    """A span scores by its first word's features, by its last word's, and by its own. Each has an index and weights."""

    templates: SpanTemplates
    indexes: list[FeatureIndex]
    weights: list[Weights]

    @classmethod
    def untrained(
        cls, templates: SpanTemplates, corpus: EncodedTrees, gold: Sequence[Ints], labels: int
    ) -> "SpanScorer":
        """Of the spans' own features, only those that recur on gold phrases: nearly all others would be noise."""
        on_phrases = []
        for chosen in batches.in_order(corpus.words.lengths**2):
            positions, keys = templates.span_keys(corpus, chosen)
            grids = gold_labels([gold[each] for each in chosen], corpus.words.lengths[chosen].max())
            on_phrases.append(keys[grids[*positions] > 0])
        of_words = FeatureIndex.of(templates.words.hashes(corpus.words), MOST_WEIGHTS // 8 // labels, _FEWEST)
        indexes = [
            of_words,
            of_words,
            FeatureIndex.of(np.concatenate(on_phrases), MOST_WEIGHTS // 4 // labels, _FEWEST),
        ]
        return cls(templates, indexes, [zeros(len(index), labels) for index in indexes])

    @classmethod
    def from_saved(cls, saved: ModelState, labels: int) -> "SpanScorer":
        templates = SpanTemplates(saved.strings("word_templates"), saved.strings("span_templates"))
        indexes = [FeatureIndex(saved.array(f"{part}.features", np.uint64)) for part in _PARTS]
        weights = [saved_weights(saved, f"{part}.weights", len(index), labels) for part, index in zip(_PARTS, indexes)]
        return cls(templates, indexes, weights)

    def joined(self, earlier: "SpanScorer") -> "SpanScorer":
        """With the features and the weights of a trained scorer, whose labels are the first of these."""
        weights = [widened(each, len(each.values), self.weights[0].values.shape[1]) for each in earlier.weights]
        return self._replace(
            indexes=list(map(FeatureIndex.joined, self.indexes, earlier.indexes, weights)), weights=weights
        )

    def arrays(self) -> dict[str, Any]:
        keys = {f"{part}.features": index.keys for part, index in zip(_PARTS, self.indexes)}
        return keys | to_arrays({f"{part}.weights": each for part, each in zip(_PARTS, self.weights)})

    def word_features(self, corpus: EncodedTrees) -> list[Ints]:
        hashes = self.templates.words.hashes(corpus.words)
        return [index.rows(hashes) for index in self.indexes[:2]]

    def score(self, corpus: EncodedTrees, word_features: Sequence[Ints], chosen: Ints) -> tuple[Floats, list[Linear]]:
        """(B, n, n, L), and the scorers that it is the sum of."""
        first, last = map(Batch.of(corpus.words, chosen).take, word_features)
        positions, keys = self.templates.span_keys(corpus, chosen)
        own = np.full((len(chosen), first.shape[1], first.shape[1], keys.shape[1]), -1, dtype=np.int32)
        own[*positions] = self.indexes[2].rows(keys)
        scorers = [each.select(rows) for each, rows in zip(self.weights, (first[:, :, None], last[:, None], own))]
        scores = scorers[2].scores
        scores += scorers[0].scores
        scores += scorers[1].scores
        return scores, scorers

    def fit(
        self,
        corpus: EncodedTrees,
        gold: Sequence[Ints],
        training: Training,
        dev_score: Callable[[], float] | None,
        progress: OnProgress,
    ) -> None:
        word_features = self.word_features(corpus)

        def lesson(chosen: Ints) -> Lesson:
            (scores, scorers), lengths = self.score(corpus, word_features, chosen), corpus.words.lengths[chosen]
            labels = gold_labels([gold[each] for each in chosen], scores.shape[1])
            spans = np.nonzero(labels >= 0)
            right, tree = np.full_like(scores, -np.inf), SpanTree(scores, lengths)
            right[*spans, labels[spans]] = scores[*spans, labels[spans]]
            return Lesson(tree, SpanTree(right, lengths), [(each, tree) for each in scorers])

        learn(self.weights, lesson, corpus.words.lengths**2, training=training, dev_score=dev_score, progress=progress)
        self.indexes[:] = [index.pruned(weights) for index, weights in zip(self.indexes, self.weights)]
