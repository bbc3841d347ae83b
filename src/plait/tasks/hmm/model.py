"""A hidden Markov model: a generative tagger that learns from all labels, from some, or from none."""

import itertools
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from plait.data.doc import Doc
from plait.errors import InputError
from plait.features.scorer import Scorer
from plait.features.weights import MOST_WEIGHTS
from plait.features.words import Words
from plait.learning.early_stopping import EarlyStopping
from plait.learning.settings import Training
from plait.learning.weights import Weights
from plait.metrics.report import Metric, Report, percent
from plait.metrics.tags import TagMetric
from plait.tasks.base.options import MOST_STATES, Options
from plait.tasks.base.saving import require_shape
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData
from plait.tasks.base.words import EncodedWords
from plait.tasks.hmm.emissions import EmissionScorer
from plait.tasks.hmm.estimation import Tables, TrainingText, maximum_likelihood, variational
from plait.tasks.hmm.start import given_scores, guess_from_contexts, guess_from_labels, guessed_scores, labelled_counts
from plait.tasks.labeller.constraints import LabelConstraints
from plait.tasks.labeller.tagset import Tagset
from plait.tasks.settings import HMMSettings
from plait.tasks.tagger.column_labeller import ColumnLabeller
from plait.tasks.tagger.columns import Columns, as_list

# Given labels, the prior on an emission is `emission_prior` times (the first + the second times P(state | word)).
_FLAT_PRIOR, _GUESSED_PRIOR = 0.1, 10.0
_FEW_LABELS = 1_000


@dataclass(eq=False)
class HMM(HMMSettings, ColumnLabeller):
    """Of the training settings, `epochs`, `patience` and `seed` apply.

    `fit` also takes `init`, the probabilities to start from, with the words in sorted order.

    Args:
        targets, inputs: one column each, as for `Tagger`. By default the words are in the first.
        states: learn this many states, named by their numbers, and read no labels.
        estimator: for labels that are missing: "em", or "vb" for variational Bayes. "auto" is EM for `states` with
            no names, and otherwise VB, which does not drift away from the labels.
        prior: the Dirichlet prior on each transition. It smooths them for prediction, whatever the estimator.
        emission_prior: for variational Bayes, the prior on each emission. Labels tilt it toward a word's likely states.

    Attributes:
        vocabulary: the words of training, in order.
        objectives: before each iteration, EM's log-likelihood or VB's lower bound.
    """

    vocabulary: list[str] = learnt([])
    counts: Tables = learnt()
    # While training runs: the counts of earlier corpora, which it adds to.
    earlier: Tables | None = learnt()
    objectives: list[float] = learnt([], saved=False)
    # These follow from the counts.
    scorer: Scorer[Words] = learnt(saved=False)
    transitions: list[Weights] = learnt([], saved=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(len(as_list(self.inputs)), len(as_list(self.targets))) > 1:
            raise InputError("an HMM has one input and one target")
        if self.states is not None and not 1 <= self.states <= MOST_STATES:
            raise InputError(f"states must be from 1 to {MOST_STATES:,}, not {self.states}")
        if not (1e-100 < self.prior < 1e9 and 1e-100 < self.emission_prior < 1e9):
            raise InputError("a Dirichlet prior must be above 0 and below 1e9")

    @property
    def probabilities(self) -> Tables:
        """Unsmoothed: `first` (K,), `transition` (K, K) and `emission` (K, words). A row with no counts is uniform."""
        self._require_training()
        rows = zip(self.counts, self._prior(len(self.vocabulary)))
        return Tables(*(np.where(n.any(axis=-1, keepdims=True), n, prior) for n, prior in rows)).normalised()

    def choose_columns(self, width: int, is_conllu: bool, source: str) -> Columns:
        if width == 1 and not self.states:
            raise InputError("there is no column of labels; give a number of states to learn without them", source)
        return Columns.choose(
            self.inputs or ("FORM" if is_conllu else 1), self.targets, max(width, 2), is_conllu, source
        )

    def read_training(self, source: Any, options: Options, needs_labels: bool = False) -> list[Doc]:
        return super().read_training(source, options, needs_labels)

    def initialize(self, docs: TrainingData) -> EncodedWords:
        if docs.dev and self.states:
            raise InputError("dev data has no meaning for states that have no names")
        encoded, width = self.training_words(docs), docs[0].location.width
        if self.states or (self.is_trained and width == 1):
            self.tagsets = self.tagsets or [Tagset([str(state) for state in range(self.states or 0)], None)]
            any_state = np.ones((1, len(self.tagsets[0])), bool)
            encoded.given = [LabelConstraints(np.zeros(encoded.sizes.sum(), np.int64), any_state)]
        elif not self.columns.is_conllu and width != self.columns.width:
            cause = f"{width} columns here, but the model needs {self.columns.width}, or words alone"
            raise InputError(cause, docs.name)
        else:
            self.tagsets = self.fit_labels(docs, encoded)
        self.known_words = self.known_words.with_words(encoded.words)
        return encoded

    def default_training(self, docs: TrainingData) -> Training:
        return Training()

    def train(self, docs: TrainingData) -> None:
        encoded = self.initialize(docs)
        [gold], held_out = encoded.given, self.held_out(encoded, docs.options)
        if held_out and docs.options.init is None and not self.states:
            quietly = TrainingData(docs, docs.source, [], docs.options, None, docs.choices)
            for fold in held_out.folds(len(docs), self.training.seed):
                is_kept = ~np.isin(np.arange(len(docs)), fold)
                rest = self.read_words(list(itertools.compress(docs, is_kept)), Options()).words
                self._estimate(quietly, rest, replace(gold, codes=gold.codes[is_kept.repeat(encoded.sizes)]))
                held_out.check(fold)
                self.vocabulary, self.is_trained = [], False
        self._estimate(docs, encoded.words, gold)

    def _estimate(self, docs: TrainingData, words: Words, gold: LabelConstraints) -> None:
        [tagset], vocabulary = self.tagsets, self.vocabulary + sorted(set(words.inputs[0]).difference(self.vocabulary))
        if len(vocabulary) * len(tagset) > MOST_WEIGHTS // 2:
            size = f"{len(vocabulary):,} words times {len(tagset):,} states"
            raise InputError(f"{size} is over the limit of {MOST_WEIGHTS // 2:,}", docs.name)
        numbers = {word: number for number, word in enumerate(vocabulary)}
        types = np.fromiter(map(numbers.__getitem__, words.inputs[0]), np.int32)
        blank = Tables.zeros(len(tagset), len(vocabulary))
        known = self.counts.widened(blank) if self.is_trained else blank
        earlier = self.earlier.widened(blank) if self.earlier else known
        seen, prior = known.plus(labelled_counts(words, types, gold, blank)), self._prior(len(vocabulary))
        self.training = docs.training(Training(epochs=self._default_epochs(gold, seen, bool(docs.dev))))
        if docs.options.init is not None:
            scores = given_scores(docs.options.init, blank)
        elif gold.is_whole:
            scores = blank
        else:
            if seen.emission.any():
                guess = guess_from_labels(vocabulary, seen.emission)
                prior = prior._replace(emission=prior.emission * (_FLAT_PRIOR + _GUESSED_PRIOR * guess))
            else:
                guess = guess_from_contexts(types, len(tagset), self.training.seed)
            occurrences = np.bincount(types, minlength=len(vocabulary)) + known.emission.sum(axis=0)
            scores = guessed_scores(seen, guess, occurrences)
        is_bayesian = self.estimator == "vb" or (self.estimator == "auto" and not (self.states or gold.is_whole))
        self.vocabulary, self.earlier, self.counts = vocabulary, earlier, known
        self._iterate(docs, TrainingText(words, types, gold, tagset), scores, earlier, prior if is_bayesian else None)
        self.earlier = None

    def _default_epochs(self, gold: LabelConstraints, seen: Tables, has_dev: bool) -> int:
        """A likelier model need not tag better. The more labels there are, the sooner iterations begin to harm."""
        if gold.is_whole:
            return 1
        if self.states or has_dev:
            return 30
        has_unlabelled_words = gold.allowed.all(axis=1).any()
        return 3 if has_unlabelled_words and seen.emission.sum() >= _FEW_LABELS else 10

    def _iterate(
        self, docs: TrainingData, text: TrainingText, start: Tables, earlier: Tables, prior: Tables | None
    ) -> None:
        """By variational Bayes if there is a `prior`, and otherwise by EM."""
        dev_score = partial(self.dev_score, docs.dev) if docs.dev else None
        early_stopping = EarlyStopping(lambda: list(self.counts), self.training, dev_score, docs.progress)
        estimate, self.objectives = partial(variational, prior=prior) if prior else maximum_likelihood, []
        # The objective is defined only for scores that an estimate has made, or that are probabilities for EM.
        is_defined = not prior and not earlier.emission.any() and start.emission.any()
        extra = 0.0 if is_defined else None
        iterations = text.iterations(start, lambda expected: estimate(expected.plus(earlier), earlier))
        for epoch, (expected, log_z, scores, after) in zip(range(self.training.epochs), iterations):
            if log_z == -np.inf:
                raise InputError("the starting probabilities give a sentence no chance at all")
            self.objectives += [] if extra is None else [log_z + extra]
            self._use(expected.plus(earlier))
            objective = expected.score(scores) + after if extra is None else log_z + extra
            early_stopping.end_epoch(epoch + 1, -objective / text.size)
            extra = after
            if early_stopping.should_stop:
                break
        self._use(Tables(*(early_stopping.finish() or self.counts)))

    def _use(self, counts: Tables) -> None:
        first, transition, _ = Tables(
            counts.first + self.prior, counts.transition + self.prior, np.ones(1)
        ).normalised()
        self.scorer = EmissionScorer(self.vocabulary, counts.emission, np.log(first))
        self.counts, self.transitions, self.is_trained = counts, [Weights(np.log(transition))], True

    def _prior(self, words: int) -> Tables:
        [tagset] = self.tagsets
        emission = np.full((len(tagset), words), self.emission_prior)
        return Tables(self.prior * np.exp(tagset.first), self.prior * np.exp(tagset.transition), emission)

    def metrics(self, options: Options) -> Metric:
        if options.errors and self.states:
            raise InputError("states without names have no errors to list")
        return _ManyToOne(self.chain_columns[0], options.confusion) if self.states else super().metrics(options)

    def summary(self) -> dict[str, Any]:
        [tagset], (_, transition, emission) = self.tagsets, self.counts.normalised()
        return super().summary() | {
            "training": {name: getattr(self, name) for name in ("states", "estimator", "prior", "emission_prior")},
            "likeliest_words": {
                state: [[self.vocabulary[i], round(row[i].item(), 3)] for i in np.argsort(-row)[:10] if row[i] > 0]
                for state, row in zip(tagset.states, emission)
            },
            "strongest_transitions": tagset.strongest(transition),
        }

    def check(self) -> None:
        size = len(self.tagsets[0])
        for tables in filter(None, (self.counts, self.earlier)):
            for table, shape in zip(tables, [(size,), (size, size), (size, len(self.vocabulary))]):
                require_shape(table, *shape, least=0.0)
        self._use(self.counts)
        super().check()


class _ManyToOne(TagMetric):
    """For states without names: the accuracy if each had its commonest label."""

    def __init__(self, column: str, confusion: bool) -> None:
        super().__init__({column: None}, confusion=True)
        self.shows_confusion = confusion

    def figures(self) -> Report:
        matrix = super().figures()["confusion"]
        right = sum(max(row.get(state, 0) for row in matrix.values()) for state in set().union(*matrix.values()))
        figures = {"sentences": self.sentences, "words": self.words, "many_to_one": percent(right, self.words)}
        return figures | ({"confusion": matrix} if self.shows_confusion else {})
