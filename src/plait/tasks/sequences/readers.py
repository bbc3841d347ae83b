"""From words to scores, by sparse features or by an encoder. The tagger and the intent model work with either."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from plait.errors import InputError
from plait.formats.files import PathLike
from plait.kernels import Bools, Floats, Ints
from plait.learning.likelihood import Scorer
from plait.learning.settings import Training
from plait.learning.weights import Weights
from plait.store.model_file import ModelState
from plait.tasks.encoding import Encoding, network_from_saved, network_to_saved
from plait.tasks.features.words import Batch, Words

# The scores of a batch, for each head.
Scoring = Callable[[Batch], Sequence[Scorer]]
# The names of a word's features, and what each adds to the score of each label.
Reasons = tuple[list[str], Floats]


class Head(NamedTuple):
    """Scores (B, T, labels), or (B, 1, labels) if `pooled`.

    The rest is for a sparse reader: `view` names its templates, and the labels of each of `groups` (G, labels) share
    part of their weights. With `is_choice`, exactly one label counts at each place, so only differences matter.
    A pooled head that is given each training sentence's label, as `classes`, weighs its features by TF-IDF.
    """

    labels: Sequence[str]
    view: str = "words"
    pooled: bool = False
    groups: Bools | None = None
    is_choice: bool = False
    classes: Ints | None = None


class Reader(ABC):
    heads: Sequence[Head]
    encoding: Encoding | None = None

    @abstractmethod
    def prepare(self, heads: Sequence[Head], words: Words, training: Training) -> Scoring:
        """Make room for these labels, which begin with any earlier ones, and for the training data. Then read it."""

    @abstractmethod
    def learn(self, checkpoint: PathLike | None, tables: Sequence[Weights], *arguments: Any) -> None:
        """Train this reader with the model's `tables`. `arguments` are the rest of those of `plait.learn`."""

    @abstractmethod
    def read(self, words: Words) -> Scoring: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]: ...

    @abstractmethod
    def to_saved(self) -> ModelState: ...

    def strongest(self, head: int) -> Mapping[str, Any]:
        return {}

    def reasons(self, words: Words, head: int) -> list[Reasons]:
        raise InputError("a model with an encoder has no features to explain a prediction by")


class NeuralReader(Reader):
    encoding: Encoding

    def __init__(self, encoding: Encoding, network: Any = None, heads: Sequence[Head] = ()) -> None:
        self.encoding, self.network, self.heads = encoding, network, heads

    @classmethod
    def from_saved(cls, saved: ModelState, heads: Sequence[Head]) -> "NeuralReader":
        return cls(*network_from_saved(partial(_network, heads), saved), heads)

    def prepare(self, heads: Sequence[Head], words: Words, training: Training) -> Scoring:
        if self.network is None:
            self.heads, self.network = heads, self.encoding.network(partial(_network, heads), words.inputs, training)
        if new := [label for head, old in zip(heads, self.heads) for label in head.labels[len(old.labels) :]]:
            raise InputError(f"a trained model with an encoder cannot take a new label, such as {new[0]!r}")
        return self.read(words)

    def learn(self, checkpoint: PathLike | None, tables: Sequence[Weights], *arguments: Any) -> None:
        from plait.nn.training import learn_with

        learn_with(self.network, checkpoint, tables, *arguments)

    def read(self, words: Words) -> Scoring:
        return lambda batch: self.network([words.sentence(number) for number in batch.sentences])

    def describe(self) -> dict[str, Any]:
        return {"encoder": self.encoding._asdict()}

    def to_saved(self) -> ModelState:
        return network_to_saved(self.network)


def _network(heads: Sequence[Head], encoder: Any) -> Any:
    from plait.nn.heads import TaggingNetwork

    return TaggingNetwork(encoder, [(len(head.labels), head.pooled) for head in heads])
