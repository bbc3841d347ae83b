"""What the models of measurements share: reading tables, running EM, and scikit-learn's habits."""

import itertools
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from plait.data import outputs
from plait.data.files import PathLike, extension, source_name, writing
from plait.data.measurements.numbers import Measurements, Reading, read_measurements
from plait.display.plots import Plot
from plait.errors import InputError, warn
from plait.kernels import Floats, Ints
from plait.kernels.shards import Shards, place
from plait.learning.em import expectation_maximisation
from plait.learning.settings import OnProgress, Progress
from plait.metrics.report import Report
from plait.store.model_file import ModelState
from plait.tasks.base.model import Model
from plait.tasks.base.settings import learnt
from plait.tasks.continuous.rows import Shard, in_shards
from plait.tasks.continuous.settings import ContinuousSettings

# A last gain for each row above this is worth a warning.
_STILL_RISING = 1e-3


class Sums(dict[str, Any]):
    """Expected sufficient statistics, by name."""

    def add(self, part: Mapping[str, Any]) -> None:
        self.update({name: self.get(name, 0.0) + each for name, each in part.items()})


@dataclass(eq=False, kw_only=True)
class ContinuousModel(ContinuousSettings, Model):
    """`parameters` is a NamedTuple of arrays, whose fields are also attributes with a trailing underscore."""

    parameters: Any = learnt()
    # The names of the columns, and how a table is read, once training has settled them.
    columns_: list[str] | None = learnt()
    reading_: Reading = learnt(Reading())
    # The size of the state, in a model that has one.
    n_states_: int = learnt(0)

    _has_independent_rows: ClassVar[bool] = False
    # The settings that a model file keeps.
    _kept: ClassVar[tuple[str, ...]]
    _file_options: ClassVar[tuple[str, ...]] = ("probabilities",)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.get_params().items():
            if name == "max_iter" or (name.startswith("n_") and value is not None):
                check_count(name, value)
        if not self.tol >= 0:
            raise InputError(f"tol must be at least 0, not {self.tol}")
        if not (self.random_state or 0) >= 0:
            raise InputError(f"seed must be a number from 0 up, not {self.random_state}")
        self.reading_ = Reading().updated(self.reading or {})

    @classmethod
    def options_of(cls, method: str) -> tuple[str, ...]:
        return cls._file_options if method == "predict_file" else ()

    def _new_generator(self) -> np.random.Generator:
        return np.random.default_rng(self.random_state or 0)

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and name[:-1] in getattr(vars(self).get("parameters"), "_fields", ()):
            return getattr(self.parameters, name[:-1])
        raise AttributeError(
            f"{type(self).__name__} has no attribute {name!r}{', or is not fitted' * name.endswith('_')}"
        )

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

    def _measurements(self, source: Any, columns: Sequence[str] | None, lengths: Any) -> Measurements:
        return read_measurements(source, columns, self.series, lengths, self.reading_, not self._has_independent_rows)

    def _read(self, source: Any, lengths: Any = None) -> Measurements:
        self._require_training()
        table = self._measurements(source, self.columns_, lengths)
        if table.values.shape[1] != self.n_features_in_:
            cause = f"the model has {self.n_features_in_} columns, but this has {table.values.shape[1]}"
            raise InputError(cause, source_name(source))
        return table

    def _run_em(
        self,
        start: Any,
        shards: Sequence[Any],
        expect: Callable[[tuple[Any, Any], Shard], tuple[Any, float]],
        estimate: Callable[[Any, Any], Any],
        progress: OnProgress,
        context: Any = None,
        no_counts: Callable[[], Any] = Sums,
        most: int | None = None,
    ) -> tuple[Any, list[float]]:
        """`estimate` also takes the parameters before. Returns the last, and each iteration's objective for a row."""
        rows, objectives, latest = sum(len(each[0]) for each in shards), list[float](), start
        steps = expectation_maximisation(
            start, Shards(shards), place(context), expect, no_counts, lambda counts: estimate(counts, latest)
        )
        for new, _, log_z in itertools.islice(steps, most or self.max_iter):
            objectives.append(float(log_z - getattr(latest, "divergence", 0.0)) / rows)
            latest = new
            if progress:
                progress(Progress(len(objectives), self.max_iter, -objectives[-1], None))
            if len(objectives) > 1 and abs(objectives[-1] - objectives[-2]) < self.tol:
                break
        return latest, objectives

    def _keep(self, parameters: Any, objectives: list[float]) -> Self:
        self.parameters, self.objectives_, self.n_iter_, self.is_trained = parameters, objectives, len(objectives), True
        gain = abs(objectives[-1] - objectives[-2]) if len(objectives) > 1 else np.inf
        self.converged_ = bool(gain < self.tol)
        if self.tol and max(self.tol, _STILL_RISING) <= gain < np.inf:
            warn(InputError(f"the likelihood was still rising after {len(objectives)} iterations; allow more"))
        return self

    def score(self, X: Any, lengths: Any = None) -> float:
        """The mean log-likelihood of a row."""
        table = self._read(X, lengths)
        return self._total_log_likelihood(table) / len(table.by_row(table.values))

    def evaluate(self, gold: Any) -> Report:
        """The log-likelihood, in all and for each row. No labels are needed."""
        total = self._total_log_likelihood(table := self._read(gold))
        rows = len(table.by_row(table.values))
        return {"rows": rows, "log_likelihood": total, "for_each_row": total / rows}

    def to_svg(self, X: Any, lengths: Any = None) -> str:
        """A picture of the data with what the model makes of it; for several series, of the first."""
        return next(self._plots(self._read(X, lengths))).svg

    def _drawable(self, source: PathLike) -> Iterator[Plot]:
        return self._plots(self._read(source))

    def _plots(self, table: Measurements) -> Iterator[Plot]:
        for own in np.split(table.values, table.lengths.cumsum()[:-1]):
            yield Plot(self._draw(Measurements(own, self._names, np.array([len(own)]))))

    @property
    def _names(self) -> list[str]:
        return self.columns_ or [f"column_{number + 1}" for number in range(self.n_features_in_)]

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

    def _added(self, table: Measurements, probabilities: bool = False) -> tuple[dict[str, np.ndarray], list[Any]]:
        """The columns and the rows that `predict_file` adds to a table."""
        return self._all_answers(table, probabilities), []

    def _all_answers(self, table: Measurements, probabilities: bool) -> dict[str, np.ndarray]:
        parts = [each for _, each in self._over(type(self)._answers, self._parts(table), probabilities=probabilities)]
        return {name: table.by_row(np.concatenate([part[name] for part in parts])) for name in parts[0]}

    def _total_log_likelihood(self, table: Measurements) -> float:
        return sum(each for _, each in self._over(type(self)._log_likelihood, self._parts(table)))

    def _parts(self, table: Measurements) -> Iterator[Measurements]:
        return (Measurements(values, None, lengths) for values, lengths in in_shards(table, self._has_independent_rows))

    def describe(self) -> dict[str, Any]:
        self._require_training()
        arrays = {name: np.array2string(each, precision=4).replace("\n", "") for name, each in self._arrays().items()}
        return {"task": self.task, **self._saved().settings, **arrays}

    def _arrays(self) -> dict[str, Floats]:
        return {name: getattr(self.parameters, name) for name in self._shapes()}

    def _saved(self) -> ModelState:
        kept = {name: np.asarray(getattr(self, name)).tolist() for name in self._kept}
        kept |= {"n_states": int(self.n_states_)} if "n_states" in kept else {}
        shared: dict[str, Any] = {"columns": self.columns_, "series": self.series, "width": self.n_features_in_}
        shared["reading"] = {name: value for name, value in self.reading_._asdict().items() if value is not None}
        return ModelState(
            self.task, kept | shared | {"iterations": self.n_iter_, "converged": self.converged_}, self._arrays()
        )

    @classmethod
    def _restored(cls, saved: ModelState) -> Self:
        model = cls(**{name: saved.settings[name] for name in cls._kept}, reading=saved.settings["reading"])
        model.n_states_ = getattr(model, "n_states", None) or 0
        model.columns_ = None if saved.settings["columns"] is None else saved.strings("columns")
        model.series = saved.settings["series"] and str(saved.settings["series"])
        model.n_features_in_, model.n_iter_ = (
            check_count("width", saved.settings["width"]),
            int(saved.settings["iterations"]),
        )
        arrays = {name: saved.array(name, np.float64, shape) for name, shape in model._shapes().items()}
        if len(model._names) != model.n_features_in_ or not all(np.isfinite(each).all() for each in arrays.values()):
            raise ValueError("the columns or the numbers are wrong")
        model.parameters, model.converged_, model.is_trained = model._checked(arrays), saved.flag("converged"), True
        return model

    def _given(self, arrays: Mapping[str, Any]) -> dict[str, Floats]:
        """The starting values that the user gave, checked."""
        given: dict[str, Any] = {
            name: np.array(each, dtype=np.float64) for name, each in arrays.items() if each is not None
        }
        for name, each in given.items():
            if each.shape != (shape := self._shapes()[name]) or not np.isfinite(each).all():
                raise InputError(f"{name} must be finite numbers of shape {shape}, but has shape {each.shape}")
        return given

    @abstractmethod
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the parameters."""

    @abstractmethod
    def _checked(self, arrays: dict[str, Floats]) -> Any:
        """The parameters, from arrays of the right shapes."""

    @abstractmethod
    def _log_likelihood(self, table: Measurements) -> float: ...

    @abstractmethod
    def _answers(self, table: Measurements, probabilities: bool) -> dict[str, np.ndarray]:
        """The columns that `plait predict` adds."""

    @abstractmethod
    def _draw(self, table: Measurements) -> str: ...


def check_count(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < 1:
        raise InputError(f"{name} must be a whole number from 1 up, not {value!r}")
    return int(value)


def check_shares(name: str, shares: Floats) -> None:
    if (shares < 0).any() or not np.allclose(shares.sum(axis=-1), 1.0):
        raise InputError(f"{name} must be probabilities that sum to 1")


def logs(shares: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(shares)


def normalised(counts: Floats, otherwise: Floats) -> Floats:
    totals = counts.sum(axis=-1, keepdims=True)
    return np.where(totals > 0, counts / np.where(totals > 0, totals, 1.0), otherwise)


def labelled(name: str, labels: Ints, shares: Floats, with_all: bool) -> dict[str, np.ndarray]:
    columns = {name: labels, "probability": shares[np.arange(len(labels)), labels].round(6)}
    return columns | {f"probability_{k}": each.round(6) for k, each in enumerate(shares.T if with_all else ())}
