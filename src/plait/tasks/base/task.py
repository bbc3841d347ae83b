"""A task over text: its settings and five methods, from which training, prediction, scoring and saving all follow."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from plait.data.annotations.rasa import Lexicon
from plait.data.doc import Doc
from plait.data.files import PathLike, is_path, source_name, writing
from plait.data.formats import read, write_chunks
from plait.data.options import ReadOptions
from plait.data.streaming import chunks
from plait.data.views import Prediction, Predictions
from plait.errors import InputError, warn
from plait.features.encoding import Encoding
from plait.features.normalizer import Normalizer
from plait.features.resources import Resources
from plait.features.scorer import Scorer
from plait.features.user_features import UserFeatures
from plait.graph.factor_graph import FactorGraph
from plait.inference.exact import exact
from plait.kernels import Ints
from plait.kernels.threads import map_all
from plait.learning import batches
from plait.learning.held_out import HeldOut
from plait.learning.likelihood import Inference, Lesson
from plait.learning.settings import OnProgress, Training
from plait.learning.training import learn
from plait.learning.weights import Weights
from plait.metrics.report import Metric, Report
from plait.store.model_file import ModelState
from plait.tasks.base import outputs, ranking
from plait.tasks.base.batch import Encoded, Evidence, TaskBatch, TaskGraph, TaskPosterior
from plait.tasks.base.model import Model
from plait.tasks.base.options import Options
from plait.tasks.base.settings import TaskSettings, learnt
from plait.tasks.base.training import TrainingData, default_training
from plait.tasks.calibration import Calibration, Outcomes

# Of an English word and its space, for a text that is not yet cut into words.
_CHARACTERS_A_WORD = 5


@dataclass(eq=False, kw_only=True)
class Task(TaskSettings, Model):
    """A subclass writes `initialize`, `build`, `observe`, `annotate` and `metrics`. The other steps have defaults.

    Its fields are its settings, or are `learnt`; both kinds are saved. `fit`, `predict` and `evaluate` take the
    `Options` that the class names for them, by position or by name.
    """

    # What it reads, as for `ReadOptions`; its own format, as in `FORMATS`; and what messages call its examples.
    layer: ClassVar[str] = "columns"
    output_format: ClassVar[str] = "columns"
    examples_are: ClassVar[str] = "sentences"
    # The most that the sizes of a batch's items add up to in prediction, with padding.
    batch_cells: ClassVar[int] = 4_000
    # The figures of a report that `score` may give: the first that it has.
    main_measures: ClassVar[tuple[str, ...]] = ("f1", "joint_accuracy", "accuracy", "las", "many_to_one")

    training: Training = learnt(Training())
    # How many it has been trained on, in all of its runs.
    examples: int = learnt(0)
    calibrations: Calibration = learnt(Calibration())
    normalizer: Normalizer = learnt(Normalizer())
    resources: Resources = learnt(Resources())

    def __post_init__(self) -> None:
        super().__post_init__()
        self.training = Training(**self.choices)
        given = [name for name in ("features", "vectors", "gazetteer") if getattr(self, name, None)]
        if self.encoding and given:
            raise InputError(f"{given[0]} can only add to the sparse features, so that cannot go with an encoder")

    @property
    def encoding(self) -> Encoding | None:
        return Encoding.of(getattr(self, "encoder", None), getattr(self, "freeze", False))

    # The contract.

    @abstractmethod
    def initialize(self, docs: TrainingData) -> Encoded:
        """Make room for the labels and features of the training docs, and encode them.

        If the model `is_trained`, it goes on: its labels keep their numbers and its weights their values.
        """

    @abstractmethod
    def build(self, batch: TaskBatch) -> TaskGraph:
        """The batch's model under the present weights."""

    @abstractmethod
    def observe(self, graph: TaskGraph, batch: TaskBatch) -> Evidence:
        """What the docs give of the answers, wholly or in part: the gold in training, and with `keep` what to keep."""

    @abstractmethod
    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        """Write the answers into the batch's docs. Batches run on several threads."""

    @abstractmethod
    def metrics(self, options: Options) -> Metric:
        """A new one, to which pairs of a gold and a predicted doc are added."""

    # Reading.

    def read(self, source: Any, options: Options, gold: bool = False) -> Iterable[Any]:
        """Lazily, docs that the task may change: to predict on, or with their `gold`."""
        chosen = {name: getattr(options, name) for name in ("keep", "column", "target_text", "links", "link_base")}
        return read(
            source,
            ReadOptions(
                self.layer, gold, tag_names=options.labels, marks=options.marks, whole=options.document, **chosen
            ),
        )

    def read_training(self, source: Any, options: Options) -> Iterable[Any]:
        return self.read(source, options, gold=True)

    def without_gold(self, doc: Any) -> Any:
        """A copy with only what `predict` would have been given."""
        return Doc(doc.text, location=doc.location)

    def has_answer(self, doc: Any) -> bool:
        """Whether `predict` returns one, as it does not for a file's second blank line."""
        return not doc.is_filler

    def read_resources(self, words: Sequence[str], lexicon: Lexicon | None = None) -> None:
        """Those of the settings `vectors` and `gazetteer`, for these training words. A trained model keeps its own."""
        if not self.is_trained:
            given = (getattr(self, name, None) for name in ("vectors", "gazetteer"))
            self.resources = Resources.read(*given, words, lexicon)  # type: ignore[call-arg]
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
        choices = self.checked_choices({name: more.pop(name, None) for name in TaskSettings.training_settings})
        # A few more examples could not tell a better calibration.
        return self._fit(train, dev, progress, self._options("fit", (), more | {"calibrate": False}), choices)

    def _fit(self, train: Any, dev: Any, progress: OnProgress, options: Options, choices: dict[str, Any]) -> Self:
        gold = list(self._some(self.read_training(train, options), train, "train on"))
        dev_docs = [] if dev is None else list(self._some(self.read_dev(dev, options), dev, "score"))
        docs = TrainingData(gold, train, dev_docs, options, progress, choices, self.examples)
        self.examples += len(docs)
        self.training = docs.training(self.default_training(docs))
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

    def learn(self, docs: TrainingData, encoded: Encoded, progress: OnProgress = None, dev_score: Any = None) -> None:
        """Fit the `trainable` weights to what `observe` gives. An interruption leaves a model that can be saved."""

        def lesson(items: Ints) -> Lesson:
            graph = self.build(batch := TaskBatch(encoded, items, docs.options, is_training=True))
            return graph.lesson(self.observe(graph, batch))

        first, *others = sorted(self.trainable(), key=lambda part: isinstance(part, Weights))
        dev_score = partial(self.dev_score, docs.dev) if docs.dev else dev_score
        arguments = lesson, encoded.sizes, self.algorithm(), self.training, dev_score, progress or docs.progress
        self.is_trained = True
        if isinstance(first, Weights):
            learn([first, *others], *arguments, self.held_out(encoded, docs.options))
        else:
            first.learn(docs.options.checkpoint, others, *arguments, self.held_out(encoded, docs.options))

    def trainable(self) -> list[Any]:
        """By default, the `Scorer`s and `Weights` that are learnt fields, or in lists that are."""
        fields = (value if isinstance(value, list) else [value] for value in self._learnt().values())
        return [part for parts in fields for part in parts if isinstance(part, Scorer | Weights)]

    def algorithm(self) -> Inference:
        return exact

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

    # Prediction.

    @abstractmethod
    def encode(self, docs: list[Any], options: Options) -> Encoded:
        """What `build` needs of these docs, to predict on them."""

    def batches(self, encoded: Encoded) -> Sequence[Ints]:
        return batches.by_size(encoded.sizes, self.batch_cells)

    def infer(self, batch: TaskBatch) -> TaskPosterior:
        graph = self.build(batch)
        if batch.options.keep:
            graph.keep(self.observe(graph, batch))
        return TaskPosterior(graph, self.algorithm())

    def finish(self, docs: list[Any], encoded: Encoded, options: Options) -> None:
        """Whatever follows the decoding of all batches, such as joining the answers for a text's sentences."""

    def process(self, docs: list[Any], options: Options) -> list[Any]:
        """Annotate these docs, and return them. Every prediction comes this way, also on a cluster's workers."""
        return self.decode(docs, self.encode(docs, options), options)

    def decode(self, docs: list[Any], encoded: Encoded, options: Options) -> list[Any]:
        def solve(items: Ints) -> None:
            self.annotate(batch := TaskBatch(encoded, items, options), self.infer(batch))

        map_all(solve, self.batches(encoded))
        self.finish(docs, encoded, options)
        return docs

    def annotated(self, docs: Iterable[Any], options: Options, source: Any = None) -> Iterator[list[Any]]:
        """`process` for a stream, in chunks. If its `source` is a pipe, no answer waits for more input."""
        return (done for _, done in self._over(type(self).process, chunks(docs, _size, source), options=options))

    def view(self, doc: Any) -> Any:
        """What `predict` returns for an annotated doc."""
        return Prediction(doc)

    def predict(self, inputs: Any, *values: Any, **options: Any) -> list[Any]:
        """An answer for each input of a list or a file."""
        answers = list(self.stream(inputs, *values, **options))
        return Predictions(answers) if answers and isinstance(answers[0], Prediction) else answers

    def stream(self, inputs: Any, *values: Any, **options: Any) -> Iterator[Any]:
        """As `predict`, but one answer at a time, so that the input may be of any size."""
        return map(self.view, self._answered(inputs, self._options("predict", values, options)))

    def predict_details(self, inputs: Any, *values: Any, **options: Any) -> Predictions:
        """For each input, the dict that `--json` writes, with probabilities. A notebook shows them."""
        chosen = self._options("predict", values, options | {"probabilities": True})
        return Predictions(map(Prediction, self._answered(inputs, chosen)))

    def _answered(self, inputs: Any, options: Options) -> Iterator[Any]:
        self._require_training()
        done = self.annotated(self.read(self._not_one_text(inputs), options), options, inputs)
        return filter(self.has_answer, itertools.chain.from_iterable(done))

    def _not_one_text(self, inputs: Any) -> Any:
        if isinstance(inputs, str) and self.layer in ("spans", "intent"):
            raise TypeError(f"give a list of {self.examples_are}, not one string; a file is given as a pathlib.Path")
        return inputs

    def predict_file(self, source: PathLike, output: PathLike = "-", **options: Any) -> None:
        self._require_training()
        form, written, chosen = outputs.plan(self, source, output, self._options("predict_file", (), options))
        with writing(output) as out:
            write_chunks(self.to_write(source, chosen), out, form, written)

    def to_write(self, source: PathLike, options: Options) -> Iterator[list[Any]]:
        return self.annotated(self.read(source, options), options, source)

    def overwrites(self, doc: Any, options: Options) -> bool:
        """Whether a prediction takes the place of something that this input gives, in the input's own format."""
        return not options.keep and self.without_gold(doc) != doc

    def graph(self, inputs: Any, *values: Any, **options: Any) -> FactorGraph:
        """The graph that `predict` runs inference on, with named parts: one batch, with an item for each prediction.

        Raises:
            InputError: as for `predict`, or there are no words.
        """
        self._require_training()
        chosen = self._options("predict", values, options)
        docs = list(filter(self.has_answer, self.read(self._not_one_text(inputs), chosen)))
        if not any(docs) or not (encoded := self.encode(docs, chosen)).docs:
            raise InputError("there are no words to build a graph over", inputs if is_path(inputs) else None)
        return self.named_graph(TaskBatch.of_all(encoded, chosen))

    def named_graph(self, batch: TaskBatch) -> FactorGraph:
        graph = self.whole_graph(batch)
        return graph.factor_graph._named(graph.parts, graph.labels)

    def whole_graph(self, batch: TaskBatch) -> TaskGraph:
        return self.infer(batch).graph

    def rank(self, inputs: Any, top: int | None = None, **options: Any) -> list[dict[str, Any]]:
        """The texts of a file or a list as tasks for Label Studio, with their predictions, the least certain first."""
        chosen = self._options("predict", (), options | {"probabilities": True})
        return ranking.least_certain(self._answered(_as_path(inputs), chosen), self.certainty, top)

    def certainty(self, doc: Any) -> float:
        """How sure the model is of all of its answer."""
        return ranking.product_of_probabilities(doc)

    def explain(self, example: Any, *values: Any, **options: Any) -> list[dict[str, Any]]:
        """For each decision about one input, what each feature adds to its label's lead over the likeliest rival."""
        self._require_training()
        chosen = self._options("predict", values, options | {"probabilities": True})
        [doc] = self.read([example], chosen)
        return self.explanation(doc, chosen)

    def explanation(self, doc: Any, options: Options) -> list[dict[str, Any]]:
        """A list of what `explanation.explained` gives, each with its "word"."""
        raise InputError(f"there is no explanation by features for this model, whose task is {self.task}")

    def _drawable(self, source: PathLike, **options: Any) -> Iterator[Any]:
        for doc in filter(None, self._answered(_as_path(source), self._options("predict", (), options))):
            if not hasattr(view := self.view(doc), "to_svg"):
                raise InputError(f"there is nothing to draw for this model, whose task is {self.task}; try --html")
            yield view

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

    def _options(self, method: str, values: Sequence[Any], named: dict[str, Any]) -> Options:
        names = self.options_of(method)
        if len(values) > len(names) or (unknown := named.keys() - {*names[len(values) :], "calibrate"}):
            wrong = "so many arguments" if len(values) > len(names) else repr(min(unknown))
            raise TypeError(f"{type(self).__name__}.{method} cannot take {wrong}; its options are {', '.join(names)}")
        options = Options(**dict(zip(names, values)), **named)
        if options.decode not in (None, *self.decodings):
            raise InputError(f"decode must be one of {', '.join(self.decodings)}, not {options.decode!r}")
        return options

    @classmethod
    def _restored(cls, saved: ModelState) -> Self:
        """Its settings are those that training settled on, so that a copy of it would be trained alike."""
        model = super()._restored(saved)
        settled = {name: getattr(model.training, name) for name in cls.training_settings}
        for name, value in (settled | model.resources._asdict()).items():
            if hasattr(model, name):
                setattr(model, name, value)
        return model


def _as_path(inputs: Any) -> Any:
    return Path(inputs) if isinstance(inputs, str) else inputs


def _size(doc: Any) -> int:
    return len(doc) or len(getattr(doc, "text", "")) // _CHARACTERS_A_WORD
