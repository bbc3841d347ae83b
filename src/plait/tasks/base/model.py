"""What every model has, of text or of measurements: settings, a file, and a description."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self, TypeVar

from plait.data.files import PathLike
from plait.errors import InputError
from plait.kernels.shards import stream
from plait.metrics.report import Report
from plait.store import model_file
from plait.store.model_file import ModelState
from plait.tasks.base.saving import part_at, restored, stored
from plait.tasks.base.settings import Settings, annotations_of, learnt

_Chunk = TypeVar("_Chunk")
_Result = TypeVar("_Result")

# A file holds no code, and what it needs of vectors, names and an embedder is among the learnt fields.
_NOT_SAVED = ("features", "vectors", "gazetteer", "embedder", "rules")


@dataclass(eq=False, kw_only=True)
class Model(Settings, ABC):
    is_trained: bool = learnt(False, saved=False)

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

    def check(self) -> None:
        """After loading: raise ValueError if the fields do not fit each other, since kernels test no bounds."""

    def _saved(self) -> ModelState:
        arrays: dict[str, Any] = {}
        parameters = {name: value for name, value in self.get_params().items() if name not in _NOT_SAVED}
        values = {"parameters": parameters} | self._learnt()
        return ModelState(self.task, {name: stored(value, name, arrays) for name, value in values.items()}, arrays)

    @classmethod
    def _restored(cls, saved: ModelState) -> Self:
        model, kinds = cls(**saved.settings["parameters"]), annotations_of(cls)
        loaders = {field.name: field.metadata.get("load") for field in fields(cls)}
        for name in sorted(model._learnt(), key=lambda name: loaders[name] is not None):
            value = saved.settings.get(name)
            if (load := loaders[name]) and value is not None:
                setattr(model, name, load(model, part_at(name, value, saved)))
            else:
                setattr(model, name, restored(kinds[name], value, name, saved))
        model.is_trained = True
        model.check()
        return model

    def _learnt(self) -> dict[str, Any]:
        """The learnt fields that a file holds."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.metadata.get("saved")}

    def _forget(self) -> None:
        type(self).__init__(self, **self.get_params())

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
