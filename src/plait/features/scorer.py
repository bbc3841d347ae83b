"""The one way from features to scores, and from the gradient of those scores back to weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

from numpy.typing import ArrayLike

from plait.data.files import PathLike
from plait.errors import InputError
from plait.features.words import Batch
from plait.inference.exact import exact
from plait.kernels import Bools, Floats, Ints
from plait.learning.held_out import HeldOut
from plait.learning.likelihood import Inference, Lesson, TracedScores
from plait.learning.settings import OnProgress, Training
from plait.learning.training import learn
from plait.learning.weights import Weights
from plait.store.model_file import ModelState

Inputs = TypeVar("Inputs")
# The scores of a batch, for each head.
Scoring = Callable[[Batch], Sequence[TracedScores]]
# The names of a part's features, and what each adds to the score of each label.
Reasons = tuple[list[str], Floats]


class Head(NamedTuple):
    """Scores (B, T, labels), or (B, 1, labels) if `pooled`.

    The rest is for sparse features: `view` names their templates, and the labels of each of `groups` (G, labels) share
    part of their weights. With `is_choice`, exactly one label counts at each place, so only differences matter.
    A pooled head that is given each training sentence's label, as `classes`, weighs its features by TF-IDF.
    """

    labels: Sequence[str]
    view: str = "words"
    pooled: bool = False
    groups: Bools | None = None
    is_choice: bool = False
    classes: Ints | None = None


class Scorer(ABC, Generic[Inputs]):
    """Scores the parts of some `Inputs`: their `Words`, or a `FeatureMatrix` of any parts.

    To train one, `prepare` it and then `learn`, with lessons whose sources are the scores that it gave.
    """

    heads: Sequence[Head] = ()
    # The scores that `prepare` gives already have the dropout of its `training`.
    applies_dropout = False

    @property
    def weights(self) -> Sequence[Weights]:
        """The sparse weights of each head."""
        return ()

    @abstractmethod
    def prepare(self, heads: Sequence[Head], inputs: Inputs, training: Training | None = None) -> Scoring:
        """Make room for these labels, which begin with any earlier ones, and for the training data. Then read it."""

    @abstractmethod
    def read(self, inputs: Inputs) -> Scoring:
        """Look the inputs up once, for any number of batches."""

    def learn(
        self,
        checkpoint: PathLike | None,
        others: "Sequence[Weights | Scorer]",
        lesson: Callable[[Ints], Lesson],
        examples: int | ArrayLike,
        inference: Inference = exact,
        training: Training | None = None,
        dev_score: Callable[[], float] | None = None,
        progress: OnProgress = None,
        held_out: HeldOut | None = None,
    ) -> None:
        """`plait.learn`, for this scorer with a model's other tables and scorers."""
        if checkpoint is not None:
            raise InputError("a checkpoint file is for a model with an encoder")
        if training and self.applies_dropout:
            training = replace(training, dropout=0.0)
        with ExitStack() as stack:
            weights = list[Weights]()
            for part in (self, *others):
                if isinstance(part, Scorer):
                    stack.enter_context(part.learning())
                weights += part.weights if isinstance(part, Scorer) else [part]
            learn(weights, lesson, examples, inference, training, dev_score, progress, held_out)

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Encloses the training of `weights`. At its end they take the form in which they are kept."""
        yield

    @abstractmethod
    def reasons(self, inputs: Inputs, head: int = 0) -> list[Reasons]:
        """For each part."""

    def strongest(self, head: int = 0) -> Mapping[str, Any]:
        """For each label, [feature, weight] pairs."""
        return {}

    @abstractmethod
    def describe(self) -> dict[str, Any]: ...

    @abstractmethod
    def to_saved(self) -> ModelState: ...
