"""Stand-ins for the objects of python-crfsuite that sklearn-crfsuite hands out."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.errors import InputError
from plait.factors.chain import Chain


class TrainingLog(NamedTuple):
    featgen_num_features: int
    iterations: list[dict[str, Any]]

    @property
    def last_iteration(self) -> dict[str, Any] | None:
        return self.iterations[-1] if self.iterations else None


class CRFsuiteTagger:
    """It answers about the sequence that `set` or `tag` was last given, so threads cannot share one."""

    def __init__(self, labels: list[Any], chain_of: Callable[[Any], Chain]) -> None:
        self._labels, self._chain_of = labels, chain_of
        self._current: Chain | None = None

    def labels(self) -> list[Any]:
        return list(self._labels)

    def set(self, xseq: Any) -> None:
        self._current = self._chain_of(xseq)

    def tag(self, xseq: Any = None) -> list[Any]:
        if xseq is not None:
            self.set(xseq)
        return [self._labels[state] for state in self._chain.argmax[0, : self._chain.lengths[0]]]

    def marginal(self, y: Any, pos: int) -> float:
        return float(self._chain.marginals[0, : self._chain.lengths[0]][pos, self._state(y)])

    def probability(self, yseq: Sequence[Any]) -> float:
        if len(yseq) != self._chain.lengths[0]:
            raise InputError(f"the sequence has {self._chain.lengths[0]} words, but there are {len(yseq)} labels")
        return float(np.exp(self._chain.log_prob([list(map(self._state, yseq)) or [0]])[0]))

    @property
    def _chain(self) -> Chain:
        if self._current is None:
            raise InputError("the tagger has no sequence yet: call set or tag first")
        return self._current

    def _state(self, label: Any) -> int:
        if label not in self._labels:
            raise InputError(f"the model has no label {label!r}")
        return self._labels.index(label)
