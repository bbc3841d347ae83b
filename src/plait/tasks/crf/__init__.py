"""A linear-chain CRF over the user's own features, with the interface of sklearn-crfsuite."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from plait.errors import InputError, require
from plait.factors.chain import Chain
from plait.formats.attributes import Attributes
from plait.formats.streaming import chunks
from plait.kernels import Floats, Ints
from plait.kernels.shards import stream
from plait.learning import batches
from plait.learning.lbfgs import Search
from plait.tasks.crf.blocks import Block
from plait.tasks.crf.layout import Layout, frequent_pairs
from plait.tasks.crf.training import BLOCK_CELLS, Examples, online_pass, smooth_objective
from plait.tasks.sequences.tagset import MOST_STATES

require("sklearn", "plait.CRF", extra="sklearn")
from sklearn.base import BaseEstimator  # noqa: E402
from sklearn.exceptions import NotFittedError  # noqa: E402

Sequences = Iterable[Sequence[Any]]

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
_ONLINE_PASSES = 20


class CRF(BaseEstimator):
    """Takes the place of `sklearn_crfsuite.CRF`, and finds the same optimum. None stands for an argument's default.

    Args:
        algorithm: "lbfgs" (the default), or "l2sgd" for online steps by AdaGrad.
        min_freq: a pair of attribute and label, or of two labels, has a weight if its values sum to at least this.
        all_possible_states, all_possible_transitions: give weights to pairs that never occur, too.
        c1, c2: the objective gains c1 times the weights' sizes, and c2 (by default 1) times their squares.
        max_iterations: by default, until L-BFGS converges, or 20 online passes.
        num_memories, epsilon, max_linesearch: for L-BFGS: the steps it remembers, the gradient at which it stops, and
            its trials for one step.
        period, delta: stop when `period` iterations gain less than this share of the objective.
    """

    classes_: list[Any]
    _numbers: dict[str, int]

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
        dev = None if X_dev is None or y_dev is None else (list(X_dev), list(y_dev))
        examples = self._take_in(X, y, sample_weight, settings["min_freq"], anew=True)
        for self.n_iter_, self.objective_ in enumerate(self._iterations(examples, settings), 1):  # noqa: B020
            if self.verbose:
                accuracy = f"  dev accuracy {self.score(*dev):.4f}" if dev else ""
                print(f"iteration {self.n_iter_}  objective {self.objective_:.4f}{accuracy}")
        return self

    def partial_fit(self, X: Sequences, y: Sequences, sample_weight: Sequence[float] | None = None) -> Self:
        """One online pass over more examples, which may bring new features and labels."""
        settings = self._settings()
        examples = self._take_in(X, y, sample_weight, settings["min_freq"], anew=not hasattr(self, "classes_"))
        # These examples pay their share of the penalties.
        c1, c2 = (settings[name] * len(examples.gold) / self._words_seen for name in ("c1", "c2"))
        self.objective_ = online_pass(examples, self._layout, self._weights, self._squares, c1, c2, self.n_iter_)
        self.n_iter_ += 1
        return self

    def predict(self, X: Sequences) -> np.ndarray:
        """The likeliest labels: an array with a list for each sequence."""
        return self._solve(X, _best_labels)

    def predict_marginals(self, X: Sequences) -> np.ndarray:
        """For each word of each sequence, a dict of every label's probability."""
        return self._solve(X, _label_probabilities)

    def predict_single(self, xseq: Sequence[Any]) -> list[Any]:
        return self.predict([xseq])[0]

    def predict_marginals_single(self, xseq: Sequence[Any]) -> list[dict[Any, float]]:
        return self.predict_marginals([xseq])[0]

    def score(self, X: Sequences, y: Sequences, sample_weight: Sequence[float] | None = None) -> float:
        """The share of words that get the right label."""
        predicted, gold = self.predict(X), [list(labels) for labels in y]
        lengths = _matching_lengths([len(labels) for labels in predicted], gold)
        right = [a == b for labels, wanted in zip(predicted, gold) for a, b in zip(labels, wanted)]
        return float(np.average(right, weights=np.repeat(_importance(sample_weight, len(gold)), lengths)))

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

    def _fitted_layout(self) -> Layout:
        if not hasattr(self, "classes_"):
            raise NotFittedError("this CRF is not fitted: call fit first")
        return self._layout

    def _settings(self) -> dict[str, Any]:
        if self.algorithm not in (None, "lbfgs", "l2sgd"):
            raise InputError(f"plait.CRF cannot honour algorithm={self.algorithm!r}; it has lbfgs and l2sgd")
        settings: dict[str, Any] = {}
        for name, (default, least, kind) in _NUMBERS.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and least <= value < math.inf):
                raise InputError(
                    f"{name} must be a {'whole ' * (kind is Integral)}number from {least} up, not {value!r}"
                )
            if (
                value is not None
                and self.algorithm == "l2sgd"
                and name in ("num_memories", "epsilon", "max_linesearch")
            ):
                raise InputError(f"plait.CRF cannot honour {name} with algorithm='l2sgd'")
            settings[name] = default if value is None else int(value) if kind is Integral else float(value)
        return settings

    def _take_in(
        self, X: Sequences, y: Sequences, weights: Sequence[float] | None, least: float, anew: bool
    ) -> Examples:
        """Make room for these examples' features and labels. Bad input leaves the model as it was."""
        numbers: dict[str, int] = {} if anew else dict(self._numbers)
        labels = {} if anew else {label: number for number, label in enumerate(self.classes_)}
        words, answers = (
            Attributes.of(X, lambda name: numbers.setdefault(name, len(numbers))),
            [list(each) for each in y],
        )
        lengths = _matching_lengths(words.lengths.tolist(), answers)
        gold = np.array([labels.setdefault(label, len(labels)) for each in answers for label in each], dtype=np.int64)
        if len(labels) > MOST_STATES:
            raise InputError(f"{len(labels):,} different labels, and the limit is {MOST_STATES:,}")
        importance, size = _importance(weights, len(answers)), len(labels)
        by_word = np.repeat(importance, lengths)

        pairs = frequent_pairs(words, gold, by_word, (len(numbers), size), least, bool(self.all_possible_states))
        within = np.diff(np.repeat(np.arange(len(lengths)), lengths)) == 0
        steps = np.bincount((gold[:-1] * size + gold[1:])[within], by_word[1:][within], size**2).reshape(size, size)
        transitions = (steps >= least) & ((steps > 0) | bool(self.all_possible_transitions))
        if anew:
            self._layout = Layout.of(pairs, transitions)
            self._weights, self._squares = np.zeros((2, len(self._layout.is_used)))
            self._words_seen, self.n_iter_ = len(gold), 0
        else:
            old = self._layout
            pairs[old.attributes, old.labels] |= old.is_used[: len(old.labels)]
            transitions[: old.states, : old.states] |= old.transitions(old.is_used)
            self._layout, self._words_seen = Layout.of(pairs, transitions), self._words_seen + len(gold)
            self._weights, self._squares = (self._layout.carried(each, old) for each in (self._weights, self._squares))
        self._numbers, self.classes_ = numbers, list(labels)
        return Examples(words, gold, importance)

    def _iterations(self, examples: Examples, settings: dict[str, Any]) -> Iterator[float]:
        """The objective after each one."""
        _, c1, c2, most, memory, epsilon, period, delta, trials = settings.values()
        if self.algorithm == "l2sgd":
            values: list[float] = []
            for number in range(most or _ONLINE_PASSES):
                values.append(online_pass(examples, self._layout, self._weights, self._squares, c1, c2, number))
                yield values[-1]
                if 0 < period <= number and values[-1 - period] - values[-1] < delta * values[-1]:
                    return
        else:
            search = Search(c1, memory, epsilon, period, delta, trials)
            objective = smooth_objective(examples, self._layout, c2)
            self.objective_ = float(examples.importance @ examples.words.lengths) * math.log(len(self.classes_))
            for point in itertools.islice(search.descend(objective, self._weights), most):
                self._weights = point.weights
                yield point.value

    def _solve(self, X: Sequences, read: Callable[[Chain, list[Any]], list[Any]]) -> np.ndarray:
        self._fitted_layout()
        sequences = (each if isinstance(each, Sequence | dict) else list(each) for each in X)
        solved = stream(_solve_chunk, (self, read), chunks(sequences, len))
        return np.fromiter((each for _, results in solved for each in results), dtype=object)


def _solve_chunk(context: tuple[CRF, Callable[[Chain, list[Any]], list[Any]]], sequences: Sequences) -> list[Any]:
    model, read = context
    words = Attributes.of(sequences, lambda name: model._numbers.get(name, -1))
    starts = np.append(0, words.lengths.cumsum())

    def solve(group: Ints) -> Iterator[Any]:
        chain = Block.of(words, starts, model._layout, group).chain(model._layout, model._weights)
        return (row[:length] for row, length in zip(read(chain, model.classes_), chain.lengths))

    return batches.map_by_size(solve, words.lengths, BLOCK_CELLS)


def _best_labels(chain: Chain, labels: list[Any]) -> list[Any]:
    return np.fromiter(labels, dtype=object)[chain.argmax].tolist()


def _label_probabilities(chain: Chain, labels: list[Any]) -> list[Any]:
    return [[dict(zip(labels, row)) for row in rows] for rows in chain.marginals.tolist()]


def _matching_lengths(lengths: list[int], labels: list[list[Any]]) -> list[int]:
    if len(lengths) != len(labels):
        raise InputError(f"X has {len(lengths):,} sequences, but y has {len(labels):,}")
    for number, (length, own) in enumerate(zip(lengths, labels)):
        if length != len(own):
            raise InputError(f"sequence {number} has {length} words, but {len(own)} labels")
    if not any(lengths):
        raise InputError("there are no words in X")
    return lengths


def _importance(sample_weight: Sequence[float] | None, count: int) -> Floats:
    weights = np.ones(count) if sample_weight is None else np.array(sample_weight, dtype=np.float64)
    if weights.shape != (count,) or not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise InputError(f"sample_weight must be {count:,} numbers from 0 up, one for each sequence, and not all 0")
    return weights
