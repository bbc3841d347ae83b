"""A hidden Markov model: a generative tagger that learns from all labels, from some, or from none."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from plait.data.marks import Marks
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.features.scorer import Reasons
from plait.features.weights import MOST_WEIGHTS
from plait.features.words import Batch, Words
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats, Ints
from plait.learning.early_stopping import EarlyStopping
from plait.learning.settings import Training
from plait.metrics.report import Report, percent
from plait.store.model_file import ModelState
from plait.tasks.hmm.emissions import Emissions
from plait.tasks.hmm.estimation import Tables, TrainingText, maximum_likelihood, variational
from plait.tasks.hmm.start import given_scores, guess_from_contexts, guess_from_labels, guessed_scores, labelled_counts
from plait.tasks.model import OnProgress, check_choice
from plait.tasks.sequences.answers import Answers
from plait.tasks.sequences.column_model import Chunk, ColumnModel, Corpus, Decoder
from plait.tasks.sequences.columns import Column, Columns
from plait.tasks.sequences.tagset import MOST_STATES, Tagset

_SETTINGS = ("epochs", "patience", "seed")
# Given labels, the prior on an emission is `emission_prior` times (the first + the second times P(state | word)).
_FLAT_PRIOR, _GUESSED_PRIOR = 0.1, 10.0
_FEW_LABELS = 1_000


class HMM(ColumnModel):
    """Of the training settings, `epochs`, `patience` and `seed` apply.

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

    task = "hmm"
    vocabulary: list[str]
    counts: Tables

    def __init__(
        self,
        targets: Column | Sequence[Column] = (),
        inputs: Column | Sequence[Column] = (),
        states: int | None = None,
        estimator: str = "auto",
        prior: float = 0.1,
        emission_prior: float = 0.1,
        **training: Any,
    ) -> None:
        super().__init__(**training)
        self._wanted = [[each] if isinstance(each, int | str) else list(each) for each in (inputs, targets)]
        if max(map(len, self._wanted)) > 1:
            raise InputError("an HMM has one input and one target")
        if states is not None and not 1 <= states <= MOST_STATES:
            raise InputError(f"states must be from 1 to {MOST_STATES:,}, not {states}")
        if not (1e-100 < prior < 1e9 and 1e-100 < emission_prior < 1e9):
            raise InputError("a Dirichlet prior must be above 0 and below 1e9")
        self.states, self.estimator = states, check_choice("estimator", estimator, ("auto", "em", "vb"))
        self.prior, self.emission_prior = prior, emission_prior
        self.objectives: list[float] = []
        # While training runs: the counts of earlier corpora, which it adds to.
        self._earlier: Tables | None = None
        self._emissions: tuple[Tables, Emissions] | None = None

    @property
    def probabilities(self) -> Tables:
        """Unsmoothed: `first` (K,), `transition` (K, K) and `emission` (K, words). A row with no counts is uniform."""
        self._require_training()
        rows = zip(self.counts, self._prior(self.tagsets[0], len(self.vocabulary)))
        return Tables(*(np.where(own.any(axis=-1, keepdims=True), own, prior) for own, prior in rows)).normalised()

    def fit(
        self,
        train: Corpus,
        dev: Corpus | None = None,
        progress: OnProgress = None,
        unknown: str | None = None,
        either: str | None = None,
        init: Sequence[ArrayLike] | None = None,
    ) -> Self:
        """As for `Tagger`. `init` has the probabilities to start from, with the words in sorted order."""
        if others := self._choices.keys() - _SETTINGS:
            raise InputError(f"{min(others)} has no meaning for an HMM")
        chunk = self._read_training(train, self._choose_columns, with_gold=False)
        tagset, answers = self._answers(chunk, marks := Marks.for_training(unknown, either))
        words = self._training_words(chunk)
        if dev is not None and self.states:
            raise InputError("dev data has no meaning for states that have no names")
        dev_chunks = self._read_dev(dev, unknown)
        if not self._continues:
            self.tagsets = [tagset]
        held_out = self._held_out(chunk, words, marks, [answers])
        if held_out and init is None and not self.states:
            for fold in held_out.folds(len(words.lengths), self.training.seed):
                is_kept = ~np.isin(np.arange(len(words.lengths)), fold)
                rest = chunk._replace(sentences=list(itertools.compress(chunk.sentences, is_kept)))
                self._estimate(rest, tagset, answers._replace(codes=answers.codes[is_kept.repeat(words.lengths)]))
                held_out.check(fold)
        self._estimate(chunk, tagset, answers, self._dev_score(dev_chunks), progress, init)
        self._calibrate_on_dev(partial(self._check_dev, dev_chunks))
        return self

    def _estimate(
        self,
        chunk: Chunk,
        tagset: Tagset,
        answers: Answers,
        dev_score: Callable[[], float] | None = None,
        progress: OnProgress = None,
        init: Sequence[ArrayLike] | None = None,
    ) -> None:
        words, old_words = chunk.words(self.normalizer), self.vocabulary if self._continues else []
        vocabulary = old_words + sorted(set(words.inputs[0]).difference(old_words))
        if len(vocabulary) * len(tagset) > MOST_WEIGHTS // 2:
            size = f"{len(vocabulary):,} words times {len(tagset):,} states"
            raise InputError(f"{size} is over the limit of {MOST_WEIGHTS // 2:,}", chunk.source)
        numbers = {word: number for number, word in enumerate(vocabulary)}
        types = np.fromiter(map(numbers.__getitem__, words.inputs[0]), np.int32)
        text, blank = TrainingText(words, types, answers, tagset), Tables.zeros(len(tagset), len(vocabulary))

        known = self.counts.widened(blank) if self._continues else blank
        earlier = self._earlier.widened(blank) if self._earlier and self._continues else known
        seen, prior = known.plus(labelled_counts(words, types, answers, blank)), self._prior(tagset, len(vocabulary))
        training = self._settle_training(Training(epochs=self._default_epochs(answers, seen, dev_score is not None)))
        if init is not None:
            scores = given_scores(init, blank)
        elif answers.is_whole:
            scores = blank
        else:
            if seen.emission.any():
                guess = guess_from_labels(vocabulary, seen.emission)
                prior = prior._replace(emission=prior.emission * (_FLAT_PRIOR + _GUESSED_PRIOR * guess))
            else:
                guess = guess_from_contexts(types, len(tagset), training.seed)
            occurrences = np.bincount(types, minlength=len(vocabulary)) + known.emission.sum(axis=0)
            scores = guessed_scores(seen, guess, occurrences)
        is_bayesian = self.estimator == "vb" or (self.estimator == "auto" and not (self.states or answers.is_whole))

        self.tagsets, self.vocabulary, self._earlier, self.counts = [tagset], vocabulary, earlier, known
        early_stopping = EarlyStopping(lambda: list(self.counts), training, dev_score, progress)
        self._iterate(text, scores, earlier, prior if is_bayesian else None, early_stopping, len(types))
        self._earlier = None

    def _default_epochs(self, answers: Answers, seen: Tables, has_dev: bool) -> int:
        """A likelier model need not tag better. The more labels there are, the sooner iterations begin to harm."""
        if answers.is_whole:
            return 1
        if self.states or has_dev:
            return 30
        has_unlabelled_words = answers.allowed.all(axis=1).any()
        return 3 if has_unlabelled_words and seen.emission.sum() >= _FEW_LABELS else 10

    def _iterate(
        self,
        text: TrainingText,
        start: Tables,
        earlier: Tables,
        prior: Tables | None,
        early_stopping: EarlyStopping,
        words: int,
    ) -> None:
        """By variational Bayes if there is a `prior`, and otherwise by EM."""
        estimate, self.objectives = partial(variational, prior=prior) if prior else maximum_likelihood, []
        # The objective is defined only for scores that an estimate has made, or that are probabilities for EM.
        is_defined = not prior and not earlier.emission.any() and start.emission.any()
        extra = 0.0 if is_defined else None
        iterations = text.iterations(start, lambda expected: estimate(expected.plus(earlier), earlier))
        for epoch, (expected, log_z, scores, after) in zip(range(self.training.epochs), iterations):
            if log_z == -np.inf:
                raise InputError("the starting probabilities give a sentence no chance at all")
            self.objectives += [] if extra is None else [log_z + extra]
            self.counts, self.is_trained = expected.plus(earlier), True
            objective = expected.score(scores) + after if extra is None else log_z + extra
            early_stopping.end_epoch(epoch + 1, -objective / words)
            extra = after
            if early_stopping.should_stop:
                break
        self.counts = Tables(*(early_stopping.finish() or self.counts))

    def _prior(self, tagset: Tagset, words: int) -> Tables:
        emission = np.full((len(tagset), words), self.emission_prior)
        return Tables(self.prior * np.exp(tagset.first), self.prior * np.exp(tagset.transition), emission)

    def _choose_columns(self, width: int, is_conllu: bool, source: str) -> Columns:
        inputs, targets = self._wanted
        if width == 1 and not self.states:
            raise InputError("there is no column of labels; give a number of states to learn without them", source)
        return Columns.choose(inputs or ["FORM" if is_conllu else 1], targets, max(width, 2), is_conllu, source)

    def _answers(self, chunk: Chunk, marks: Marks) -> tuple[Tagset, Answers]:
        earlier, width = self.tagsets[0] if self._continues else None, len(chunk.sentences[0].rows[0])
        if self.states or (earlier and width < self.columns.width and width == 1):
            tagset = earlier or Tagset([str(state) for state in range(self.states or 0)], None)
            return tagset, Answers(np.zeros(sum(map(len, chunk.sentences)), np.int64), np.ones((1, len(tagset)), bool))
        if not self.columns.is_conllu and width != self.columns.width:
            raise InputError(
                f"{width} columns here, but the model needs {self.columns.width}, or words alone", chunk.source
            )
        return Answers.fit(chunk.labels(0), marks, partial(chunk.fault, 0), earlier)

    def evaluate(
        self,
        gold: Corpus,
        strict: bool = False,
        confusion: bool = False,
        decode: str | None = None,
        errors: bool = False,
    ) -> Report:
        """As for `Tagger`. States without names get `many_to_one`: the accuracy if each had its commonest label."""
        if errors and self.states:
            raise InputError("states without names have no errors to list")
        report = super().evaluate(gold, strict, confusion or bool(self.states), decode, errors)
        if not self.states:
            return report
        matrix = report["confusion"]
        right = sum(max(row.get(state, 0) for row in matrix.values()) for state in self.tagsets[0].states)
        figures = {key: report[key] for key in ("sentences", "words", *["confusion"] * confusion)}
        return figures | {"many_to_one": percent(right, report["words"])}

    def _smoothed(self) -> tuple[Floats, Floats, Emissions]:
        if self._emissions is None or self._emissions[0] is not self.counts:
            self._emissions = self.counts, Emissions(self.vocabulary, self.counts.emission)
        first, transition = (each + self.prior for each in self.counts[:2])
        return np.log(first / first.sum()), np.log(transition / transition.sum(axis=1)[:, None]), self._emissions[1]

    def _chains(self, words: Words) -> Callable[[Batch, Floats | None], Chain]:
        """From a batch, and any scores that keep labels fixed, to its chain."""
        first, transition, emissions = self._smoothed()
        by_word = emissions.scores(list(words.inputs[0]))

        def chain(batch: Batch, kept: Floats | None) -> Chain:
            scores = batch.take(by_word) + (0.0 if kept is None else kept)
            scores[:, 0] += first
            return self.tagsets[0].chain(scores, transition, batch.lengths)

        return chain

    def _graph_of(self, words: Words, batch: Batch) -> tuple[FactorGraph, list[Chain]]:
        chain = self._chains(words)(batch, None)
        return FactorGraph(chain), [chain]

    def _decoder(self, words: Words, use_dual: bool = False) -> Decoder:
        chain_of = self._chains(words)

        def decode(batch: Batch, kept: Sequence[Floats | None]) -> list[tuple[Ints, Chain]]:
            chain = chain_of(batch, kept[0])
            return [(chain.argmax, chain)]

        return decode

    def _reasons(self, words: Words, target: int, states: Sequence[Ints]) -> tuple[Floats, list[Reasons]]:
        first, transition, emissions = self._smoothed()
        pairs = enumerate(emissions.scores(list(words.inputs[0])))
        return transition, [
            (["the word", "coming first"][: 1 + (t == 0)], np.array([own, first])[: 1 + (t == 0)]) for t, own in pairs
        ]

    def describe(self) -> dict[str, Any]:
        self._require_training()
        tagset, shares = self.tagsets[0], self.counts.normalised().emission
        return {
            "task": self.task,
            "inputs": [self.columns.name(self.columns.inputs[0])],
            "targets": {self.columns.name(self.columns.targets[0]): tagset.describe()},
            "words": len(self.vocabulary),
            "training": self._settings(),
            "likeliest_words": {
                state: [[self.vocabulary[i], round(row[i].item(), 3)] for i in np.argsort(-row)[:10] if row[i] > 0]
                for state, row in zip(tagset.states, shares)
            },
            "strongest_transitions": tagset.strongest(self.counts.normalised().transition),
        }

    def _settings(self) -> dict[str, Any]:
        training = {name: value for name, value in asdict(self.training).items() if name in _SETTINGS}
        return {name: getattr(self, name) for name in ("states", "estimator", "prior", "emission_prior")} | training

    def _to_saved(self) -> ModelState:
        settings = {"columns": self.columns._asdict(), "tagset": self.tagsets[0].to_json(), "hmm": self._settings()}
        tables = {"": self.counts} | ({"earlier.": self._earlier} if self._earlier else {})
        arrays = {at + name: np.ascontiguousarray(each) for at in tables for name, each in tables[at]._asdict().items()}
        return ModelState(self.task, settings | {"vocabulary": self.vocabulary}, arrays)

    @classmethod
    def _from_saved(cls, saved: ModelState) -> Self:
        columns = Columns.from_json(saved.settings["columns"])
        model = cls(
            [each + 1 for each in columns.targets], [each + 1 for each in columns.inputs], **saved.settings["hmm"]
        )
        model.columns, model.tagsets = columns, [Tagset(**saved.settings["tagset"])]
        model.vocabulary = saved.strings("vocabulary")
        size = len(model.tagsets[0])
        shapes = {"first": (size,), "transition": (size, size), "emission": (size, len(model.vocabulary))}

        def tables(at: str) -> Tables:
            return Tables(*(saved.amounts(at + name, shape, np.float64) for name, shape in shapes.items()))

        model.counts, model.is_trained = tables(""), True
        model._earlier = tables("earlier.") if "earlier.first" in saved.arrays else None
        return model
