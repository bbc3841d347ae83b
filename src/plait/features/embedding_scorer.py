"""Scores for words and whole texts from an embedder's states, added to those of the sparse features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from plait.features.embedding.dense import DenseScorer, with_reasons
from plait.features.embedding.embedder import Embedder, text_vectors, word_vectors
from plait.features.embedding.exemplars import Exemplars
from plait.features.resources import Resources
from plait.features.scorer import Head, Reasons, Scoring
from plait.features.template_scorer import TemplateScorer
from plait.features.words import Batch, Words
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Derived, TracedScores, summed
from plait.learning.settings import Training
from plait.learning.weights import Weights
from plait.store.model_file import ModelState

# The lengths of a word's vector and of a text's, and the weight of a text's match with the exemplars.
_WORD_NORM, _TEXT_NORM, _MATCH_WEIGHT = 3.0, 4.0, 13.0
# Of the directions in which the texts of one class differ: how many are damped at most, and how much.
_DAMPED, _DAMPING = 64, 0.3


def scorer_class(resources: Resources) -> type[TemplateScorer]:
    return EmbeddingScorer if resources.embedder else TemplateScorer


class EmbeddingScorer(TemplateScorer):
    """Only its last head may be pooled, and for training that one has `classes`."""

    # Beside a text's meaning, its exact words are mostly chance.
    text_norm = 1.0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert self.resources.embedder
        self.embedder: Embedder = self.resources.embedder
        self.of_words, self.of_texts = DenseScorer(_WORD_NORM), DenseScorer(_TEXT_NORM)
        self.exemplars: Exemplars | None = None
        # A span's type depends on what its text is about, so its words also read the mean of all.
        self.reads_context = False
        self.damping = np.zeros((2 * self.embedder.width, 0), dtype=np.float32)
        self._is_learning = False

    @property
    def weights(self) -> Sequence[Weights]:
        return [*super().weights, *self.of_words.weights, *self.of_texts.weights]

    def prepare(
        self, heads: Sequence[Head], inputs: Words, training: Training | None = None, fewest: int = 1
    ) -> Scoring:
        if not self.heads:
            self.reads_context = any(head.groups is not None and len(head.groups) for head in heads)
        sparse, states, last = super().prepare(heads, inputs, training, fewest), self.embedder.of(inputs), heads[-1]
        self.of_words.prepare([head for head in heads if not head.pooled], words := self._word_vectors(states))
        if last.classes is not None:
            if not self.of_texts.weights:
                self.damping = _damping(text_vectors(states, self.embedder.width), last.classes)
            self.of_texts.prepare([last], self._text_vectors(states))
            self.exemplars = Exemplars.fit(states, last.classes, self.exemplars)
        return self._beside(sparse, states, words, is_new=False)

    def read(self, inputs: Words) -> Scoring:
        states = self.embedder.of(inputs)
        return self._beside(super().read(inputs), states, None, is_new=True)

    def _beside(self, sparse: Scoring, states: Sequence[Floats], words: Floats | None, is_new: bool) -> Scoring:
        # Queries that have no slots have one tag, and no use for its scores.
        has_tags = any(len(head.labels) > 1 and not head.pooled for head in self.heads)
        of_words = has_tags and self.of_words.read(self._word_vectors(states) if words is None else words)
        texts = self._text_vectors(states) if self.heads[-1].pooled else None

        def scoring(batch: Batch) -> list[TracedScores]:
            scores = list(sparse(batch))
            for head, dense in enumerate(of_words(batch) if of_words else ()):
                scores[head] = summed(scores[head], dense)
            if texts is not None:
                matches = [self._matches([states[text] for text in batch.sentences])] if is_new else []
                scores[-1] = summed(scores[-1], *self.of_texts.scores(texts[batch.sentences, None]), *matches)
            return scores

        return scoring

    def _word_vectors(self, states: Sequence[Floats]) -> Floats:
        return word_vectors(states, self.embedder.width, self.reads_context)

    def _text_vectors(self, states: Sequence[Floats]) -> Floats:
        """A text has products of its own, so that they round alike in any batch."""
        for vector in (vectors := text_vectors(states, self.embedder.width)):
            vector -= self.damping @ (vector @ self.damping)
        return vectors

    def _matches(self, states: Sequence[Floats]) -> Derived:
        """While it learns, the texts that are read are held out, to calibrate it."""
        matches = np.zeros((len(states), 1, classes := len(self.heads[-1].labels)), dtype=np.float32)
        for row, of_text in zip(matches, states):
            if self.exemplars:
                row[0] = _MATCH_WEIGHT * self.exemplars.match(of_text, classes, leave_out=self._is_learning)
        return Derived(matches, lambda gradient: [])

    @contextmanager
    def learning(self) -> Iterator[None]:
        self._is_learning = True
        try:
            with super().learning(), self.of_words.learning():
                yield
        finally:
            self._is_learning = False

    def reasons(self, inputs: Words, head: int = 0) -> list[Reasons]:
        """Those of a whole text go with its first word."""
        reasons, states = super().reasons(inputs, head), self.embedder.of(inputs)
        if not self.heads[head].pooled:
            return with_reasons(reasons, self.of_words.reasons(self._word_vectors(states), head))
        matches = [(["the nearest examples"], match) for match in self._matches(states).scores]
        of_texts = with_reasons(self.of_texts.reasons(self._text_vectors(states)), matches)
        for text in np.flatnonzero(inputs.lengths):
            [reasons[inputs.starts[text]]] = with_reasons([reasons[inputs.starts[text]]], [of_texts[text]])
        return reasons

    def to_saved(self) -> ModelState:
        saved = super().to_saved()
        saved = saved._replace(arrays={**saved.arrays, "damping": self.damping})
        saved = saved.holding("of_words", self.of_words.to_saved()).holding("of_texts", self.of_texts.to_saved())
        return saved.holding("exemplars", self.exemplars.to_saved()) if self.exemplars else saved

    @classmethod
    def from_saved(cls, saved: ModelState, heads: Sequence[Head], *arguments: Any) -> Self:
        scorer = super().from_saved(saved, heads, *arguments)
        scorer.of_words, scorer.of_texts = (
            DenseScorer.from_saved(saved.part(name)) for name in ("of_words", "of_texts")
        )
        width, words = scorer.embedder.width, len(scorer.of_words.scaler.centre)
        scorer.reads_context = words == 2 * width
        scorer.of_words.check(
            words if scorer.reads_context else width, *(len(head.labels) for head in heads if not head.pooled)
        )
        scorer.of_texts.check(2 * width, *(len(head.labels) for head in heads if head.pooled))
        scorer.damping = saved.numbers("damping", (2 * width, saved.arrays["damping"].shape[1]))
        if "exemplars" in saved.settings:
            scorer.exemplars = Exemplars.from_saved(saved.part("exemplars"), width, len(heads[-1].labels))
        return scorer


def _damping(vectors: Floats, classes: Ints) -> Floats:
    """U, such that x - U Uᵀ x whitens the variance within classes in part, as shrunken discriminant analysis does.

    It takes few of the directions that the texts span. With all of them, texts that are held out to calibrate the
    model would already lie on their classes' means.
    """
    members = (vectors[classes == label] for label in np.unique(classes[classes >= 0]))
    residuals = np.concatenate([vectors[:0], *(group - group.mean(axis=0) for group in members if len(group) > 1)])
    variances, directions = np.linalg.eigh(residuals.T @ residuals)
    largest = slice(len(variances) - min(_DAMPED, len(residuals) // 6), None)
    relative = variances[largest].clip(min=0) / max(2 * variances.mean(), 1e-9)
    return (directions[:, largest] * np.sqrt(1 - 1 / np.sqrt(1 + _DAMPING * relative))).astype(np.float32)
