"""What every task model offers."""

import heapq
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from inspect import signature
from typing import IO, Any, ClassVar, Self, TypeVar

import numpy as np

from plait.data.annotations.rasa import Lexicon
from plait.data.files import PathLike, is_path, writing
from plait.errors import InputError, warn
from plait.features.encoding import Encoding
from plait.features.normalizer import Normalizer
from plait.features.resources import NameLists, Resources, Vectors
from plait.features.vocabulary import KnownWords
from plait.features.words import Words
from plait.graph.factor_graph import FactorGraph
from plait.inference.belief_propagation import belief_propagation
from plait.inference.exact import exact
from plait.inference.mean_field import mean_field
from plait.kernels import Ints
from plait.kernels.shards import stream
from plait.learning.held_out import HeldOut
from plait.learning.likelihood import Inference
from plait.learning.settings import OnProgress, Training
from plait.metrics.report import Report
from plait.store import model_file
from plait.store.model_file import ModelState
from plait.tasks.calibration import Calibration, Outcomes
from plait.tasks.outputs import options_for_output

_Chunk = TypeVar("_Chunk")
_Result = TypeVar("_Result")

_LBFGS = {"epochs": 100, "l2": 0.5}
_BATCHES, MOST_EPOCHS = 250, 30


class TaskModel(ABC):
    """Keyword arguments that a task does not name itself are the fields of `Training`."""

    task: ClassVar[str]
    normalizer = Normalizer()
    resources = Resources()
    calibrations = Calibration()
    known_words = KnownWords.none()
    # The figures of a report that `score` may give: the first that it has.
    _main_measures: ClassVar[tuple[str, ...]] = ("f1", "joint_accuracy", "accuracy", "las", "many_to_one")
    _arguments: dict[str, Any]
    _encoding: Encoding | None = None
    _can_continue = True
    _continues = False
    # How many examples it has been trained on, in all of its runs.
    _examples = 0

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        """Keeps the arguments as they were given, which is how `sklearn.clone` wants them back."""
        model = super().__new__(cls)
        defaults = {
            name: each.default
            for name, each in signature(cls.__init__).parameters.items()
            if each.default is not each.empty
        }
        model._arguments = (
            defaults | {each.name: None for each in fields(Training)} | dict(zip(defaults, arguments)) | named
        )
        return model

    def __init__(self, **training: Any) -> None:
        self._choices = {name: value for name, value in training.items() if value is not None}
        self.training = Training(**self._choices)
        self.is_trained = False

    @property
    def choices(self) -> dict[str, Any]:
        return self._choices

    @property
    def encoding(self) -> Any:
        return self._encoding

    @abstractmethod
    def fit(self, train: Any, dev: Any = None, progress: OnProgress = None) -> Self:
        """Train from scratch, stopping early if `dev` is given."""

    def fit_more(self, train: Any, dev: Any = None, progress: OnProgress = None, **more: Any) -> Self:
        """Go on training from the present weights. `more` holds arguments of `fit`, and fields of `Training`."""
        self._require_training()
        if not self._can_continue:
            raise InputError(f"the training of a model for the task {self.task} cannot be continued")
        chosen = {each.name: more.pop(each.name, None) for each in fields(Training)}
        self._choices, self._continues = {name: value for name, value in chosen.items() if value is not None}, True
        try:
            return self.fit(train, dev, progress, **more)
        finally:
            self._continues = False

    @abstractmethod
    def predict(self, inputs: Any) -> list[Any]: ...

    @abstractmethod
    def graph(self, inputs: Any) -> FactorGraph:
        """The graph that `predict` runs inference on, with named parts: one batch, with an item for each prediction."""

    @abstractmethod
    def evaluate(self, gold: Any) -> Report:
        """Scores in percent."""

    def score(self, gold: Any) -> float:
        """The main figure of `evaluate`, from 0 to 1: F1, whole queries right, accuracy, LAS, or 1 - AER."""
        report = self.evaluate(gold)
        if "aer" in report:
            return 1 - report["aer"] / 100
        return next(report[name] for name in self._main_measures if name in report) / 100

    def rank(self, inputs: Any, top: int | None = None) -> list[dict[str, Any]]:
        """The texts of a file or a list as tasks for Label Studio, with their predictions, the least certain first."""
        self._require_training()
        tasks = (each for each in self._pre_annotations(inputs) if each["data"]["text"].strip())
        return heapq.nsmallest(sys.maxsize if top is None else top, tasks, lambda each: each["predictions"][0]["score"])

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, for `sklearn.clone` and the searches and cross-validation built on it."""
        return dict(self._arguments)

    def set_params(self, **arguments: Any) -> Self:
        """Start again, untrained, with some of the constructor's arguments changed."""
        if unknown := arguments.keys() - self._arguments.keys():
            raise ValueError(f"{type(self).__name__} has no parameter {min(unknown)!r}")
        self.__dict__ = vars(type(self)(**self._arguments | arguments))
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_trained

    def predict_file(self, source: PathLike, output: PathLike = "-", **options: Any) -> None:
        """Stream a file through the model. `output` is replaced only once it is complete.

        It may be `source` if it will hold all of that.
        """
        self._require_training()
        options = options_for_output(self, source, output, options)
        with writing(output) as out:
            self._write_predictions(source, out, **options)

    def save(self, path: PathLike) -> None:
        self._require_training()
        model_file.write(path, self._saved())

    def _saved(self) -> ModelState:
        """The task's own settings and arrays, with those that every task has."""
        saved = self._to_saved()
        shared = {
            "normalizer": self.normalizer.to_json(),
            "examples": self._examples,
            "calibrations": self.calibrations,
        }
        arrays = saved.arrays | ({"known_words": self.known_words.keys} if self.known_words else {})
        return self.resources.added_to(ModelState(saved.task, saved.settings | shared, arrays))

    @classmethod
    def _restored(cls, saved: ModelState) -> Self:
        model = cls._from_saved(saved)
        model.normalizer = Normalizer.from_json(saved.settings["normalizer"])
        model.calibrations = Calibration.from_json(saved.settings["calibrations"])
        if "known_words" in saved.arrays:
            model.known_words = KnownWords(saved.array("known_words", np.uint64))
        model._arguments |= {
            name: each for name, each in model.resources._asdict().items() if each and name != "patterns"
        }
        if model._encoding and "freeze" in model._arguments:
            model._arguments |= {"encoder": model._encoding.name, "freeze": model._encoding.freeze}
        model._examples = max(int(saved.settings["examples"]), 0)
        return model

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The model's settings and sizes."""

    @classmethod
    @abstractmethod
    def _from_saved(cls, saved: ModelState) -> Self: ...

    @abstractmethod
    def _to_saved(self) -> ModelState: ...

    @abstractmethod
    def _write_predictions(self, source: PathLike, out: IO[str]) -> None: ...

    def _drawable(self, source: PathLike) -> Iterator[Any]:
        """The predictions for a file, one by one, as objects with `to_svg`."""
        raise InputError(f"there is nothing to draw for this model, whose task is {self.task}")

    def _explanations(self, source: PathLike) -> Iterator[Callable[[], list[dict[str, Any]]]]:
        """For each sentence of a file, a function that explains its prediction."""
        raise InputError(f"there is no explanation by features for this model, whose task is {self.task}")

    @abstractmethod
    def _examples_in(self, source: Any) -> list[Any]:
        """A file's examples, any part of which `fit` and `evaluate` take."""

    def _pre_annotations(self, source: Any) -> Iterator[Any]:
        """For each text of a file, a task for Label Studio with the prediction."""
        raise InputError(f"there is no ranking of texts for this model, whose task is {self.task}")

    def _learn_spelling(self, words: Sequence[str]) -> None:
        """Fit a normalizer that hides unknown marks, or teach it the marks that are new."""
        fitted = Normalizer.fit(words, drops_marks=True)
        if not self._continues:
            self.normalizer = fitted
        elif self.normalizer.marks is not None:
            self.normalizer = self.normalizer._replace(marks=self.normalizer.marks.union(fitted.marks or ()))

    def _calibrating(
        self,
        check: Callable[[Ints, Outcomes], None],
        answers: int,
        words: Words | None = None,
        classes: Ints | None = None,
    ) -> HeldOut | None:
        """For the learner. `check` adds how the uncalibrated answers to some training examples turn out.

        With the examples' `words`, `known_words` has those of training, and during a check all but the held-out ones.
        A model that goes on keeps its calibration, since a few more examples could not tell a better one.
        """
        earlier = self.known_words if self._continues else KnownWords.none()
        self.known_words = every_word = earlier.with_words(words) if words else earlier
        if self._continues:
            return None
        outcomes, self.calibrations = Outcomes(), Calibration()

        def calibrate(examples: Ints) -> None:
            self.calibrations, self.known_words = (
                Calibration(),
                earlier.with_words(words, examples) if words else earlier,
            )
            try:
                check(examples, outcomes)
            finally:
                self.calibrations, self.known_words = Calibration.fit(outcomes), every_word

        return HeldOut(calibrate, answers, classes)

    def _calibrate_on_dev(self, check: Callable[[Outcomes], None]) -> None:
        """After training. `check` adds how the uncalibrated answers to the dev data turn out."""
        outcomes, from_training, self.calibrations = Outcomes(), self.calibrations, Calibration()
        try:
            check(outcomes)
        finally:
            self.calibrations = from_training
        self.calibrations = from_training.with_dev(outcomes)

    def _want_resources(self, vectors: Vectors, gazetteer: NameLists) -> None:
        if self._encoding and (vectors is not None or gazetteer):
            raise InputError("vectors and gazetteers add to the sparse features, so they cannot go with an encoder")

    def _read_resources(self, training: Sequence[str], lexicon: Lexicon | None = None) -> None:
        """A model that goes on keeps those that it has."""
        if not self._continues:
            self.resources = Resources.read(self._arguments["vectors"], self._arguments["gazetteer"], training, lexicon)
        if lexicon and not self.resources.holds(lexicon):
            warn(InputError("a trained model keeps its lists of names and its regexes; train afresh to add to them"))
        elif lexicon and self._encoding and (lexicon.lookups or lexicon.regexes):
            warn(InputError("lookups and regexes add to the sparse features, which an encoder does not read"))

    def _use_features(self, function: Any) -> None:
        raise InputError("this model was trained without a feature function")

    def _over(
        self, method: Callable[..., _Result], chunks: Iterable[_Chunk], /, **options: Any
    ) -> Iterator[tuple[_Chunk, _Result]]:
        """Each chunk with the result of a method of this model, which runs on the cluster if there is one."""
        return stream(partial(method, **options), self, chunks)

    def _require_training(self) -> None:
        if not self.is_trained:
            raise ValueError(f"this {type(self).__name__} is not trained: call fit, or load one with plait.load")

    def _count_in(self, examples: int) -> int:
        """The size to choose defaults for. With the earlier examples counted, new ones weigh as in retraining."""
        self._examples = examples + self._examples * self._continues
        return self._examples

    def _settle_training(self, defaults: Training) -> Training:
        """The task's defaults, which may depend on the data, under the user's own choices."""
        for_optimizer: dict[str, Any] = _LBFGS if self._choices.get("optimizer") == "lbfgs" else {}
        self.training = replace(defaults, **{**for_optimizer, **self._choices})
        return self.training


def default_training(
    examples: int, has_dev: bool, steps: int = 2_500, fewest_epochs: int = 5, most_epochs: int = MOST_EPOCHS
) -> Training:
    """A small corpus gets smaller batches and more passes, because what AdaGrad needs is a number of steps."""
    batch_size = min(max(examples // _BATCHES, 2), 16)
    epochs = min(max(math.ceil(steps * batch_size / examples), fewest_epochs), most_epochs)
    return Training(epochs=2 * epochs if has_dev else epochs, batch_size=batch_size)


def check_words(count: int, inputs: Any) -> None:
    if not count:
        raise InputError("there are no words to build a graph over", inputs if is_path(inputs) else None)


def in_stage(stage: str, progress: OnProgress) -> OnProgress:
    return progress and (lambda state: progress(state._replace(stage=stage)))


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def check_ranks(n_best: int) -> int:
    if not 0 <= n_best <= 1000:
        raise InputError(f"n_best must be from 0 to 1,000, not {n_best}")
    return n_best


def check_share(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise InputError(f"a threshold must be from 0 to 1, not {threshold}")
    return threshold


def engine(inference: str, iterations: int) -> Inference:
    """The algorithm behind a task's `inference` setting."""
    if inference == "bp":
        return partial(belief_propagation, max_iterations=iterations, tolerance=0.05)
    if inference == "mean-field":
        return partial(mean_field, max_iterations=iterations, tolerance=0.01)
    return exact
