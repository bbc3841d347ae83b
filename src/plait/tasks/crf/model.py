"""The estimator's chain: its weights, and their loss for the learner."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from plait.caching import cached_property
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.features.attributes import Attributes, Numbering
from plait.features.pairs import PairScorer, PairWeights, TrainablePairs, frequent_pairs
from plait.features.scorer import Head
from plait.features.words import Batch
from plait.kernels import Floats, Ints
from plait.learning import batches
from plait.learning.early_stopping import EarlyStopping
from plait.learning.lbfgs import LBFGS
from plait.learning.likelihood import Derived, Loss, excess_counts, pulled_back
from plait.learning.mini_batches import adagrad_passes
from plait.learning.settings import Training
from plait.learning.whole_passes import lbfgs_iterations
from plait.store.model_file import ModelState
from plait.tasks.base.options import MOST_STATES
from plait.tasks.crf import inputs
from plait.tasks.crf.decoder import SentenceDecoder

# A batch's arrays stay in the processor's cache.
BATCH_CELLS = 5_000


class Examples(NamedTuple):
    words: Attributes
    gold: Ints
    importance: Floats  # of each sequence


class ChainModel:
    """`steps` are the transitions, as pairs of two labels. Of `unmeasured` training words, no curvature is known."""

    def __init__(self, labels: list[Any], scorer: PairScorer, steps: PairWeights, unmeasured: int = 0) -> None:
        self.labels, self.scorer, self.steps, self.unmeasured = labels, scorer, steps, unmeasured
        self.transition: Floats = np.zeros((len(labels), len(labels)))
        self.transition[steps.rows, steps.labels] = steps.values

    @classmethod
    def empty(cls) -> "ChainModel":
        return cls([], PairScorer(Head([]), Numbering(), PairWeights.empty()), PairWeights.empty())

    def chain(self, words: Attributes, batch: Batch) -> Chain:
        return Chain(self.scorer.scores(words, batch), self.transition, batch.lengths)

    @cached_property
    def decoder(self) -> SentenceDecoder:
        """Only for a model whose training is over."""
        return SentenceDecoder(self.scorer, self.transition)

    def extended(
        self, X: Any, y: Any, sample_weight: Any, least: float, all_states: bool, all_steps: bool
    ) -> tuple["ChainModel", Examples]:
        """A new model with room for these examples' attributes and labels, so bad input leaves this one as it was."""
        names, states = Numbering(self.scorer.names.names), {label: state for state, label in enumerate(self.labels)}
        words = Attributes.of(inputs.sequences(X), names)
        answers = inputs.label_lists(y, words.lengths.tolist())
        gold = np.array([states.setdefault(label, len(states)) for labels in answers for label in labels])
        if (size := len(states)) > MOST_STATES:
            raise InputError(f"{size:,} different labels, and the limit is {MOST_STATES:,}")
        importance = inputs.importance(sample_weight, len(answers))
        by_word, counts, shape = importance.repeat(words.lengths), np.diff(words.bounds), (len(names.names), size)

        counted = slice(None) if by_word.all() else (by_word > 0).repeat(counts)
        labels, values = gold.repeat(counts), by_word.repeat(counts) * words.values
        pairs = frequent_pairs(words.numbers[counted], labels[counted], values[counted], shape, least, all_states)
        of_vectors = np.array(words.dense, dtype=np.int64)[:, None] * size + np.arange(size)
        # The earlier examples also speak against a pair that they never had: as firmly as for its attribute's others.
        earlier = self.scorer.table
        typical = np.bincount(earlier.rows, earlier.curvatures, shape[0]) / max(len(self.labels), 1)
        scorer = PairScorer(Head(list(states)), names, earlier.with_pairs(np.append(pairs, of_vectors), shape, typical))

        sequence = np.arange(len(answers)).repeat(words.lengths)
        first = np.flatnonzero((np.diff(sequence) == 0) & (by_word[1:] > 0))
        steps = frequent_pairs(gold[first], gold[first + 1], by_word[first], (size, size), least, all_steps)
        model = ChainModel(list(states), scorer, self.steps.with_pairs(steps, (size, size)), self.unmeasured)
        return model, Examples(words, gold, importance)

    def train(
        self, examples: Examples, training: Training, lbfgs: LBFGS, is_watched: bool = False
    ) -> Generator[tuple[float, list[Floats]], None, None]:
        """The objective and the weights after each iteration. If it `is_watched`, `chain` follows them all along.

        A quadratic stands for the loss of any earlier examples (Laplace's approximation).
        """
        words, gold, importance = examples
        size, starts = len(self.labels), words.lengths.cumsum() - words.lengths
        scoring = self.scorer.prepare_batches(self.scorer.heads, words)
        steps = TrainablePairs(self.steps, self.steps.places(np.arange(size), size))
        self.transition, weights = steps.values, [*self.scorer.weights, steps]
        if self.unmeasured:
            # These examples stand for those whose curvature was not kept.
            of_pairs, of_steps = self._curvatures(examples._replace(importance=np.ones(len(importance))))
            for table in weights:
                added = np.append(of_steps if table is steps else of_pairs, 0.0)[table.places]
                added = np.where(table.values != 0, added * self.unmeasured / len(gold), 0.0)
                table.squared_gradients = table.squared_gradients + added.reshape(table.matrix.shape)

        def prepared(sequences: Ints) -> Callable[[], Loss]:
            batch = Batch.among(words.lengths, sequences, starts)
            return partial(_loss, scoring(batch), steps, batch.lengths, batch.take(gold), importance[sequences])

        if training.optimizer == "lbfgs":
            losses = list(map(prepared, batches.by_size(words.lengths, BATCH_CELLS)))
            values = lbfgs_iterations(weights, losses, training, lbfgs)
        else:
            stopping = EarlyStopping(list, training)
            values = adagrad_passes(weights, lambda batch: prepared(batch)(), words.lengths, stopping, l1=lbfgs.l1)
        with self.scorer.learning(), closing(values):
            for value in values:
                for table in weights if is_watched else [steps]:
                    table.put_back()
                yield value, [table.values.reshape(-1) for table in weights]

    def loss(self, examples: Examples) -> float:
        return sum(
            float(importance @ excess_counts(chain, batch.take(examples.gold), importance)[0])
            for batch, chain, importance in self._chains(examples)
        )

    def remember(self, examples: Examples) -> None:
        for table, curvatures in zip((self.scorer.table, self.steps), self._curvatures(examples)):
            table.curvatures[:] += curvatures

    def _curvatures(self, examples: Examples) -> tuple[Floats, Floats]:
        """The diagonal of the loss's Hessian, as it would be if the words' labels were independent."""
        of_pairs, of_steps = np.zeros(len(self.scorer.table.values)), np.zeros(self.transition.shape)
        for batch, chain, importance in self._chains(examples):
            marginals, weights = np.asarray(chain.marginals), importance[:, None, None]
            for sign, chances in ((1, marginals), (-1, marginals**2)):
                of_steps += sign * np.tensordot(chances[:, :-1] * weights, chances[:, 1:], ((0, 1), (0, 1)))
            self.scorer.add_curvatures(examples.words, batch, marginals * (1 - marginals) * weights, of_pairs)
        return of_pairs.clip(0), of_steps[self.steps.rows, self.steps.labels].clip(0)

    def _chains(self, examples: Examples) -> Iterator[tuple[Batch, Chain, Floats]]:
        for sequences in batches.by_size(examples.words.lengths, BATCH_CELLS):
            batch = Batch.among(examples.words.lengths, sequences)
            yield batch, self.chain(examples.words, batch), examples.importance[sequences]

    def to_saved(self) -> ModelState:
        saved = ModelState("crf", {"unmeasured": self.unmeasured}, {})
        return saved.holding("attributes", self.scorer.to_saved()).holding("steps", self.steps.to_saved())

    @classmethod
    def from_saved(cls, saved: ModelState, labels: list[Any]) -> "ChainModel":
        scorer = PairScorer.from_saved(saved.part("attributes"), Head(labels))
        steps = PairWeights.from_saved(saved.part("steps"), len(labels), len(labels))
        return cls(labels, scorer, steps, int(saved.settings["unmeasured"]))


def _loss(scoring: Callable[[], Derived], steps: TrainablePairs, lengths: Ints, gold: Ints, importance: Floats) -> Loss:
    scores = scoring()
    losses, excess = excess_counts(Chain(scores.scores, steps.values, lengths), gold, importance)
    of_steps = np.where(steps.is_used, excess["transition"], 0.0)
    gradients = pulled_back(scores, excess["scores"]) + pulled_back(steps, of_steps)
    return Loss(float((importance * losses).sum()), gradients)
