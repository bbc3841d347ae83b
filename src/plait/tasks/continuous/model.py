"""What the models of measurements share: reading tables, running EM, and scikit-learn's habits.

A model's `parameters` are a NamedTuple of arrays, with a method for each question about a `Shard`: `graph`, `expect`
(the E step), `log_likelihood`, `answers` (the columns that `plait predict` adds) and `draw`.
"""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from plait.data import outputs
from plait.data.files import PathLike, extension, source_name, writing
from plait.data.measurements.numbers import Measurements, Reading, read_measurements
from plait.display.plots import Plot
from plait.errors import InputError, warn
from plait.graph.factor_graph import FactorGraph
from plait.kernels import Floats, Ints
from plait.kernels.shards import Shards, place, stream
from plait.learning.em import expectation_maximisation
from plait.learning.settings import OnProgress, Progress
from plait.metrics.report import Report
from plait.store.model_file import ModelState
from plait.tasks.base.model import Model
from plait.tasks.base.settings import learnt
from plait.tasks.continuous.rows import Shard, Sums, each_series, in_shards
from plait.tasks.continuous.settings import ContinuousSettings

Columns = dict[str, np.ndarray]
# From a start and the most iterations, to the last parameters and each iteration's objective for a row.
RunEM = Callable[[Any, int], tuple[Any, list[float]]]

# A last gain for each row above this is worth a warning.
_STILL_RISING = 1e-3


@dataclass(eq=False, kw_only=True)
class ContinuousModel(ContinuousSettings, Model):
    """Each array of `parameters` is also an attribute, with a trailing underscore."""

    parameters: Any = learnt()
    # The names of the columns, and how a table is read, once training has settled them.
    columns_: list[str] | None = learnt()
    reading_: Reading = learnt(Reading())

    _has_independent_rows: ClassVar[bool] = False
    # The attributes that a model file keeps, each under its name without underscores at the ends.
    _kept: ClassVar[tuple[str, ...]]
    _file_options: ClassVar[tuple[str, ...]] = ("probabilities",)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.get_params().items():
            is_count = name == "max_iter" or (name.startswith("n_") and value is not None)
            if is_count and not (isinstance(value, Integral) and int(value) >= 1):
                raise InputError(f"{name} must be a whole number from 1 up, not {value!r}")
            if name.endswith("_prior") and value is not None and not 0 < value < np.inf:
                raise InputError(f"{name} must be above 0, not {value}")
        if not self.tol >= 0:
            raise InputError(f"tol must be at least 0, not {self.tol}")
        if not (self.random_state or 0) >= 0:
            raise InputError(f"seed must be a number from 0 up, not {self.random_state}")
        self.reading_ = Reading().updated(self.reading or {})

    @classmethod
    def options_of(cls, method: str) -> tuple[str, ...]:
        return cls._file_options if method == "predict_file" else ()

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and name[:-1] in getattr(vars(self).get("parameters"), "_fields", ()):
            return self._arrays().get(name[:-1])
        advice = ", or is not fitted" if name.endswith("_") else ""
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}{advice}")

    def fit(self, X: Any, lengths: Any = None, progress: OnProgress = None) -> Self:
        table = self._read_training(X, lengths)
        shards, maximise = Shards(in_shards(table, self._has_independent_rows)), self._m_step(table.values)

        def run_em(latest: Any, most: int) -> tuple[Any, list[float]]:
            objectives = list[float]()
            steps = expectation_maximisation(
                latest, shards, place(None), _e_step, Sums, lambda sums: maximise(latest, sums)
            )
            for improved, _, log_z in itertools.islice(steps, most):
                objectives.append(float(log_z - getattr(latest, "divergence", 0.0)) / len(table.values))
                latest = improved
                if progress:
                    progress(Progress(len(objectives), self.max_iter, -objectives[-1], None))
                if _last_gain(objectives) < self.tol:
                    break
            return latest, objectives

        starts = self._starts(table, np.random.default_rng(self.random_state or 0), run_em)
        best, self.objectives_ = max((run_em(start, self.max_iter) for start in starts), key=lambda run: run[1][-1])
        # The fields that have defaults matter only in training.
        self.parameters, self.is_trained = best._replace(**best._field_defaults), True
        gain = _last_gain(self.objectives_)
        self.n_iter_, self.converged_ = len(self.objectives_), bool(gain < self.tol)
        if self.tol and max(self.tol, _STILL_RISING) <= gain < np.inf:
            warn(InputError(f"the likelihood was still rising after {self.n_iter_} iterations; allow more"))
        return self

    def graph(self, inputs: Any, lengths: Any = None) -> FactorGraph:
        """A graph with an item for each series, or in a mixture for each row."""
        table = self._read(inputs, lengths)
        return self.parameters.graph(Shard(table.values, table.lengths))

    def score(self, X: Any, lengths: Any = None) -> float:
        """The mean log-likelihood of a row."""
        return self._report(self._read(X, lengths))["for_each_row"]

    def evaluate(self, gold: Any) -> Report:
        """The log-likelihood, in all and for each row. No labels are needed."""
        return self._report(self._read(gold))

    def to_svg(self, X: Any, lengths: Any = None) -> str:
        """A picture of the data with what the model makes of it; for several series, of the first."""
        return next(self._drawable(X, lengths)).svg

    def predict_file(self, source: PathLike, output: PathLike = "-", **options: Any) -> None:
        outputs.check_ending(output, outputs.TABLE)
        table = self._read(source)
        assert table.file
        # The output has all of the input, and so may take its place, unless a title above the header would be lost.
        if (table.file.header or table.file.rows[0]).line != 1:
            outputs.check_not_input(output, source)
        columns, rows_ahead = self._added(table, **options)
        with writing(output) as out:
            table.file.write(out, columns, rows_ahead, {".csv": False, ".tsv": True}.get(extension(output)))

    def describe(self) -> dict[str, Any]:
        self._require_training()
        arrays = {name: np.array2string(array, precision=4).replace("\n", "") for name, array in self._arrays().items()}
        return {"task": self.task, **self._saved().settings, **arrays}

    def _read_training(self, source: Any, lengths: Any) -> Measurements:
        self.reading_ = Reading().updated(self.reading or {})
        wanted = [self.columns] if isinstance(self.columns, str) else self.columns
        table = self._measurements(source, list(map(str, wanted)) if wanted else None, lengths)
        if table.timeline and table.timeline.step:
            # What the model learns is for a step of this length, whatever the gaps in later data.
            self.reading_ = self.reading_._replace(step=str(table.timeline.step))
        if (is_empty := np.isnan(table.values).all(axis=0)).any():
            column = repr(table.names[is_empty.argmax()]) if table.names else is_empty.argmax() + 1
            raise InputError(f"column {column} has no values", source_name(source))
        self.columns_, self.n_features_in_ = table.names, table.values.shape[1]
        return table

    def _read(self, source: Any, lengths: Any = None) -> Measurements:
        self._require_training()
        table = self._measurements(source, self.columns_, lengths)
        if table.values.shape[1] != self.n_features_in_:
            cause = f"the model has {self.n_features_in_} columns, but this has {table.values.shape[1]}"
            raise InputError(cause, source_name(source))
        return table

    def _measurements(self, source: Any, columns: Sequence[str] | None, lengths: Any) -> Measurements:
        return read_measurements(source, columns, self.series, lengths, self.reading_, not self._has_independent_rows)

    def _ask(self, method: str, table: Measurements, **arguments: Any) -> list[Any]:
        """What a method of the parameters says of each shard, on the cluster if there is one."""
        question = partial(getattr(type(self.parameters), method), **arguments)
        return [answer for _, answer in stream(question, self.parameters, in_shards(table, self._has_independent_rows))]

    def _by_row(self, method: str, X: Any, lengths: Any = None) -> np.ndarray:
        table = self._read(X, lengths)
        return table.by_row(np.concatenate(self._ask(method, table)))

    def _report(self, table: Measurements) -> Report:
        total = float(np.concatenate(self._ask("log_likelihood", table)).sum())
        rows = len(table.by_row(table.values))
        return {"rows": rows, "log_likelihood": total, "for_each_row": total / rows}

    def _added(self, table: Measurements, **options: Any) -> tuple[Columns, list[Any]]:
        """The columns and the rows that `predict_file` adds to a table."""
        columns = joined(self._ask("answers", table, names=self._names, **options))
        return {name: table.by_row(column) for name, column in columns.items()}, []

    def _drawable(self, source: Any, lengths: Any = None) -> Iterator[Plot]:
        return (Plot(self.parameters.draw(series, self._names)) for series in each_series(self._read(source, lengths)))

    @property
    def _names(self) -> list[str]:
        return self.columns_ or [f"column_{number + 1}" for number in range(self.n_features_in_)]

    def _arrays(self) -> dict[str, Floats]:
        return {name: getattr(self.parameters, name).reshape(shape) for name, shape in self._shapes().items()}

    def _saved(self) -> ModelState:
        settings = {name.strip("_"): np.asarray(getattr(self, name)).tolist() for name in self._kept}
        settings |= {"columns": self.columns_, "series": self.series, "width": self.n_features_in_}
        settings["reading"] = {name: value for name, value in self.reading_._asdict().items() if value is not None}
        settings |= {"iterations": self.n_iter_, "converged": self.converged_}
        return ModelState(self.task, settings, self._arrays())

    @classmethod
    def _restored(cls, saved: ModelState) -> Self:
        settings = saved.settings
        model = cls(**{name: value for name, value in settings.items() if name in cls.__match_args__})
        vars(model).update({name: settings[name.strip("_")] for name in cls._kept})
        model.columns_ = None if settings["columns"] is None else saved.strings("columns")
        model.n_features_in_, model.n_iter_ = int(settings["width"]), int(settings["iterations"])
        arrays = model._given({name: saved.array(name, np.float64, shape) for name, shape in model._shapes().items()})
        if not 0 < len(model._names) == model.n_features_in_:
            raise ValueError("the columns are not those of the arrays")
        model.parameters, model.converged_, model.is_trained = model._checked(arrays), saved.flag("converged"), True
        return model

    def _given(self, arrays: Mapping[str, Any]) -> dict[str, Floats]:
        """Those that are not None, checked."""
        given: Columns = {name: np.array(array, float) for name, array in arrays.items() if array is not None}
        for name, array in given.items():
            if array.shape != (shape := self._shapes()[name]) or not np.isfinite(array).all():
                raise InputError(f"{name} must be finite numbers of shape {shape}, but has shape {array.shape}")
            is_distribution = name in ("weights", "startprob", "transmat")
            if is_distribution and ((array < 0).any() or not np.allclose(array.sum(axis=-1), 1.0)):
                raise InputError(f"{name} must be probabilities that sum to 1")
        return given

    @abstractmethod
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the parameters, as users give and get them."""

    @abstractmethod
    def _checked(self, arrays: dict[str, Floats]) -> Any:
        """The parameters, from arrays of those shapes."""

    @abstractmethod
    def _starts(self, table: Measurements, rng: np.random.Generator, run_em: RunEM) -> Iterator[Any]:
        """EM runs from each of these parameters, and the best result is kept."""

    @abstractmethod
    def _m_step(self, values: Floats) -> Callable[[Any, Sums], Any]:
        """For this training data: from the last parameters and the statistics under them, to the next."""


def _e_step(context: tuple[None, Any], shard: Shard) -> tuple[Sums, float]:
    return context[1].expect(shard)


def _last_gain(objectives: list[float]) -> float:
    return abs(objectives[-1] - objectives[-2]) if len(objectives) > 1 else np.inf


def logs(shares: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(shares)


def normalised(counts: Floats, last: Floats, least: float = 1e-12) -> Floats:
    """Probabilities with the zeros of the `last`. A few series must not rule out more, so each count gains `least`."""
    counts = np.where(last > 0, counts + least, 0.0)
    totals = counts.sum(axis=-1, keepdims=True)
    return np.divide(counts, totals, out=last.copy(), where=totals > 0)


def labelled(name: str, labels: Ints, shares: Floats, with_all: bool) -> Columns:
    columns = {name: labels, "probability": shares[np.arange(len(labels)), labels].round(6)}
    return columns | {f"probability_{k}": column.round(6) for k, column in enumerate(shares.T if with_all else ())}


def joined(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
