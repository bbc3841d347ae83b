"""Ready models: features in, a graph to the engine, a decoding out."""

from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from plait.data.files import PathLike
from plait.errors import InputError

if TYPE_CHECKING:
    from plait.tasks.aligner import Aligner as Aligner
    from plait.tasks.base.settings import Settings
    from plait.tasks.bilingual import BilingualParser as BilingualParser
    from plait.tasks.constituency import ConstituencyParser as ConstituencyParser
    from plait.tasks.continuous.gaussian_hmm import GaussianHMM as GaussianHMM
    from plait.tasks.continuous.linear_system import LinearSystem as LinearSystem
    from plait.tasks.continuous.mixture import GaussianMixture as GaussianMixture
    from plait.tasks.continuous.switching_system import SwitchingSystem as SwitchingSystem
    from plait.tasks.denoising import denoise as denoise
    from plait.tasks.entities import EntityRecognizer as EntityRecognizer
    from plait.tasks.hmm import HMM as HMM
    from plait.tasks.intent import IntentModel as IntentModel
    from plait.tasks.joint import JointModel as JointModel
    from plait.tasks.labels.model import LabelModel as LabelModel
    from plait.tasks.parser import Parser as Parser
    from plait.tasks.pipeline import Pipeline as Pipeline
    from plait.tasks.product_tagger import ProductTagger as ProductTagger
    from plait.tasks.projection import project as project
    from plait.tasks.projection import project_tags as project_tags
    from plait.tasks.segmentation import segment as segment
    from plait.tasks.tagger import Tagger as Tagger

# A task's name is also its module's, which is imported only when it is asked for.
_CLASSES = {
    "tagger": "Tagger",
    "product-tagger": "ProductTagger",
    "hmm": "HMM",
    "entities": "EntityRecognizer",
    "intent": "IntentModel",
    "parser": "Parser",
    "pipeline": "Pipeline",
    "aligner": "Aligner",
    "constituency": "ConstituencyParser",
    "bilingual": "BilingualParser",
    "joint": "JointModel",
    "mixture": "GaussianMixture",
    "gaussian-hmm": "GaussianHMM",
    "linear-system": "LinearSystem",
    "switching-system": "SwitchingSystem",
}
_CONTINUOUS = ("mixture", "gaussian-hmm", "linear-system", "switching-system")
_HOMES = {name: task.replace("-", "_") for task, name in _CLASSES.items()}
_HOMES |= {_CLASSES[task]: f"continuous.{_HOMES[_CLASSES[task]]}" for task in _CONTINUOUS}
_HOMES |= {"denoise": "denoising", "project": "projection", "project_tags": "projection", "segment": "segmentation"}
_HOMES |= {"LabelModel": "labels.model"}
__all__ = [*_HOMES, "register"]
# What else a model file may hold, and the function that restores it.
_OTHER_FILES = {
    "crf": ("a plait.CRF", "plait.tasks.crf:CRF._restored"),
    "network": ("a MarkovNetwork", "plait.networks.markov_network:MarkovNetwork._restored"),
    "weights": ("the weights of a graph", "plait.learning.saving:restored"),
}

_Class = TypeVar("_Class", bound="type[Settings]")
_registered: dict[str, Any] = {}


def __getattr__(name: str) -> Any:
    if name == "protocol":
        return import_module("plait.tasks.protocol")
    if name not in _HOMES:
        raise AttributeError(f"module 'plait.tasks' has no attribute {name!r}")
    return getattr(import_module(f"plait.tasks.{_HOMES[name]}"), name)


def register(cls: _Class) -> _Class:
    """Make a task known to `plait.load` and the commands, under its name `task`. Use it as a decorator."""
    if cls.task in _CLASSES or cls.task in _OTHER_FILES:
        raise ValueError(f"plait has a task {cls.task!r} of its own; choose another name")
    _registered[cls.task] = cls
    return cls


def others() -> dict[str, Any]:
    """The registered tasks, with those that installed packages list as entry points of the group "plait.tasks"."""
    from importlib.metadata import entry_points

    for entry in entry_points(group="plait.tasks"):
        register(entry.load())
    return _registered


def class_of(task: str) -> Any:
    """None if there is no such task."""
    return __getattr__(_CLASSES[task]) if task in _CLASSES else _registered.get(task) or others().get(task)


def load(path: PathLike, features: Any = None) -> Any:
    """What a model file holds: a task's model, a `CRF`, a `MarkovNetwork`, or the `Weights` that `plait.save` wrote.

    A file holds no code, so a feature function is given again.
    """
    from plait.store import model_file

    saved = model_file.read(path)
    if saved.task not in _OTHER_FILES or features is not None:
        return load_task(path, features, saved)
    with model_file.reporting_damage(path):
        return resolve_name(_OTHER_FILES[saved.task][1])(saved)


def load_task(path: PathLike, features: Any = None, saved: Any = None) -> Any:
    """`load` for the commands, which take only a task's model. `saved` is the file's content, if it has been read."""
    from plait.store import model_file

    saved = saved or model_file.read(path)
    if saved.task in _OTHER_FILES:
        content = _OTHER_FILES[saved.task][0]
        raise InputError(f"this holds {content}, and no task's model; read it in Python, by plait.load(path)", path)
    if saved.task == model_file.CHECKPOINT:
        raise InputError("this is the checkpoint of an unfinished run; finish it with plait train --resume", path)
    if (cls := class_of(saved.task)) is None:
        cause = f"the model is for the task {saved.task!r}, which this plait does not have"
        raise InputError(f"{cause}; if it is your own, import its module first, or name that with --code", path)
    with model_file.reporting_damage(path):
        model = cls._restored(saved)
    if features is not None:
        model._use_features(features)
    return model
