"""A model on top of two parsers and an aligner. Its weights rescale what they say, and score where their parts meet."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from plait.data.doc import Doc
from plait.data.files import PathLike, is_path
from plait.data.parallel.pair import DocPair
from plait.errors import InputError
from plait.features.scorer import Reasons
from plait.features.weights import zeros
from plait.kernels import Bools, Floats, Ints
from plait.learning.weights import Weights
from plait.tasks import load_task
from plait.tasks.aligner import Aligner
from plait.tasks.aligner.jackknife import fit_aligner
from plait.tasks.base.batch import Encoded
from plait.tasks.base.options import Options
from plait.tasks.base.saving import require_shape
from plait.tasks.base.settings import learnt
from plait.tasks.base.task import Task
from plait.tasks.base.training import TrainingData, in_stage
from plait.tasks.calibration import Calibration, Outcomes
from plait.tasks.folds import dealt
from plait.tasks.links import PairTask, log_odds

_Task = TypeVar("_Task", bound=Task)

SIDES = ("source", "target")
BITS = 18
_FOR_PARTS = ("source_parser", "target_parser", "aligner", "text", "encoder")


class Opinions(NamedTuple):
    """What each part says of a pair by itself. In training, that is a copy that has not seen the pair's answers."""

    source: Any
    target: Any
    links: Floats


@dataclass
class StackedPairs(Encoded):
    opinions: Sequence[Opinions]

    @classmethod
    def of(cls, pairs: Sequence[DocPair], opinions: Sequence[Opinions], roots: int) -> "StackedPairs":
        sizes = [(max(map(len, pair.sides)) + roots) ** 2 for pair in pairs]
        return cls(pairs, np.array(sizes, dtype=np.int64), opinions)

    def among(self, items: Ints) -> "StackedPairs":
        return StackedPairs([self.docs[at] for at in items], self.sizes[items], [self.opinions[at] for at in items])


@dataclass(eq=False, kw_only=True)
class StackedTask(PairTask):
    """A subclass declares the type of its two parsers, and says how they are trained and asked."""

    source_parser: Any = learnt()
    target_parser: Any = learnt()
    aligner: Aligner = learnt()
    weights: Weights = learnt()

    parser_class: ClassVar[type[Task]]
    # Of each side, for an aligner that is trained here.
    tag_column: ClassVar[str]
    folds: ClassVar[int]
    # Places of a sentence that are no words.
    roots: ClassVar[int] = 0
    # The most pairs with trees, and with links, that calibration decodes.
    calibration_pairs: ClassVar[int]

    @property
    def parsers(self) -> tuple[Any, Any]:
        return self.source_parser, self.target_parser

    @abstractmethod
    def has_tree(self, sentence: Doc) -> bool: ...

    @abstractmethod
    def opinions_of(self, parser: Any, sentences: list[Doc]) -> list[Any]: ...

    @abstractmethod
    def fit_parser(self, side: int, docs: TrainingData, folds: Ints) -> tuple[Any, list[Any]]:
        """With its opinion of each sentence, not having seen its fold."""

    def have_trees(self, pairs: Sequence[DocPair], side: int = 1) -> Bools:
        return np.array([self.has_tree(pair.sides[side]) for pair in pairs], dtype=bool)

    def encode(self, docs: list[DocPair], options: Options) -> StackedPairs:
        if not (pairs := list(filter(None, docs))):
            return StackedPairs.of([], [], self.roots)
        of_sides = (self.opinions_of(parser, sentences_of(pairs, side)) for side, parser in enumerate(self.parsers))
        return StackedPairs.of(pairs, list(map(Opinions, *of_sides, self._link_marginals(pairs))), self.roots)

    def initialize(self, docs: TrainingData) -> StackedPairs:
        """Train the parts that are not given. Those of a model that goes on have not seen these pairs."""
        options = docs.options
        if self.is_trained:
            if given := [name for name in _FOR_PARTS if getattr(options, name)]:
                raise InputError(f"a trained model keeps its parts, so {given[0]} cannot be given")
            return self.encode(docs, options)
        if options.aligner is not None and (options.text or options.encoder):
            raise InputError("more text and an encoder are for training the aligner, but a trained one is given")
        parsers = [loaded(given, self.parser_class) for given in (options.source_parser, options.target_parser)]
        aligner, opinions = loaded(options.aligner, Aligner), []
        folds = dealt(self.have_trees(docs) | [bool(pair.links) for pair in docs], self.folds)
        for side, parser in enumerate(parsers):
            if parser is None:
                parser, of_side = self.fit_parser(side, docs, folds)
            else:
                of_side = self.opinions_of(parser, sentences_of(docs, side))
            setattr(self, f"{SIDES[side]}_parser", parser)
            opinions.append(of_side)
        if aligner is None:
            aligner = Aligner(encoder=options.encoder or getattr(self, "encoder", None), seed=self.training.seed)
            aligner.tag_column = self.tag_column
            self.aligner, of_links = fit_aligner(
                aligner, docs, folds, aligner.read(options.text, Options()), docs.progress
            )
        else:
            self.aligner = aligner
            of_links = self._link_marginals(docs)
        return StackedPairs.of(docs, list(map(Opinions, *opinions, of_links)), self.roots)

    def train(self, docs: TrainingData) -> None:
        """A model that goes on trains its parsers last, so that its weights learn from pairs that are new to them."""
        goes_on, encoded = self.is_trained, self.initialize(docs)
        if not goes_on:
            self.calibrate(docs, self.fit_together(docs, encoded))
            return
        self.fit_joint(docs, encoded, "joint")
        for side, parser in enumerate(self.parsers):
            if sentences := self.sentences_to_learn(encoded, side):
                # A copy, since a parser that was given is still the user's own.
                further = deepcopy(parser).fit_more(sentences, None, in_stage(f"{SIDES[side]} parser", docs.progress))
                setattr(self, f"{SIDES[side]}_parser", further)

    def fit_together(self, docs: TrainingData, encoded: StackedPairs) -> StackedPairs:
        """From new weights. Returns the pairs with the opinions that those were fitted to."""
        self.weights = zeros(2**BITS)
        self.fit_joint(docs, encoded, "joint")
        return encoded

    def fit_joint(self, docs: TrainingData, encoded: StackedPairs, stage: str) -> None:
        if len(taught := np.flatnonzero(self.have_trees(encoded.docs))):
            dev = self.encode(docs.dev, Options()) if docs.dev else None
            self.fit_weights(encoded.among(taught), dev, in_stage(stage, docs.progress))

    def sentences_to_learn(self, encoded: StackedPairs, side: int) -> list[Doc]:
        return list(filter(self.has_tree, sentences_of(encoded.docs, side)))

    def calibrate(self, docs: TrainingData, encoded: StackedPairs) -> None:
        """The parts have not seen these answers, and the joint weights are too few to learn them by heart."""
        kinds, outcomes = (self.have_trees(docs), [bool(pair.links) for pair in docs]), Outcomes()
        chosen = np.union1d(*(np.flatnonzero(has_gold)[: self.calibration_pairs] for has_gold in kinds))
        for gold, predicted in self.compare_encoded(encoded.among(chosen)):
            self.add_outcome(outcomes, gold, predicted)
        self.calibrations = Calibration.fit(outcomes)

    def _link_marginals(self, pairs: Sequence[DocPair]) -> list[Floats]:
        return [pair.marginals for pair in self.aligner.process([pair.replace() for pair in pairs], Options())]

    def link_reasons(self, pair: DocPair) -> Iterator[Reasons]:
        [marginals] = self._link_marginals([pair])
        return ((["the aligner alone"], log_odds(marginals[link])[None]) for link in pair.links)

    def summary(self) -> dict[str, Any]:
        parts = zip((*SIDES, "aligner"), (*self.parsers, self.aligner))
        return {"inference": self.get_params()["inference"], **{name: part.describe() for name, part in parts}}

    def check(self) -> None:
        require_shape(self.weights, 2**BITS)


def sentences_of(pairs: Sequence[DocPair], side: int) -> list[Doc]:
    return [pair.sides[side] for pair in pairs]


def loaded(part: _Task | PathLike | None, kind: type[_Task]) -> _Task | None:
    model = load_task(part) if is_path(part) else part
    if model is not None and not (isinstance(model, kind) and model.is_trained):
        raise InputError(f"a trained model of the task {kind.task} is needed here", None if model is part else part)
    return model


def padded(arrays: Sequence[np.ndarray], fill: int) -> np.ndarray:
    stacked = np.full((len(arrays), *np.max([array.shape for array in arrays], axis=0)), fill, dtype=arrays[0].dtype)
    for row, array in zip(stacked, arrays):
        row[tuple(map(slice, array.shape))] = array
    return stacked
