"""What passes between a task's methods: its docs as arrays, a batch of them, their graph, and what is inferred."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from plait.caching import cached_property
from plait.graph.factor import Factor
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Mixture, Posterior
from plait.graph.structure import Structure
from plait.graph.variables import Variables
from plait.inference.plans import PlannedPosterior
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Inference, Lesson, Source
from plait.tasks.base.options import Options

# For a graph's parts, or any of its variables, what `FactorGraph.observe` takes.
Evidence = Mapping[Any, Any]


@dataclass
class Encoded:
    """What a task makes of many docs once, for any number of batches. A subclass adds the task's own arrays.

    Attributes:
        docs: one for each item of a graph. They may be pieces or copies of those that were given.
        sizes: what each item costs. Items of a similar size share a batch.
        draws: in training, copies with labels drawn from the docs' posteriors, which the passes take in turn.
        answers, classes: in training, as for `HeldOut`. By default every word is an answer.
    """

    docs: Sequence[Any]
    sizes: Ints
    draws: Sequence["Encoded"] = field(default=(), kw_only=True)
    answers: int | None = field(default=None, kw_only=True)
    classes: Ints | None = field(default=None, kw_only=True)


class TaskBatch(NamedTuple):
    """The `items` of something `encoded` that make one graph. Only a training graph has margins."""

    encoded: Any
    items: Ints
    options: Options
    is_training: bool = False

    @classmethod
    def of_all(cls, encoded: Encoded, options: Options) -> "TaskBatch":
        return cls(encoded, np.arange(len(encoded.sizes)), options)

    @property
    def docs(self) -> list[Any]:
        return list(map(self.encoded.docs.__getitem__, self.items.tolist()))


@dataclass(eq=False)
class TaskGraph:
    """A batch's model. The `FactorGraph` is made only when it is needed, since a lone structure is faster without.

    Attributes:
        parts: structures and variables, by name.
        sources: where the trainable scores went, as for `Lesson`.
        factors: all others, or a whole graph that holds the parts.
        labels: for the name of a part, the label of each of its states.
    """

    parts: Mapping[str, Any]
    sources: Sequence[Source] = ()
    factors: Sequence[Factor | Variables | FactorGraph] = ()
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=dict, init=False)

    def __getitem__(self, name: str) -> Any:
        return self.parts[name]

    @cached_property
    def factor_graph(self) -> FactorGraph:
        graph = FactorGraph(*self.parts.values(), *self.factors)
        for variables, values in self.evidence.items():
            graph = graph.observe(variables, values)
        return graph

    def keep(self, given: Evidence) -> None:
        """As in a lesson, a second structure may stand for a lone one with the wrong answers forbidden."""
        if not any(isinstance(values, Structure) for values in given.values()):
            self.evidence = given
        else:
            self.parts = {name: given[part] for name, part in self.parts.items()}

    def alone(self, name: str) -> Any:
        """A structure with its own scores and evidence, as if the rest of the graph were not there."""
        structure = self.parts[name]
        return structure._under(self.factor_graph.unary.get(structure.all_variables)) if self.evidence else structure

    def lesson(self, gold: Evidence) -> Lesson:
        if not self.factors and len(self.parts) == 1 and list(gold) == list(self.parts.values()):
            [(part, configuration)] = gold.items()
            return Lesson(part, configuration, self.sources)
        return Lesson(self.factor_graph, gold, self.sources)


class TaskPosterior:
    """What a task's algorithm makes of a graph, by the names of its parts. It runs when it is first asked."""

    def __init__(self, graph: Any, algorithm: Inference) -> None:
        self.graph, self._algorithm = graph, algorithm

    @cached_property
    def result(self) -> Posterior:
        return self._algorithm(self.graph.factor_graph)

    def marginals(self, name: str) -> Floats:
        return self.result.marginals(self.graph[name])

    def decode(self, name: str, threshold: float = 0.5) -> Ints:
        """With the least risk."""
        return self.result.decode(self.graph[name], threshold)

    def mixture(self, name: str) -> Mixture | None:
        """The cases of a structure that was summed over the states of one other variable."""
        return self.result._mixtures.get(self.graph[name])

    def structure(self, name: str) -> Any:
        """A structure under all that the graph says of it, with its `argmax`, `top_k` and `marginals`."""
        parts = self.graph.parts.values()
        if not self.graph.factors and all(part.made_variables for part in parts if isinstance(part, Structure)):
            return self.graph.alone(name)
        return self.graph[name]._under(self.result._incoming(self.graph[name]))


class FromPlan(TaskPosterior):
    """The same from a plan, whose parts have the same names. The graph is built only for what the plan cannot tell."""

    def __init__(self, answer: PlannedPosterior, in_graph: Callable[[], TaskPosterior]) -> None:
        self._answer, self._in_graph = answer, in_graph

    @cached_property
    def _whole(self) -> TaskPosterior:
        return self._in_graph()

    @property
    def graph(self) -> Any:
        return self._whole.graph

    @property
    def result(self) -> Posterior:
        return self._whole.result

    def marginals(self, name: str) -> Floats:
        return self._answer.marginals(name)

    def decode(self, name: str, threshold: float = 0.5) -> Ints:
        return self._answer.decode(name, threshold)

    def mixture(self, name: str) -> Mixture | None:
        return self._answer._mixture(name)
