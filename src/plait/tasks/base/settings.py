"""Settings are the fields of a dataclass, kept as they were given. What training finds goes in `learnt` fields."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from plait.errors import InputError
from plait.learning.settings import Training
from plait.tasks.base.options import Flag, check_choice


def learnt(untrained: Any = None, load: Callable[[Any, Any], Any] | None = None, saved: bool = True) -> Any:
    """A field that is no setting. It has a copy of this value in a new model, and again when `fit` begins.

    It is saved, and restored by its declared type. A value with `to_saved` that needs more than that has `load`, which
    takes the model, with all fields that need none, and the value's `ModelState`.
    """
    metadata = {"load": load, "saved": saved}
    return field(default_factory=lambda: copy.copy(untrained), init=False, repr=False, compare=False, metadata=metadata)


def annotations_of(cls: type) -> dict[str, Any]:
    """The types of a dataclass's fields."""
    return {name: kind for base in cls.__mro__[::-1] for name, kind in inspect.get_annotations(base).items()}


def type_and_flag(annotation: Any) -> tuple[Any, Flag | None]:
    return get_args(annotation)[:2] if get_origin(annotation) is Annotated else (annotation, None)


@dataclass(eq=False)
class Settings:
    task: ClassVar[str]
    # For the command's help.
    training_data: ClassVar[str] = "Labelled examples."
    can_continue: ClassVar[bool] = False

    def __post_init__(self) -> None:
        """Checks the settings, and changes none: `sklearn.clone` wants them back as they were given."""
        annotations = annotations_of(type(self))
        for name, value in self.get_params().items():
            if get_origin(kind := type_and_flag(annotations[name])[0]) is Literal:
                check_choice(name, value, get_args(kind))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, for `sklearn.clone` and the searches and cross-validation built on it."""
        return {setting.name: getattr(self, setting.name) for setting in fields(self) if setting.init}

    def set_params(self, **arguments: Any) -> Self:
        """Start again, untrained, with some of the constructor's arguments changed."""
        if unknown := arguments.keys() - self.get_params().keys():
            raise ValueError(f"{type(self).__name__} has no parameter {min(unknown)!r}")
        checked = replace(self, **arguments)
        type(self).__init__(self, **checked.get_params())
        return self


@dataclass(eq=False, kw_only=True)
class TaskSettings(Settings):
    """Those of every task over text are the fields of `Training`. One that is None gets the task's default."""

    optimizer: Annotated[
        Literal["adagrad", "lbfgs", "adamw"] | None, Flag("Online (the default), batch, or for an encoder.")
    ] = None
    epochs: Annotated[int | None, Flag("The most passes over the data. The default follows its size.")] = None
    batch_size: Annotated[int | None, Flag("Examples in each online step.")] = None
    learning_rate: Annotated[float | None, Flag("The size of online steps.")] = None
    l2: Annotated[float | None, Flag("The precision of the Gaussian prior.")] = None
    patience: Annotated[int | None, Flag("With --dev, stop after this many checks without a new best.")] = None
    seed: Annotated[int | None, Flag("Orders the examples.")] = None
    dropout: Annotated[
        float | None, Flag("The share of an encoder's states, or of words' features, that a step leaves out.")
    ] = None

    can_continue: ClassVar[bool] = True
    training_settings: ClassVar[tuple[str, ...]] = tuple(setting.name for setting in fields(Training))
    # The fields of `Options` that each method takes, in the order in which it takes them.
    fit_options: ClassVar[tuple[str, ...]] = ("unknown", "either")
    predict_options: ClassVar[tuple[str, ...]] = ("keep",)
    evaluate_options: ClassVar[tuple[str, ...]] = ("confusion", "errors")
    # Those that `predict_file` has beside the options of `predict`.
    file_options: ClassVar[tuple[str, ...]] = ()
    # Those that all of its methods take.
    reading_options: ClassVar[tuple[str, ...]] = ("column",)
    # The values of the option `decode`.
    decodings: ClassVar[tuple[str, ...]] = ()
    # For options of `fit` that the task's command describes in its own words.
    flags: ClassVar[Mapping[str, Flag]] = {}

    @property
    def choices(self) -> dict[str, Any]:
        """The fields of `Training` that the user set."""
        return self.checked_choices({name: getattr(self, name) for name in TaskSettings.training_settings})

    def checked_choices(self, settings: dict[str, Any]) -> dict[str, Any]:
        chosen = {name: value for name, value in settings.items() if value is not None}
        if others := chosen.keys() - self.training_settings:
            raise InputError(f"{min(others)} has no meaning for the task {self.task}")
        return chosen

    @classmethod
    def options_of(cls, method: str) -> tuple[str, ...]:
        """Of "fit", "predict", "predict_file" or "evaluate": in the order in which it takes them."""
        predicting = *cls.predict_options, "probabilities"
        by_method = {
            "fit": cls.fit_options,
            "predict": predicting,
            "predict_file": (*predicting, *cls.file_options, "as_json", "html"),
            "evaluate": cls.evaluate_options,
        }
        return *by_method[method], *cls.reading_options
