"""The half of a task that answers: from its input, through batches and their graphs, to what is returned or written."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from plait.data.doc import Doc
from plait.data.files import PathLike, is_path, writing
from plait.data.formats import read, write_chunks
from plait.data.options import ReadOptions
from plait.data.streaming import chunks
from plait.data.views import Prediction, Predictions
from plait.errors import InputError
from plait.features.encoding import Encoding
from plait.features.normalizer import Normalizer
from plait.features.resources import Resources
from plait.graph.factor_graph import FactorGraph
from plait.inference.exact import exact
from plait.kernels import Ints
from plait.kernels.threads import map_all
from plait.learning import batches
from plait.learning.likelihood import Inference
from plait.tasks.base import outputs, ranking
from plait.tasks.base.batch import Encoded, Evidence, TaskBatch, TaskGraph, TaskPosterior
from plait.tasks.base.model import Model
from plait.tasks.base.options import Options
from plait.tasks.base.settings import TaskSettings, learnt
from plait.tasks.calibration import Calibration
from plait.tasks.labels.teaching import combined

# Of an English word and its space, for a text that is not yet cut into words.
_CHARACTERS_A_WORD = 5
_DEFAULTS = Options()


@dataclass(eq=False, kw_only=True)
class Predictor(TaskSettings, Model):
    """An answer takes the steps `read`, `encode`, then `build`, `infer` and `annotate` for each batch, and `finish`."""

    # What it reads, as for `ReadOptions`; its own format, as in `FORMATS`; and what messages call its examples.
    layer: ClassVar[str] = "columns"
    output_format: ClassVar[str] = "columns"
    examples_are: ClassVar[str] = "sentences"
    # The most that the sizes of a batch's items add up to in prediction, with padding.
    batch_cells: ClassVar[int] = 4_000

    calibrations: Calibration = learnt(Calibration())
    normalizer: Normalizer = learnt(Normalizer())
    resources: Resources = learnt(Resources())

    @property
    def encoding(self) -> Encoding | None:
        return Encoding.of(getattr(self, "encoder", None), getattr(self, "freeze", False))

    @abstractmethod
    def build(self, batch: TaskBatch) -> TaskGraph:
        """The batch's model under the present weights."""

    @abstractmethod
    def observe(self, graph: TaskGraph, batch: TaskBatch) -> Evidence:
        """What the docs give of the answers, wholly or in part: the gold in training, and with `keep` what to keep."""

    @abstractmethod
    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        """Write the answers into the batch's docs. Batches run on several threads."""

    def read(self, source: Any, options: Options, gold: bool = False) -> Iterable[Any]:
        """Lazily, docs that the task may change: to predict on, or with their `gold`."""
        is_usual = options is _DEFAULTS
        return read(source, _usual_reading(self.layer, gold) if is_usual else _reading(self.layer, gold, options))

    def without_gold(self, doc: Any) -> Any:
        """A copy with only what `predict` would have been given."""
        return Doc(doc.text, location=doc.location)

    def has_answer(self, doc: Any) -> bool:
        """Whether `predict` returns one, as it does not for a file's second blank line."""
        return not doc.is_filler

    def algorithm(self) -> Inference:
        return exact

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
        return Predictions(map(Prediction, self.docs_for(inputs, *values, **options)))

    def docs_for(self, inputs: Any, *values: Any, **options: Any) -> Iterator[Any]:
        """The annotated docs behind `predict_details`."""
        return self._answered(inputs, self._options("predict", values, options | {"probabilities": True}))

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

    def _options(self, method: str, values: Sequence[Any], named: dict[str, Any]) -> Options:
        if not (values or named):
            return _DEFAULTS
        names = self.options_of(method)
        if len(values) > len(names) or (unknown := named.keys() - {*names[len(values) :], "calibrate"}):
            wrong = "so many arguments" if len(values) > len(names) else repr(min(unknown))
            raise TypeError(f"{type(self).__name__}.{method} cannot take {wrong}; its options are {', '.join(names)}")
        options = Options(**dict(zip(names, values)), **named)
        if options.decode not in (None, *self.decodings):
            raise InputError(f"decode must be one of {', '.join(self.decodings)}, not {options.decode!r}")
        return options


def _reading(layer: str, gold: bool, options: Options = _DEFAULTS) -> ReadOptions:
    chosen = {name: getattr(options, name) for name in ("keep", "column", "target_text", "links", "link_base")}
    chosen |= {"tag_names": options.labels, "marks": options.marks, "whole": options.document}
    return ReadOptions(layer, gold, combine=combined, **chosen)


_usual_reading = cache(_reading)


def _as_path(inputs: Any) -> Any:
    return Path(inputs) if isinstance(inputs, str) else inputs


def _size(doc: Any) -> int:
    return len(doc) or len(getattr(doc, "text", "")) // _CHARACTERS_A_WORD
