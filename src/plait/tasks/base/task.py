"""A task over text: its settings and five methods, from which training, prediction, scoring and saving all follow."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from plait.data.annotations.rasa import Lexicon
from plait.data.files import PathLike, source_name
from plait.errors import InputError, warn
from plait.features.embedding.embedder import Embedder
from plait.features.embedding.exported import ExportedNetwork
from plait.features.resources import Resources
from plait.features.scorer import Scorer
from plait.features.user_features import UserFeatures
from plait.kernels import Ints
from plait.learning.held_out import HeldOut
from plait.learning.likelihood import Lesson
from plait.learning.settings import OnProgress, Training
from plait.learning.training import Lessons, learn
from plait.learning.weights import Weights
from plait.metrics.report import Metric, Report
from plait.store.model_file import ModelState
from plait.tasks.base.batch import Encoded, TaskBatch
from plait.tasks.base.options import Options
from plait.tasks.base.predictor import Predictor
from plait.tasks.base.settings import TaskSettings, learnt
from plait.tasks.base.training import TrainingData, default_training
from plait.tasks.calibration import Calibration, Outcomes


@dataclass(eq=False, kw_only=True)
class Task(Predictor):
    """A subclass writes `initialize`, `build`, `observe`, `annotate` and `metrics`. The other steps have defaults.

    `Predictor` has all that answers. This adds training, calibration and scoring.

    Its fields are its settings, or are `learnt`; both kinds are saved. `fit`, `predict` and `evaluate` take the
    `Options` that the class names for them, by position or by name.
    """

    # The figures of a report that `score` may give: the first that it has.
    main_measures: ClassVar[tuple[str, ...]] = ("f1", "joint_accuracy", "accuracy", "las", "many_to_one")

    training: Training = learnt(Training())
    # How many it has been trained on, in all of its runs.
    examples: int = learnt(0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.training = Training(**self.choices)
        given = [name for name in ("features", "vectors", "gazetteer", "embedder") if getattr(self, name, None)]
        if self.encoding and given:
            raise InputError(f"{given[0]} can only add to the sparse features, so that cannot go with an encoder")

    @abstractmethod
    def initialize(self, docs: TrainingData) -> Encoded:
        """Make room for the labels and features of the training docs, and encode them.

        If the model `is_trained`, it goes on: its labels keep their numbers and its weights their values.
        """

    @abstractmethod
    def metrics(self, options: Options) -> Metric:
        """A new one, to which pairs of a gold and a predicted doc are added."""

    def read_training(self, source: Any, options: Options) -> Iterable[Any]:
        return self.read(source, options, gold=True)

    def read_resources(self, words: Sequence[str], lexicon: Lexicon | None = None) -> None:
        """Those of the settings `vectors` and `gazetteer`, for these training words. A trained model keeps its own."""
        if not self.is_trained:
            vectors, gazetteer = (getattr(self, name, None) for name in ("vectors", "gazetteer"))
            self.resources = Resources.read(vectors, gazetteer, words, lexicon)._replace(
                embedder=self.resources.embedder
            )
        if lexicon and not self.resources.holds(lexicon):
            warn(InputError("a trained model keeps its lists of names and its regexes; train afresh to add to them"))
        elif lexicon and self.encoding and (lexicon.lookups or lexicon.regexes):
            warn(InputError("lookups and regexes add to the sparse features, which an encoder does not read"))

    # Training.

    def fit(self, train: Any, dev: Any = None, progress: OnProgress = None, *values: Any, **options: Any) -> Self:
        """Train from scratch, stopping early if `dev` is given."""
        chosen = self._options("fit", values, options)
        self._forget()
        return self._fit(train, dev, progress, chosen, self.choices)

    def fit_more(self, train: Any, dev: Any = None, progress: OnProgress = None, **more: Any) -> Self:
        """Go on training from the present weights. `more` holds options of `fit`, and fields of `Training`."""
        self._require_training()
        if not self.can_continue:
            raise InputError(f"the training of a model for the task {self.task} cannot be continued")
        if self._with_network and isinstance(self._with_network.network, ExportedNetwork):
            raise InputError("an exported model cannot be trained further; go on from the one that it was made of")
        choices = self.checked_choices({name: more.pop(name, None) for name in TaskSettings.training_settings})
        # A few more examples could not tell a better calibration.
        return self._fit(train, dev, progress, self._options("fit", (), more | {"calibrate": False}), choices)

    def _fit(self, train: Any, dev: Any, progress: OnProgress, options: Options, choices: dict[str, Any]) -> Self:
        gold = list(self._some(self.read_training(train, options), train, "train on"))
        dev_docs = [] if dev is None else list(self._some(self.read_dev(dev, options), dev, "score"))
        docs = TrainingData(gold, train, dev_docs, options, progress, choices, self.examples)
        if (embedder := getattr(self, "embedder", None)) is not None and not self.is_trained:
            self.resources = Resources(
                embedder=embedder if isinstance(embedder, Embedder) else Embedder.named(embedder)
            )
        self.examples += len(docs)
        self.training = docs.training(self.default_training(docs))
        with self.resources.embedder.remembering() if self.resources.embedder else nullcontext():
            self.train(docs)
            self.is_trained = True
            if dev_docs:
                self.calibrate_on_dev(dev_docs)
        return self

    def read_dev(self, source: Any, options: Options) -> Iterable[Any]:
        """`options` are those of `fit`. Dev labels must be whole."""
        return self.read(source, Options(column=options.column, labels=options.labels), gold=True)

    def default_training(self, docs: TrainingData) -> Training:
        """With the earlier examples counted, new ones weigh as in retraining."""
        if encoding := self.encoding:
            return encoding.training(self.examples, self.examples - docs.earlier)
        return default_training(self.examples, bool(docs.dev))

    def train(self, docs: TrainingData) -> None:
        """A task that is trained in stages adds them here, or in `initialize`."""
        self.learn(docs, self.initialize(docs))

    def learn(
        self,
        docs: TrainingData,
        encoded: Encoded,
        progress: OnProgress = None,
        dev_score: Callable[[], float] | None = None,
    ) -> None:
        """Fit the `trainable` weights to what `observe` gives. An interruption leaves a model that can be saved."""
        options, draws, visits = docs.options, encoded.draws or [encoded], np.zeros(len(encoded.sizes), dtype=np.int64)

        def batch_of(items: Ints) -> TaskBatch:
            visits[items] += 1
            return TaskBatch(draws[visits[items[0]] % len(draws)], items, options, is_training=True)

        detached = self.detacher(encoded) if self.training.optimizer == "lbfgs" else None
        lesson = Lessons(self.lesson, batch_of, detached) if detached else lambda items: self.lesson(batch_of(items))
        first, *others = sorted(self.trainable(), key=lambda part: isinstance(part, Weights))
        dev_score = partial(self.dev_score, docs.dev) if docs.dev else dev_score
        arguments = lesson, encoded.sizes, self.algorithm(), self.training, dev_score, progress or docs.progress
        self.is_trained = True
        if isinstance(first, Weights):
            learn([first, *others], *arguments, self.held_out(encoded, docs.options))
        else:
            first.learn(docs.options.checkpoint, others, *arguments, self.held_out(encoded, docs.options))

    def lesson(self, batch: TaskBatch) -> Lesson:
        graph = self.build(batch)
        return graph.lesson(self.observe(graph, batch))

    def detacher(self, encoded: Any) -> Callable[[TaskBatch], TaskBatch] | None:
        """What cuts a training batch loose from the other examples. With none, each worker of a cluster gets all."""
        return None

    def trainable(self) -> list[Any]:
        """By default, the `Scorer`s and `Weights` that are learnt fields, or in lists that are."""
        fields = (value if isinstance(value, list) else [value] for value in self._learnt().values())
        return [part for parts in fields for part in parts if isinstance(part, Scorer | Weights)]

    def dev_score(self, dev: list[Any]) -> float:
        return 100 * self._main_figure(self.report(dev, Options()))

    # Calibration.

    def add_outcomes(self, outcomes: Outcomes, gold: list[Any], options: Options) -> None:
        """Add how the answers for some docs turn out. By default, each predicted column is a kind of answer."""
        for right, doc in self.compare(gold, Options(probabilities=True)):
            for name in doc.predicted.keys() & doc.columns.keys():
                for share, label, wanted in zip(doc.probabilities(name), doc.column(name), right.column(name)):
                    if options.marks.options(wanted) == (wanted,):
                        outcomes.add(name, [share], [label == wanted])

    def check_held_out(self, outcomes: Outcomes, batch: TaskBatch) -> None:
        """`add_outcomes` for training examples that the present weights have not seen."""
        self.add_outcomes(outcomes, self.held_out_docs(batch), batch.options)

    def held_out_docs(self, batch: TaskBatch) -> list[Any]:
        return batch.docs

    def held_out(self, encoded: Encoded, options: Options) -> HeldOut | None:
        """For a learner, which then calibrates the model."""
        outcomes = Outcomes()

        def calibrate(items: Ints) -> None:
            self._uncalibrated(self.check_held_out, outcomes, TaskBatch(encoded, items, options))
            self.calibrations = Calibration.fit(outcomes)

        answers = sum(map(len, encoded.docs)) if encoded.answers is None else encoded.answers
        return HeldOut(calibrate, answers, encoded.classes) if options.calibrate else None

    def calibrate_on_dev(self, dev: list[Any]) -> None:
        self.calibrations = self.calibrations.with_dev(self.dev_outcomes(dev))

    def dev_outcomes(self, dev: list[Any]) -> Outcomes:
        self._uncalibrated(self.add_outcomes, outcomes := Outcomes(), dev, Options())
        return outcomes

    def _uncalibrated(self, check: Callable[..., None], *arguments: Any) -> None:
        calibrations, self.calibrations = self.calibrations, Calibration()
        try:
            check(*arguments)
        finally:
            self.calibrations = calibrations

    # Scoring.

    def evaluate(self, gold: Any, *values: Any, **options: Any) -> Report:
        """Scores in percent, of what `predict` says of each example with its answers removed."""
        self._require_training()
        chosen = replace(self._options("evaluate", values, options), probabilities=True)
        return self.report(self._some(self.read(gold, chosen, gold=True), gold, "score"), chosen)

    def report(self, gold: Iterable[Any], options: Options) -> Report:
        return self.metrics(options).over(self.compare(gold, options))

    def compare(self, gold: Iterable[Any], options: Options) -> Iterable[tuple[Any, Any]]:
        """Each gold doc with its prediction."""
        gold, shown = itertools.tee(gold)
        return zip(gold, itertools.chain.from_iterable(self.annotated(map(self.without_gold, shown), options)))

    def score(self, gold: Any) -> float:
        """The main figure of `evaluate`, from 0 to 1: F1, whole queries right, accuracy, LAS, or 1 - AER."""
        return self._main_figure(self.evaluate(gold))

    def _main_figure(self, report: Report) -> float:
        if "aer" in report:
            return 1 - report["aer"] / 100
        return next(report[name] for name in self.main_measures if name in report) / 100

    def _some(self, docs: Iterable[Any], source: Any, purpose: str) -> Iterator[Any]:
        has_words = False
        for doc in docs:
            has_words = has_words or bool(doc)
            yield doc
        if not has_words:
            raise InputError(f"there are no {self.examples_are} to {purpose}", source_name(source))

    # Exporting.

    @property
    def _with_network(self) -> Any:
        """The scorer that has an encoder's network, if any has."""
        return next((part for part in self._learnt().values() if hasattr(part, "network")), None)

    @property
    def is_exportable(self) -> bool:
        encoder = self._with_network and getattr(self._with_network.network, "encoder", None)
        return bool(encoder and encoder.is_tuned)

    def export(self, path: PathLike, quantize: bool = True) -> None:
        """Save a model that tuned a pretrained encoder in a form that predicts on ONNX Runtime, with no PyTorch.

        With `quantize` the encoder's weights have 8 bits, which changes a few answers.
        """
        self._require_training()
        if not self.is_exportable:
            raise InputError("only a model that tuned a pretrained encoder can be exported")
        scorer = self._with_network
        network, scorer.network = scorer.network, ExportedNetwork.of(scorer.network, quantize)
        try:
            self.save(path)
        finally:
            scorer.network = network

    # Settings.

    def describe(self) -> dict[str, Any]:
        """The task and its training, around the task's own `summary`."""
        self._require_training()
        summary = self.summary()
        training = {name: value for name, value in asdict(self.training).items() if name in self.training_settings}
        return {"task": self.task, **summary, "training": training | summary.get("training", {})}

    def summary(self) -> dict[str, Any]:
        """Labels, sizes and whatever else `plait inspect` should show."""
        return {}

    @property
    def user_features(self) -> UserFeatures:
        """Those of the setting `features`, wherever the task keeps them."""
        return UserFeatures()

    def _use_features(self, function: Any) -> None:
        if not self.user_features.name:
            super()._use_features(function)
        self.user_features.use(function)
        self.features = function

    @classmethod
    def _restored(cls, saved: ModelState) -> Self:
        """Its settings are those that training settled on, so that a copy of it would be trained alike."""
        model = super()._restored(saved)
        settled = {name: getattr(model.training, name) for name in cls.training_settings}
        for name, value in (settled | model.resources._asdict()).items():
            if hasattr(model, name):
                setattr(model, name, value)
        return model
