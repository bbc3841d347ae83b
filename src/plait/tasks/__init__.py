"""Ready models: features in, a graph to the engine, a decoding out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from plait.errors import InputError
from plait.formats.files import PathLike

if TYPE_CHECKING:
    from plait.tasks.aligner import Aligner as Aligner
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
    from plait.tasks.model import TaskModel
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
_HOMES = {name: "continuous." * (task in _CONTINUOUS) + task.replace("-", "_") for task, name in _CLASSES.items()}
_HOMES |= {"denoise": "denoising", "project": "projection", "project_tags": "projection", "segment": "segmentation"}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'plait.tasks' has no attribute {name!r}")
    return getattr(import_module(f"plait.tasks.{_HOMES[name]}"), name)


def load(path: PathLike, features: Any = None) -> "TaskModel":
    """The trained model in a file, of whichever task. A file holds no code, so a feature function is given again."""
    from plait.store import model_file

    saved = model_file.read(path)
    if saved.task == model_file.CHECKPOINT:
        raise InputError("this is the checkpoint of an unfinished run; finish it with plait train --resume", path)
    if saved.task not in _CLASSES:
        raise InputError(f"the model is for the task {saved.task!r}, which this plait does not have", path)
    with model_file.reporting_damage(path):
        model = __getattr__(_CLASSES[saved.task])._restored(saved)
    if features is not None:
        model._use_features(features)
    return model
