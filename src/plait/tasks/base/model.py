"""What every model has, of text or of measurements: settings, a file, and a description."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from plait.data.files import PathLike
from plait.errors import InputError
from plait.kernels.shards import stream
from plait.metrics.report import Report
from plait.store import model_file
from plait.store.model_file import ModelState
from plait.tasks.base.settings import Settings, learnt

_Chunk = TypeVar("_Chunk")
_Result = TypeVar("_Result")


@dataclass(eq=False, kw_only=True)
class Model(Settings, ABC):
    is_trained: bool = learnt(False)

    @abstractmethod
    def evaluate(self, gold: Any) -> Report: ...

    @abstractmethod
    def predict_file(self, source: PathLike, output: PathLike = "-", **options: Any) -> None:
        """Stream a file through the model. `output` is replaced only once it is complete.

        It may be `source` if it will hold all of that.
        """

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The model's settings and sizes."""

    def save(self, path: PathLike) -> None:
        self._require_training()
        model_file.write(path, self._saved())

    @abstractmethod
    def _saved(self) -> ModelState: ...

    @classmethod
    @abstractmethod
    def _restored(cls, saved: ModelState) -> Self: ...

    @abstractmethod
    def _drawable(self, source: PathLike) -> Iterator[Any]:
        """The predictions for a file, one by one, as objects with `to_svg`."""

    def _use_features(self, function: Any) -> None:
        raise InputError("this model was trained without a feature function")

    def _over(
        self, method: Callable[..., _Result], chunks: Iterable[_Chunk], /, **arguments: Any
    ) -> Iterator[tuple[_Chunk, _Result]]:
        """Each chunk with the result of a method of this model, which runs on the cluster if there is one."""
        return stream(partial(method, **arguments), self, chunks)

    def _require_training(self) -> None:
        if not self.is_trained:
            raise ValueError(f"this {type(self).__name__} is not trained: call fit, or load one with plait.load")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_trained
