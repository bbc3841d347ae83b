"""A linear-chain CRF over the user's own features, with the interface of sklearn-crfsuite."""

import math
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from plait.caching import cached_property
from plait.data.attributes import words_of
from plait.data.files import PathLike
from plait.data.streaming import chunks
from plait.errors import InputError, require
from plait.factors.chain import Chain
from plait.features.attributes import Attributes
from plait.features.pairs import PairWeights
from plait.features.words import Batch
from plait.kernels import Ints
from plait.kernels.shards import stream
from plait.learning import batches
from plait.learning.lbfgs import LBFGS
from plait.learning.settings import Training
from plait.learning.vectors import dot
from plait.store import model_file
from plait.store.migrate import migrate_crf
from plait.store.model_file import ModelState, from_json, to_json
from plait.tasks.base.options import MOST_STATES
from plait.tasks.crf import inputs
from plait.tasks.crf.crfsuite import CRFsuiteTagger, TrainingLog
from plait.tasks.crf.inputs import Sequences
from plait.tasks.crf.model import BATCH_CELLS, ChainModel, Examples

require("sklearn", "plait.CRF", extra="sklearn")
from sklearn.base import BaseEstimator  # noqa: E402
from sklearn.exceptions import NotFittedError  # noqa: E402

# Each numeric argument's default, least value and kind.
_NUMBERS: dict[str, tuple[Any, float, Any]] = {
    "min_freq": (0.0, -math.inf, Real),
    "c1": (0.0, 0, Real),
    "c2": (1.0, 0, Real),
    "max_iterations": (None, 1, Integral),
    "num_memories": (6, 1, Integral),
    "epsilon": (1e-5, 0, Real),
    "period": (10, 0, Integral),
    "delta": (1e-5, 0, Real),
    "max_linesearch": (20, 1, Integral),
}
# CRFsuite's spellings, in any case.
_ALGORITHMS = {"lbfgs": "lbfgs", "l-bfgs": "lbfgs", "l2sgd": "l2sgd"}
_UPDATE_ITERATIONS, _BATCH_SIZE, _RATE = 50, 8, 0.3
# An online pass over a few sentences is only a step or two, so they get more passes.
_LEAST_PASSES, _LEAST_STEPS, _MOST_PASSES = 20, 5_000, 1_000


class CRF(BaseEstimator):
    """Takes the place of `sklearn_crfsuite.CRF`, and finds the same optimum. None stands for an argument's default.

    Args:
        algorithm: "lbfgs" (the default), or "l2sgd" for online steps by AdaGrad.
        min_freq: a pair of attribute and label, or of two labels, has a weight if its values sum to at least this.
        all_possible_states, all_possible_transitions: give weights to pairs that never occur, too.
        c1, c2: the objective gains c1 times the weights' sizes, and c2 (by default 1) times their squares.
        max_iterations: by default, until L-BFGS converges, or from 20 to 1,000 online passes: more for less data.
        num_memories, epsilon, max_linesearch: for L-BFGS: the steps it remembers, the gradient at which it stops, and
            its trials for one step.
        period, delta: stop when `period` iterations gain less than this share of the objective.
    """

    classes_: list[Any]
    training_log_: TrainingLog | None
    _model: ChainModel

    def __init__(
        self,
        algorithm: str | None = None,
        min_freq: float | None = None,
        all_possible_states: bool | None = None,
        all_possible_transitions: bool | None = None,
        c1: float | None = None,
        c2: float | None = None,
        max_iterations: int | None = None,
        num_memories: int | None = None,
        epsilon: float | None = None,
        period: int | None = None,
        delta: float | None = None,
        *,
        max_linesearch: int | None = None,
        verbose: bool = False,
        **others: Any,
    ) -> None:
        if refused := [name for name, value in others.items() if value is not None and value is not False]:
            raise InputError(f"plait.CRF cannot honour the argument {', '.join(refused)}")
        self.algorithm, self.min_freq, self.c1, self.c2, self.verbose = algorithm, min_freq, c1, c2, verbose
        self.all_possible_states, self.all_possible_transitions = all_possible_states, all_possible_transitions
        self.max_iterations, self.num_memories, self.max_linesearch = max_iterations, num_memories, max_linesearch
        self.epsilon, self.period, self.delta = epsilon, period, delta

    def fit(
        self,
        X: Sequences,
        y: Sequences,
        X_dev: Sequences | None = None,
        y_dev: Sequences | None = None,
        sample_weight: Sequence[float] | None = None,
    ) -> Self:
        """`sample_weight` has one for each sequence. With `verbose`, each iteration prints its dev accuracy."""
        settings = self._settings()
        if (X_dev is None) != (y_dev is None):
            raise InputError("give both X_dev and y_dev, or neither")
        dev = None if X_dev is None or y_dev is None else (list(inputs.sequences(X_dev)), inputs.label_lists(y_dev))
        examples = self._take_in(ChainModel.empty(), X, y, sample_weight, settings["min_freq"])
        self.training_log_ = log = TrainingLog(len(self._model.scorer.table.values) + len(self._model.steps.values), [])
        self.n_iter_ = 0
        training, lbfgs = _training(settings, len(examples.importance)), _lbfgs(settings)
        with closing(self._model.train(examples, training, lbfgs, is_watched=bool(dev))) as iterations:
            for self.n_iter_, (self.objective_, weights) in enumerate(iterations, 1):
                squares = sum(dot(values, values) for values in weights)
                if training.optimizer == "adagrad":
                    sizes = sum(float(np.abs(values).sum()) for values in weights)
                    self.objective_ += settings["c1"] * sizes + settings["c2"] * squares
                self._log(log, sum(int(np.count_nonzero(values != 0)) for values in weights), math.sqrt(squares), dev)
                if lbfgs.has_levelled([entry["loss"] for entry in log.iterations[-lbfgs.period - 1 :]]):
                    break
        if not log.iterations:
            self.objective_ = self._model.loss(examples)
        self._model.remember(examples)
        return self

    def partial_fit(self, X: Sequences, y: Sequences, sample_weight: Sequence[float] | None = None) -> Self:
        """Learn from more examples, which may bring new features and labels, and keep what earlier ones taught."""
        settings = self._settings()
        earlier = getattr(self, "_model", None) or ChainModel.empty()
        examples = self._take_in(earlier, X, y, sample_weight, settings["min_freq"])
        training = Training("lbfgs", settings["max_iterations"] or _UPDATE_ITERATIONS, l2=2 * settings["c2"])
        objectives = [objective for objective, _ in self._model.train(examples, training, _lbfgs(settings))]
        self.objective_ = objectives[-1] if objectives else self._model.loss(examples)
        self.n_iter_, self.training_log_ = getattr(self, "n_iter_", 0) + 1, getattr(self, "training_log_", None)
        self._model.remember(examples)
        return self

    def save(self, path: PathLike) -> None:
        """Write a model file for `plait.load`. Unlike a pickle, it runs no code when it is read."""
        saved = self._fitted().to_saved()
        learnt = {"iterations": self.n_iter_, "objective": self.objective_, "log": self.training_log_}
        arguments = {name: to_json(value) for name, value in self.get_params().items()}
        saved.settings.update(learnt, arguments=arguments, labels=list(map(to_json, self.classes_)))
        model_file.write(path, saved)

    @classmethod
    def _restored(cls, saved: ModelState) -> Self:
        crf, settings = cls(**saved.settings["arguments"]), saved.settings
        crf.classes_ = list(from_json(settings["labels"]))
        if not 0 < len(crf.classes_) <= MOST_STATES:
            raise ValueError("the number of labels is out of range")
        crf._model = ChainModel.from_saved(saved, crf.classes_)
        crf.n_iter_, crf.objective_ = int(settings["iterations"]), float(settings["objective"])
        crf.training_log_ = settings["log"] and TrainingLog(*settings["log"])
        return crf

    def predict(self, X: Sequences) -> np.ndarray:
        """The likeliest labels: an array with a list for each sequence."""
        return self._read_chains(X, _best_labels)

    def predict_marginals(self, X: Sequences) -> np.ndarray:
        """For each word of each sequence, a dict of every label's probability."""
        return self._read_chains(X, _label_probabilities)

    def predict_single(self, xseq: Sequence[Any]) -> list[Any]:
        words = xseq if type(xseq) is list else words_of(xseq, 0)
        if (states := self._fitted().decoder.best_states(words)) is None:
            states = self._chain(words).argmax[0, : len(words)].tolist()
        classes = self.classes_
        return [classes[state] for state in states]

    def predict_marginals_single(self, xseq: Sequence[Any]) -> list[dict[Any, float]]:
        chain = self._chain(xseq)
        return _label_probabilities(chain, self.classes_)[0][: chain.lengths[0]]

    def score(self, X: Sequences, y: Sequences, sample_weight: Sequence[float] | None = None) -> float:
        """The share of words that get the right label."""
        predicted = self.predict(X)
        gold = inputs.label_lists(y, lengths := list(map(len, predicted)))
        right = [a == b for labels, wanted in zip(predicted, gold) for a, b in zip(labels, wanted)]
        return float(np.average(right, weights=np.repeat(inputs.importance(sample_weight, len(gold)), lengths)))

    @property
    def state_features_(self) -> dict[tuple[str, Any], float]:
        """{(attribute, label): weight}, for those that are not 0."""
        scorer = self._fitted().scorer
        return self._by_name(scorer.table, scorer.names.names)

    @property
    def transition_features_(self) -> dict[tuple[Any, Any], float]:
        """{(label, next label): weight}, for those that are not 0."""
        return self._by_name(self._fitted().steps, self.classes_)

    @property
    def attributes_(self) -> list[str]:
        return list(dict.fromkeys(attribute for attribute, _ in self.state_features_))

    @property
    def num_attributes_(self) -> int:
        return len(self.attributes_)

    @property
    def size_(self) -> int:
        """In bytes, when pickled."""
        self._fitted()
        return len(pickle.dumps(self))

    @cached_property
    def tagger_(self) -> CRFsuiteTagger:
        return CRFsuiteTagger(self._fitted().labels, self._chain)

    def __getstate__(self) -> dict[str, Any]:
        """Plain arrays and settings, so that a pickle names no private class of the model."""
        state = {name: value for name, value in super().__getstate__().items() if name not in ("tagger_", "_model")}
        return state | {"_saved": tuple(self._model.to_saved())} if hasattr(self, "_model") else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_crf(state)
        if saved := state.pop("_saved", None):
            state["_model"] = ChainModel.from_saved(ModelState(*saved), state["classes_"])
        super().__setstate__(state)

    def _fitted(self) -> ChainModel:
        if not hasattr(self, "_model"):
            raise NotFittedError("this CRF is not fitted: call fit first")
        return self._model

    def _settings(self) -> dict[str, Any]:
        algorithm = _ALGORITHMS.get(str(self.algorithm or "lbfgs").lower())
        if algorithm is None:
            raise InputError(f"plait.CRF cannot honour algorithm={self.algorithm!r}; it has lbfgs and l2sgd")
        settings: dict[str, Any] = {"algorithm": algorithm}
        for name, (default, least, kind) in _NUMBERS.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and least <= value < math.inf):
                noun = "whole number" if kind is Integral else "number"
                raise InputError(f"{name} must be a {noun} from {least} up, not {value!r}")
            if value is not None and algorithm == "l2sgd" and name in ("num_memories", "epsilon", "max_linesearch"):
                raise InputError(f"plait.CRF cannot honour {name} with algorithm='l2sgd'")
            settings[name] = default if value is None else int(value) if kind is Integral else float(value)
        return settings

    def _take_in(self, earlier: ChainModel, X: Sequences, y: Sequences, sample_weight: Any, least: float) -> Examples:
        every = bool(self.all_possible_states), bool(self.all_possible_transitions)
        self._model, examples = earlier.extended(X, y, sample_weight, least, *every)
        self.classes_ = self._model.labels
        self.__dict__.pop("tagger_", None)
        return examples

    def _log(self, log: TrainingLog, active: int, norm: float, dev: tuple[Sequences, Sequences] | None) -> None:
        entry = {"num": self.n_iter_, "loss": self.objective_, "active_features": active, "feature_norm": norm}
        log.iterations.append(entry | ({"item_accuracy_float": self.score(*dev)} if dev else {}))
        if self.verbose:
            accuracy = f"  dev accuracy {log.iterations[-1]['item_accuracy_float']:.4f}" if dev else ""
            print(f"iteration {self.n_iter_}  objective {self.objective_:.4f}{accuracy}")

    def _by_name(self, table: PairWeights, row_names: Sequence[Any]) -> dict[tuple[Any, Any], float]:
        entries = zip(table.rows.tolist(), table.labels.tolist(), table.values.tolist())
        return {(row_names[row], self.classes_[label]): weight for row, label, weight in entries if weight}

    def _chain(self, xseq: Any) -> Chain:
        model = self._fitted()
        words = Attributes.of_chunk([(0, words_of(xseq, 0))], model.scorer.names)
        return model.chain(words, Batch.among(words.lengths, np.arange(1)))

    def _read_chains(self, X: Sequences, read: Callable[[Chain, list[Any]], list[Any]]) -> np.ndarray:
        numbered = chunks(enumerate(inputs.sequences(X)), lambda sequence: len(sequence[1]))
        solved = stream(_solve_chunk, (self._fitted(), read), numbered)
        return np.fromiter((answer for _, answers in solved for answer in answers), dtype=object)


def _solve_chunk(context: tuple[ChainModel, Callable[[Chain, list[Any]], list[Any]]], numbered: list[Any]) -> list[Any]:
    model, read = context
    words = Attributes.of_chunk(numbered, model.scorer.names)

    def solve(group: Ints) -> Iterator[Any]:
        chain = model.chain(words, Batch.among(words.lengths, group))
        return (row[:length] for row, length in zip(read(chain, model.labels), chain.lengths))

    return batches.map_by_size(solve, words.lengths, BATCH_CELLS)


def _best_labels(chain: Chain, labels: list[Any]) -> list[Any]:
    return np.fromiter(labels, dtype=object)[chain.argmax].tolist()


def _label_probabilities(chain: Chain, labels: list[Any]) -> list[Any]:
    return [[dict(zip(labels, row)) for row in rows] for rows in chain.marginals.tolist()]


def _training(settings: dict[str, Any], sequences: int) -> Training:
    most, l2 = settings["max_iterations"], 2 * settings["c2"]
    if settings["algorithm"] == "lbfgs":
        return Training("lbfgs", most or sys.maxsize, l2=l2)
    passes = min(max(_LEAST_STEPS * _BATCH_SIZE // sequences, _LEAST_PASSES), _MOST_PASSES)
    return Training("adagrad", most or passes, _BATCH_SIZE, _RATE, l2)


def _lbfgs(settings: dict[str, Any]) -> LBFGS:
    return LBFGS(*(settings[name] for name in ("c1", "num_memories", "epsilon", "period", "delta", "max_linesearch")))
