"""A linear-chain CRF over the user's own features, with the interface of sklearn-crfsuite."""

import itertools
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from plait.caching import cached_property
from plait.data.attributes import words_of
from plait.data.streaming import chunks
from plait.errors import InputError, require
from plait.factors.chain import Chain
from plait.features.attributes import Attributes, Numbering
from plait.kernels import Floats, Ints
from plait.kernels.shards import stream
from plait.learning import batches
from plait.learning.lbfgs import LBFGS
from plait.learning.vectors import dot
from plait.tasks.crf import inputs, training
from plait.tasks.crf.blocks import chain_of
from plait.tasks.crf.crfsuite import CRFsuiteTagger, TrainingLog
from plait.tasks.crf.inputs import Sequences
from plait.tasks.crf.layout import WeightLayout, frequent_pairs
from plait.tasks.crf.training import BLOCK_CELLS, Examples
from plait.tasks.sequences.tagset import MOST_STATES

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
_UPDATE_ITERATIONS = 50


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
    _numbers: dict[str, int]
    _weights: Floats
    _curvatures: Floats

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
        examples = self._take_in(X, y, sample_weight, settings["min_freq"], anew=True)
        self.training_log_ = log = TrainingLog(int(self._layout.is_used.sum()), [])
        for self.n_iter_, self.objective_ in enumerate(self._iterations(examples, settings), 1):  # noqa: B020
            entry = {"num": self.n_iter_, "loss": self.objective_}
            entry["active_features"] = int(np.count_nonzero(self._weights != 0))
            entry["feature_norm"] = math.sqrt(dot(self._weights, self._weights))
            log.iterations.append(entry | ({"item_accuracy_float": self.score(*dev)} if dev else {}))
            if self.verbose:
                accuracy = f"  dev accuracy {log.iterations[-1]['item_accuracy_float']:.4f}" if dev else ""
                print(f"iteration {self.n_iter_}  objective {self.objective_:.4f}{accuracy}")
        self._remember(examples)
        return self

    def partial_fit(self, X: Sequences, y: Sequences, sample_weight: Sequence[float] | None = None) -> Self:
        """Learn from more examples, which may bring new features and labels, and keep what earlier ones taught."""
        settings = self._settings()
        examples = self._take_in(X, y, sample_weight, settings["min_freq"], anew=not hasattr(self, "classes_"))
        curvatures = self._curvatures
        if self._words_unmeasured:
            # These examples stand for those whose curvature was not kept.
            unweighted = examples._replace(importance=np.ones(len(examples.importance)))
            own = training.curvature(unweighted, self._layout, self._weights) * (self._weights != 0)
            curvatures = curvatures + own * (self._words_unmeasured / len(examples.gold))
        most = settings["max_iterations"] or _UPDATE_ITERATIONS
        self.objective_ = training.update(
            examples, self._layout, self._weights, curvatures, settings["c2"], _search(settings), most
        )
        self._remember(examples)
        self.n_iter_ += 1
        return self

    def predict(self, X: Sequences) -> np.ndarray:
        """The likeliest labels: an array with a list for each sequence."""
        return self._read_chains(X, _best_labels)

    def predict_marginals(self, X: Sequences) -> np.ndarray:
        """For each word of each sequence, a dict of every label's probability."""
        return self._read_chains(X, _label_probabilities)

    def predict_single(self, xseq: Sequence[Any]) -> list[Any]:
        chain = self._chain(xseq)
        return [self.classes_[state] for state in chain.argmax[0, : chain.lengths[0]].tolist()]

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
        layout, names = self._fitted_layout(), list(self._numbers)
        kept = np.flatnonzero(self._weights[: len(layout.labels)])
        columns = (each[kept].tolist() for each in (layout.attributes, layout.labels, self._weights))
        return {(names[attribute], self.classes_[label]): weight for attribute, label, weight in zip(*columns)}

    @property
    def transition_features_(self) -> dict[tuple[Any, Any], float]:
        """{(label, next label): weight}, for those that are not 0."""
        weights = self._fitted_layout().transitions(self._weights)
        return {(self.classes_[a], self.classes_[b]): float(weights[a, b]) for a, b in np.argwhere(weights)}

    @property
    def attributes_(self) -> list[str]:
        return list(dict.fromkeys(attribute for attribute, _ in self.state_features_))

    @property
    def num_attributes_(self) -> int:
        return len(self.attributes_)

    @property
    def size_(self) -> int:
        """In bytes, when pickled."""
        self._fitted_layout()
        return len(pickle.dumps(self))

    @cached_property
    def tagger_(self) -> CRFsuiteTagger:
        self._fitted_layout()
        return CRFsuiteTagger(self.classes_, self._chain)

    @cached_property
    def _known(self) -> Numbering:
        return Numbering(self._numbers)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in ("tagger_", "_known")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_squares" in state:
            # The first release kept AdaGrad's sums, and neither the curvature nor a log.
            curvatures, words = np.zeros_like(state.pop("_squares")), state.pop("_words_seen")
            state |= {"_curvatures": curvatures, "_words_unmeasured": words, "training_log_": None}
        super().__setstate__(state)

    def _fitted_layout(self) -> WeightLayout:
        if not hasattr(self, "classes_"):
            raise NotFittedError("this CRF is not fitted: call fit first")
        return self._layout

    def _settings(self) -> dict[str, Any]:
        algorithm = _ALGORITHMS.get(str(self.algorithm or "lbfgs").lower())
        if algorithm is None:
            raise InputError(f"plait.CRF cannot honour algorithm={self.algorithm!r}; it has lbfgs and l2sgd")
        settings: dict[str, Any] = {"algorithm": algorithm}
        for name, (default, least, kind) in _NUMBERS.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and least <= value < math.inf):
                raise InputError(
                    f"{name} must be a {'whole ' * (kind is Integral)}number from {least} up, not {value!r}"
                )
            if value is not None and algorithm == "l2sgd" and name in ("num_memories", "epsilon", "max_linesearch"):
                raise InputError(f"plait.CRF cannot honour {name} with algorithm='l2sgd'")
            settings[name] = default if value is None else int(value) if kind is Integral else float(value)
        return settings

    def _take_in(
        self, X: Sequences, y: Sequences, weights: Sequence[float] | None, least: float, anew: bool
    ) -> Examples:
        """Make room for these examples' features and labels. Bad input leaves the model as it was."""
        numbers = Numbering(() if anew else self._numbers)
        labels = {} if anew else {label: number for number, label in enumerate(self.classes_)}
        words = Attributes.of(inputs.sequences(X), numbers)
        answers = inputs.label_lists(y, lengths := words.lengths.tolist())
        gold = np.array([labels.setdefault(label, len(labels)) for each in answers for label in each], dtype=np.int64)
        if len(labels) > MOST_STATES:
            raise InputError(f"{len(labels):,} different labels, and the limit is {MOST_STATES:,}")
        importance, size = inputs.importance(weights, len(answers)), len(labels)
        by_word = np.repeat(importance, lengths)

        pairs = frequent_pairs(words, gold, by_word, (len(numbers.names), size), least, bool(self.all_possible_states))
        within = np.diff(np.repeat(np.arange(len(lengths)), lengths)) == 0
        steps = np.bincount((gold[:-1] * size + gold[1:])[within], by_word[1:][within], size**2).reshape(size, size)
        transitions = (steps >= least) & ((steps > 0) | bool(self.all_possible_transitions))
        if anew:
            self._layout = WeightLayout.of(pairs, transitions)
            self._weights, self._curvatures = np.zeros((2, len(self._layout.is_used)))
            self._words_unmeasured, self.n_iter_, self.training_log_ = 0, 0, None
        else:
            old = self._layout
            pairs[old.attributes, old.labels] |= old.is_used[: len(old.labels)]
            transitions[: old.states, : old.states] |= old.transitions(old.is_used)
            self._layout = WeightLayout.of(pairs, transitions)
            self._weights = self._layout.carried(self._weights, old)
            self._curvatures = training.carried_curvatures(self._curvatures, old, self._layout)
        self._numbers, self._known, self.classes_ = dict(zip(numbers.names, itertools.count())), numbers, list(labels)
        self.__dict__.pop("tagger_", None)
        return Examples(words, gold, importance)

    def _remember(self, examples: Examples) -> None:
        self._curvatures += training.curvature(examples, self._layout, self._weights)

    def _iterations(self, examples: Examples, settings: dict[str, Any]) -> Iterator[float]:
        """The objective after each one."""
        c1, c2, most, period, delta = (settings[name] for name in ("c1", "c2", "max_iterations", "period", "delta"))
        if settings["algorithm"] == "l2sgd":
            values, squares = list[float](), np.zeros(len(self._weights))
            for number in range(most or training.online_passes(examples)):
                values.append(training.online_pass(examples, self._layout, self._weights, squares, c1, c2, number))
                yield values[-1]
                if 0 < period <= number and values[-1 - period] - values[-1] < delta * values[-1]:
                    return
        else:
            objective = training.smooth_objective(examples, self._layout, c2)
            self.objective_ = float(examples.importance @ examples.words.lengths) * math.log(len(self.classes_))
            for point in itertools.islice(_search(settings).descend(objective, self._weights), most):
                self._weights = point.weights
                yield point.value

    def _chain(self, xseq: Any) -> Chain:
        layout, words = self._fitted_layout(), Attributes.of_chunk([(0, words_of(xseq, 0))], self._known)
        return chain_of(words, layout, self._weights, np.arange(1))

    def _read_chains(self, X: Sequences, read: Callable[[Chain, list[Any]], list[Any]]) -> np.ndarray:
        self._fitted_layout()
        solved = stream(_solve_chunk, (self, read), chunks(enumerate(inputs.sequences(X)), lambda each: len(each[1])))
        return np.fromiter((each for _, results in solved for each in results), dtype=object)


def _solve_chunk(context: tuple[CRF, Callable[[Chain, list[Any]], list[Any]]], numbered: list[Any]) -> list[Any]:
    model, read = context
    words = Attributes.of_chunk(numbered, model._known)

    def solve(group: Ints) -> Iterator[Any]:
        chain = chain_of(words, model._layout, model._weights, group)
        return (row[:length] for row, length in zip(read(chain, model.classes_), chain.lengths))

    return batches.map_by_size(solve, words.lengths, BLOCK_CELLS)


def _best_labels(chain: Chain, labels: list[Any]) -> list[Any]:
    return np.fromiter(labels, dtype=object)[chain.argmax].tolist()


def _label_probabilities(chain: Chain, labels: list[Any]) -> list[Any]:
    return [[dict(zip(labels, row)) for row in rows] for rows in chain.marginals.tolist()]


def _search(settings: dict[str, Any]) -> LBFGS:
    return LBFGS(*(settings[name] for name in ("c1", "num_memories", "epsilon", "period", "delta", "max_linesearch")))
